"""Gives a data set its groups: the declared ones, and the look-alikes that are found."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration.shift.blending import sums_by
from keras_mixcal.data.dataset import PAPER_DATASETS, PART_NAMES, Dataset, Grouping, Split
from keras_mixcal.data.groups.copies import copies_among, thumbnails
from keras_mixcal.data.groups.links import merged
from keras_mixcal.data.groups.scenes import find_scenes
from keras_mixcal.data.groups.vectors import near_equal_rows, runs_of_rows
from keras_mixcal.errors import InputError


def near_copies(parts: Iterable[Split]) -> np.ndarray:
    """Number the rows of some parts, one after the other, so that near-copies share a number."""
    parts = [part for part in parts if part]
    if parts[0].inputs.ndim == 2:
        return near_equal_rows(np.concatenate([part.inputs for part in parts]))
    equal = np.concatenate([part.pixel_digests for part in parts])
    if parts[0].inputs.ndim != 4:
        return merged(equal)
    small = np.concatenate([thumbnails(some) for part in parts for some in part.small_chunks()])
    return merged(equal, copies_among(small))


def vector_groups(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the groups among vectors in their file's order, and what they are."""
    runs = runs_of_rows(x, labels)
    # Where the order shows the bursts, the looser search by distance would only join some.
    has_runs = _count(runs) < len(x) / 2
    copies = near_equal_rows(x, None if has_runs else labels)
    groups = merged(copies, runs)
    if _count(groups) < _count(copies):
        return groups, "runs"
    return groups, "copies" if _count(copies) < len(x) else "none"


def grouped(data: Dataset, group_by: str, keeps_parts_whole: bool = False) -> Dataset:
    """Find the look-alikes, and take copies of earlier rows out of the data's own held-out parts.

    Declared groups take the place of runs and scenes. `"none"` leaves only the exact copies.
    """
    if group_by == "none":
        return grouped_as_declared(data, group_by)
    data, declared = numbered(data), _declared_by(data, group_by)
    parts, copies = [], np.split(near_copies(data.parts), _ends(data)[:-1])
    by = "copies" if any(_count(own) < len(own) for own in copies) else "none"
    for part, own in zip(data.parts, copies, strict=True):
        if part.inputs.ndim == 2 and (free := _undeclared(part)).size > 1:
            runs, kind = vector_groups(part.inputs[free], part.labels[free])
            own = _joined(own, free, runs)
            by = kind if kind == "runs" or by == "none" else by
        parts.append(_with_look_alikes(part, own))
    if by == "runs" and data.validation:
        parts[:2] = _with_shared_runs(*parts[:2])
    is_published = data.name in PAPER_DATASETS
    grouping = Grouping(
        declared or by,
        seeks_scenes=data.train.inputs.ndim == 4 and not is_published and data.name != "digits",
        distinct_pictures=_count(np.concatenate(copies[:2])),
    )
    reading = list(data.reading)
    if (count := _count(parts[0].look_alikes)) < len(data.train):
        kind = "Runs of alike rows" if by == "runs" else "Near-copies"
        reading.append(
            f"{kind} stay together, which makes {count:,} groups of the {len(data.train):,} rows."
        )
    data = replace(data.with_parts(parts), grouping=grouping, reading=reading)
    return data if keeps_parts_whole or is_published else _without_copies(data, copies)


def grouped_as_declared(data: Dataset, group_by: str) -> Dataset:
    """Look for no look-alikes, so that only declared groups and exact copies stay together."""
    data = numbered(data)
    parts = [_with_look_alikes(part, part.equal_rows()) for part in data.parts]
    has_copies = any(_count(part.look_alikes) < len(part) for part in parts)
    by = _declared_by(data, group_by) or ("copies" if has_copies else "none")
    return replace(data.with_parts(parts), grouping=Grouping(by))


def with_scenes(data: Dataset, features_of: Callable[[Split], np.ndarray]) -> Dataset:
    """Join the photos of one scene in each part, unless the user has said what belongs together."""
    if data.grouping is None or not data.grouping.seeks_scenes:
        return data
    parts, by, single = [], data.grouping.by, []
    for part in data.parts:
        if (free := _undeclared(part)).size > 1:
            scenes = find_scenes(features_of(part)[free], part.labels[free])
            after = _with_look_alikes(part, _joined(part.look_alikes, free, scenes.ids))
            if by in ("none", "copies") and _count(after.look_alikes) < _count(part.look_alikes):
                by = "scenes"
            if part is data.train and len(free) == len(part):
                single = [data.class_names[k] for k in scenes.single_scene_classes]
            part = after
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
    found = f"{count:,} of these rows are near-copies of rows that the model was trained on"
    if (~is_copy).sum() < 2:
        raise InputError(f"{found}, which leaves too few to test it on. Add others.")
    return replace(
        data,
        test=data.test.take(~is_copy),
        notes=[*data.notes, f"{found}. They are left out."],
        already_trained_on=data.already_trained_on + count,
    )


def single_group_classes(data: Dataset) -> list[str]:
    """Name the classes that show only one scene, or whose rows are all in one group."""
    counts = np.zeros(len(data.class_names), int)
    for part in filter(None, data.parts):
        class_of_each_pair = np.unique(np.stack([part.labels, part.units()]), axis=1)[0]
        counts += np.bincount(class_of_each_pair, minlength=len(counts))
    found = data.grouping.single_scene_classes if data.grouping else ()
    return [
        name for name, n in zip(data.class_names, counts, strict=True) if n == 1 or name in found
    ]


def numbered(data: Dataset) -> Dataset:
    """Return the data set with each row's place among all that were read."""
    ends = _ends(data)
    parts = (
        _changed(part, places=np.arange(end - len(part), end))
        for part, end in zip(data.parts, ends, strict=True)
    )
    return replace(data.with_parts(parts), rows_read=int(ends[-1]))


def _count(ids: np.ndarray | None) -> int:
    assert ids is not None
    return len(np.unique(ids))


def _ends(data: Dataset) -> np.ndarray:
    return np.cumsum([len(part) for part in data.parts])


def _declared_by(data: Dataset, group_by: str) -> str | None:
    if all(len(_undeclared(part)) == len(part) for part in data.parts):
        return None
    return "group" if group_by == "auto" else group_by


def _undeclared(part: Split) -> np.ndarray:
    return np.arange(len(part)) if part.groups is None else np.flatnonzero(part.groups == "")


def _joined(ids: np.ndarray | None, rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Merge a grouping of some rows into one of all."""
    assert ids is not None
    spread = len(more) + np.arange(len(ids))
    spread[rows] = more
    return merged(ids, spread)


def _with_shared_runs(train: Split, validation: Split) -> list[Split]:
    """Link the two ends of a run that the user's split has cut, for folds that join the parts."""
    rows = train.joined(validation)
    assert rows.look_alikes is not None
    _, first, ids, sizes = np.unique(
        rows.look_alikes, return_index=True, return_inverse=True, return_counts=True
    )
    means = sums_by(ids, rows.inputs / sizes[ids, None])
    linked = _with_look_alikes(rows, near_equal_rows(means, rows.labels[first])[ids])
    return [linked.take(part) for part in np.split(np.arange(len(rows)), [len(train)])]


def _with_look_alikes(part: Split, ids: np.ndarray) -> Split:
    """A group goes by the place of its first row, so that no two parts share a number."""
    assert part.places is not None
    _, first, ids = np.unique(ids, return_index=True, return_inverse=True)
    return _changed(part, look_alikes=part.places[first[ids]])


def _changed(part: Split, **columns: np.ndarray) -> Split:
    """Keep the digests that have been computed, since the images stay the same."""
    changed = replace(part, **columns)
    vars(changed).update({k: v for k, v in vars(part).items() if k not in vars(changed)})
    return changed


def _without_copies(data: Dataset, copies: list[np.ndarray]) -> Dataset:
    parts, notes, left_out = [data.train], list(data.notes), 0
    for at in (1, 2):
        part, is_copy = data.parts[at], np.isin(copies[at], np.concatenate(copies[:at]))
        if is_copy.any():
            name, first = PART_NAMES[at], int(is_copy.argmax())
            example = f"row {first}" if part.names is None else part.names[first]
            earlier = "training or validation" if at == 2 and data.validation else "training"
            found = (
                f"{is_copy.sum():,} of the {len(part):,} {name} rows are copies of {earlier} "
                f"rows, such as {example}"
            )
            outcome = "They would flatter the figures, and are left out."
            if (~is_copy).sum() < 2:
                is_copy[:], outcome = True, "Too few others are left, so that part is not used."
            notes.append(f"{found}. {outcome}")
            part, left_out = part.take(~is_copy), left_out + int(is_copy.sum())
        parts.append(part)
    return replace(data.with_parts(parts), notes=notes, copies_left_out=left_out)
