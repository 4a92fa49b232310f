import keras
from keras import ops

from keras_mixcal.metrics.probability_metric import MeanScore
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MeanConfidence(MeanScore):
    """The mean probability of the most probable class.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `mean_confidence`.

    Example:
        >>> round(float(mixcal.metrics.MeanConfidence()(np.array([1]), np.array([[0.8, 0.2]]))), 2)
        0.8
    """

    default_name = "mean_confidence"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.max(probs, axis=1)
