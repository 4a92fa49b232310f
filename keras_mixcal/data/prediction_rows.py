"""Decides what the outputs that a reader found stand for, in CSV and `.npz` files alike."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.data import text_labels
from keras_mixcal.data.csv_table import heading_key
from keras_mixcal.data.prediction_file import PredictionFile, listed
from keras_mixcal.data.text_labels import Classes
from keras_mixcal.errors import InputError

_VARIED = 10  # more different values than this show a pattern by more than chance
_MISSING = {"", "NA", "N/A", "#N/A", "n/a", "nan", "NaN", "<NA>", "None", "null", "NULL", "?"}
_OF_THE_TOP = re.compile(  # the other words that the heading of a confidence may have
    r"(_|pred(icted|iction)?(_label)?|top1?|max|highest|softmax|class|score|level|certainty|of)*"
)


@dataclass(frozen=True)
class Rows:
    """What a reader found in a file.

    Attributes:
        outputs: Finite numbers, `(rows, columns)`.
        headings: What to call each of those columns.
        names: The class that each heading names; "" for a lone `prob`.
        kind: What the headings call the outputs: "logits", "probs", "confidence", or "".
        source: The words for those headings, such as "the headings".
        is_validation: For each row.
        place: Says where a row is.
        blame: Says where the file first has a label.
        predicted: The class that the model named in each row, under `predicted_heading`.
        classes: The classes, where the file itself ties them to the labels.
        reading: What the reader has to say of the labels, the split and the rows' names.
    """

    labels: list[str]
    outputs: np.ndarray
    headings: Sequence[str]
    names: Sequence[str]
    kind: str
    source: str
    is_validation: np.ndarray
    place: Callable[[int], str]
    blame: text_labels.Blame
    reading: dict[str, str]
    left_out: Sequence[str]
    predicted: list[str] | None = None
    predicted_heading: str = ""
    row_names: Sequence[str] | None = None
    classes: Classes | None = None


def interpret(rows: Rows, from_logits: bool | None, order: Sequence[str] | None) -> PredictionFile:
    """Tie the outputs to classes, or refuse where that can be done in two ways."""
    labels, lone = list(dict.fromkeys(rows.labels)), rows.outputs.shape[1] == 1
    are_logits, why = _are_logits(rows, from_logits)
    # A lone probability that names no class may be the confidence of the predicted one.
    is_open = lone and not (are_logits or text_labels.names_a_class(labels, rows.names[0]))
    classes = rows.classes
    if is_open and rows.predicted is not None and not _is_unrelated(rows, rows.predicted):
        if (favoured := _class_of_lone_column(rows, rows.predicted, order)) is None:
            return _top_label_file(rows, rows.predicted, order)
        if order is None:
            classes = text_labels.match_lone_column(labels, favoured, None, rows.blame)
            classes = replace(classes, basis=f"as {rows.predicted_heading} shows")
    if lone:
        classes = classes or text_labels.match_lone_column(labels, rows.names[0], order, rows.blame)
        other, own = classes.names
        tied = f"{rows.headings[0]} is for {own}, {classes.basis}; the other class is {other}"
    else:
        classes = classes or text_labels.match_columns(labels, rows.names, order, rows.blame)
        pairs = map("{} is {}".format, rows.headings, classes.spellings)
        tied = f"{classes.basis}: {listed(pairs)}"

    ids = np.array([classes.ids[label] for label in rows.labels], np.int64)
    outputs = inputs.as_logits(rows.outputs) if are_logits else _probabilities(rows)
    if is_open and rows.predicted is None and order is None:
        _require_class_probability(rows, ids)
    reading = {"Outputs": f"{'logits' if are_logits else 'probabilities'}, {why}", "Classes": tied}
    if absent := set(range(len(classes.names))) - set(classes.ids.values()):
        reading["Classes"] += f". No row has {listed(classes.names[k] for k in sorted(absent))}"
    if rows.predicted is not None:
        said = np.array([classes.ids.get(label, -1) for label in rows.predicted])
        differ = np.sum((said >= 0) & (said != outputs.argmax(axis=1)))
        remark = f" (in {differ:,} rows it is not the likeliest class)" if differ else ""
        rows = replace(rows, left_out=[rows.predicted_heading + remark, *rows.left_out])
    doubts = _doubts(rows.outputs, why) if are_logits and from_logits is None else []
    content = _file(
        rows,
        classes,
        reading,
        lambda at, names: Predictions(ids[at], outputs[at], are_logits, names),
    )
    return replace(content, doubts=doubts)


def _file(
    rows: Rows,
    classes: Classes,
    reading: dict[str, str],
    part: Callable[[np.ndarray, list[str] | None], Predictions],
) -> PredictionFile:
    names = None if rows.row_names is None else np.array(rows.row_names, object)
    *validation, test = (
        part(at, None if names is None else names[at].tolist())
        for at in (rows.is_validation, ~rows.is_validation)
        if at.any()
    )
    reading = {"Labels": "", **reading, **rows.reading}
    reading["Left out"] = ", ".join(rows.left_out) or "nothing"
    return PredictionFile(
        test,
        next(iter(validation), None),
        classes.names,
        reading,
        class_order=classes.spellings,
        by_position=classes.by_position and any(rows.names),
    )


def _are_logits(rows: Rows, stated: bool | None) -> tuple[bool, str]:
    outputs, lone = rows.outputs, rows.outputs.shape[1] == 1
    if stated is not None:
        return stated, "by --outputs"
    # Go by most rows, so that one faulty probability is refused and does not make logits.
    in_range = np.mean(((outputs >= 0) & (outputs <= 1)).all(axis=1)) > 0.5
    if not in_range and rows.kind != "logits" and _may_be_percentages(outputs):
        sign = f"{rows.headings[0]} reaches {outputs.max():g}" if lone else "The rows sum to 100"
        raise InputError(
            f"{sign}. If these are percentages, divide them by 100, or give each a percent sign. "
            "If they are logits, pass --outputs logits."
        )
    if rows.kind:
        return rows.kind == "logits", f"by {rows.source}"
    if in_range:
        return False, "because they lie in [0, 1]"
    if (lone and not outputs.min() < 0 < outputs.max()) or (
        outputs.min() >= 0 and len(np.unique(outputs[:1000])) > _VARIED
    ):
        raise InputError(
            f"The outputs ({listed(rows.headings)}) run from {outputs.min():g} to "
            f"{outputs.max():g}. They are no probabilities, and logits have both signs. Turn them "
            "into probabilities, or pass --outputs logits if they are logits after all."
        )
    return True, "because they do not lie in [0, 1]"


def _doubts(logits: np.ndarray, why: str) -> list[str]:
    taken = f"The outputs were taken for logits, {why}, but"
    if inputs.look_like_probabilities(logits):
        return [f"{taken} all lie in [0, 1]. If they are probabilities, pass --outputs probs."]
    if _may_be_percentages(logits) and np.allclose(logits.sum(axis=1), 100, atol=2):
        return [f"{taken} sum to 100. If they are percentages, divide them by 100."]
    return []


def _may_be_percentages(outputs: np.ndarray) -> bool:
    if outputs.min() < 0 or outputs.max() > 100:
        return False
    misses = np.abs(outputs.sum(axis=1) / 100 - 1)
    return outputs.shape[1] == 1 or bool(np.median(misses) <= inputs.sum_allowance(outputs / 100))


def _probabilities(rows: Rows) -> np.ndarray:
    outputs = rows.outputs
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    if fault := inputs.find_non_distribution(outputs, outputs.min()):
        row, cause = fault
        if rows.outputs.shape[1] == 1:
            cause = f"holds {rows.outputs[row, 0]:.6g}"
        raise InputError(
            f"{rows.place(row)} {cause}, but probabilities lie in [0, 1] and sum to 1. Check that "
            f"the outputs ({listed(rows.headings)}) are one model's, with one for each class. If "
            "they are logits, pass --outputs logits."
        )
    return outputs.clip(0, 1)


def _require_class_probability(rows: Rows, ids: np.ndarray) -> None:
    """Without the predicted class, its confidence is easily taken for one class's probability."""
    values = rows.outputs[:, 0]
    too_high = len(set(values)) > _VARIED and values.mean() - ids.mean() > 0.1
    if values.min() >= 0.5 and (too_high or rows.kind == "confidence"):
        raise InputError(
            f"{rows.headings[0]} is never below 0.5, like the confidence of the predicted class. "
            "If it is that, add the class as `predicted`, or name the true labels by "
            "--label-column. If it is the probability of one class, name that by --class-order."
        )


def _is_unrelated(rows: Rows, predicted: list[str]) -> bool:
    """Two classes predicted in other words than the labels cannot have a confidence below 0.5."""
    labels, said = set(rows.labels), set(predicted)
    apart = len(text_labels.shared_classes(labels, said).names) == 4
    return len(labels) == len(said) == 2 and apart and rows.outputs.min() < 0.5


def _class_of_lone_column(
    rows: Rows, predicted: list[str], order: Sequence[str] | None
) -> str | None:
    """Return the class whose probability the column holds, or None if that is the predicted one.

    One class's probability lies above a threshold just where that class is predicted. The
    confidence in either of two classes is never below a half.
    """
    classes, values = _shared_classes(rows, predicted, order), rows.outputs[:, 0]
    if order is not None and len(order) == 1:
        return order[0]
    true_classes = len({classes.ids[label] for label in set(rows.labels)})
    if true_classes == 2 < len(classes.names) and rows.kind != "confidence":
        raise _either_way(rows)  # the third answer may be `review`, given around a threshold
    if len(classes.names) > 2:
        return None
    is_last = np.array([classes.ids[label] == len(classes.names) - 1 for label in predicted])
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


def _either_way(rows: Rows) -> InputError:
    return InputError(
        f"{rows.headings[0]} may be the confidence of the predicted class, or the probability of "
        "one class. For the first, name it `confidence`. For the second, name that class by "
        "--class-order."
    )


def _shared_classes(rows: Rows, predicted: list[str], order: Sequence[str] | None) -> Classes:
    """A stated order says which label each predicted number stands for."""
    labels, said = list(dict.fromkeys(rows.labels)), list(dict.fromkeys(predicted))
    # Any text is a class here, so a word for a missing value is one only if both columns have it.
    for blank in sorted(_MISSING & (set(labels) ^ set(said))):
        row = (rows.labels if blank in labels else predicted).index(blank)
        raise InputError(
            f"{rows.place(row)} has {blank!r} for a true or predicted class. Correct or remove it."
        )
    classes = text_labels.shared_classes(labels, said)
    apart = {classes.ids[label] for label in labels}.isdisjoint(map(classes.ids.get, said))
    if apart and len(classes.names) > 2 and order is None:
        raise InputError(
            f"The labels ({listed(labels)}) and {rows.predicted_heading} ({listed(said)}) have no "
            "class in common. Spell them alike, or give the label of each predicted number, from "
            "0, by --class-order."
        )
    return classes


def _top_label_file(
    rows: Rows, predicted: list[str], order: Sequence[str] | None
) -> PredictionFile:
    if not _OF_THE_TOP.fullmatch(heading_key(rows.names[0])):
        raise _either_way(rows)
    classes = _shared_classes(rows, predicted, order)
    said = classes.ids
    numbers = {label: text_labels.key_of(label) for label in set(predicted)}
    if order is not None:
        order = stated_order(order, len(order))
        classes = text_labels.match_columns(
            list(dict.fromkeys(rows.labels)), order, order, rows.blame
        )
        if not set(numbers.values()) <= set(map(str, range(len(order)))):
            raise InputError(
                f"--class-order gives the label of each predicted number from 0 to {len(order) - 1}"
                f", but {rows.predicted_heading} holds {listed(sorted(numbers))}. Leave it out."
            )
        said = {label: int(number) for label, number in numbers.items()}
    ids = np.array([classes.ids[label] for label in rows.labels], np.int64)
    named = np.array([said[label] for label in predicted], np.int64)
    confidence, count = _probabilities(rows)[:, 1:], len(classes.names)
    reading = {
        "Outputs": f"{rows.headings[0]} is the confidence of the class in {rows.predicted_heading}",
        "Classes": f"{classes.basis}: {listed(classes.names)}",
    }
    for words, column in (("No row has", ids), ("No row predicts", named)):
        if absent := [classes.names[k] for k in np.setdiff1d(range(count), column)]:
            reading["Classes"] += f". {words} {listed(absent)}"
    content = _file(
        rows,
        classes,
        reading,
        lambda at, names: TopPredictions(
            ids[at], confidence[at], False, names, predicted=named[at], classes=count
        ),
    )
    # Only predicted numbers can be in another order than the labels.
    is_numbered = list(classes.names) == list(map(str, range(count)))
    return content if is_numbered else replace(content, class_order=())
