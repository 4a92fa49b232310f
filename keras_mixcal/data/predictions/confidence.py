"""Tells the confidence of the predicted class from one class's probability, and reads it."""

import re

import numpy as np

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.label_text import is_surely_missing
from keras_mixcal.calibration.predictions import TopPredictions
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.rows import GRADES, Rows
from keras_mixcal.data.predictions.text_labels import Classes
from keras_mixcal.data.words import TRUTH, heading_key
from keras_mixcal.errors import InputError, listed

_OF_THE_TOP = re.compile(  # the other words that the heading of a confidence may have
    r"(_|pred(icted|iction)?(_label)?|top1?|max|highest|softmax|class|score|level|certainty|of)*"
)


def take_as_grades(rows: Rows) -> None:
    """Read labels under a heading such as `correct` as whether the model's answer was right.

    Where the user has named that column, it may also hold the correct class.
    """
    are_truths = all(label.casefold() in TRUTH for label in set(rows.labels))
    said_truths = rows.predicted and all(cell.casefold() in TRUTH for cell in set(rows.predicted))
    is_confidence = rows.is_lone and rows.kind != "logits" and rows.stated.order is None
    are_grades = is_confidence and are_truths and not said_truths
    is_plain = are_grades and (rows.kind == "confidence" or rows.outputs.min() >= 0.5)
    if rows.stated.label_column is not None and not is_plain:
        return
    if not are_grades:
        raise InputError(
            f"If {rows.reading['Labels']} holds the true class, name it by `label_column`. If it "
            "says whether each answer was right, keep one `confidence` beside it, and no classes."
        )
    if rows.predicted:
        rows.left_out.insert(0, rows.predicted_heading)
    rows.labels = [GRADES[0] if TRUTH[label.casefold()] else GRADES[1] for label in rows.labels]
    rows.predicted = [GRADES[0]] * len(rows.labels)
    rows.names = [""]
    rows.kind = "confidence"


def _is_graded(rows: Rows) -> bool:
    """Whether the rows are in the form that `take_as_grades` gives, in which they are stored."""
    return set(rows.predicted) == {GRADES[0]} and set(rows.labels) <= set(GRADES)


def is_of_the_top(name: str) -> bool:
    """Whether the rest of an output's heading leaves it the confidence of the predicted class."""
    return bool(_OF_THE_TOP.fullmatch(heading_key(name)))


def is_unrelated(rows: Rows) -> bool:
    """Two classes predicted in other words than the labels cannot have a confidence below 0.5."""
    labels, said = set(rows.labels), set(rows.predicted)
    apart = len(text_labels.shared_classes(labels, said).names) == 4
    return len(labels) == len(said) == 2 and apart and rows.outputs.min() < 0.5


def class_of_lone_column(rows: Rows) -> str | None:
    """Return the class whose probability the column holds, or None if that is the predicted one.

    One class's probability lies above a threshold just where that class is predicted. The
    confidence in either of two classes is never below a half.
    """
    if _is_graded(rows):
        return None
    classes = _shared_classes(rows)
    values, order = rows.outputs[:, 0], rows.stated.order
    if order is not None and len(order) == 1:
        return order[0]
    true_classes = len({classes.ids[label] for label in set(rows.labels)})
    if true_classes == 2 < len(classes.names) and rows.kind != "confidence":
        raise _either_way(rows)  # the third answer may be `review`, given around a threshold
    if len(classes.names) > 2:
        return None
    is_last = np.array([classes.ids[label] == len(classes.names) - 1 for label in rows.predicted])
    sides = {classes.names[0]: ~is_last, classes.names[-1]: is_last}
    favoured = [
        name
        for name, at in sides.items()
        if (values[at].min() if at.any() else 0.5) >= (values[~at].max() if not at.all() else 0.5)
    ]
    never_low = values.min() >= 0.5
    if never_low and (rows.kind == "confidence" or not favoured):
        return None
    if order is not None:
        return order[-1]
    if len(favoured) == 1 and not (never_low and 0 < is_last.mean() < 1):
        return favoured[0]
    if rows.kind == "confidence":
        return None
    raise _either_way(rows)


def top_labels(rows: Rows) -> tuple[Classes, TopPredictions]:
    """Read a lone output as the confidence of the predicted class."""
    if not is_of_the_top(rows.names[0]):
        raise _either_way(rows)
    is_graded = _is_graded(rows)
    classes = text_labels.shared_classes(GRADES, GRADES) if is_graded else _shared_classes(rows)
    said = classes.ids
    if rows.stated.order is not None:
        order = stated_order(rows.stated.order, len(rows.stated.order))
        labels = list(dict.fromkeys(rows.labels))
        classes = text_labels.match_columns(labels, order, order, rows.blame)
        numbers = {label: key_of(label) for label in set(rows.predicted)}
        if not set(numbers.values()) <= set(map(str, range(len(order)))):
            raise InputError(
                f"`class_order` gives the label of each predicted number from 0 to {len(order) - 1}"
                f", but {rows.predicted_heading} holds {listed(sorted(numbers))}. Leave it out."
            )
        said = {label: int(number) for label, number in numbers.items()}
    ids = np.array([classes.ids[label] for label in rows.labels], np.int64)
    named = np.array([said[label] for label in rows.predicted], np.int64)
    what = (
        "that the answer is correct" if is_graded else f"of the class in {rows.predicted_heading}"
    )
    rows.reading["Outputs"] = f"{rows.headings[0]} is the confidence {what}"
    if not is_graded:
        absent = classes.absent("No row has", ids) + classes.absent("No row predicts", named)
        rows.reading["Classes"] = f"{classes.basis}: {listed(classes.names)}{absent}"
    outputs = rows.probabilities()[:, 1:]
    return classes, TopPredictions(ids, outputs, False, predicted=named, classes=len(classes.names))


def _either_way(rows: Rows) -> InputError:
    return InputError(
        f"{rows.headings[0]} may be the confidence of the predicted class, or the probability of "
        "one class. For the first, name it `confidence`. For the second, name that class by "
        "`class_order`."
    )


def _shared_classes(rows: Rows) -> Classes:
    """A stated order says which label each predicted number stands for."""
    labels, said = list(dict.fromkeys(rows.labels)), list(dict.fromkeys(rows.predicted))
    # Any text is a class here, so a word for a missing value is one only if both columns have it.
    if blanks := sorted(filter(is_surely_missing, set(labels) ^ set(said))):
        blank = blanks[0]
        row = (rows.labels if blank in labels else rows.predicted).index(blank)
        raise InputError(
            f"{rows.place(row)} has {blank!r} for a true or predicted class. Correct or remove it."
        )
    classes = text_labels.shared_classes(labels, said)
    if rows.stated.order is not None:
        return classes
    apart = {classes.ids[label] for label in labels}.isdisjoint(map(classes.ids.get, said))
    if apart and len(classes.names) > 2:
        raise InputError(
            f"The labels ({listed(labels)}) and {rows.predicted_heading} ({listed(said)}) have no "
            "class in common. Spell them alike, or give the label of each predicted number, from "
            "0, by `class_order`."
        )
    true_keys, said_keys = set(map(key_of, labels)), set(map(key_of, said))
    from_one = [str(number + 1) for number in range(len(true_keys))]
    if true_keys == set(from_one) and "0" in said_keys and from_one[-1] not in said_keys:
        raise InputError(
            f"The labels seem to count from 1, and {rows.predicted_heading} from 0. If so, pass "
            f"`class_order={from_one}`. If not, list the classes from 0."
        )
    return classes
