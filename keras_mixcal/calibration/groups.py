"""Rows that resemble each other, and so tell less than as many independent ones.

The design effect is how many rows in groups it takes to tell as much as one independent row.
"""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import as_array, is_missing
from keras_mixcal.errors import InputError


def group_ids(groups: ArrayLike | None, rows: int) -> np.ndarray | None:
    """Number groups of any type from 0. A row with a missing value is a group of its own.

    Returns None where no two rows share a group.
    """
    if groups is None:
        return None
    values = as_array(groups)
    if values.size != rows:
        raise InputError(
            f"`groups` needs one value for each of the {rows:,} rows. Received: {values.size:,}"
        )
    values = values.ravel() if values.dtype.kind in "iub" else values.ravel().astype(str)
    names, ids = np.unique(values, return_inverse=True)
    if names.dtype.kind == "U":
        is_alone = np.array([is_missing(name) for name in names.tolist()], bool)[ids]
        ids = np.unique(np.where(is_alone, rows + np.arange(rows), ids), return_inverse=True)[1]
    return ids if ids.max(initial=-1) + 1 < rows else None


def groups_among(groups: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    """Return the groups of some rows, numbered anew."""
    return None if groups is None else group_ids(groups[rows], len(groups[rows]))


def count_groups(groups: np.ndarray | None, rows: int) -> int:
    """Return how many groups there are among so many rows."""
    return rows if groups is None else len(np.unique(groups))


def typical_size(groups: np.ndarray, counted: np.ndarray | None = None) -> float:
    """Return the size of the group in which the average row lies. Rows may be `counted` in part."""
    counted = np.ones(len(groups)) if counted is None else counted
    sizes = np.bincount(groups, counted)
    return float(1 + (sizes @ sizes - counted @ counted) / max(sizes.sum(), 1e-300))


def design_effect(
    residuals: np.ndarray, groups: np.ndarray | None, counted: np.ndarray | None = None
) -> float:
    """Return by what factor groups raise the variance of the sum of the `residuals`.

    Groups that are all right show no correlation, though the next one may be all wrong. So one more
    group of the typical size is taken to be so. That weighs little against many mistakes.
    """
    if groups is None or not len(groups):
        return 1.0
    sums = np.bincount(groups, residuals)
    unseen = typical_size(groups, counted)
    return float(max((sums @ sums + unseen**2) / (residuals @ residuals + unseen), 1))


def measured_effect(
    values: np.ndarray, groups: np.ndarray | None, counted: np.ndarray, standard_errors: float
) -> float:
    """Return the design effect of a t-test between the groups, at so many `standard_errors`.

    It trusts the spread that the groups show. That suits a choice, and not a promise.
    """
    if groups is None or np.ptp(groups) == 0:
        return 1.0
    residuals = values - counted * values.sum() / max(counted.sum(), 1e-300)
    sums = np.bincount(groups, residuals)
    effect = max(float(sums @ sums / max(residuals @ residuals, 1e-300)), 1)
    return float(effect * widening(np.bincount(groups, counted), standard_errors) ** 2)


def widening(sizes: np.ndarray, standard_errors: float) -> float:
    """Return Student's factor for a spread that is measured on groups of these sizes."""
    freedom = max(sizes.sum() ** 2 / max(sizes @ sizes, 1e-300) - 1, 1)
    reach = scipy.special.stdtrit(freedom, scipy.special.ndtr(standard_errors))
    return float(reach / standard_errors * np.sqrt(1 + 1 / freedom))


def share_effect(hits: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the design effect of the share of rows that are hits."""
    return design_effect(hits - hits.mean(), groups) if hits.size else 1.0


def share_effects(hits: np.ndarray, groups: np.ndarray | None, keys: np.ndarray) -> np.ndarray:
    """Return the `share_effect` among the rows of each key that occurs, such as a class or bin."""
    parts = np.split(np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys))[:-1])
    return np.array([share_effect(hits[p], groups_among(groups, p)) for p in parts if p.size])


def earlier_in_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each row the sum of the values of its group's earlier rows."""
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(values[order]) - values[order]
    sums = np.empty(len(values))
    sums[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return sums


def shared_luck(confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray | None) -> float:
    """Return how far the rows of a group are right or wrong together, from 0 to 1.

    At 1, one throw decides for the whole group: the rows that are surer than it are right.
    """
    if groups is None:
        return 0.0
    order = np.argsort(confidence, kind="stable")
    sure = confidence[order].astype(float)
    residuals = correct - confidence.astype(float)
    most = 2 * (1 - sure) @ earlier_in_group(sure, groups[order])
    shown = (design_effect(residuals - residuals.mean(), groups) - 1) * (sure @ (1 - sure))
    return float(min(shown / max(most, 1e-300), 1))
