"""Sums the gap between correctness and confidence over bins of confidence."""

import numpy as np


def equal_width_edges(num_bins: int) -> np.ndarray:
    """Return the `num_bins - 1` inner edges of equal bins on [0, 1]."""
    return np.arange(1, num_bins) / num_bins


def binned_error(confidence: np.ndarray, correct: np.ndarray, num_bins: int, binning: str) -> float:
    """Return Σ over bins of |Σ (correct − confidence)|, over the number of rows."""
    sum_by_bin = _sum_by_width if binning == "width" else _sum_by_mass
    gaps = correct - confidence.astype(np.float64)
    return float(np.abs(sum_by_bin(confidence, gaps, num_bins)).sum() / len(gaps))


def _sum_by_width(confidence: np.ndarray, gaps: np.ndarray, num_bins: int) -> np.ndarray:
    # Rounded like the confidences, so that a float32 0.6 lies on the edge 0.6, not above it.
    edges = equal_width_edges(num_bins).astype(confidence.dtype)
    return np.bincount(np.searchsorted(edges, confidence, side="left"), gaps)


def _sum_by_mass(confidence: np.ndarray, gaps: np.ndarray, num_bins: int) -> np.ndarray:
    # Tied rows share their mean gap, so the result does not depend on the order of the rows.
    _, tie_group, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    rows_so_far = np.append(0, np.cumsum(counts))
    gap_so_far = np.append(0, np.cumsum(np.bincount(tie_group, gaps)))
    size, left_over = divmod(len(gaps), num_bins)
    bins = np.arange(num_bins + 1)
    return np.diff(np.interp(bins * size + np.minimum(bins, left_over), rows_so_far, gap_so_far))
