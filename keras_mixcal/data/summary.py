"""What a user should know of their data before training on it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keras_mixcal.data.dataset import PART_NAMES, Dataset, Split
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.errors import some_of

_SHOWN_FILES = 20


def class_counts(dataset: Dataset) -> np.ndarray:
    """Return the rows of each class in training, validation and test: `(classes, 3)`."""
    classes = len(dataset.class_names)
    return np.stack([np.bincount(p.labels, minlength=classes) for p in dataset.parts], axis=1)


def parts_in_words(dataset: Dataset) -> str:
    """Say how many rows serve for what."""
    train, validation, test = map(len, dataset.parts)
    if validation:
        return f"{train:,} to train on, {validation:,} to calibrate on, {test:,} to test on"
    cross_fitted = f"{train:,} to train on and to cross-fit"
    return f"{cross_fitted}, {test:,} to test on" if test else cross_fitted


def data_warnings(dataset: Dataset) -> list[str]:
    """Name unreadable files, classes that a part lacks, and copies across parts or classes."""
    return [
        *unreadable_files(dataset.unreadable),
        *_absent_classes(dataset),
        *_leaks(dataset),
        *contradictions(dict(zip(PART_NAMES, dataset.parts, strict=True)), dataset.class_names),
    ]


def contradictions(parts: Mapping[str, Split], class_names: Sequence[str]) -> Iterator[str]:
    """Name a row that stands under two classes, and count such rows."""
    # Two customers may have equal cells, and still do different things.
    if any(rows.kind is TABLES or rows.repeats_are_chance for rows in parts.values()):
        return
    digests = np.concatenate([rows.pixel_digests for rows in parts.values()])
    labels = np.concatenate([rows.labels for rows in parts.values()])
    order = np.lexsort((labels, digests))
    differs = (np.diff(digests[order]) == 0) & (np.diff(labels[order]) != 0)
    if differs.any():
        names = [_name(rows, part, row) for part, rows in parts.items() for row in range(len(rows))]
        pair = order[differs.argmax() :][:2]
        first, second = (f"{names[at]} is {class_names[labels[at]]!r}" for at in pair)
        count = len(np.unique(digests[order][1:][differs]))
        row = next(iter(parts.values())).kind.row_word
        stand = f"1 {row} stands" if count == 1 else f"{count:,} {row}s stand"
        yield (
            f"{stand} under two classes: {first}, and the identical {second}. One label is wrong: "
            "keep the right one."
        )


def unreadable_files(causes: dict[str, str]) -> Iterator[str]:
    """Name each of the first files, and count the rest."""
    for name, cause in list(causes.items())[:_SHOWN_FILES]:
        yield f"{name} cannot be read, and is left out: {cause}."
    if (more := len(causes) - _SHOWN_FILES) > 0:
        yield f"{more:,} more files cannot be read. A run's config.json lists them."


def _absent_classes(dataset: Dataset) -> Iterator[str]:
    _, validation, test = class_counts(dataset).T
    for counts, part, effect in (
        (validation, "validation", "The calibrator will not see it"),
        (test, "test", "The figures will say nothing of it"),
    ):
        absent = [repr(dataset.class_names[k]) for k in np.flatnonzero(counts == 0)]
        if counts.any() and absent:
            yield (
                f"No {part} {dataset.kind.row_word} is of the class {some_of(absent, 5)}: it is "
                f"too small to hold any out, or that part lacks it. {effect}."
            )


def _leaks(dataset: Dataset) -> Iterator[str]:
    word = dataset.kind.row_word
    named = zip(PART_NAMES, dataset.parts, strict=True)
    for (earlier, known), (later, rows) in itertools.combinations(named, 2):
        groups = [set(() if part.groups is None else part.groups) for part in (known, rows)]
        if shared := sorted(groups[0] & groups[1] - {""}):
            yield (
                f"The {earlier} and {later} parts share the groups {some_of(shared)}. That "
                "flatters the figures: give each group one part."
            )
        copies = np.flatnonzero(np.isin(rows.pixel_digests, known.fingerprints()))
        if copies.size:
            twin = int(np.argmax(known.pixel_digests == rows.pixel_digests[copies[0]]))
            yield (
                f"{copies.size:,} of the {later} {word}s are identical to {earlier} {word}s, such "
                f"as {_name(rows, later, copies[0])} and {_name(known, earlier, twin)}. That "
                "flatters the figures: remove the copies."
            )


def _name(rows: Split, part: str, row: int) -> str:
    return f"{part} row {row}" if rows.names is None else str(rows.names[row])
