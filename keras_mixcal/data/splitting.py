"""Holds out parts of a data set, with each class in proportion."""

from dataclasses import replace

import numpy as np

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.errors import InputError, ignoring

MAX_VALIDATION_ROWS = 5000
# Fixed, so that runs with different seeds are calibrated and tested on the same rows.
SPLIT_SEED = 0


def stratified_split(
    split: Split,
    size: int,
    trained_on: np.ndarray | None = None,
    by_digest: bool = False,
    units: np.ndarray | None = None,
) -> tuple[Split, Split]:
    """Return `size` rows and the rest, in which each class keeps at least one row.

    Where files take their turn `by_digest`, new ones move few of the others. Images whose
    fingerprints are among `trained_on` are taken last. The rows of one of the `units` go together,
    as the first of them would, so a few more may be taken.
    """
    if split.digests is None or not by_digest:
        order = np.random.default_rng(SPLIT_SEED).permutation(len(split))
    else:
        order = np.argsort(split.digests, kind="stable")
    units = np.arange(len(split)) if units is None else units
    order = order[np.sort(np.unique(units[order], return_index=True)[1])]
    is_known = np.bincount(units, split.is_among(trained_on))[units[order]] > 0
    by_class = order[np.lexsort((is_known, split.labels[order]))]
    _, starts, counts = np.unique(split.labels[by_class], return_index=True, return_counts=True)
    rank = np.arange(len(order)) - np.repeat(starts, counts)
    class_size = np.repeat(counts, counts)
    # A row's place within its class, from 0 to 1. The lowest places come evenly from all classes.
    place = np.where(rank < class_size - 1, (rank + 0.5) / class_size, np.inf)
    queue = units[by_class[np.argsort(place, kind="stable")]]
    rows = np.bincount(units)[queue]
    is_due = np.cumsum(rows) - rows < size
    if len(order) < len(split):  # large units must not take the last of a class
        is_due &= np.sort(place) < np.inf
    chosen = np.isin(units, queue[is_due])
    return split.take(chosen), split.take(~chosen)


def folds_of(rows: Split, count: int) -> list[np.ndarray]:
    """Return a mask of each fold's rows. Classes are in proportion, and `Split.units` are whole."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    units = rows.units()
    if (count := min(count, len(np.unique(units)), np.bincount(rows.labels).max())) < 2:
        raise InputError(
            "Cross-fitting needs two groups, and two different rows of a class, at least. If the "
            "rows are independent, pass `group_by='none'`."
        )
    # Numbered at random, because the splitter deals equal groups in their order.
    units = np.random.default_rng(SPLIT_SEED).permutation(units.max() + 1)[units]
    with ignoring(UserWarning):  # of classes with fewer rows than folds
        dealt = list(StratifiedGroupKFold(count).split(units, rows.labels, units))
    return [np.isin(np.arange(len(rows)), held_out) for _, held_out in dealt if len(held_out)]


def complete_splits(
    source: Dataset,
    validation_size: int | None,
    train_size: int | None,
    trained_on: np.ndarray | None = None,
    edition: int = 1,
    cross_fitted: bool = False,
) -> Dataset:
    """Hold out the parts that the source lacks, and cut the training part to `train_size`.

    No image that a model was `trained_on` is in a held-out part. Data that is `cross_fitted`
    needs none, so its validation part joins its training part.
    """
    (train, validation, test), by_digest = source.parts, edition > 1
    lacking = [name for name, own in (("validation", validation), ("test", test)) if not own]

    def hold_out(size: int, part: str) -> tuple[Split, Split]:
        spare = len(train) - len(np.unique(train.labels))
        if not 0 < size <= spare:
            raise InputError(
                f"Cannot hold out {size} {part} images: {len(train)} are there, and each class "
                "must keep one for training. Hold out fewer, or bring more images."
            )
        ways: list[np.ndarray | None] = [None]
        if edition > 1:
            whole = train.units()
            # Exact copies alone are split even so, and `data_warnings` says it.
            ways = [whole, None] if np.array_equal(train.equal_rows(), whole) else [whole]
        for units in ways:
            held, rest = stratified_split(train, size, trained_on, by_digest, units)
            if held and len(np.unique(rest.labels)) == len(np.unique(train.labels)):
                return held, rest
        raise InputError(
            f"Cannot hold out {part} images: copies and groups stay together, and each class "
            "must keep some for training. Bring more groups, or split the data yourself. If the "
            "rows are independent, pass `group_by='none'`."
        )

    if cross_fitted:
        train, validation, lacking = (
            train.joined(validation) if validation else train,
            train.emptied(),
            [],
        )
    elif not test:
        test, train = hold_out(max(len(train) // 5, 1), "test")
    if "validation" in lacking:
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
    dataset: Dataset, trained_on: np.ndarray | None, to_train_on: bool = True
) -> Dataset:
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
