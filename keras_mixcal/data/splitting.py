"""Holds out parts of a data set, with each class in proportion."""

from dataclasses import replace

import numpy as np

from keras_mixcal.data.dataset import ImageDataset, Split
from keras_mixcal.errors import InputError

MAX_VALIDATION_ROWS = 5000
# Fixed, so that runs with different seeds are calibrated and tested on the same rows.
SPLIT_SEED = 0


def stratified_split(
    split: Split, size: int, trained_on: np.ndarray | None = None, by_digest: bool = False
) -> tuple[Split, Split]:
    """Return `size` rows and the rest, in which each class keeps at least one row.

    Where files take their turn `by_digest`, new ones move few of the others. Images whose
    fingerprints are among `trained_on` are taken last.
    """
    if split.digests is None or not by_digest:
        order = np.random.default_rng(SPLIT_SEED).permutation(len(split))
    else:
        order = np.argsort(split.digests, kind="stable")
    by_class = order[np.lexsort((split.is_among(trained_on)[order], split.labels[order]))]
    _, starts, counts = np.unique(split.labels[by_class], return_index=True, return_counts=True)
    rank = np.arange(len(split)) - np.repeat(starts, counts)
    class_size = np.repeat(counts, counts)
    # A row's place within its class, from 0 to 1. The lowest places come evenly from all classes.
    place = np.where(rank < class_size - 1, (rank + 0.5) / class_size, np.inf)
    chosen = np.zeros(len(split), bool)
    chosen[by_class[np.argsort(place, kind="stable")[:size]]] = True
    return split.take(chosen), split.take(~chosen)


def complete_splits(
    source: ImageDataset,
    validation_size: int | None,
    train_size: int | None,
    trained_on: np.ndarray | None = None,
    by_digest: bool = False,
) -> ImageDataset:
    """Hold out the parts that the source lacks, and cut the training part to `train_size`.

    No image that a model was `trained_on` is in a held-out part.
    """
    train, validation, test = source.parts
    lacking = [name for name, own in (("validation", validation), ("test", test)) if not own]

    def hold_out(size: int, part: str) -> tuple[Split, Split]:
        spare = len(train) - len(np.unique(train.labels))
        if not 0 < size <= spare:
            raise InputError(
                f"Cannot hold out {size} {part} images: {len(train)} are there, and each class "
                "must keep one for training. Hold out fewer, or bring more images."
            )
        return stratified_split(train, size, trained_on, by_digest)

    if not test:
        test, train = hold_out(max(len(train) // 5, 1), "test")
    if not validation:
        default = min(max(len(train) // 5, 1), MAX_VALIDATION_ROWS)
        size = default if validation_size is None else validation_size
        validation, train = hold_out(size, "validation")
    elif validation_size is not None:
        raise InputError(f"{source.name} has its own validation part. Leave out its size.")
    held = f"The {' and '.join(lacking)} images are held out from the training images."
    reading = [*source.reading, held] if lacking else source.reading
    dataset = replace(source, train=train, validation=validation, test=test, reading=reading)
    dataset = without_trained(dataset, trained_on)
    if train_size is not None:
        classes = len(np.unique(train.labels))
        if not classes <= train_size <= len(train):
            raise InputError(
                f"The training size must be from {classes}, one image a class, to {len(train)}, "
                f"all that are not held out. Received: {train_size}"
            )
        _, train = stratified_split(train, len(train) - train_size, None, by_digest)
        dataset = replace(dataset, train=train)
    return dataset


def without_trained(
    dataset: ImageDataset, trained_on: np.ndarray | None, to_train_on: bool = True
) -> ImageDataset:
    """Return the data set with held-out parts that a model has not seen, and say what that took.

    Data that is not `to_train_on` needs only a test part, and its training part is not counted.
    """
    validation, test = (part.is_among(trained_on) for part in dataset.parts[1:])
    dropped = int(validation.sum() + test.sum())
    known = dropped + (int(dataset.train.is_among(trained_on).sum()) if to_train_on else 0)
    if not known:
        return dataset
    if (~test).sum() < 2 or (to_train_on and (~validation).sum() < 2):
        raise InputError(
            f"The model was trained on {known:,} of these images, which leaves too few to "
            f"{'calibrate and ' * to_train_on}test it on. Add images that it has not seen."
        )
    note = (
        f"The model was trained on {known:,} of these images. They are left out of the validation "
        "and test parts" + f", which lose {dropped:,} by that" * (0 < dropped < known) + "."
    )
    return replace(
        dataset,
        validation=dataset.validation.take(~validation),
        test=dataset.test.take(~test),
        notes=[*dataset.notes, note],
        already_trained_on=known,
    )
