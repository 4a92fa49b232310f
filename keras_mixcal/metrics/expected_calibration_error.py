from typing import Any

import keras
from keras import ops

from keras_mixcal.calibration.binning import equal_width_edges
from keras_mixcal.calibration.inputs import require_binning
from keras_mixcal.metrics.probability_metric import ProbabilityMetric
from keras_mixcal.tensor_types import Tensor

FINE_CELLS = 2**16
# From uniform over 20,000 classes to the last float32 below 1.
LOGIT_RANGE = (-10.0, 17.0)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ExpectedCalibrationError(ProbabilityMetric):
    """The gap between confidence and accuracy of the top label, averaged over bins.

    ECE = Σ over bins of (rows in bin / rows) · |accuracy in bin − mean confidence in bin|.

    Exact equal-mass bins need every row. To keep its memory fixed, this metric cuts them from a
    fine histogram over logit(confidence); `mixcal.calibration.ece` gives the exact value.

    Args:
        num_bins: How many bins of confidence there are.
        binning: `"width"` for equal intervals (low, high], or `"mass"` for equally many rows.
        from_logits: Whether the model returns logits.
        name: The key in the logs.

    Example:
        >>> metric = mixcal.metrics.ExpectedCalibrationError(num_bins=10)
        >>> round(float(metric(np.array([0, 1]), np.array([[0.95, 0.05], [1.0, 0.0]]))), 3)
        0.475
    """

    def __init__(
        self,
        num_bins: int = 15,
        binning: str = "width",
        from_logits: bool = False,
        name: str = "ece",
        dtype: str | None = None,
    ) -> None:
        super().__init__(from_logits, name, dtype)
        require_binning(num_bins, binning)
        self.num_bins = int(num_bins)
        self.binning = binning
        self._cells = self.num_bins if binning == "width" else FINE_CELLS
        self.gap = self.add_sum("gap", (self._cells,))
        self.weight = self.add_sum("weight", (self._cells,))
        self.rows = self.add_sum("rows")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        confidence = ops.max(probs, axis=1)
        correct = ops.sum(targets * ops.one_hot(ops.argmax(probs, axis=1), probs.shape[1]), axis=1)
        cell = ops.clip(self._cell_of(confidence), 0, self._cells - 1)
        self.gap.assign_add(ops.segment_sum(weight * (correct - confidence), cell, self._cells))
        self.weight.assign_add(ops.segment_sum(weight, cell, self._cells))
        self.rows.assign_add(ops.sum(ops.cast(ops.not_equal(weight, 0), "float32")))

    def result(self) -> Tensor:
        gaps = self.gap if self.binning == "width" else self._gaps_by_mass()
        return ops.divide_no_nan(ops.sum(ops.abs(gaps)), ops.sum(self.weight))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_bins": self.num_bins, "binning": self.binning}

    def _cell_of(self, confidence: Tensor) -> Tensor:
        if self.binning == "width":
            edges = ops.convert_to_tensor(equal_width_edges(self.num_bins), "float32")
            return ops.sum(ops.cast(confidence[:, None] > edges, "int32"), axis=1)
        low, high = LOGIT_RANGE
        logit = ops.clip(ops.log(confidence) - ops.log1p(-ops.minimum(confidence, 1.0)), low, high)
        return ops.cast((logit - low) * (FINE_CELLS / (high - low)), "int32")

    def _gaps_by_mass(self) -> Tensor:
        """Sum the gaps in each bin. A cell that a bin's edge cuts is shared in proportion."""
        weight_so_far, gap_so_far = ops.cumsum(self.weight), ops.cumsum(self.gap)
        bins = ops.arange(self.num_bins + 1, dtype="float32")
        size = ops.floor(ops.divide(self.rows, self.num_bins))
        ranks = bins * size + ops.minimum(bins, self.rows - size * self.num_bins)
        edges = ranks * ops.divide_no_nan(weight_so_far[-1], self.rows)

        cell = ops.minimum(ops.searchsorted(weight_so_far, edges), FINE_CELLS - 1)
        overshoot = ops.take(weight_so_far, cell) - edges
        past_edge = ops.clip(ops.divide_no_nan(overshoot, ops.take(self.weight, cell)), 0.0, 1.0)
        at_edges = ops.take(gap_so_far, cell) - past_edge * ops.take(self.gap, cell)
        return at_edges[1:] - at_edges[:-1]
