"""Metrics that are the mean of one score for each row."""

import keras
from keras import ops

from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.probability_metric import MeanScore, top_label
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BrierScore(LowerIsBetter, MeanScore):
    """The mean of Σ over classes of (p − one-hot label)², from 0 to 2.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `brier`.

    Example:
        >>> round(float(mixcal.metrics.BrierScore()(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        0.08
    """

    default_name = "brier"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.sum(ops.square(probs - targets), axis=1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class NegativeLogLikelihood(LowerIsBetter, MeanScore):
    """The mean of −log p(label), free of the regularisers and smoothing that a loss may hold.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `nll`.

    Example:
        >>> metric = mixcal.metrics.NegativeLogLikelihood()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 4)
        0.2231
    """

    default_name = "nll"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        # A masked class has a logit of −∞, and 0 · −∞ is NaN.
        return -ops.sum(ops.where(targets > 0, targets * log_probs, 0.0), axis=1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MeanConfidence(MeanScore):
    """The mean probability of the most probable class.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `mean_confidence`.

    Example:
        >>> round(float(mixcal.metrics.MeanConfidence()(np.array([1]), np.array([[0.8, 0.2]]))), 2)
        0.8
    """

    default_name = "mean_confidence"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.max(probs, axis=1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SignedCalibrationError(MeanScore):
    """Mean confidence − accuracy: positive is over-confident, and negative under-confident.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `signed_ece`.

    Example:
        >>> metric = mixcal.metrics.SignedCalibrationError()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        -0.2
    """

    default_name = "signed_ece"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        confidence, correct = top_label(targets, probs)
        return confidence - correct
