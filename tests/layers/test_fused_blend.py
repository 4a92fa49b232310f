"""A blend's kernels, against its definition in float64."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_mixcal.layers.blending import blend, kernel_for
from support import to_numpy

BACKEND = keras.backend.backend()
pytestmark = pytest.mark.skipif(BACKEND == "jax", reason="XLA fuses the plain arithmetic")


def blend_and_gradients(own, other, lam, upstream, watched):
    """The gradients are of the first `watched` arguments."""
    tensors = [own, other, lam][:watched]
    if BACKEND == "torch":
        import torch

        for tensor in tensors:
            tensor.requires_grad_()
        blended = blend(own, other, lam)
        return blended, torch.autograd.grad(blended, tensors, upstream)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        blended = blend(own, other, lam)
    return blended, tape.gradient(blended, tensors, upstream)


def exactly(tensor):
    return to_numpy(ops.cast(tensor, "float32")).astype(float)


@pytest.mark.parametrize(
    ("dtype", "half_ulp"), [("bfloat16", 2**-8), ("float16", 2**-11), ("float32", 2**-23)]
)
@pytest.mark.parametrize("lam", [[1.937], [0.3, -0.77, 1.0, 1.501, 0.0]], ids=["one", "by row"])
def test_a_blend_is_rounded_once_and_has_the_blends_gradients(dtype, half_ulp, lam):
    # On torch two rows fill a chunk, and the fifth is left over.
    values = np.random.default_rng(0).standard_normal((3, 5, 2**18), np.float32)
    own, other, upstream = (ops.cast(ops.convert_to_tensor(part), dtype) for part in values)
    lam = ops.convert_to_tensor(lam, "float32")
    has_kernel = BACKEND == "torch" or dtype != "float32"
    assert (kernel_for(own, other, lam[:, None]) is not None) == has_kernel
    blended, gradients = blend_and_gradients(own, other, lam, upstream, watched=2)
    weight = exactly(lam)[:, None]
    expected = weight * exactly(own) + (1 - weight) * exactly(other)
    assert blended.dtype == own.dtype
    np.testing.assert_allclose(exactly(blended), expected, rtol=half_ulp, atol=2e-6)
    for gradient, share in zip(gradients, (weight, 1 - weight), strict=True):
        expected = share * exactly(upstream)
        np.testing.assert_allclose(exactly(gradient), expected, rtol=2 * half_ulp, atol=2e-6)


@pytest.mark.parametrize(("lam", "expected"), [([0.5], [19]), ([0.25, 0.75], [-1, 20])])
def test_lambda_can_be_trained_through_a_half_precision_blend(lam, expected):
    own, other, upstream = (
        ops.convert_to_tensor(part, "bfloat16")
        for part in ([[1.0, 2], [3, 4]], [[0.0, 3], [1, 1]], [[1.0, 2], [4, 4]])
    )
    _, gradients = blend_and_gradients(own, other, ops.convert_to_tensor(lam), upstream, watched=3)
    assert exactly(gradients[2]).tolist() == expected
