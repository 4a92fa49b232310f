"""Reduces each row of predictions to its most probable class, quickly at any size."""

from collections.abc import Iterator
from typing import NamedTuple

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


def top_of(scores: ArrayLike) -> Top:
    """Return the most probable class of each row of probabilities, and its probability."""
    return scores if isinstance(scores, Top) else Top(*_predict(scores, False)[1:])


def top_label(
    y_true: ArrayLike, scores: ArrayLike, from_logits: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the confidence of each row's most probable class, and whether it is the label."""
    if isinstance(scores, Top):
        return scores.confidence, scores.predicted == y_true
    values, predicted, confidence = _predict(scores, from_logits)
    return confidence, predicted == inputs.labels_for(y_true, values)


def top_confidence(scores: ArrayLike, from_logits: bool = False) -> np.ndarray:
    """Return the probability of each row's most probable class."""
    return scores.confidence if isinstance(scores, Top) else _predict(scores, from_logits)[2]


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
