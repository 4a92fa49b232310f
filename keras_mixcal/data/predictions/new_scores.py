"""Reads new scores, which need no labels, of classes that are known from earlier ones."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.data.csv_table import TABLE_ENDINGS, Table, heading_key, read_table
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.columns import Columns
from keras_mixcal.data.predictions.confidence import is_of_the_top
from keras_mixcal.data.predictions.csv_file import (
    content_of,
    finite_numbers,
    groups_of,
    require_classes_not_ranks,
)
from keras_mixcal.data.predictions.meaning import (
    doubts_of_logits,
    may_be_percentages,
    mostly_in_range,
)
from keras_mixcal.data.predictions.npz_file import Unlabelled, has_array, read_unlabelled_npz
from keras_mixcal.data.predictions.outputs import choose_outputs, parse_heading
from keras_mixcal.data.predictions.prediction_file import GRADES, listed
from keras_mixcal.data.predictions.text_labels import key_of
from keras_mixcal.errors import InputError, warn

_CELLS_AT_ONCE = 500_000
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_MANY_VALUES = 30  # so many logits lie in [0, 1], or are all positive, by no mere chance


@dataclass(frozen=True)
class KnownScores:
    """What the earlier file was like.

    Attributes:
        headings: As in `PredictionFile`, where they were kept.
        is_top_only: Whether it had only the predicted class and its confidence.
        group_by: The column or array of its groups, if the user named one.
        has_stated_order: Whether the user gave a `class_order` for it.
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
    are_logits = from_logits
    for ids, rows in _parts(path, known, preferred, class_order, group_by or "auto"):
        if are_logits is None:  # once, because a few last rows can look like either
            are_logits = _are_logits(rows, known, path)
        if known.is_top_only:
            confidences = _confidences(rows, are_logits, path)
            predicted = _predicted(rows, known, class_order, path)
            yield NewScores(ids, confidences, False, predicted, rows.groups)
        else:
            outputs = _by_class(ids, rows, are_logits, known, class_order, path)
            yield NewScores(ids, outputs, are_logits, groups=rows.groups)


def _parts(
    path: Path, known: KnownScores, from_logits: bool, order: Sequence[str] | None, group_by: str
) -> Iterator[tuple[list[str], Unlabelled]]:
    if path.suffix.lower() == ".npz" and path.is_file():
        if group_by == "auto" and known.group_by and has_array(path, known.group_by):
            group_by = known.group_by
        rows = read_unlabelled_npz(path, from_logits, group_by)
        yield list(map(str, range(len(rows.outputs)))), rows
        return
    if path.suffix.lower() not in TABLE_ENDINGS:
        raise InputError(
            f"{path} is no .csv or .npz file of scores. A calibration holds no network, so it "
            "takes a model's outputs. For images, name a run."
        )
    table = _table(path, known)
    # A folder's name as a group depends on the other paths, so those are read at once.
    part = None if group_by == "folder" else max(_CELLS_AT_ONCE // len(table.header), 1000)
    columns = Columns(table, part)
    classes = set(map(heading_key, [*known.class_names, *known.headings]))
    group_at, earlier_at = columns.take_stated_groups(group_by), None
    if known.group_by and heading_key(known.group_by) in (columns.keys[at] for at in columns.free):
        earlier_at = columns.take_stated_groups(known.group_by)
    columns.take_any_labels(classes)
    if known.is_top_only:
        columns.take_grades()
    said_at = columns.take_predicted(False)
    columns.take_split()
    id_at, called_group = columns.take_row_names(classes), columns.take_groups(classes)
    if group_by == "auto":
        group_at = next(iter(called_group), None) if earlier_at is None else earlier_at
    headings = {at: columns.header[at] for at in columns.free}
    chosen = choose_outputs(headings, columns.sample, known.class_names, from_logits, order)
    require_classes_not_ranks(columns, chosen, [at for at in headings if at not in chosen.names])
    while True:
        ids = [f"line {n}" for n in columns.lines] if id_at is None else columns.text(id_at)
        said = None if said_at is None else columns.text(said_at)
        groups = groups_of(columns, group_at, group_by, known.class_names, path)
        outputs = finite_numbers(columns, chosen)
        row = next(table.rows, None)
        if row is None and _TOTAL.fullmatch(ids[-1]):
            raise InputError(
                f"The last row of {path} is {ids[-1]!r}, and no prediction. Remove it."
            )
        yield ids, Unlabelled(outputs, chosen.kind, [*chosen.names.values()], said, groups)
        if row is None:
            return
        columns = Columns(replace(table, rows=itertools.chain([row], table.rows)), part)


def _by_class(
    ids: list[str],
    rows: Unlabelled,
    are_logits: bool,
    known: KnownScores,
    class_order: Sequence[str] | None,
    path: Path,
) -> np.ndarray:
    outputs = rows.outputs
    order = _order_of(rows.names, outputs.shape[1], known, class_order, path)
    if outputs.shape[1] == 1:
        if not are_logits and class_order is None:
            _require_class_probability(rows, known.class_names[order.index(1)], known, path)
        outputs = np.hstack([np.zeros_like(outputs) if are_logits else 1 - outputs, outputs])
    if not are_logits and (fault := inputs.find_non_distribution(outputs, outputs.min())):
        raise InputError(
            f"The row {ids[fault[0]]!r} of {path} {fault[1]}, but probabilities lie in [0, 1] "
            "and sum to 1. If they are logits, pass `from_logits=True`."
        )
    return outputs[:, order] if are_logits else outputs[:, order].clip(0, 1)


def _require_class_probability(rows: Unlabelled, own: str, known: KnownScores, path: Path) -> None:
    """A lone probability of the class `own` is higher wherever that class is predicted."""
    values, said = rows.outputs[:, 0], rows.predicted
    is_as_before = len(known.headings) == 1 and said is None
    if rows.kind == "confidence" and values.min() >= 0.5 and not is_as_before:
        raise InputError(f"{path} has only the predicted class's confidence. Give every class's.")
    names_it = rows.names and text_labels.names_a_class(known.class_names, rows.names[0])
    if said is None or names_it or known.has_stated_order:
        return
    ids = text_labels.columns_of(list(dict.fromkeys(said)), known.class_names)
    if ids.keys() == set(said):
        is_own = np.array([known.class_names[ids[label]] == own for label in said])
        if not _lies_above(values, is_own):
            raise InputError(
                f"The output of {path} should be the probability of {own}, but it is not higher "
                "where that class is predicted. Give every class's probability, or name the "
                "class of this one by `class_order`."
            )


def _lies_above(values: np.ndarray, rows: np.ndarray) -> bool:
    return bool(values.min(where=rows, initial=1) >= values.max(where=~rows, initial=0))


def _table(path: Path, known: KnownScores) -> Table:
    classes = set(map(key_of, [*known.class_names, *known.headings])) - {""}

    def is_key(cell: str) -> bool:
        return (
            parse_heading(cell)[0] is not None
            or key_of(cell) in classes
            or heading_key(cell) == "id"
        )

    wanted = f"column of scores for the calibration's classes, {listed(known.class_names)}."
    return read_table(content_of(path), path, is_key, wanted)


def _are_logits(rows: Unlabelled, known: KnownScores, path: Path) -> bool:
    """Outputs are like the earlier ones, unless their headings or enough of their values differ."""
    outputs, is_lone = rows.outputs, rows.outputs.shape[1] == 1
    in_range, are_many = mostly_in_range(outputs), outputs.size >= _MANY_VALUES
    if rows.kind == "logits":
        for doubt in doubts_of_logits(outputs, f"by their name in {path}") if are_many else ():
            warn(doubt)
        return True
    may_be_logits = known.from_logits and not rows.kind
    if not in_range and may_be_percentages(outputs) and not (is_lone and may_be_logits):
        raise InputError(
            f"The outputs of {path} reach {outputs.max():g}. If these are percentages, divide them "
            "by 100, or give each a percent sign. If they are logits, pass `from_logits=True`."
        )
    if not may_be_logits:
        return False
    misses = np.abs(outputs.sum(axis=1) - 1)
    if in_range and (
        are_many or (not is_lone and np.median(misses) <= inputs.sum_allowance(outputs))
    ):
        return False
    if are_many and outputs.min() >= 0 and known.has_negative_outputs:
        raise InputError(
            f"The outputs of {path} run from {outputs.min():g} to {outputs.max():g}. They are no "
            "probabilities, and the calibration's logits have both signs. Turn them into "
            "probabilities, or pass `from_logits=True` if they are logits after all."
        )
    return True


def _order_of(
    names: Sequence[str] | None,
    count: int,
    known: KnownScores,
    order: Sequence[str] | None,
    path: Path,
) -> list[int]:
    """Return the column of each known class. A lone one counts as the second of two."""
    classes = known.class_names
    if count == 1 and len(classes) == 2 and names is not None:
        if order is None and [*map(key_of, names)] == [*map(key_of, known.headings)]:
            return [0, 1]
        if order is None and names[0] and not text_labels.names_a_class(classes, names[0]):
            raise InputError(
                f"The one output of {path} is for {names[0]!r}, which is none of the calibration's "
                f"classes, {listed(classes)}. Name its class by `class_order`."
            )
        ids = text_labels.match_lone_column(classes, names[0], order, str).ids
        return [ids[name] for name in classes]
    if order is None and names is None:
        if count == len(classes):
            return list(range(count))
        raise InputError(f"{path} has {count} outputs, for the classes {listed(classes)}.")
    own = list(names or ()) if order is None else stated_order(order, count)
    for earlier in (known.headings, classes):
        found = text_labels.columns_of(earlier, own)
        if len(found) == len(classes) == count:
            return [found[name] for name in earlier]
    missing = [repr(name) for name in classes if name not in found]
    unknown = [repr(name) for at, name in enumerate(own) if name and at not in found.values()]
    faults = [f"has scores for {listed(unknown)}, which the calibration does not know"] * bool(
        unknown
    )
    faults += [f"has none for {listed(missing)}"] * bool(missing)
    raise InputError(
        f"{path} {', and '.join(faults)}. The calibration's classes are {listed(classes)}. If they "
        "only go by other names here, give each column's class by `class_order`."
    )


def _confidences(rows: Unlabelled, are_logits: bool, path: Path) -> np.ndarray:
    outputs = rows.outputs
    if (
        are_logits
        or outputs.shape[1] != 1
        or not is_of_the_top(re.sub("(?i)correct", "", (rows.names or [""])[0]))
        or outputs.min() < -inputs.OVERSHOOT
        or outputs.max() > 1 + inputs.OVERSHOOT
    ):
        raise InputError(
            f"This calibration takes one `confidence` from 0 to 1, and {path} has not that."
        )
    return outputs.clip(0, 1)


def _predicted(
    rows: Unlabelled, known: KnownScores, order: Sequence[str] | None, path: Path
) -> np.ndarray:
    """A stated order, now or at the calibration, gives the class of each predicted number."""
    classes, said = known.class_names, rows.predicted
    if tuple(classes) == GRADES and set(GRADES).isdisjoint(map(key_of, said or ())):
        return np.zeros(len(rows.outputs), np.int64)
    if said is None:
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
    predicted, values = np.array([ids[spelled[label]] for label in said]), rows.outputs[:, 0]
    # The confidence in either of two classes is never below a half.
    is_low = len(classes) == 2 and values.min() < 0.5 and len(values) >= _MANY_VALUES
    if is_low and np.ptp(predicted) and any(_lies_above(values, predicted == k) for k in (0, 1)):
        raise InputError(
            f"The output of {path} seems to be one class's probability. This calibration takes "
            "the `confidence` of the predicted class."
        )
    return predicted
