"""The calibration error with a kernel in place of bins."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, optimize

from keras_mixcal.calibration.top_label import top_label

_CELLS = 2**13


def smooth_ece(y_true: ArrayLike, probs: ArrayLike, *, from_logits: bool = False) -> float:
    """Return the smooth ECE of the top label, which has no bins and no setting.

    Each row's correct − confidence is spread over [0, 1] by a Gaussian of width σ, reflected at
    both ends. The error is the integral of the absolute mean, at the one σ that equals it.

    Example:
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
    cosines, frequencies = fft.dct(gaps), np.pi * np.arange(_CELLS)

    def excess(width: float) -> float:
        smoothed = fft.idct(cosines * np.exp(-0.5 * (frequencies * width) ** 2))
        return float(np.abs(smoothed).sum() - width)

    return float(optimize.brentq(excess, 0.0, 2.0, xtol=1e-9))
