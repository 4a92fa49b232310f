"""The Mahalanobis distance from a vector of features to the nearest class.

Its description holds only what several groups have in common, so that it gives no row away.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

RANK = 64  # the directions with a variance of their own; all others share one
MAX_ROWS = 5000
HUGE = 1e35  # finite as a float32, and far above any ordinary value
FEWEST_GROUPS = 3
# Three groups of unequal sizes count as a little under three. Two never count as more than two.
_ENOUGH = FEWEST_GROUPS - 0.5
_WILD_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Distance:
    """The classes share one covariance, which is shrunk as Ledoit and Wolf do.

    Attributes:
        by_direction: Whether vectors are brought to length 1, as suits the features of images.
        centre: The mean of the vectors, after that.
        scale: What each feature is then multiplied by.
        means: The means of the `prepared` vectors, for each class or blend of small classes.
        basis: `(features, RANK)`. Squared, a vector's products with it are what the widest
            directions take off its squared length.
    """

    by_direction: bool
    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        by_direction: bool,
        groups: np.ndarray | None = None,
    ) -> Self | None:
        """Describe `some_rows`, unless they are so few groups that it would give one away."""
        chosen = some_rows(len(labels))
        x = features[chosen].astype(np.float32)
        groups = _with_equal_rows(x, None if groups is None else groups[chosen])
        x = _unit_length(x, np) if by_direction else without_wild_cells(x, groups)
        centre = x.mean(axis=0, dtype=float).astype(np.float32)
        scale = np.ones_like(centre) if by_direction else 1 / _column_units(x, centre)
        x = (x - centre) * scale
        if (ids := _blended_classes(x, labels[chosen], groups)) is None:
            return None
        means = sums_by(ids, x) / np.bincount(ids)[:, None].astype(np.float32)
        residuals = x - means[ids]
        variances, directions, rest = _spectrum(residuals)
        common = _common_directions(residuals @ directions, groups)

        rows, width = x.shape
        squares = np.sum(residuals**2, axis=1, dtype=float)
        typical = max(squares.mean() / width, 1e-12)
        size = np.sum(variances**2) + (width - len(variances)) * rest**2
        share = (np.mean(squares**2) - size) / rows / max(size - width * typical**2, 1e-30)
        share = np.clip(share, 0.01, 1)
        variances, rest = ((1 - share) * raw + share * typical for raw in (variances, rest))
        least = min(rest, variances.min()) if width > len(variances) else variances.min()
        unit = 1 / np.sqrt(least)
        basis = np.zeros_like(directions)
        basis[:, common] = (directions * np.sqrt(1 - least / variances))[:, common]
        arrays = centre, scale * unit, means * unit, basis
        return cls(by_direction, *(array.astype(np.float32) for array in arrays))

    def prepared(self, features: Any, ops: Any = np) -> Any:
        """Return the vectors about their centre, in units of the narrowest direction."""
        x = _unit_length(features, ops) if self.by_direction else features
        return (x - ops.array(self.centre)) * ops.array(self.scale)

    def __call__(self, features: Any, ops: Any = np) -> Any:
        """Return the logarithm of the squared distance, or `HUGE` where that is not finite."""
        x = self.prepared(features, ops)
        pull, lengths = map(ops.array, self._class_terms)
        size = ops.sum(x * x, axis=1)
        from_centre = size - ops.sum(ops.square(ops.matmul(x, ops.array(self.basis))), axis=1)
        nearest = ops.min(ops.subtract(lengths, ops.matmul(x, pull)), axis=1)
        distances = ops.log(ops.maximum(from_centre + nearest, 1e-3))
        if self.by_direction:  # a vector whose length overflows comes out as zeros
            size = size + ops.sum(features * features, axis=1)
        return huge_unless_finite(distances, size, ops)

    @functools.cached_property
    def _class_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The parts of the squared distances that are the same for every batch."""
        along = self.means @ self.basis
        pull = 2 * (self.means - along @ self.basis.T).T
        return pull, np.sum(self.means**2, axis=1) - np.sum(along**2, axis=1)


def huge_unless_finite(values: Any, sizes: Any, ops: Any = np) -> Any:
    """Return the values, with `HUGE` for the rows whose size is NaN, infinite or as large.

    Some runtimes' `maximum` and `clip` swallow a NaN, but no runtime finds it less than a number.
    In ONNX a NaN among the values stays one.
    """
    return ops.where(ops.less(sizes, HUGE), values, HUGE)


def some_rows(count: int) -> np.ndarray:
    """Choose about `MAX_ROWS`. A few left out could be worked out from the mean of all."""
    order = np.random.default_rng(0).permutation(count)
    return order[:MAX_ROWS] if count > 1.01 * MAX_ROWS else order


def unseen_distances(
    features: np.ndarray,
    labels: np.ndarray,
    folds: Sequence[np.ndarray],
    by_direction: bool,
    groups: np.ndarray | None = None,
) -> np.ndarray | None:
    """Return each row's distance from the classes of the other folds, if those can be described."""
    distances = np.empty(len(labels))
    for fold in folds:
        if fold.all():
            return None
        others = None if groups is None else groups[~fold]
        if (distance := Distance.fit(features[~fold], labels[~fold], by_direction, others)) is None:
            return None
        distances[fold] = distance(features[fold])
    return distances


def every_variance(x: np.ndarray) -> np.ndarray:
    """Return a variance for each direction of centred rows, the widest first."""
    widest, _, rest = _spectrum(x)
    return np.append(widest[::-1], np.full(x.shape[1] - len(widest), rest))


def _spectrum(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the largest variances of centred rows, their directions, and the mean of the rest."""
    rows, width = x.shape
    span = np.random.default_rng(0).standard_normal((width, min(2 * RANK, width)), np.float32)
    for _ in range(3):  # which turns random directions towards the widest
        span = np.linalg.qr(x.T @ (x @ span))[0]
    along = (x @ span).astype(float)
    variances, turns = np.linalg.eigh(along.T @ along / rows)
    variances = np.maximum(variances[-RANK:], 0)
    left = np.sum(x**2, dtype=float) / rows - variances.sum()
    return variances, span @ turns[:, -RANK:], max(left, 0) / max(width - len(variances), 1)


def _column_units(x: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return each column's deviation. A constant one goes by its size, and by no other column."""
    spread, size = x.std(axis=0, dtype=float), np.abs(centre)
    of_constant = np.where(size > 1e-12, size / 10, 1)
    return np.where(spread > np.maximum(1e-6 * size, 1e-30), spread, of_constant).astype(np.float32)


def _unit_length(x: Any, ops: Any) -> Any:
    return x / ops.sqrt(ops.sum(x * x, axis=1, keepdims=True) + 1e-12)


def sums_by(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of each id from 0 up."""
    rows = len(ids)
    return scipy.sparse.csr_array((np.ones(rows, values.dtype), (ids, np.arange(rows)))) @ values


def _with_equal_rows(x: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the groups from 0, with each repeated row in the group where it first occurs."""
    firsts: dict[bytes, int] = {}
    first = np.array([firsts.setdefault(row.tobytes(), at) for at, row in enumerate(x)])
    return np.unique(first if groups is None else groups[first], return_inverse=True)[1]


def without_wild_cells(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pull in the cells that lie far beyond all but a few groups' values in their column.

    One such cell would set the column's scale, and the covariances with it would spell its row.
    """
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    lowest = np.sort(np.minimum.reduceat(x[order], starts), axis=0)
    highest = np.sort(np.maximum.reduceat(x[order], starts), axis=0)[::-1]
    few = min(FEWEST_GROUPS - 1, (len(starts) - 1) // 3)
    many = max(few, int(_WILD_SHARE * len(starts)))
    is_rare = lowest[many] == highest[many]  # as is the column of a rare category
    low, high = (np.where(is_rare, ends[few], ends[many]) for ends in (lowest, highest))
    is_wild = (x < low - 2 * (high - low)) | (x > high + 2 * (high - low))
    return np.where(is_wild, np.clip(x, low, high), x)


def _blended_classes(x: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """Number the classes from 0, after each that has too few groups has joined its nearest.

    To leave such a class out would not hide it: the mean of all rows, less the other classes'
    means, would give it back. Returns None if even all classes together have too few groups.
    """
    ids = np.unique(labels, return_inverse=True)[1]
    while True:
        sizes = np.bincount(ids)
        cells = scipy.sparse.csr_array((np.ones(len(ids)), (ids, groups)))
        thin = np.flatnonzero(sizes**2 < _ENOUGH * (cells * cells).sum(axis=1))
        if not len(thin):
            return ids
        if len(sizes) == 1:
            return None
        means = sums_by(ids, x) / sizes[:, None].astype(x.dtype)
        apart = np.sum(means**2, axis=1) - 2 * means[thin] @ means.T
        apart[np.arange(len(thin)), thin] = np.inf
        links = scipy.sparse.coo_array(
            (np.ones(len(thin)), (thin, apart.argmin(axis=1))), (len(sizes),) * 2
        )
        ids = scipy.sparse.csgraph.connected_components(links, directed=False)[1][ids]


def _common_directions(along: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return which directions may be kept, given the rows' places along them, narrowest first.

    A direction that one group dominates points at that group. And as many directions as there are
    groups would span them all, so at most half as many are kept.
    """
    squares = sums_by(groups, along**2)
    common = np.flatnonzero(squares.max(axis=0) <= squares.sum(axis=0) / 2)
    return common[-(len(squares) // 2) :]
