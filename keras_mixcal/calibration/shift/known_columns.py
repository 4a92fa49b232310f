"""How a column of a table was spread over some bins, and whether a batch is spread otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from keras_mixcal.calibration.shift.luck import companions, correlation


@dataclass(frozen=True)
class KnownColumn:
    """A column of the training rows.

    Attributes:
        words: What a message calls each bin, or "".
        edges: Those between the bins after the first, if these are in order. Such a bin's words
            are for it together with all later ones.
        shares: The share of the rows in each bin.
        shared: The part of the column's variance that the rows of a group share.
        rows: How many independent rows the shares are worth.
    """

    name: str
    words: Sequence[str]
    edges: Sequence[float] | None
    shares: Sequence[float] = ()
    shared: float = 0.0
    rows: float = 0.0

    def counting(self, bins: np.ndarray, groups: np.ndarray) -> Self:
        """Return the column with the figures of some rows."""
        marks = self.marks(bins)
        shared = correlation(marks, groups)
        shares = marks.mean(axis=0, dtype=float).tolist()
        rows = len(bins) / (1 + companions(groups) * shared)
        return replace(self, shares=shares, shared=shared, rows=rows)

    def marks(self, bins: np.ndarray) -> np.ndarray:
        """Return the bins one-hot."""
        return np.eye(len(self.words), dtype=np.float32)[bins]

    def compared(self, shares: np.ndarray, rows: float) -> dict[str, Any]:
        """Return the p-value of a batch that is worth so many `rows`, and its largest change."""
        both = np.array([self.shares, shares])
        table = both * np.array([[self.rows], [rows]])
        is_small = table.sum(axis=0) * min(self.rows, rows) / table.sum() < 5
        table = np.column_stack([table[:, ~is_small], table[:, is_small].sum(axis=1)])
        # Unlike Pearson's, the likelihood ratio makes little of two rows in a rare bin.
        test = scipy.stats.chi2_contingency(table[:, table.any(axis=0)], lambda_="log-likelihood")
        if self.edges is not None:
            both[:, 1:] = np.cumsum(both[:, :0:-1], axis=1)[:, ::-1]
        most = int(np.abs(both[1] - both[0]).round(6).argmax())
        return {
            "name": self.name,
            "p_value": float(test.pvalue),
            "what": self.words[most] or "some values or words",
            "known_share": float(both[0, most]),
            "share": float(both[1, most]),
        }
