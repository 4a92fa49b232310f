from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import blend, per_row, remix_weight
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class Decouple(keras.Layer):
    """Recovers two samples from two mixtures of them.

    Given f₁ = λ₁·a + (1 − λ₁)·b and f₂ = λ₂·a + (1 − λ₂)·b,

        a = ((1 − λ₂)·f₁ − (1 − λ₁)·f₂) / (λ₁ − λ₂)        b = (λ₁·f₂ − λ₂·f₁) / (λ₁ − λ₂)

    The input is `[f1, f2, lam1, lam2]`; each λ is a scalar, `(batch,)` or `(batch, 1)`. The output
    is `(a, b)`, float32 under any dtype policy. A gap between the λs below 1e-3 counts as 1e-3.

    Example:
        >>> f1, f2 = np.array([[1.5, 0.75]]), np.array([[0.5, 2.25]])
        >>> a, b = mixcal.layers.Decouple()([f1, f2, np.array([0.75]), np.array([0.25])])
        >>> keras.ops.convert_to_numpy(a).tolist(), keras.ops.convert_to_numpy(b).tolist()
        ([[2.0, 0.0]], [[0.0, 3.0]])

    References:
        Wang et al., "On the Pitfall of Mixup for Uncertainty Calibration", CVPR 2023, equation 4.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)

    def call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        _require_four(inputs)
        f1, f2, lam1, lam2 = (ops.cast(x, "float32") for x in inputs)
        lam1, lam2 = per_row(lam1, 1), per_row(lam2, 1)
        a = blend(f1, f2, remix_weight(lam1, lam2, 1.0))
        b = blend(f1, f2, remix_weight(lam1, lam2, 0.0))
        return a, b

    def compute_output_spec(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        _require_four(inputs)
        shape = inputs[0].shape
        return keras.KerasTensor(shape, "float32"), keras.KerasTensor(shape, "float32")


def _require_four(inputs: Any) -> None:
    if not isinstance(inputs, list | tuple) or len(inputs) != 4:
        received = len(keras.tree.flatten(inputs))
        raise InputError(f"The input must be `[f1, f2, lam1, lam2]`. Received: {received} tensors")
