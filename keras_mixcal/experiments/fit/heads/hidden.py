"""A head with one hidden layer."""

import keras
from keras.initializers import RandomNormal

from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH
from keras_mixcal.experiments.fit.heads.linear import LinearHead
from keras_mixcal.tensor_types import Tensor


class HiddenHead(LinearHead):
    """Has 512 ReLU units."""

    words = "head with a hidden layer"

    def first_layers(self, features: Tensor, seed: int) -> Tensor:
        return keras.layers.Dense(
            512,
            "relu",
            kernel_initializer=RandomNormal(stddev=(2 / TUNED_WIDTH) ** 0.5, seed=seed),
            # So short a run moves a bias little, so the units start with their kinks spread out.
            bias_initializer=RandomNormal(stddev=1.0, seed=seed + 1),
            dtype="float32",
            name="hidden",
        )(features)
