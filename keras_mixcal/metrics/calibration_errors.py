"""The calibration errors, from sums whose size does not depend on the number of rows."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import require_binning, require_count
from keras_mixcal.calibration.top_label import equal_width_edges
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.scores import ProbabilityMetric, top_label
from keras_mixcal.tensor_types import Tensor

FINE_CELLS = 2**16
# From uniform over 20,000 classes to the last float32 below 1.
LOGIT_RANGE = (-10.0, 17.0)
_FREQUENCIES = np.float32(np.pi) * np.arange(512, dtype=np.float32)  # of the smooth ECE
_POINTS = 1024
_BISECTIONS = 20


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
        self, num_bins: int = 15, binning: str = "width", from_logits: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        require_binning(num_bins, binning)
        self.num_bins = int(num_bins)
        self.binning = binning
        self._cells = self.num_bins if binning == "width" else FINE_CELLS
        self.gap = self.add_variable((self._cells,), "zeros", name="gap")
        self.weight = self.add_variable((self._cells,), "zeros", name="weight")
        self.rows = self.add_variable((), "zeros", name="rows")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        confidence, correct = top_label(targets, probs)
        by_width = self.binning == "width"
        cell = width_cell(confidence, self.num_bins) if by_width else fine_cell(confidence)
        self.gap.assign_add(ops.segment_sum(weight * (correct - confidence), cell, self._cells))
        self.weight.assign_add(ops.segment_sum(weight, cell, self._cells))
        self.rows.assign_add(count_weighted(weight))

    def sums_by_bin(self) -> tuple[Tensor, Tensor]:
        """Return each bin's weighted sum of correct − confidence, and its weight."""
        if self.binning == "width":
            return self.gap, self.weight
        # A cell that the edge of an equal-mass bin cuts is shared in proportion.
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

    def errors_by_bin(self) -> tuple[Tensor, Tensor]:
        """Return each bin's |accuracy − mean confidence|, 0 where it is empty, and its weight."""
        gaps, weights = self.sums_by_bin()
        return ops.divide_no_nan(ops.abs(gaps), weights), weights

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_bins": self.num_bins, "binning": self.binning}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ExpectedCalibrationError(BinnedMetric):
    """The gap between confidence and accuracy of the top label, averaged over bins.

    ECE = Σ over bins of (rows in bin / rows) · |accuracy in bin − mean confidence in bin|.
    Its key is `ece`.

    Exact equal-mass bins need every row. To keep its memory fixed, this metric cuts them from a
    fine histogram over logit(confidence); `mixcal.calibration.ece` gives the exact value.

    Args:
        num_bins: How many bins of confidence there are.
        binning: `"width"` for equal intervals (low, high], or `"mass"` for equally many rows.

    Examples:
        >>> metric = mixcal.metrics.ExpectedCalibrationError(num_bins=10)
        >>> round(float(metric(np.array([0, 1]), np.array([[0.95, 0.05], [1.0, 0.0]]))), 3)
        0.475
    """

    default_name = "ece"

    def result(self) -> Tensor:
        gaps, _ = self.sums_by_bin()
        return ops.divide_no_nan(ops.sum(ops.abs(gaps)), ops.sum(self.weight))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class AverageCalibrationError(BinnedMetric):
    """The MIT paper's ACE: the plain mean of |accuracy − mean confidence| over non-empty bins.

    Its arguments are those of `ExpectedCalibrationError`, and its key is `ace`.

    Examples:
        >>> metric = mixcal.metrics.AverageCalibrationError()
        >>> round(float(metric(np.zeros(3), np.array([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]))), 2)
        0.25
    """

    default_name = "ace"

    def result(self) -> Tensor:
        errors, weights = self.errors_by_bin()
        return ops.divide_no_nan(ops.sum(errors), count_weighted(weights))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MaximumCalibrationError(BinnedMetric):
    """The largest |accuracy − mean confidence| of any bin, however few its rows.

    Its arguments are those of `ExpectedCalibrationError`, and its key is `mce`.

    Examples:
        >>> metric = mixcal.metrics.MaximumCalibrationError()
        >>> round(float(metric(np.zeros(3), np.array([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]))), 2)
        0.4
    """

    default_name = "mce"

    def result(self) -> Tensor:
        errors, _ = self.errors_by_bin()
        # Some backends' maximum skips the NaN that marks bad input.
        return ops.where(ops.isnan(ops.sum(errors)), float("nan"), ops.max(errors))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ClasswiseCalibrationError(LowerIsBetter, ProbabilityMetric):
    """The mean over classes of the equal-width ECE of that class's probability, on all rows.

    Its key is `classwise_ece`.

    Args:
        num_classes: The model's classes; 2 for a single sigmoid unit.
        num_bins: How many bins of probability each class has.

    Examples:
        >>> metric = mixcal.metrics.ClasswiseCalibrationError(3)
        >>> round(float(metric(np.array([0]), np.array([[0.7, 0.2, 0.1]]))), 2)
        0.2
    """

    default_name = "classwise_ece"

    def __init__(
        self, num_classes: int, num_bins: int = 15, from_logits: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        require_count(num_bins, "num_bins")
        require_count(num_classes, "num_classes", lowest=2)
        self.num_classes = int(num_classes)
        self.num_bins = int(num_bins)
        self.gap = self.add_variable((self.num_classes * self.num_bins,), "zeros", name="gap")
        self.weight = self.add_variable((), "zeros", name="weight")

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


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SmoothCalibrationError(LowerIsBetter, ProbabilityMetric):
    """The smooth ECE of the top label, as `mixcal.calibration.smooth_ece` defines it.

    Its key is `smooth_ece`. It keeps 512 terms of the cosine series of correct − confidence over
    confidence. Smoothing damps the rest to nothing unless the error is below about 0.002.

    Examples:
        >>> metric = mixcal.metrics.SmoothCalibrationError()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 3)
        0.2
    """

    default_name = "smooth_ece"

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.series = self.add_variable(_FREQUENCIES.shape, "zeros", name="series")
        self.weight = self.add_variable((), "zeros", name="weight")

    def accumulate(self, targets: Tensor, probs: Tensor, log_probs: Tensor, weight: Tensor) -> None:
        confidence, correct = top_label(targets, probs)
        cosines = ops.cos(ops.multiply(confidence[:, None], _FREQUENCIES))
        self.series.assign_add(ops.matmul(weight * (correct - confidence), cosines))
        self.weight.assign_add(ops.sum(weight))

    def result(self) -> Tensor:
        frequencies = ops.convert_to_tensor(_FREQUENCIES)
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
