"""A head of one layer, which is logistic regression."""

import keras

from keras_mixcal.experiments.fit.heads.head import Head, HeadTraining
from keras_mixcal.tensor_types import Tensor


class LinearHead(Head):
    """Starts from logits of zero. A subclass puts `first_layers` before the last one."""

    words = "linear head"

    def __init__(self, width: int, num_classes: int, training: HeadTraining) -> None:
        features = keras.Input((width,), name="features")
        last = keras.layers.Dense(
            num_classes, kernel_initializer="zeros", dtype="float32", name="logits"
        )
        logits = last(self.first_layers(features, training.seed))
        super().__init__(keras.Model(features, logits, name="head"), training)

    def first_layers(self, features: Tensor, seed: int) -> Tensor:
        """Return what the last layer gets."""
        return features
