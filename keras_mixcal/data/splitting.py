"""Holds out parts of a data set, with each class in proportion."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.errors import InputError

MAX_VALIDATION_ROWS = 5000
# Fixed, so that runs with different seeds are calibrated and tested on the same rows.
SPLIT_SEED = 0

# Takes the first four arguments of `stratified_split`.
Splitter = Callable[[Split, int, np.ndarray | None, np.ndarray | None], tuple[Split, Split]]


def stratified_split(
    split: Split,
    size: int,
    trained_on: np.ndarray | None = None,
    units: np.ndarray | None = None,
    order: np.ndarray | None = None,
) -> tuple[Split, Split]:
    """Return `size` rows and the rest, in which each class keeps at least one row.

    Rows take their turn in the given `order`. Otherwise files do by their digests, so that new ones
    move few of the others. Rows whose fingerprints are among `trained_on` are taken last. The rows
    of one of the `units` go together, as the first of them would, so a few more may be taken.
    """
    if order is None and split.digests is not None:
        order = np.argsort(split.digests, kind="stable")
    elif order is None:
        order = np.random.default_rng(SPLIT_SEED).permutation(len(split))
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


def complete_splits(
    source: Dataset,
    validation_size: int | None = None,
    train_size: int | None = None,
    trained_on: np.ndarray | None = None,
    split: Splitter = stratified_split,
) -> Dataset:
    """Hold out the parts that the source lacks, and cut the training part to `train_size`.

    No row that a model was `trained_on` is in a held-out part.
    """
    train, validation, test = source.parts
    lacking = [name for name, part in (("validation", validation), ("test", test)) if not part]
    if validation and validation_size is not None:
        raise InputError(f"{source.name} has its own validation part. Leave out its size.")
    if not test:
        test, train = _held_out(train, _fifth_of(train), "test", trained_on, split)
    if not validation:
        if validation_size is None:
            validation_size = min(_fifth_of(train), MAX_VALIDATION_ROWS)
        validation, train = _held_out(train, validation_size, "validation", trained_on, split)
    dataset = source.with_parts([train, validation, test])
    if lacking:
        noun = f"{source.kind.row_word}s"
        held = f"The {' and '.join(lacking)} {noun} are held out from the training {noun}."
        dataset = replace(dataset, reading=[*source.reading, held])
    return _with_train_size(without_trained(dataset, trained_on), train_size, split)


def for_cross_fitting(source: Dataset, train_size: int | None = None) -> Dataset:
    """Hold nothing out. A validation part joins the training part, and a test part stays apart."""
    if source.validation:
        train = source.train.joined(source.validation)
        source = source.with_parts([train, train.emptied(), source.test])
    if source.train.only_trains is not None:  # the rows that get predictions are always the last
        order = np.argsort(source.train.is_ordinary, kind="stable")
        source = replace(source, train=source.train.take(order))
    source = _with_train_size(source, train_size, stratified_split)
    if source.train.only_trains is not None and source.train.is_ordinary.sum() < 2:
        raise InputError("The rows were all picked for being hard. Add some that were not.")
    return source


def _fifth_of(train: Split) -> int:
    return max(int(train.is_ordinary.sum()) // 5, 1)


def _held_out(
    train: Split, size: int, part: str, trained_on: np.ndarray | None, split: Splitter
) -> tuple[Split, Split]:
    if not (is_ordinary := train.is_ordinary).all():
        held, _ = _held_out(train.take(is_ordinary), size, part, trained_on, split)
        assert train.places is not None
        assert held.places is not None
        groups = train.units()  # a hard row goes unused if it belongs with held-out ones
        return held, train.take(~np.isin(groups, groups[np.isin(train.places, held.places)]))
    classes = len(np.unique(train.labels))
    if not 0 < size <= len(train) - classes:
        raise InputError(
            f"Cannot hold out {size} {part} images: {len(train)} are there, and each class "
            "must keep one for training. Hold out fewer, or bring more images."
        )
    groups = train.units()
    # Exact copies alone are parted if nothing else works, and `data_warnings` says so.
    are_copies = np.array_equal(train.equal_rows(), groups)
    for units in [groups, None] if are_copies else [groups]:
        held, rest = split(train, size, trained_on, units)
        if held and len(np.unique(rest.labels)) == classes:
            return held, rest
    raise InputError(
        f"Cannot hold out {part} images: copies and groups stay together, and each class "
        "must keep some for training. Bring more groups, or split the data yourself. If the "
        "rows are independent, pass `group_by='none'`."
    )


def _with_train_size(dataset: Dataset, size: int | None, split: Splitter) -> Dataset:
    if size is None:
        return dataset
    train = dataset.train
    classes = len(np.unique(train.labels))
    if not classes <= size <= len(train):
        raise InputError(
            f"The training size must be from {classes}, one {train.kind.row_word} a class, to "
            f"{len(train)}, all that are not held out. Received: {size}"
        )
    _, train = split(train, len(train) - size, None, None)
    return replace(dataset, train=train)


def without_trained(
    dataset: Dataset, trained_on: np.ndarray | None, to_train_on: bool = True
) -> Dataset:
    """Return the data set with held-out parts that a model has not seen, and say what that took.

    Data that is not `to_train_on` needs only a test part, and its training part is not counted.
    """
    validation = dataset.validation.is_among(trained_on)
    test = dataset.test.is_among(trained_on)
    known = dropped = int(validation.sum() + test.sum())
    if to_train_on:
        known += int(dataset.train.is_among(trained_on).sum())
    if not known:
        return dataset
    seen = f"The model was trained on {known:,} of these {dataset.kind.row_word}s"
    if (~test).sum() < 2 or (to_train_on and (~validation).sum() < 2):
        uses = "calibrate and test" if to_train_on else "test"
        raise InputError(
            f"{seen}, which leaves too few to {uses} it on. Add others that it has not seen."
        )
    loss = f", which lose {dropped:,} by that" if 0 < dropped < known else ""
    note = f"{seen}. They are left out of the validation and test parts{loss}."
    return replace(
        dataset,
        validation=dataset.validation.take(~validation),
        test=dataset.test.take(~test),
        notes=[*dataset.notes, note],
        already_trained_on=known,
    )
