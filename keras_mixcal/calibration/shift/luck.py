"""How far a mean varies by chance, where the rows of a group resemble each other."""

import numpy as np

from keras_mixcal.calibration.groups import typical_size
from keras_mixcal.calibration.shift.distance import every_variance, sums_by

_ENOUGH_GROUPS = 10


def companions(groups: np.ndarray | None) -> float:
    """Return how many other rows share a row's group, on average."""
    return 0.0 if groups is None else typical_size(groups) - 1


def correlation(values: np.ndarray, groups: np.ndarray | None, known_variance: float = 0) -> float:
    """Return the share of the variance of some numbers, or vectors, that a group's rows share.

    It compares pairs of rows from one group with pairs from two. A few groups show too little of
    the latter, so their variance counts as at least the `known_variance`.
    """
    if groups is None or not companions(groups):
        return 0.0
    x = values.reshape(len(values), -1) - values.mean(axis=0)
    sizes = np.bincount(groups).astype(float)
    squares = np.sum(x**2, axis=1, dtype=float)
    within = sizes @ np.bincount(groups, squares) - np.sum(sums_by(groups, x) ** 2, dtype=float)
    across = (len(x) * squares.sum() - within) / max(len(x) ** 2 - sizes @ sizes, 1)
    variance = max(across, known_variance, 1e-12)
    return float(np.clip(1 - within / (sizes @ (sizes - 1)) / variance, 0, 1))


def group_directions(x: np.ndarray, groups: np.ndarray, of_rows: np.ndarray) -> np.ndarray:
    """Return the share of the groups' variance that falls on each of their principal directions.

    By chance alone, G groups add 1 / (G − 1) to the sum of the squared shares. That is taken off,
    by moving the shares towards those of the variances `of_rows`.
    """
    sums = sums_by(groups, x - x.mean(axis=0))
    of_rows = of_rows / max(of_rows.sum(), 1e-30)
    if len(sums) < 2 or not sums.any():
        return of_rows
    shares = every_variance(sums)
    shares /= shares.sum()
    excess = shares @ shares - of_rows @ of_rows
    if len(sums) < _ENOUGH_GROUPS or excess <= 0:
        return shares
    weight = np.sqrt(max(1 - 1 / (len(sums) - 1) / excess, 0))
    return weight * shares + (1 - weight) * of_rows
