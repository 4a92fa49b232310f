"""Blends half-precision tensors on torch, which fuses no arithmetic by itself."""

import functools
from typing import Any

import keras
from keras import ops

from keras_mixcal.tensor_types import Tensor

# On a CPU, the float32 copies of so many values stay in the cache.
_CHUNK_VALUES = 2**19


def suits(own: Tensor, other: Tensor, share: Tensor) -> bool:
    """Whether `half_blend` takes these."""
    return (
        keras.backend.backend() == "torch"
        and keras.backend.standardize_dtype(own.dtype) in ("bfloat16", "float16")
        and all(map(ops.is_tensor, (own, other, share)))
        and (own.dtype, own.shape) == (other.dtype, other.shape)
        and own.numel() > 0
        and not share.requires_grad
    )


def half_blend(own: Tensor, other: Tensor, share: Tensor) -> Tensor:
    """Return own + share·(other − own), computed in float32."""
    return _function().apply(own, other, share)


@functools.cache
def _function() -> Any:
    import torch

    class HalfBlend(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, own: Tensor, other: Tensor, share: Tensor) -> Tensor:
            context.save_for_backward(share)
            rows = max(_CHUNK_VALUES // own[0].numel(), 1) if own.is_cpu else len(own)
            blended, shares = torch.empty_like(own), share.expand(len(own), *share.shape[1:])
            for start in range(0, len(own), rows):
                chunk = slice(start, start + rows)
                blended[chunk] = own[chunk].float().lerp_(other[chunk].float(), shares[chunk])
            return blended

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> Any:
            # Through float32 these would take five passes more, and be rounded all the same.
            (share,) = context.saved_tensors
            own, other = (1 - share).to(gradient.dtype), share.to(gradient.dtype)
            return gradient * own, gradient * other, None

    return HalfBlend
