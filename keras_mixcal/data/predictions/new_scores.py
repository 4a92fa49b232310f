"""Reads new scores, which need no labels, of classes that are known from earlier ones."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.data.csv_table import TABLE_ENDINGS, Table, heading_key, read_table
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.columns import Columns
from keras_mixcal.data.predictions.csv_file import content_of, finite_numbers, groups_of
from keras_mixcal.data.predictions.npz_file import has_array, read_unlabelled_npz
from keras_mixcal.data.predictions.outputs import choose_outputs, parse_heading
from keras_mixcal.data.predictions.prediction_file import listed
from keras_mixcal.data.predictions.text_labels import key_of
from keras_mixcal.errors import InputError

_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class KnownScores:
    """What the earlier file was like.

    Attributes:
        headings: As in `PredictionFile`, where they were kept.
        is_top_only: Whether it had only the predicted class and its confidence.
        group_by: The column or array of its groups, if the user named one.
    """

    class_names: Sequence[str]
    from_logits: bool
    headings: Sequence[str] = ()
    is_top_only: bool = False
    group_by: str = ""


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
    group_by = group_by or "auto"
    preferred = known.from_logits if from_logits is None else from_logits
    checked = functools.partial(_checked, path, known, from_logits, class_order)
    if path.suffix.lower() == ".npz" and path.is_file():
        if group_by == "auto" and known.group_by and has_array(path, known.group_by):
            group_by = known.group_by
        kind, outputs, stated, groups = read_unlabelled_npz(path, preferred, group_by)
        ids = list(map(str, range(len(outputs))))
        rows = checked(ids, outputs, kind, [""] if outputs.shape[1] == 1 else stated, None)
        yield replace(rows, groups=groups)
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
    group_at = columns.take_stated_groups(group_by)
    has_earlier = known.group_by and heading_key(known.group_by) in (
        columns.keys[at] for at in columns.free
    )
    earlier_at = columns.take_stated_groups(known.group_by) if has_earlier else None
    columns.take_any_labels(classes)
    said_at, _, id_at = (
        columns.take_predicted(False),
        columns.take_split(),
        columns.take_row_names(classes),
    )
    called_group = columns.take_groups(classes)
    if group_by == "auto":
        group_at = next(iter(called_group), None) if earlier_at is None else earlier_at
    headings = {at: columns.header[at] for at in columns.free}
    chosen = choose_outputs(headings, columns.sample, known.class_names, preferred, class_order)
    while True:
        ids = [f"line {n}" for n in columns.lines] if id_at is None else columns.text(id_at)
        said = None if said_at is None else columns.text(said_at)
        outputs = finite_numbers(columns, chosen)
        rows = checked(ids, outputs, chosen.kind, [*chosen.names.values()], said)
        yield replace(rows, groups=groups_of(columns, group_at, group_by, known.class_names, path))
        if (row := next(table.rows, None)) is None:
            return
        columns = Columns(replace(table, rows=itertools.chain([row], table.rows)), part)


def _checked(
    path: Path,
    known: KnownScores,
    from_logits: bool | None,
    class_order: Sequence[str] | None,
    ids: list[str],
    outputs: np.ndarray,
    kind: str,
    names: Sequence[str] | None,
    said: list[str] | None,
) -> NewScores:
    are_logits = _are_logits(outputs, kind, known) if from_logits is None else from_logits
    if known.is_top_only:
        return NewScores(ids, _confidences(outputs, path), False, _predicted(said, known, path))
    if said is not None and kind == "confidence" and outputs.shape[1] == 1 and outputs.min() >= 0.5:
        raise InputError(f"{path} has only the predicted class's confidence. Give every class's.")
    order = _order_of(names, outputs.shape[1], known, class_order, path)
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs) if are_logits else 1 - outputs, outputs])
    if not are_logits and (fault := inputs.find_non_distribution(outputs, outputs.min())):
        raise InputError(
            f"The row {ids[fault[0]]!r} of {path} {fault[1]}, but probabilities lie in [0, 1] "
            "and sum to 1. If they are logits, pass `from_logits=True`."
        )
    return NewScores(ids, outputs[:, order], are_logits)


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


def _are_logits(outputs: np.ndarray, kind: str, known: KnownScores) -> bool:
    if kind:
        return kind == "logits"
    sum_to_one = outputs.shape[1] > 1 and not inputs.find_non_distribution(outputs, outputs.min())
    return known.from_logits and not sum_to_one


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


def _confidences(outputs: np.ndarray, path: Path) -> np.ndarray:
    if outputs.shape[1] != 1 or outputs.min() < 0 or outputs.max() > 1 + inputs.OVERSHOOT:
        raise InputError(
            f"This calibration takes one `confidence` from 0 to 1, and {path} has not that."
        )
    return outputs.clip(0, 1)


def _predicted(said: list[str] | None, known: KnownScores, path: Path) -> np.ndarray:
    if said is None:
        raise InputError(
            f"This calibration takes a table with a column `predicted`, unlike {path}."
        )
    ids = text_labels.columns_of(list(dict.fromkeys(said)), known.class_names)
    if unknown := sorted(set(said) - set(ids)):
        raise InputError(
            f"{path} predicts {listed(map(repr, unknown))}, which the calibration does not know. "
            f"Its classes are {listed(known.class_names)}."
        )
    return np.array([ids[label] for label in said])
