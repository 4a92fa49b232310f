import keras
from keras import ops

from keras_mixcal.metrics.binned_metric import BinnedMetric, count_weighted
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class AverageCalibrationError(BinnedMetric):
    """The MIT paper's ACE: the plain mean of |accuracy − mean confidence| over non-empty bins.

    Its arguments are those of `ExpectedCalibrationError`, and its key in the logs is `ace`.

    Example:
        >>> metric = mixcal.metrics.AverageCalibrationError()
        >>> round(float(metric(np.zeros(3), np.array([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]))), 2)
        0.25
    """

    default_name = "ace"

    def result(self) -> Tensor:
        errors, weights = self.errors_by_bin()
        return ops.divide_no_nan(ops.sum(errors), count_weighted(weights))
