import keras
from keras import ops

from keras_mixcal.metrics.binned_metric import BinnedMetric
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ExpectedCalibrationError(BinnedMetric):
    """The gap between confidence and accuracy of the top label, averaged over bins.

    ECE = Σ over bins of (rows in bin / rows) · |accuracy in bin − mean confidence in bin|.

    Exact equal-mass bins need every row. To keep its memory fixed, this metric cuts them from a
    fine histogram over logit(confidence); `mixcal.calibration.ece` gives the exact value.

    Args:
        num_bins: How many bins of confidence there are.
        binning: `"width"` for equal intervals (low, high], or `"mass"` for equally many rows.
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `ece`.

    Example:
        >>> metric = mixcal.metrics.ExpectedCalibrationError(num_bins=10)
        >>> round(float(metric(np.array([0, 1]), np.array([[0.95, 0.05], [1.0, 0.0]]))), 3)
        0.475
    """

    default_name = "ece"

    def result(self) -> Tensor:
        gaps, _ = self.sums_by_bin()
        return ops.divide_no_nan(ops.sum(ops.abs(gaps)), ops.sum(self.weight))
