"""Gives a data set its groups: the declared ones, and the look-alikes that are found."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.data.dataset import PAPER_DATASETS, PART_NAMES, Dataset, Grouping, Split
from keras_mixcal.data.groups.scenes import find_scenes
from keras_mixcal.data.groups.search import LookAlikeSearch, count_distinct, merged
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.errors import InputError


def near_copies(parts: Iterable[Split]) -> np.ndarray:
    """Number the rows of some parts, one after the other, so that near-copies share a number."""
    return _search_among(parts).copies()


def grouped(data: Dataset, group_by: str, keeps_parts_whole: bool = False) -> Dataset:
    """Find the look-alikes, and take copies of earlier rows out of the data's own held-out parts.

    Declared groups take the place of runs and scenes. `"none"` leaves only the exact copies.
    """
    if group_by == "none":
        return grouped_as_declared(data, group_by)
    data = with_places(data)
    search = _search_among(data.parts)
    copies = _by_part(data, search.copies())
    by = _by_copies(copies)
    parts = []
    for part, ids in zip(data.parts, copies, strict=True):
        free = _undeclared(part)
        if search.uses_labels and len(free) > 1:
            if len(free) < data.rows_read:
                search = data.kind.search(data.kind.sketches(part.inputs[free]))
            groups, groups_are = search.groups(part.labels[free])
            ids = _joined(ids, free, groups)
            if groups_are == "runs" or by == "none":
                by = groups_are
        parts.append(_with_look_alikes(part, ids))
    if by == "runs" and data.validation:
        parts[:2] = _with_shared_runs(*parts[:2])
    is_published = data.name in PAPER_DATASETS
    grouping = Grouping(
        _declared_by(data, group_by) or by,
        seeks_scenes=data.kind.has_scenes and not is_published and data.name != "digits",
        distinct_pictures=count_distinct(np.concatenate(copies[:2])),
    )
    reading = list(data.reading)
    if (count := count_distinct(_look_alikes(parts[0]))) < len(data.train):
        alike = "Runs of alike rows" if by == "runs" else "Near-copies"
        reading.append(
            f"{alike} stay together, which makes {count:,} groups of the {len(data.train):,} rows."
        )
    data = replace(data.with_parts(parts), grouping=grouping, reading=reading)
    return data if keeps_parts_whole or is_published else _without_copies(data, copies)


def grouped_as_declared(data: Dataset, group_by: str) -> Dataset:
    """Look for no look-alikes, so that only declared groups and exact copies stay together."""
    data = with_places(data)
    copies = [part.equal_rows() for part in data.parts]
    grouping = Grouping(_declared_by(data, group_by) or _by_copies(copies))
    return replace(data.with_parts(map(_with_look_alikes, data.parts, copies)), grouping=grouping)


def with_scenes(data: Dataset, features_of: Callable[[Split], np.ndarray]) -> Dataset:
    """Join the photos of one scene in each part, unless the user has said what belongs together."""
    if data.grouping is None or not data.grouping.seeks_scenes:
        return data
    by = data.grouping.by
    parts, single = [], []
    for part in data.parts:
        free = _undeclared(part)
        if len(free) > 1:
            scenes = find_scenes(features_of(part)[free], part.labels[free])
            before = _look_alikes(part)
            ids = _joined(before, free, scenes.ids)
            if by in ("none", "copies") and count_distinct(ids) < count_distinct(before):
                by = "scenes"
            if part is data.train and len(free) == len(part):
                single = [data.class_names[k] for k in scenes.single_scene_classes]
            part = _with_look_alikes(part, ids)
        parts.append(part)
    grouping = replace(data.grouping, by=by, seeks_scenes=False, single_scene_classes=(*single,))
    return replace(data.with_parts(parts), grouping=grouping)


def without_near_copies(data: Dataset, trained: Split | None) -> Dataset:
    """Leave out the test rows that are copies of a model's training rows, saved another way."""
    if not trained or trained.inputs.shape[1:] != data.test.inputs.shape[1:]:
        return data
    ids = near_copies([trained, data.test])
    is_copy = np.isin(ids[len(trained) :], ids[: len(trained)])
    if not (count := int(is_copy.sum())):
        return data
    finding = f"{count:,} of these rows are near-copies of rows that the model was trained on"
    if (~is_copy).sum() < 2:
        raise InputError(f"{finding}, which leaves too few to test it on. Add others.")
    return replace(
        data,
        test=data.test.take(~is_copy),
        notes=[*data.notes, f"{finding}. They are left out."],
        already_trained_on=data.already_trained_on + count,
    )


def single_group_classes(data: Dataset) -> list[str]:
    """Name the classes that show only one scene, or whose rows are all in one group."""
    counts = np.zeros(len(data.class_names), int)
    for part in filter(None, data.parts):
        class_of_each_pair = np.unique(np.stack([part.labels, part.units()]), axis=1)[0]
        counts += np.bincount(class_of_each_pair, minlength=len(counts))
    of_one_scene = data.grouping.single_scene_classes if data.grouping else ()
    return [
        name
        for name, groups in zip(data.class_names, counts, strict=True)
        if groups == 1 or name in of_one_scene
    ]


def with_places(data: Dataset) -> Dataset:
    """Return the data set with each row's place among all that were read."""
    rows = sum(map(len, data.parts))
    pairs = zip(data.parts, _by_part(data, np.arange(rows)), strict=True)
    parts = (part.with_column("places", places) for part, places in pairs)
    return replace(data.with_parts(parts), rows_read=rows)


def _search_among(parts: Iterable[Split]) -> LookAlikeSearch:
    parts = [part for part in parts if part]
    kind = parts[0].kind
    sketches = [kind.sketches(chunk) for part in parts for chunk in part.chunks()]
    return kind.search(np.concatenate(sketches))


def _look_alikes(part: Split) -> np.ndarray:
    assert part.look_alikes is not None
    return part.look_alikes


def _by_part(data: Dataset, values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(data.train), len(data.validation)]))


def _by_copies(copies: list[np.ndarray]) -> str:
    return "copies" if any(count_distinct(ids) < len(ids) for ids in copies) else "none"


def _declared_by(data: Dataset, group_by: str) -> str | None:
    if all(len(_undeclared(part)) == len(part) for part in data.parts):
        return None
    return "group" if group_by == "auto" else group_by


def _undeclared(part: Split) -> np.ndarray:
    return np.arange(len(part)) if part.groups is None else np.flatnonzero(part.groups == "")


def _joined(ids: np.ndarray, rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Merge a grouping of some rows into one of all."""
    spread = len(more) + np.arange(len(ids))
    spread[rows] = more
    return merged(ids, spread)


def _with_shared_runs(train: Split, validation: Split) -> list[Split]:
    """Link the two ends of a run that the user's split has cut, for folds that join the parts."""
    rows = train.joined(validation)
    _, first, ids = np.unique(_look_alikes(rows), return_index=True, return_inverse=True)
    vectors = rows.kind.search(rows.kind.sketches(rows.inputs)).sketches
    means = sums_by(ids, vectors / np.bincount(ids)[ids, None])
    linked = _with_look_alikes(rows, VECTORS.search(means).copies(rows.labels[first])[ids])
    return [linked.take(part) for part in np.split(np.arange(len(rows)), [len(train)])]


def _with_look_alikes(part: Split, ids: np.ndarray) -> Split:
    """A group goes by the place of its first row, so that no two parts share a number."""
    assert part.places is not None
    _, first, ids = np.unique(ids, return_index=True, return_inverse=True)
    return part.with_column("look_alikes", part.places[first[ids]])


def _without_copies(data: Dataset, copies: list[np.ndarray]) -> Dataset:
    parts = [data.train]
    notes = list(data.notes)
    for at, part in enumerate(data.parts[1:], 1):
        is_copy = np.isin(copies[at], np.concatenate(copies[:at]))
        if is_copy.any():
            first = int(is_copy.argmax())
            example = f"row {first}" if part.names is None else part.names[first]
            earlier = "training or validation" if at == 2 and data.validation else "training"
            finding = (
                f"{is_copy.sum():,} of the {len(part):,} {PART_NAMES[at]} rows are copies of "
                f"{earlier} rows, such as {example}"
            )
            outcome = "They would flatter the figures, and are left out."
            if (~is_copy).sum() < 2:
                is_copy[:] = True
                outcome = "Too few others are left, so that part is not used."
            notes.append(f"{finding}. {outcome}")
            part = part.take(~is_copy)
        parts.append(part)
    left_out = data.rows_read - sum(map(len, parts))
    return replace(data.with_parts(parts), notes=notes, copies_left_out=left_out)
