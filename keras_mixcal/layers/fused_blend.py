"""Blends in few passes over the values, on the backends that fuse no arithmetic by themselves."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_mixcal.tensor_types import Tensor

# Takes own, other and share; gives own + share·(other − own), computed in float32.
Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]

_HALF = ("bfloat16", "float16")
# On a CPU, the float32 copies of so many values stay in the cache.
_CHUNK_VALUES = 2**19


def kernel_for(own: Tensor, other: Tensor, share: Tensor) -> Kernel | None:
    """Return the backend's kernel, if there is one that is faster on these tensors."""
    if not all(map(ops.is_tensor, (own, other, share))) or own.dtype != other.dtype:
        return None
    if tuple(own.shape) != tuple(other.shape) or 0 in tuple(own.shape):
        return None
    backend = keras.backend.backend()
    dtype = keras.backend.standardize_dtype(own.dtype)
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
