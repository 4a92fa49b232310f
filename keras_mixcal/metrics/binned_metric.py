"""Histograms over confidence, whose size does not depend on the number of rows."""

from typing import Any

from keras import ops

from keras_mixcal.calibration.binning import equal_width_edges
from keras_mixcal.calibration.inputs import require_binning
from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.probability_metric import ProbabilityMetric, top_label
from keras_mixcal.tensor_types import Tensor

FINE_CELLS = 2**16
# From uniform over 20,000 classes to the last float32 below 1.
LOGIT_RANGE = (-10.0, 17.0)


def width_cell(probs: Tensor, num_bins: int) -> Tensor:
    """Return which of `num_bins` equal intervals (low, high] each probability lies in."""
    edges = ops.convert_to_tensor(equal_width_edges(num_bins), "float32")
    return ops.sum(ops.cast(probs[..., None] > edges, "int32"), axis=-1)


def fine_cell(confidence: Tensor) -> Tensor:
    """Return each confidence's cell in a histogram over its logit, fine enough to rank rows."""
    low, high = LOGIT_RANGE
    logit = ops.clip(ops.log(confidence) - ops.log1p(-ops.minimum(confidence, 1.0)), low, high)
    cell = ops.cast((logit - low) * (FINE_CELLS / (high - low)), "int32")
    return ops.clip(cell, 0, FINE_CELLS - 1)


def count_weighted(weight: Tensor) -> Tensor:
    """Return how many rows have a weight."""
    return ops.sum(ops.cast(ops.not_equal(weight, 0), "float32"))


class BinnedMetric(LowerIsBetter, ProbabilityMetric):
    """A metric of the top label's gap between accuracy and confidence in each bin."""

    def __init__(
        self,
        num_bins: int = 15,
        binning: str = "width",
        from_logits: bool = False,
        name: str | None = None,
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
        confidence, correct = top_label(targets, probs)
        by_width = self.binning == "width"
        cell = width_cell(confidence, self.num_bins) if by_width else fine_cell(confidence)
        self.gap.assign_add(ops.segment_sum(weight * (correct - confidence), cell, self._cells))
        self.weight.assign_add(ops.segment_sum(weight, cell, self._cells))
        self.rows.assign_add(count_weighted(weight))

    def sums_by_bin(self) -> tuple[Tensor, Tensor]:
        """Return each bin's weighted sum of correct − confidence, and its weight."""
        return (self.gap, self.weight) if self.binning == "width" else self._sums_by_mass()

    def errors_by_bin(self) -> tuple[Tensor, Tensor]:
        """Return each bin's |accuracy − mean confidence|, 0 where it is empty, and its weight."""
        gaps, weights = self.sums_by_bin()
        return ops.divide_no_nan(ops.abs(gaps), weights), weights

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_bins": self.num_bins, "binning": self.binning}

    def _sums_by_mass(self) -> tuple[Tensor, Tensor]:
        """A cell that a bin's edge cuts is shared in proportion."""
        weight_so_far, gap_so_far = ops.cumsum(self.weight), ops.cumsum(self.gap)
        bins = ops.arange(self.num_bins + 1, dtype="float32")
        size = ops.floor(ops.divide(self.rows, self.num_bins))
        ranks = bins * size + ops.minimum(bins, self.rows - size * self.num_bins)
        edges = ranks * ops.divide_no_nan(weight_so_far[-1], self.rows)

        cell = ops.minimum(ops.searchsorted(weight_so_far, edges), FINE_CELLS - 1)
        overshoot = ops.take(weight_so_far, cell) - edges
        past_edge = ops.clip(ops.divide_no_nan(overshoot, ops.take(self.weight, cell)), 0.0, 1.0)
        at_edges = ops.take(gap_so_far, cell) - past_edge * ops.take(self.gap, cell)
        return at_edges[1:] - at_edges[:-1], edges[1:] - edges[:-1]
