"""Deals rows into folds, for the cross-fitting of heads and of calibrators."""

from collections import defaultdict

import numpy as np

from keras_mixcal.errors import InputError

FOLDS = 5
_MOST_WEIGHED = 1000  # groups; beside so many larger ones, the others even out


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
    if sizes.max() > 1:  # dealt in turn, groups of unlike sizes would make unlike folds
        largest = shuffled[np.argsort(-sizes[shuffled], kind="stable")][:_MOST_WEIGHED]
        fold_of_group[largest] = _to_emptiest_folds(classes[largest], sizes[largest], count)
    return [fold_of_group[group_of_row] == fold for fold in range(min(count, len(sizes)))]


def _to_emptiest_folds(classes: np.ndarray, sizes: np.ndarray, count: int) -> list[int]:
    """Give each group in turn the fold with the fewest rows of its class, and then of all."""
    in_all, by_class = [0] * count, defaultdict[int, list[int]](lambda: [0] * count)
    folds = []
    for label, size in zip(classes.tolist(), sizes.tolist(), strict=True):
        *_, fold = min(zip(by_class[label], in_all, range(count), strict=True))
        by_class[label][fold] += size
        in_all[fold] += size
        folds.append(fold)
    return folds
