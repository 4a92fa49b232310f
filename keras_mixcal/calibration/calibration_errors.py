"""How far confidence lies from accuracy. Inputs and results are as in `measures`."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import require_binning
from keras_mixcal.calibration.measures import labels_and_probabilities
from keras_mixcal.calibration.top_label import Bins, equal_width_edges, top_label

_CELLS = 2**13  # of the smooth ECE


class Reliability(NamedTuple):
    """For each bin: its rows, their mean confidence and their accuracy, NaN where it is empty."""

    rows: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def ece(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
) -> float:
    """Return the expected calibration error of the top label.

    ECE = Σ over bins of (rows in bin / rows) · |accuracy in bin − mean confidence in bin|.

    Args:
        num_bins: How many bins of confidence there are.
        binning: `"width"` for equal intervals (low, high], as in the MIT paper, or `"mass"` for
            equally many rows in each bin, as in the λ-mixup paper.
        from_logits: Whether `probs` holds logits. This is quicker than a softmax beforehand.

    Examples:
        >>> round(ece([0, 1], [[0.95, 0.05], [1.0, 0.0]], num_bins=10), 3)
        0.475
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    return Bins(confidence, num_bins, binning).expected_error(correct)


def signed_ece(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return mean confidence − accuracy: positive is over-confident, negative under-confident.

    This is the ECE without its absolute value, after which the bins make no difference.

    Examples:
        >>> round(signed_ece([0, 0], [[0.8, 0.2], [0.4, 0.6]]), 2)
        0.2
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    return float(confidence.mean(dtype=np.float64) - correct.mean())


def ace(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
) -> float:
    """Return the MIT paper's average calibration error: the plain mean over non-empty bins.

    This is not the "adaptive calibration error" of the same initials. Arguments are as for `ece`.

    Examples:
        >>> round(ace([0, 0, 0], [[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]), 2)
        0.25
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    return float(Bins(confidence, num_bins, binning).errors(correct).mean())


def mce(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
) -> float:
    """Return the maximum calibration error: the gap of the worst bin, however few its rows.

    Examples:
        >>> round(mce([0, 0, 0], [[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]), 2)
        0.4
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    return float(Bins(confidence, num_bins, binning).errors(correct).max())


def classwise_ece(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
) -> float:
    """Return the mean over classes of the ECE of that class's probability, on all rows.

    Examples:
        >>> round(classwise_ece([0], [[0.7, 0.2, 0.1]]), 2)
        0.2

    References:
        Kull et al., "Beyond temperature scaling", NeurIPS 2019.
    """
    labels, values = labels_and_probabilities(y_true, probs, from_logits)
    if binning == "width":
        return _classwise_by_width(labels, values, num_bins)
    errors = [
        Bins(np.ascontiguousarray(column), num_bins, binning).expected_error(labels == k)
        for k, column in enumerate(values.T)
    ]
    return float(np.mean(errors))


def _classwise_by_width(labels: np.ndarray, probs: np.ndarray, num_bins: int) -> float:
    """Few of a row's classes can lie above the first bin, whose sum is what the others leave."""
    require_binning(num_bins, "width")
    edges = equal_width_edges(num_bins).astype(probs.dtype)
    classes = probs.shape[1]
    rows, columns = np.divmod(np.flatnonzero(probs > np.append(edges, np.inf)[0]), classes)
    above = probs[rows, columns]
    cells = columns * num_bins + np.searchsorted(edges, above)
    gaps = np.bincount(cells, (labels[rows] == columns) - above.astype(float), classes * num_bins)
    gaps = gaps.astype(float).reshape(classes, num_bins)
    totals = np.bincount(labels, minlength=classes) - probs.sum(axis=0, dtype=float)
    gaps[:, 0] = totals - gaps.sum(axis=1)
    return float(np.abs(gaps).sum() / probs.size)


def reliability(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
) -> Reliability:
    """Return the bins behind `ece`, which a reliability diagram shows.

    Examples:
        >>> reliability([0, 1], [[0.9, 0.1], [0.7, 0.3]], num_bins=2)
        Reliability(rows=array([0, 2]), confidence=array([nan, 0.8]), accuracy=array([nan, 0.5]))
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    bins = Bins(confidence, num_bins, binning)
    rows = bins.rows()
    divisor = np.where(rows > 0, rows, np.nan)
    return Reliability(
        rows.round().astype(np.int64), bins.sum(confidence) / divisor, bins.sum(correct) / divisor
    )


def smooth_ece(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the smooth ECE of the top label, which has no bins and no setting.

    Each row's correct − confidence is spread over [0, 1] by a Gaussian of width σ, reflected at
    both ends. The error is the integral of the absolute mean, at the one σ that equals it.

    Examples:
        >>> round(smooth_ece([0, 0], [[0.8, 0.2], [0.8, 0.2]]), 3)
        0.2

    References:
        Błasiok and Nakkiran, "Smooth ECE: Principled Reliability Diagrams via Kernel Smoothing",
        ICLR 2024.
    """
    confidence, correct = top_label(y_true, probs, from_logits)
    cell = np.minimum(confidence * _CELLS, _CELLS - 1).astype(np.int64)
    gaps = np.bincount(cell, correct - confidence.astype(np.float64), _CELLS) / len(cell)
    # Smoothing with a reflected Gaussian damps each cosine of the series by a factor of its own.
    cosines = scipy.fft.dct(gaps)
    frequencies = np.pi * np.arange(_CELLS)

    def excess(width: float) -> float:
        smoothed = scipy.fft.idct(cosines * np.exp(-0.5 * (frequencies * width) ** 2))
        return float(np.abs(smoothed).sum() - width)

    return float(scipy.optimize.brentq(excess, 0.0, 2.0, xtol=1e-9))
