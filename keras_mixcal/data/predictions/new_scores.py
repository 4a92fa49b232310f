"""Reads new scores, which need no labels, of classes that are known from earlier ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.data import declared_groups, words
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import TABLE_ENDINGS, open_table
from keras_mixcal.data.predictions import csv_file, meaning, text_labels
from keras_mixcal.data.predictions.confidence import is_of_the_top
from keras_mixcal.data.predictions.npz_file import read_unlabelled_npz
from keras_mixcal.data.predictions.outputs import parse_heading
from keras_mixcal.data.predictions.rows import GRADES, Rows, Stated
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, listed, warn

_CELLS_AT_ONCE = 500_000
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_MANY_VALUES = 30  # so many logits lie in [0, 1], or are all positive, by no mere chance


@dataclass(frozen=True)
class KnownScores:
    """What the earlier file was like.

    Attributes:
        headings: As in `PredictionFile`, where they were kept.
        is_top_only: Whether the file had only the predicted class and its confidence.
        group_by: The column or array of its groups, if the user named one.
        has_stated_order: Whether the user gave a `class_order` for the file.
        has_negative_outputs: Whether any of its outputs was below 0.
    """

    class_names: Sequence[str]
    from_logits: bool
    headings: Sequence[str] = ()
    is_top_only: bool = False
    group_by: str = ""
    has_stated_order: bool = False
    has_negative_outputs: bool = True


@dataclass(frozen=True)
class NewScores:
    """Checked outputs, with a column for each known class in its order.

    Attributes:
        predicted: Where only the top label is known, its class. `outputs` is then its confidence.
        groups: The name of each row's group, or "", where the file declares groups.
    """

    ids: Sequence[str]
    outputs: np.ndarray
    from_logits: bool
    predicted: np.ndarray | None = None
    groups: np.ndarray | None = None


def read_new_scores(
    path: Path,
    known: KnownScores,
    from_logits: bool | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str | None = None,
) -> Iterator[NewScores]:
    """Yield a CSV or `.npz` file in parts. The last three arguments override what it says.

    By default, its groups stand where those of the earlier file did, or else under `group`.
    """
    preferred = known.from_logits if from_logits is None else from_logits
    stated = Stated(path, preferred, class_order, group_by or "auto")
    parts: Iterable[Rows]
    if path.suffix.lower() == ".npz" and path.is_file():
        parts = [read_unlabelled_npz(stated, known.group_by)]
    elif path.suffix.lower() in TABLE_ENDINGS:
        parts = _parts_of_table(stated, known)
    else:
        raise InputError(
            f"{path} is no .csv or .npz file of scores. A calibration holds no network, so it "
            "takes a model's outputs. For images, name a run."
        )
    are_logits = from_logits
    for rows in parts:
        if are_logits is None:  # once, because a few last rows can look like either
            are_logits = _are_logits(rows, known)
        if known.is_top_only:
            outputs = _confidences(rows, are_logits)
            yield NewScores(rows.row_names, outputs, False, _predicted(rows, known), rows.groups)
        else:
            outputs = _by_class(rows, are_logits, known)
            yield NewScores(rows.row_names, outputs, are_logits, groups=rows.groups)


def _parts_of_table(stated: Stated, known: KnownScores) -> Iterator[Rows]:
    path, group_by = stated.path, stated.group_by
    spellings = [*known.class_names, *known.headings]
    classes = set(map(key_of, spellings)) - {""}

    def is_key(cell: str) -> bool:
        is_output = parse_heading(cell)[0] is not None or key_of(cell) in classes
        return is_output or heading_key(cell) == "id"

    wanted = f"column of scores for the calibration's classes, {listed(known.class_names)}."
    table = open_table(path, is_key, wanted)
    # A folder's name as a group depends on the other paths, so those are read at once.
    most_rows = None if group_by == "folder" else max(_CELLS_AT_ONCE // len(table.header), 1000)
    columns = Columns(table, most_rows)
    group = declared_groups.take_stated_column(columns, group_by)
    if known.group_by and columns.named([heading_key(known.group_by)]):
        earlier = declared_groups.take_stated_column(columns, known.group_by)
        if group_by == "auto":
            group = earlier
    # New scores need no labels, and a heading such as `target` may be one of the classes.
    label_keys = set(words.TRUE_LABEL) - set(map(heading_key, spellings))
    for at in csv_file.without_outputs(columns, label_keys):
        columns.free.remove(at)
    if known.is_top_only:
        csv_file.take_grades(columns)
    roles = csv_file.Roles(columns, stated, group, known.class_names, known.headings)
    rows = roles.rows()
    while columns.read_next_rows():
        yield rows
        rows = roles.rows()
    if _TOTAL.fullmatch(last := rows.row_names[-1]):
        raise InputError(f"The last row of {path} is {last!r}, and no prediction. Remove it.")
    yield rows


def _by_class(rows: Rows, are_logits: bool, known: KnownScores) -> np.ndarray:
    order = _order_of(rows, known)
    if are_logits:
        return inputs.as_logits(rows.outputs)[:, order]
    if rows.is_lone and rows.stated.order is None:
        _require_class_probability(rows, known.class_names[order.index(1)], known)
    rows.place = lambda row: f"The row {rows.row_names[row]!r} of {rows.stated.path}"
    return rows.probabilities()[:, order]


def _require_class_probability(rows: Rows, name: str, known: KnownScores) -> None:
    """A lone probability of the class `name` is higher wherever that class is predicted."""
    path = rows.stated.path
    values, said = rows.outputs[:, 0], rows.predicted
    is_as_before = len(known.headings) == 1 and not said
    if rows.kind == "confidence" and values.min() >= 0.5 and not is_as_before:
        raise InputError(f"{path} has only the predicted class's confidence. Give every class's.")
    names_it = text_labels.names_a_class(known.class_names, rows.names[0])
    if not said or names_it or known.has_stated_order:
        return
    ids = text_labels.columns_of(list(dict.fromkeys(said)), known.class_names)
    if ids.keys() == set(said):
        is_said = np.array([known.class_names[ids[label]] == name for label in said])
        if not _lies_above(values, is_said):
            raise InputError(
                f"The output of {path} should be the probability of {name}, but it is not higher "
                "where that class is predicted. Give every class's probability, or name the "
                "class of this one by `class_order`."
            )


def _lies_above(values: np.ndarray, rows: np.ndarray) -> bool:
    return bool(values.min(where=rows, initial=1) >= values.max(where=~rows, initial=0))


def _are_logits(rows: Rows, known: KnownScores) -> bool:
    """Outputs are like the earlier ones, unless their headings or enough of their values differ."""
    outputs = rows.outputs
    subject = f"The outputs of {rows.stated.path}"
    are_many = outputs.size >= _MANY_VALUES
    if rows.kind == "logits":
        if are_many:
            for doubt in meaning.doubts_of_logits(outputs, f"by their name in {rows.stated.path}"):
                warn(doubt)
        return True
    may_be_logits = known.from_logits and not rows.kind
    if not (rows.is_lone and may_be_logits):
        meaning.require_no_percentages(outputs, subject)
    if not may_be_logits:
        return False
    miss = np.median(np.abs(outputs.sum(axis=1) - 1))
    sums_to_one = not rows.is_lone and miss <= inputs.sum_allowance(outputs)
    if meaning.mostly_in_range(outputs) and (are_many or sums_to_one):
        return False
    if are_many and outputs.min() >= 0 and known.has_negative_outputs:
        raise meaning.neither_kind(outputs, subject)
    return True


def _order_of(rows: Rows, known: KnownScores) -> list[int]:
    """Return the column of each known class. A lone one counts as the second of two."""
    path, order = rows.stated.path, rows.stated.order
    classes, names = known.class_names, rows.names
    count = rows.outputs.shape[1]
    if count == 1 and len(classes) == 2:
        if order is None and [*map(key_of, names)] == [*map(key_of, known.headings)]:
            return [0, 1]
        if order is None and names[0] and not text_labels.names_a_class(classes, names[0]):
            raise InputError(
                f"The one output of {path} is for {names[0]!r}, which is none of the calibration's "
                f"classes, {listed(classes)}. Name its class by `class_order`."
            )
        ids = text_labels.match_lone_column(
            classes, names[0], order, "The calibration has the class {!r}".format
        ).ids
        return [ids[name] for name in classes]
    if order is None and not names:
        if count == len(classes):
            return list(range(count))
        raise InputError(f"{path} has {count} outputs, for the classes {listed(classes)}.")
    if order is not None:
        names = stated_order(order, count)
    for earlier in (known.headings, classes):
        places = text_labels.columns_of(earlier, names)
        if len(places) == len(classes) == count:
            return [places[name] for name in earlier]
    faults = []
    matched = set(places.values())
    if unknown := [repr(name) for at, name in enumerate(names) if name and at not in matched]:
        faults.append(f"has scores for {listed(unknown)}, which the calibration does not know")
    if missing := [repr(name) for name in classes if name not in places]:
        faults.append(f"has none for {listed(missing)}")
    raise InputError(
        f"{path} {', and '.join(faults)}. The calibration's classes are {listed(classes)}. If they "
        "only go by other names here, give each column's class by `class_order`."
    )


def _confidences(rows: Rows, are_logits: bool) -> np.ndarray:
    values = rows.outputs
    is_named_so = rows.is_lone and is_of_the_top(re.sub("(?i)correct", "", rows.names[0]))
    in_range = values.min() >= -inputs.OVERSHOOT and values.max() <= 1 + inputs.OVERSHOOT
    if are_logits or not (is_named_so and in_range):
        raise InputError(
            f"This calibration takes one `confidence` from 0 to 1, unlike {rows.stated.path}."
        )
    return values.clip(0, 1)


def _predicted(rows: Rows, known: KnownScores) -> np.ndarray:
    """A stated order, now or at the calibration, gives the class of each predicted number."""
    path, order = rows.stated.path, rows.stated.order
    classes, said = known.class_names, rows.predicted
    if tuple(classes) == GRADES and set(GRADES).isdisjoint(map(key_of, said)):
        return np.zeros(len(rows.outputs), np.int64)
    if not said:
        raise InputError(
            f"This calibration takes a table with a column `predicted`, unlike {path}."
        )
    spelled = {label: label for label in said}
    if order is not None or known.has_stated_order:
        stated = classes if order is None else stated_order(order, len(classes))
        by_number = {str(number): name for number, name in enumerate(stated)}
        spelled = {label: by_number.get(key_of(label), label) for label in spelled}
    ids = text_labels.columns_of(list(dict.fromkeys(spelled.values())), classes)
    if unknown := sorted(set(spelled.values()) - set(ids)):
        raise InputError(
            f"{path} predicts {listed(map(repr, unknown))}, which the calibration does not know. "
            f"Its classes are {listed(classes)}."
        )
    predicted = np.array([ids[spelled[label]] for label in said])
    values = rows.outputs[:, 0]
    # The confidence in either of two classes is never below a half.
    is_low = len(classes) == 2 and values.min() < 0.5 and len(values) >= _MANY_VALUES
    if is_low and np.ptp(predicted) and any(_lies_above(values, predicted == k) for k in (0, 1)):
        raise InputError(
            f"The output of {path} seems to be one class's probability. This calibration takes "
            "the `confidence` of the predicted class."
        )
    return predicted
