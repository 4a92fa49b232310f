from typing import Any

import keras
from keras import ops

from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ClassCrossentropy(keras.Loss):
    """Cross-entropy for class ids, one-hot or soft rows alike, and for a single sigmoid unit.

    It is the wrappers' loss when `compile` is given none.

    Args:
        from_logits: Whether the model returns logits.

    Example:
        >>> loss = mixcal.training.ClassCrossentropy()
        >>> round(float(loss(np.array([0]), np.array([[0.8, 0.2]]))), 4)
        0.2231
    """

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if y_pred.shape[-1] == 1:
            targets = ops.reshape(y_true, (-1, 1))
            return ops.binary_crossentropy(targets, y_pred, self.from_logits)[:, 0]
        targets = as_targets(y_true, y_pred.shape[-1])
        return ops.categorical_crossentropy(targets, y_pred, self.from_logits)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}
