import keras

from keras_mixcal.metrics.probability_metric import MeanScore, top_label
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SignedCalibrationError(MeanScore):
    """Mean confidence − accuracy: positive is over-confident, and negative under-confident.

    Args:
        from_logits: Whether the model returns logits.
        name: The key in the logs, by default `signed_ece`.

    Example:
        >>> metric = mixcal.metrics.SignedCalibrationError()
        >>> round(float(metric(np.array([0]), np.array([[0.8, 0.2]]))), 2)
        -0.2
    """

    default_name = "signed_ece"

    def score(self, targets: Tensor, probs: Tensor, log_probs: Tensor) -> Tensor:
        confidence, correct = top_label(targets, probs)
        return confidence - correct
