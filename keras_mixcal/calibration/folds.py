"""Deals rows into folds, for the cross-fitting of heads and of calibrators."""

import numpy as np

from keras_mixcal.errors import InputError

FOLDS = 5


def deal_folds(
    labels: np.ndarray, groups: np.ndarray | None = None, count: int = FOLDS
) -> list[np.ndarray]:
    """Return a mask of the rows of each fold, with each class in proportion. Always the same.

    Each group stays whole, unless there is only one. With few groups there are fewer folds.
    """
    if len(labels) < 2:
        raise InputError("There is only one row, so none is left to fit a calibrator on.")
    if groups is None or np.ptp(groups) == 0:
        groups = np.arange(len(labels))
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # A group counts for its rarest class, which so reaches several folds though it is a minority.
    rarest_first = np.lexsort((np.bincount(labels)[labels], group_of_row))
    classes = labels[rarest_first[np.cumsum(sizes) - sizes]]
    shuffled = np.random.default_rng(0).permutation(len(sizes))
    by_class_and_size = shuffled[np.lexsort((-sizes[shuffled], classes[shuffled]))]
    fold_of_group = np.empty(len(sizes), np.int64)
    fold_of_group[by_class_and_size] = np.arange(len(sizes)) % count
    return [fold_of_group[group_of_row] == fold for fold in range(min(count, len(sizes)))]
