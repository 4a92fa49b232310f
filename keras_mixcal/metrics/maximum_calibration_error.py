import keras
from keras import ops

from keras_mixcal.metrics.binned_metric import BinnedMetric
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MaximumCalibrationError(BinnedMetric):
    """The largest |accuracy − mean confidence| of any bin, however few its rows.

    Its arguments are those of `ExpectedCalibrationError`, and its key in the logs is `mce`.

    Example:
        >>> metric = mixcal.metrics.MaximumCalibrationError()
        >>> round(float(metric(np.zeros(3), np.array([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]))), 2)
        0.4
    """

    default_name = "mce"

    def result(self) -> Tensor:
        errors, _ = self.errors_by_bin()
        # Some backends' maximum skips the NaN that marks bad input.
        return ops.where(ops.isnan(ops.sum(errors)), float("nan"), ops.max(errors))
