"""What the metrics share, and those that are the mean of one score for each row."""

from typing import Any

import keras
from keras import ops

from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.layers.predictions import SMALLEST_PROBABILITY, as_targets
from keras_mixcal.tensor_types import Tensor


def top_label(targets: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's highest probability, and the target's share of that class."""
    predicted = ops.one_hot(ops.argmax(probs, axis=1), probs.shape[1])
    return ops.max(probs, axis=1), ops.sum(targets * predicted, axis=1)


class ProbabilityMetric(keras.metrics.Metric):
    """A metric of predicted probabilities.

    Labels are class ids, one-hot or soft rows. A single output stands for class 1 of two. Compiled
    code cannot raise on a value, so a label out of range, or outputs that are not probabilities
    though `from_logits` is false, make the result NaN.
    """

    default_name: str

    def __init__(
        self, from_logits: bool = False, name: str | None = None, dtype: str | None = None
    ) -> None:
        """`from_logits` says whether the model returns logits. `name` is the key in the logs."""
        # Half-precision sums stop growing after a few thousand rows.
        super().__init__(name=name or self.default_name, dtype="float32")
        self.from_logits = from_logits

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        """Add a batch: three `(rows, classes)` tensors and `(rows,)` weights, all float32."""
        raise NotImplementedError

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        scores = ops.cast(ops.convert_to_tensor(y_pred), "float32")
        if len(scores.shape) > 2:
            raise InputError(f"Predictions must be (rows, classes). Received: {scores.shape}")
        if len(scores.shape) == 1 or scores.shape[1] == 1:
            scores = ops.reshape(scores, (-1, 1))
            other = ops.zeros_like(scores) if self.from_logits else 1 - scores
            scores = ops.concatenate([other, scores], axis=1)
        targets = as_targets(ops.convert_to_tensor(y_true), scores.shape[1])

        weight = ops.ones_like(scores[:, 0])
        if sample_weight is not None:
            weight = weight * ops.reshape(ops.convert_to_tensor(sample_weight, "float32"), (-1,))
        if self.from_logits:
            probs, log_probs = ops.softmax(scores), ops.log_softmax(scores)
        else:
            probs, log_probs = scores, ops.log(ops.maximum(scores, SMALLEST_PROBABILITY))
        sums_to_one = ops.abs(ops.sum(probs, axis=1) - 1) <= ROW_SUM_TOLERANCE
        valid = sums_to_one & (ops.min(probs, axis=1) >= 0) & ~ops.isnan(targets[:, 0])
        self.accumulate(targets, probs, log_probs, ops.where(valid, weight, float("nan")))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "from_logits": self.from_logits}


class MeanScore(ProbabilityMetric, keras.metrics.Mean):
    """The weighted mean of a score that each row has by itself."""

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        """Return the `(rows,)` scores."""
        raise NotImplementedError

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        keras.metrics.Mean.update_state(self, self.score(targets, probs, log_probs), weight)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BrierScore(LowerIsBetter, MeanScore):
    """The mean of Σ over classes of (p − one-hot label)², from 0 to 2. Its key is `brier`.

    Examples:
        >>> round(float(mixcal.metrics.BrierScore()(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        0.08
    """

    default_name = "brier"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.sum(ops.square(probs - targets), axis=1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class NegativeLogLikelihood(LowerIsBetter, MeanScore):
    """The mean of −log p(label), free of a loss's regularisers and smoothing. Its key is `nll`.

    Examples:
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
    """The mean probability of the most probable class. Its key is `mean_confidence`.

    Examples:
        >>> round(float(mixcal.metrics.MeanConfidence()(np.array([1]), np.array([[0.8, 0.2]]))), 2)
        0.8
    """

    default_name = "mean_confidence"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.max(probs, axis=1)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SignedCalibrationError(MeanScore):
    """Mean confidence − accuracy: above 0 is over-confident. Its key is `signed_ece`.

    Examples:
        >>> metric = mixcal.metrics.SignedCalibrationError()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        -0.2
    """

    default_name = "signed_ece"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        confidence, correct = top_label(targets, probs)
        return confidence - correct
