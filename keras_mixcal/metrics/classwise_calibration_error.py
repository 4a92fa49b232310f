from typing import Any

import keras
from keras import ops

from keras_mixcal.calibration.inputs import require_binning
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.binned_metric import width_cell
from keras_mixcal.metrics.probability_metric import ProbabilityMetric
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ClasswiseCalibrationError(LowerIsBetter, ProbabilityMetric):
    """The mean over classes of the equal-width ECE of that class's probability, on all rows.

    Args:
        num_classes: The model's classes; 2 for a single sigmoid unit.
        num_bins: How many bins of probability each class has.
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `classwise_ece`.

    Example:
        >>> metric = mixcal.metrics.ClasswiseCalibrationError(3)
        >>> round(float(metric(np.array([0]), np.array([[0.7, 0.2, 0.1]]))), 2)
        0.2
    """

    default_name = "classwise_ece"

    def __init__(
        self,
        num_classes: int,
        num_bins: int = 15,
        from_logits: bool = False,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(from_logits, name, dtype)
        require_binning(num_bins, "width")
        if num_classes < 2:
            raise InputError(f"`num_classes` must be 2 or more. Received: {num_classes=}")
        self.num_classes, self.num_bins = int(num_classes), int(num_bins)
        self.gap = self.add_sum("gap", (self.num_classes * self.num_bins,))
        self.weight = self.add_sum("weight")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        if probs.shape[1] != self.num_classes:
            raise InputError(
                f"The model has {probs.shape[1]} classes. Received: num_classes={self.num_classes}"
            )
        first_cells = ops.arange(self.num_classes, dtype="int32") * self.num_bins
        cells = ops.reshape(first_cells + width_cell(probs, self.num_bins), (-1,))
        gaps = ops.reshape(weight[:, None] * (targets - probs), (-1,))
        self.gap.assign_add(ops.segment_sum(gaps, cells, self.gap.shape[0]))
        self.weight.assign_add(ops.sum(weight))

    def result(self) -> Tensor:
        return ops.divide_no_nan(ops.sum(ops.abs(self.gap)), self.weight * self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_classes": self.num_classes, "num_bins": self.num_bins}
