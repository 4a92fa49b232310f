"""The arithmetic of mixing rows and of separating them again."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import get_mask, set_mask
from keras_mixcal.tensor_types import Tensor

# Decoupling divides by the gap between two λs.
MIN_GAP = 1e-3
# Takes own, other and share; gives own + share·(other − own), computed in float32.
Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]
_HALF = ("bfloat16", "float16")
# On a CPU, the float32 copies of so many values stay in the cache.
_CHUNK_VALUES = 2**19


def dtype_of(tensor: Tensor) -> str:
    """Return the name of a tensor's dtype, the same on every backend."""
    return str(keras.backend.standardize_dtype(tensor.dtype))


def per_row(values: Tensor, rank: int) -> Tensor:
    """Shape one value a row, or one for all rows, to broadcast over a tensor of this rank."""
    return ops.reshape(values, (-1,) + (1,) * (rank - 1))


def random_partners(count: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """Return a random permutation of `count` rows, as int32."""
    luck = keras.random.uniform((count,), dtype="float32", seed=seed)
    return ops.cast(ops.argsort(luck), "int32")


def reorder_rows(tensor: Tensor, reorder: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `reorder` to a tensor and to its Keras mask."""
    reordered = reorder(tensor)
    if (mask := get_mask(tensor)) is not None:
        set_mask(reordered, reorder(mask))
    return reordered


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """Return the given rows, with their Keras mask."""
    return reorder_rows(tensor, lambda values: ops.take(values, rows, axis=0))


def blend(own: Tensor, other: Tensor, lam: Tensor) -> Tensor:
    """Return λ·own + (1 − λ)·other, row by row.

    The arithmetic is float32, and so is the result unless `own` is another float. Boolean tensors
    and Keras masks are joined instead: a position counts if it does in either row.
    """
    other_share = per_row(1 - ops.cast(lam, "float32"), len(own.shape))
    dtype = dtype_of(own)
    if dtype == "bool":
        return ops.logical_or(own, ops.logical_and(other, ops.not_equal(other_share, 0)))
    if kernel := kernel_for(own, other, other_share):
        blended = kernel(own, other, other_share)
    else:
        start = ops.cast(own, "float32")
        blended = start + other_share * (ops.cast(other, "float32") - start)
        if keras.backend.is_float_dtype(dtype):
            blended = ops.cast(blended, dtype)
    _join_masks(blended, get_mask(own), get_mask(other), lam)
    return blended


def carry_mask(mixture: Tensor, source: Tensor, partner: Tensor, lam: Tensor) -> None:
    """Give a mixture of the rows of `source` their joined Keras masks, if there are any."""
    if (mask := get_mask(source)) is not None:
        _join_masks(mixture, mask, ops.take(mask, partner, axis=0), lam)


def remix_weight(lam1: Tensor, lam2: Tensor, target: Tensor | float) -> Tensor:
    """Return the c for which c·f₁ + (1 − c)·f₂ holds `target` of a and 1 − `target` of b.

    Here fₖ = λₖ·a + (1 − λₖ)·b. A target of 1 recovers a and a target of 0 recovers b; any other
    decouples and mixes again in one step.
    """
    gap = lam1 - lam2
    floored = ops.where(gap < 0, ops.minimum(gap, -MIN_GAP), ops.maximum(gap, MIN_GAP))
    return (target - lam2) / floored


def _join_masks(mixture: Tensor, own: Tensor | None, other: Tensor | None, lam: Tensor) -> None:
    if own is not None and other is not None:
        set_mask(mixture, blend(ops.cast(own, "bool"), ops.cast(other, "bool"), lam))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class Decouple(keras.Layer):
    """Recovers two samples from two mixtures of them.

    Given f₁ = λ₁·a + (1 − λ₁)·b and f₂ = λ₂·a + (1 − λ₂)·b,

        a = ((1 − λ₂)·f₁ − (1 − λ₁)·f₂) / (λ₁ − λ₂)        b = (λ₁·f₂ − λ₂·f₁) / (λ₁ − λ₂)

    The input is `[f1, f2, lam1, lam2]`; each λ is a scalar, `(batch,)` or `(batch, 1)`. The output
    is `(a, b)`, float32 under any dtype policy. A gap between the λs below 1e-3 counts as 1e-3.

    Examples:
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


def kernel_for(own: Tensor, other: Tensor, share: Tensor) -> Kernel | None:
    """Return a blend in fewer passes, if the backend has one for these tensors. JAX fuses alone."""
    if not all(map(ops.is_tensor, (own, other, share))) or own.dtype != other.dtype:
        return None
    if tuple(own.shape) != tuple(other.shape) or 0 in tuple(own.shape):
        return None
    backend = keras.backend.backend()
    dtype = dtype_of(own)
    if backend == "torch" and dtype in (*_HALF, "float32") and not share.requires_grad:
        return _on_torch()
    # XLA compiles anew for each length of a sequence.
    if backend == "tensorflow" and dtype in _HALF and None not in tuple(own.shape[1:]):
        return _on_tensorflow()
    return None


def _gradients(upstream: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    # Through float32 these would take five passes more, and be rounded all the same.
    dtype = upstream.dtype
    return upstream * ops.cast(1 - share, dtype), upstream * ops.cast(share, dtype)


@functools.cache
def _on_torch() -> Kernel:
    import torch

    class Blend(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, own: Tensor, other: Tensor, share: Tensor) -> Tensor:
            context.save_for_backward(share)
            if own.dtype == share.dtype:
                return own.lerp(other, share)
            rows = max(_CHUNK_VALUES // own[0].numel(), 1) if own.is_cpu else len(own)
            blended = torch.empty_like(own)
            shares = share.expand(len(own), *share.shape[1:])
            for start in range(0, len(own), rows):
                chunk = slice(start, start + rows)
                blended[chunk] = own[chunk].float().lerp_(other[chunk].float(), shares[chunk])
            return blended

        @staticmethod
        def backward(context: Any, upstream: Tensor) -> Any:
            return *_gradients(upstream, *context.saved_tensors), None

    return Blend.apply


@functools.cache
def _on_tensorflow() -> Kernel | None:
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU"):  # XLA takes the whole step there, if it can run
        return None

    @tf.function(jit_compile=True, autograph=False)
    def forward(own: Tensor, other: Tensor, share: Tensor) -> Tensor:
        start = tf.cast(own, "float32")
        return tf.cast(start + share * (tf.cast(other, "float32") - start), own.dtype)

    @tf.custom_gradient
    def blend(own: Tensor, other: Tensor, share: Tensor) -> Any:
        def backward(upstream: Tensor) -> Any:
            upstream = tf.convert_to_tensor(upstream)  # from slices, after a gather
            # A traced step drops this sum, unless something is trained through λ.
            change = tf.cast(upstream, "float32") * tf.cast(other - own, "float32")
            axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(share), s1=tf.shape(own))[0]
            return *_gradients(upstream, share), tf.reduce_sum(change, axes, keepdims=True)

        return forward(own, other, share), backward

    return blend
