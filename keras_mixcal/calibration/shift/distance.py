"""The Mahalanobis distance from a vector of features to the nearest class."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.shift import blending

RANK = 64  # the directions with a variance of their own; all others share one
MAX_ROWS = 5000
HUGE = 1e35  # finite as a float32, and far above any ordinary value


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
        groups = blending.with_equal_rows(x, None if groups is None else groups[chosen])
        x = _unit_length(x, np) if by_direction else blending.without_wild_cells(x, groups)
        centre = x.mean(axis=0, dtype=float).astype(np.float32)
        scale = np.ones_like(centre) if by_direction else 1 / _column_units(x, centre)
        x = (x - centre) * scale
        if (ids := blending.blended_classes(x, labels[chosen], groups)) is None:
            return None
        means = blending.sums_by(ids, x) / np.bincount(ids)[:, None].astype(np.float32)
        residuals = x - means[ids]
        variances, directions, rest = spectrum(residuals)
        common = blending.common_directions(residuals @ directions, groups)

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
    widest, _, rest = spectrum(x)
    return np.append(widest[::-1], np.full(x.shape[1] - len(widest), rest))


def spectrum(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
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
