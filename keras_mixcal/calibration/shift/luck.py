"""How far a mean varies by chance, where the rows of a group resemble each other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from keras_mixcal.calibration.design_effect import typical_size
from keras_mixcal.calibration.shift.blending import sums_by
from keras_mixcal.calibration.shift.distance import every_variance

_ENOUGH_GROUPS = 10
_BURST = 20


@dataclass(frozen=True)
class Design:
    """How the rows of a batch, and the held-out rows that it is compared with, are grouped.

    Attributes:
        groups: The groups of a random sample of the batch's `rows`.
        observed: The `companions` that those groups give a row in the whole batch.
        assumed: The companions that a row has at least, alike as the held-out rows' are.
    """

    rows: int
    groups: np.ndarray | None
    observed: float
    assumed: float
    held_rows: int
    held_groups: np.ndarray | None

    @classmethod
    def of(
        cls,
        rows: int,
        groups: np.ndarray | None,
        declared: bool,
        held_rows: int,
        held_groups: np.ndarray | None,
    ) -> Self:
        """Unless groups are `declared`, the batch is grouped at least as the held-out rows were.

        A batch that has collapsed into a cluster has drifted, so a found group is ignored if it
        is far larger than any known one, and than a burst, and holds over a fifth of the rows.
        """
        assumed = 0.0 if declared else min(companions(held_groups), rows - 1)
        if groups is None:
            return cls(rows, None, 0.0, assumed, held_rows, held_groups)
        if not declared:
            largest = 1 if held_groups is None else np.bincount(held_groups).max()
            sizes = np.bincount(groups)[groups] * rows / len(groups)
            is_collapsed = sizes > max(2 * largest, rows / 5, min(_BURST, rows / 2))
            alone = groups.max() + 1 + np.arange(len(groups))
            groups = np.unique(np.where(is_collapsed, alone, groups), return_inverse=True)[1]
        observed = companions(groups) * (rows - 1) / (len(groups) - 1)
        return cls(rows, groups, observed, assumed, held_rows, held_groups)

    def effective_rows(self, sampled: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Return how many independent rows the batch and the held-out rows are each worth."""
        shared = correlation(held, self.held_groups)
        observed = self.observed * correlation(sampled, self.groups, held.var(axis=0).sum())
        batch = self.rows / (1 + max(observed, self.assumed * shared))
        return np.array([batch, self.held_rows / (1 + companions(self.held_groups) * shared)])

    def variances_of_gap(
        self, sampled: np.ndarray, variances: np.ndarray, shared: np.ndarray | None
    ) -> np.ndarray:
        """Return the variances of the gap between the mean vectors, given the held-out rows'.

        The widest directions of each part are taken to coincide, which is the cautious case.
        """
        variances = np.sort(variances)[::-1]
        shared = np.zeros_like(variances) if shared is None else shared
        added = self.assumed * shared
        total = variances.sum()
        observed = self.observed * correlation(sampled, self.groups, total) * total
        if self.groups is not None and observed > added.sum():
            added = observed * group_directions(sampled, self.groups, variances)
        of_held_out = (variances + companions(self.held_groups) * shared) / self.held_rows
        return (variances + added) / self.rows + of_held_out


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
