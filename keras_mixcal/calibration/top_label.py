"""Reduces each row to its most probable class, and sums over bins of its confidence."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import inputs

# Small enough that a block and its exponentials stay in the processor's cache.
_BLOCK_VALUES = 2**16
# Lower exponents add nothing to a sum that holds 1, and their subnormal results are slow.
_LOWEST_EXPONENT = -60.0


class Top(NamedTuple):
    """Each row's predicted class and its confidence. Every top-label measure takes it as scores."""

    predicted: np.ndarray
    confidence: np.ndarray


class Stage(NamedTuple):
    """Rows before or after calibration: the top label, and all probabilities if they are known."""

    top: Top
    probs: np.ndarray | None

    @classmethod
    def of(cls, scores: np.ndarray | Top) -> Self:
        return cls(top_of(scores), None if isinstance(scores, Top) else scores)


def top_of(scores: ArrayLike, from_logits: bool = False) -> Top:
    """Return the most probable class of each row, and its probability."""
    return scores if isinstance(scores, Top) else Top(*_predict(scores, from_logits)[1:])


def top_label(
    y_true: ArrayLike, scores: ArrayLike, from_logits: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence of each row's most probable class, and whether it is the label."""
    if isinstance(scores, Top):
        return scores.confidence, scores.predicted == y_true
    values, predicted, confidence = _predict(scores, from_logits)
    return confidence, predicted == inputs.labels_for(y_true, values)


def softmax_peak(logits: np.ndarray, top: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Return each row's largest value of softmax(logits / T), given its largest logit `top`."""
    blocks = softmax_blocks(logits, top, temperature)
    return 1 / np.concatenate([np.einsum("rc->r", weights) for _, weights in blocks])


def softmax_blocks(
    logits: np.ndarray, top: np.ndarray, temperature: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (logits − top) / T and its exponential, a few rows at a time."""
    step = max(_BLOCK_VALUES // logits.shape[1], 1)
    for start in range(0, len(logits), step):
        exponents = logits[start : start + step] - top[start : start + step, None]
        if temperature != 1:
            with np.errstate(over="ignore"):  # a masked class may hold the lowest float
                exponents *= 1 / float(temperature)
        np.maximum(exponents, _LOWEST_EXPONENT, out=exponents)
        yield exponents, np.exp(exponents)


def _predict(scores: ArrayLike, from_logits: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = inputs.as_logits(scores) if from_logits else inputs.as_probabilities(scores)
    predicted = values.argmax(axis=1)
    top = values[np.arange(len(values)), predicted]
    return values, predicted, softmax_peak(values, top) if from_logits else top


def equal_width_edges(num_bins: int) -> np.ndarray:
    """Return the `num_bins - 1` inner edges of equal bins on [0, 1]."""
    return np.arange(1, num_bins) / num_bins


def tied_groups(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values, rising, each row's place among them, and the rows of each."""
    if (values[1:] < values[:-1]).any():
        return np.unique(values, return_inverse=True, return_counts=True)
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))  # a bootstrap's are sorted
    ties = np.diff(firsts, append=len(values))
    return values[firsts], np.repeat(np.arange(len(firsts)), ties), ties


class Bins:
    """Assigns rows to bins by their confidence: equal intervals (low, high], or equal counts."""

    def __init__(self, confidence: np.ndarray, num_bins: int, binning: str = "width") -> None:
        inputs.require_binning(num_bins, binning)
        self.confidence = confidence.astype(np.float64, copy=False)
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
        return self.sum(np.ones_like(self.confidence))

    def expected_error(self, correct: np.ndarray) -> float:
        """Return Σ over bins of |Σ (correct − confidence)|, over the number of rows."""
        return float(np.abs(self.sum(correct - self.confidence)).sum() / len(correct))

    def errors(self, correct: np.ndarray) -> np.ndarray:
        """Return |accuracy − mean confidence| of each bin that is not empty."""
        rows = self.rows()
        return np.abs(self.sum(correct - self.confidence))[rows > 0] / rows[rows > 0]
