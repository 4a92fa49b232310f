"""The Mahalanobis distance from a vector of features to the nearest class."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

RANK = 64  # the directions with a variance of their own; all others share one
MAX_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Distance:
    """The classes share one covariance, which is shrunk as Ledoit and Wolf do.

    Attributes:
        by_direction: Whether vectors are brought to length 1, as suits the features of images.
        centre: The mean of the vectors, after that.
        scale: What each feature is then multiplied by.
        means: `(classes, features)`, of the `prepared` vectors.
        basis: `(features, RANK)`. Squared, a vector's products with it are what the widest
            directions take off its squared length.
    """

    by_direction: bool
    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, by_direction: bool) -> Self:
        """Describe at most `MAX_ROWS` of the rows."""
        kept = np.random.default_rng(0).permutation(len(labels))[:MAX_ROWS]
        x, ids = features[kept].astype(np.float32), np.unique(labels[kept], return_inverse=True)[1]
        x = _unit_length(x, np) if by_direction else x
        centre, spread = x.mean(axis=0), x.std(axis=0)
        scale = np.ones_like(centre)
        if not by_direction:  # a table's columns have any units, and some are constant
            scale = 1 / np.where(spread > 1e-6 * np.abs(centre), spread, np.median(spread) or 1)
        x = (x - centre) * scale
        means = np.array([x[ids == k].mean(axis=0) for k in range(ids.max() + 1)])
        residuals = x - means[ids]
        variances, directions, rest = spectrum(residuals)

        rows, width = x.shape
        squares = np.sum(residuals**2, axis=1, dtype=float)
        typical = max(squares.mean() / width, 1e-12)
        size = np.sum(variances**2) + (width - len(variances)) * rest**2
        share = (np.mean(squares**2) - size) / rows / max(size - width * typical**2, 1e-30)
        share = np.clip(share, 0.01, 1)
        variances, rest = ((1 - share) * each + share * typical for each in (variances, rest))
        least = min(rest, variances.min()) if width > len(variances) else variances.min()
        basis, unit = directions * np.sqrt(1 - least / variances), 1 / np.sqrt(least)
        arrays = (each.astype(np.float32) for each in (centre, scale * unit, means * unit, basis))
        return cls(by_direction, *arrays)

    def prepared(self, features: Any, ops: Any = np) -> Any:
        """Return the vectors about their centre, in units of the narrowest direction."""
        x = _unit_length(features, ops) if self.by_direction else features
        return (x - ops.array(self.centre)) * ops.array(self.scale)

    def __call__(self, features: Any, ops: Any = np) -> Any:
        """Return the logarithm of the squared distance."""
        x, (pull, lengths) = self.prepared(features, ops), map(ops.array, self._class_terms)
        own = ops.sum(x * x, axis=1) - ops.sum(
            ops.square(ops.matmul(x, ops.array(self.basis))), axis=1
        )
        return ops.log(ops.maximum(own + ops.min(lengths - ops.matmul(x, pull), axis=1), 1e-3))

    @functools.cached_property
    def _class_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The parts of the squared distances that are the same for every batch."""
        along = self.means @ self.basis
        pull = 2 * (self.means - along @ self.basis.T).T
        return pull, np.sum(self.means**2, axis=1) - np.sum(along**2, axis=1)


def unseen_distances(
    features: np.ndarray, labels: np.ndarray, folds: Sequence[np.ndarray], by_direction: bool
) -> np.ndarray:
    """Return each row's distance from the classes of the other folds."""
    found = np.empty(len(labels))
    for fold in folds:
        found[fold] = Distance.fit(features[~fold], labels[~fold], by_direction)(features[fold])
    return found


def spectrum(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the largest variances of centred rows, their directions, and the mean of the rest."""
    rows, width = x.shape
    span = np.random.default_rng(0).standard_normal((width, min(2 * RANK, width)), np.float32)
    for _ in range(3):  # which turns random directions towards the widest
        span = np.linalg.qr(x.T @ (x @ span))[0]
    along = (x @ span).astype(float)
    variances, turns = np.linalg.eigh(along.T @ along / rows)
    variances, directions = np.maximum(variances[-RANK:], 0), span @ turns[:, -RANK:]
    left = np.sum(x**2, dtype=float) / rows - variances.sum()
    return variances, directions, max(left, 0) / max(width - len(variances), 1)


def _unit_length(x: Any, ops: Any) -> Any:
    return x / ops.sqrt(ops.sum(x * x, axis=1, keepdims=True) + 1e-12)
