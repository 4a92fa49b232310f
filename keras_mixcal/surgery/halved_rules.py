"""Keeps a user's regulariser or constraint at its strength on a weight that was doubled."""

from typing import Any

import keras

from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class HalvedRegularizer(keras.regularizers.Regularizer):
    """Applies a regulariser to half of the weight."""

    def __init__(self, regularizer: Any) -> None:
        self.regularizer = keras.regularizers.get(regularizer)

    def __call__(self, weight: Tensor) -> Tensor:
        return self.regularizer(weight * 0.5)

    def get_config(self) -> dict[str, Any]:
        return {"regularizer": keras.regularizers.serialize(self.regularizer)}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class HalvedConstraint(keras.constraints.Constraint):
    """Holds half of the weight to a constraint."""

    def __init__(self, constraint: Any) -> None:
        self.constraint = keras.constraints.get(constraint)

    def __call__(self, weight: Tensor) -> Tensor:
        return 2 * self.constraint(weight * 0.5)

    def get_config(self) -> dict[str, Any]:
        return {"constraint": keras.constraints.serialize(self.constraint)}
