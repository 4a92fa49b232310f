import keras
from keras import ops

from keras_mixcal.keras_internals import LowerIsBetter
from keras_mixcal.metrics.probability_metric import MeanScore
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BrierScore(LowerIsBetter, MeanScore):
    """The mean of Σ over classes of (p − one-hot label)², from 0 to 2.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `brier`.

    Example:
        >>> round(float(mixcal.metrics.BrierScore()(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        0.08
    """

    default_name = "brier"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        return ops.sum(ops.square(probs - targets), axis=1)
