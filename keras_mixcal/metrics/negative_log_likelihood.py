import keras
from keras import ops

from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.probability_metric import MeanScore
from keras_mixcal.tensor_types import Tensor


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
