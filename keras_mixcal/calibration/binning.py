"""Sums over bins of confidence."""

import numpy as np

from keras_mixcal.calibration.inputs import require_binning


def equal_width_edges(num_bins: int) -> np.ndarray:
    """Return the `num_bins - 1` inner edges of equal bins on [0, 1]."""
    return np.arange(1, num_bins) / num_bins


def tied_groups(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values, rising, each row's place among them, and the rows of each."""
    if (values[1:] < values[:-1]).any():
        return np.unique(values, return_inverse=True, return_counts=True)
    is_first = np.append(True, values[1:] != values[:-1])  # a bootstrap's rows come sorted
    group = np.cumsum(is_first) - 1
    return values[is_first], group, np.bincount(group)


class Bins:
    """Assigns rows to bins by their confidence: equal intervals (low, high], or equal counts."""

    def __init__(self, confidence: np.ndarray, num_bins: int, binning: str = "width") -> None:
        require_binning(num_bins, binning)
        self._confidence = confidence.astype(np.float64, copy=False)
        self._num_bins = num_bins
        self._by_width = binning == "width"
        if self._by_width:
            # Rounded like the confidences, so that a float32 0.6 lies on the edge 0.6, not above.
            edges = equal_width_edges(num_bins).astype(confidence.dtype)
            self._group = np.searchsorted(edges, confidence, side="left")
        else:
            # Tied rows share their mean, so the result does not depend on the order of the rows.
            _, self._group, ties = tied_groups(confidence)
            self._rows_so_far = np.append(0, np.cumsum(ties))
            size, left_over = divmod(len(confidence), num_bins)
            bins = np.arange(num_bins + 1)
            self._cuts = bins * size + np.minimum(bins, left_over)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of the rows' values in each bin, `(num_bins,)`."""
        if self._by_width:
            return np.bincount(self._group, values, self._num_bins)
        so_far = np.append(0, np.cumsum(np.bincount(self._group, values)))
        return np.diff(np.interp(self._cuts, self._rows_so_far, so_far))

    def rows(self) -> np.ndarray:
        """Return the number of rows in each bin."""
        return self.sum(np.ones_like(self._confidence))

    def expected_error(self, correct: np.ndarray) -> float:
        """Return Σ over bins of |Σ (correct − confidence)|, over the number of rows."""
        return float(np.abs(self.sum(correct - self._confidence)).sum() / len(correct))

    def errors(self, correct: np.ndarray) -> np.ndarray:
        """Return |accuracy − mean confidence| of each bin that is not empty."""
        rows = self.rows()
        return np.abs(self.sum(correct - self._confidence))[rows > 0] / rows[rows > 0]
