"""What a user should know of their data before training on it."""

import hashlib
from collections.abc import Iterator

import numpy as np

from keras_mixcal.data.dataset import PART_NAMES, ImageDataset, Split
from keras_mixcal.data.listing import some_of

_SHOWN_FILES = 20


def class_counts(dataset: ImageDataset) -> np.ndarray:
    """Return the images of each class in training, validation and test: `(classes, 3)`."""
    classes = len(dataset.class_names)
    return np.stack([np.bincount(p.labels, minlength=classes) for p in dataset.parts], axis=1)


def data_warnings(dataset: ImageDataset) -> list[str]:
    """Name unreadable files, classes that a part lacks, and identical images across parts."""
    return [*unreadable_files(dataset.unreadable), *_absent_classes(dataset), *_leaks(dataset)]


def unreadable_files(causes: dict[str, str]) -> Iterator[str]:
    """Name each of the first files, and count the rest."""
    for name, cause in list(causes.items())[:_SHOWN_FILES]:
        yield f"{name} cannot be read, and is left out: {cause}."
    if (more := len(causes) - _SHOWN_FILES) > 0:
        yield f"{more:,} more files cannot be read. A run's config.json lists them."


def _absent_classes(dataset: ImageDataset) -> Iterator[str]:
    _, validation, test = class_counts(dataset).T
    for counts, part, effect in (
        (validation, "validation", "The calibrator will not see it"),
        (test, "test", "The figures will say nothing of it"),
    ):
        if absent := [repr(dataset.class_names[k]) for k in np.flatnonzero(counts == 0)]:
            yield (
                f"No {part} image is of the class {some_of(absent, 5)}: it is too small to hold "
                f"any out, or that part lacks it. {effect}."
            )


def _leaks(dataset: ImageDataset) -> Iterator[str]:
    digests = list(map(_row_digests, dataset.parts))
    for earlier, later in ((0, 1), (0, 2), (1, 2)):
        rows = np.flatnonzero(np.isin(digests[later], digests[earlier]))
        if rows.size:
            twin = int(np.argmax(digests[earlier] == digests[later][rows[0]]))
            yield (
                f"{rows.size:,} of the {PART_NAMES[later]} images are identical to "
                f"{PART_NAMES[earlier]} images, such as {_name(dataset, later, rows[0])} and "
                f"{_name(dataset, earlier, twin)}. That flatters the figures: remove the copies."
            )


def _row_digests(part: Split) -> np.ndarray:
    digests = (hashlib.sha256(row.data).digest()[:8] for chunk in part.chunks() for row in chunk)
    return np.frombuffer(b"".join(digests), np.uint64)


def _name(dataset: ImageDataset, part: int, row: int) -> str:
    names = dataset.parts[part].names
    return f"{PART_NAMES[part]} row {row}" if names is None else str(names[row])
