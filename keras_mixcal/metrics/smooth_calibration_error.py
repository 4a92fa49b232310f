import math

import keras
from keras import ops

from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.probability_metric import ProbabilityMetric, top_label
from keras_mixcal.tensor_types import Tensor

_COSINES = 512
_POINTS = 1024
_BISECTIONS = 20


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SmoothCalibrationError(LowerIsBetter, ProbabilityMetric):
    """The smooth ECE of the top label, as `mixcal.calibration.smooth_ece` defines it.

    It keeps the first 512 terms of the cosine series of correct − confidence over confidence.
    Smoothing damps the rest to nothing unless the error is below about 0.002.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `smooth_ece`.

    Example:
        >>> metric = mixcal.metrics.SmoothCalibrationError()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 3)
        0.2
    """

    default_name = "smooth_ece"

    def __init__(
        self, from_logits: bool = False, name: str | None = None, dtype: str | None = None
    ) -> None:
        super().__init__(from_logits, name, dtype)
        self.series = self.add_sum("series", (_COSINES,))
        self.weight = self.add_sum("weight")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        confidence, correct = top_label(targets, probs)
        cosines = ops.cos(confidence[:, None] * _frequencies())
        self.series.assign_add(ops.matmul(weight * (correct - confidence), cosines))
        self.weight.assign_add(ops.sum(weight))

    def result(self) -> Tensor:
        frequencies = _frequencies()
        points = (ops.arange(_POINTS, dtype="float32") + 0.5) / _POINTS
        cosines = ops.cos(points[:, None] * frequencies)
        terms = ops.divide_no_nan(self.series, self.weight) * ops.where(frequencies > 0, 2.0, 1.0)

        def error_at(width: Tensor) -> Tensor:
            damped = terms * ops.exp(-0.5 * ops.square(frequencies * width))
            return ops.mean(ops.abs(ops.matmul(cosines, damped)))

        def halve(_: Tensor, ends: Tensor) -> Tensor:
            middle = ops.mean(ends)
            upper, lower = ops.stack([middle, ends[1]]), ops.stack([ends[0], middle])
            return ops.where(error_at(middle) > middle, upper, lower)

        ends = ops.fori_loop(0, _BISECTIONS, halve, ops.arange(2, dtype="float32"))
        return error_at(ends[1])


def _frequencies() -> Tensor:
    return math.pi * ops.arange(_COSINES, dtype="float32")
