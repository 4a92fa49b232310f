"""Holds out parts of a data set, with each class in proportion."""

import numpy as np

from keras_mixcal.data.dataset import ImageDataset, Source, Split
from keras_mixcal.errors import InputError

MAX_VALIDATION_ROWS = 5000
# Fixed, so that runs with different seeds are calibrated and tested on the same rows.
SPLIT_SEED = 0


def stratified_split(split: Split, size: int) -> tuple[Split, Split]:
    """Return `size` rows and the rest, in which each class keeps at least one row."""
    order = np.random.default_rng(SPLIT_SEED).permutation(len(split))
    by_class = order[np.argsort(split.labels[order], kind="stable")]
    _, starts, counts = np.unique(split.labels[by_class], return_index=True, return_counts=True)
    rank = np.arange(len(split)) - np.repeat(starts, counts)
    class_size = np.repeat(counts, counts)
    # A row's place within its class, from 0 to 1. The lowest places come evenly from all classes.
    place = np.where(rank < class_size - 1, (rank + 0.5) / class_size, np.inf)
    chosen = np.zeros(len(split), bool)
    chosen[by_class[np.argsort(place, kind="stable")[:size]]] = True
    return split.take(chosen), split.take(~chosen)


def complete_splits(
    source: Source, validation_size: int | None, train_size: int | None
) -> ImageDataset:
    """Hold out the parts that the source lacks, and cut the training part to `train_size`."""
    train, validation, test = source.train, source.validation, source.test
    if test is None:
        test, train = _hold_out(train, max(len(train) // 5, 1), "test")
    if validation is None:
        default = min(max(len(train) // 5, 1), MAX_VALIDATION_ROWS)
        size = default if validation_size is None else validation_size
        validation, train = _hold_out(train, size, "validation")
    elif validation_size is not None:
        raise InputError(f"{source.name} has its own validation part. Leave out its size.")
    if train_size is not None:
        classes = len(np.unique(train.labels))
        if not classes <= train_size <= len(train):
            raise InputError(
                f"The training size must be from {classes}, one image a class, to {len(train)}, "
                f"all that are not held out. Received: {train_size}"
            )
        _, train = stratified_split(train, len(train) - train_size)
    remarks = source.unreadable, source.notes
    return ImageDataset(source.name, source.class_names, train, validation, test, *remarks)


def _hold_out(train: Split, size: int, part: str) -> tuple[Split, Split]:
    spare = len(train) - len(np.unique(train.labels))
    if not 0 < size <= spare:
        raise InputError(
            f"Cannot hold out {size} {part} images: {len(train)} are there, and each class must "
            "keep one for training. Hold out fewer, or bring more images."
        )
    return stratified_split(train, size)
