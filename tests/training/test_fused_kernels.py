"""The wrappers train batch norm through a fused kernel. Stock `fit` says what must come out."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.layers.blending import blend
from keras_mixcal.surgery.graph import trace
from keras_mixcal.training.fused_kernels import fused_stand_ins
from support import logits_loss, stripes, twin_of

HAS_KERNEL = keras.backend.backend() != "jax"


class Doubling(layers.BatchNormalization):
    def call(self, inputs, training=None, mask=None):
        return 2 * super().call(inputs, training=training, mask=mask)


def network_with(*middle, stride=2):
    stem = [keras.Input((8, 8, 1)), layers.Conv2D(3, 3, stride)]
    return keras.Sequential([*stem, *middle, layers.Flatten(), layers.Dense(3)])


def weights_after_a_step(model, rows, jit_compile="auto"):
    model.compile(keras.optimizers.SGD(0.5), logits_loss(), jit_compile=jit_compile)
    model.train_on_batch(*stripes(rows))
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def assert_trains_as_stock_keras(network, rows=2, atol=1e-5, **options):
    """With so few rows, a variance over n − 1 would show in the moving statistics."""
    expected = weights_after_a_step(twin_of(network), rows)
    found = weights_after_a_step(mixcal.PlainTraining(network), rows, **options)
    np.testing.assert_allclose(found, expected, atol=atol)


@pytest.mark.parametrize(
    ("options", "is_fused"),
    [
        ({"momentum": 0.1, "epsilon": 0.3, "gamma_regularizer": "l2"}, True),
        ({"momentum": 0.1, "center": False, "scale": False}, True),
        ({"trainable": False}, True),
        ({"axis": 1}, False),
        ({"activity_regularizer": "l2"}, False),
    ],
)
def test_a_step_is_that_of_stock_batch_norm(options, is_fused):
    network = network_with(layers.BatchNormalization(**options))
    assert len(fused_stand_ins(trace(network).steps)) == (is_fused and HAS_KERNEL)
    assert_trains_as_stock_keras(network)


@pytest.mark.tensorflow
def test_xla_compiles_the_kernel_to_the_same_step():
    network = network_with(layers.BatchNormalization(momentum=0.1))
    assert_trains_as_stock_keras(network, jit_compile=True)


def test_a_subclass_runs_its_own_call():
    assert_trains_as_stock_keras(network_with(Doubling()))


def test_one_value_a_channel_trains():
    assert_trains_as_stock_keras(network_with(layers.BatchNormalization(), stride=8), rows=1)


def test_masked_pixels_stay_out_of_the_statistics():
    masking = [
        layers.ReLU(threshold=0.3),
        layers.Masking(),
        layers.BatchNormalization(momentum=0.1),
    ]
    with pytest.warns(UserWarning, match="mask"):  # Flatten drops it
        assert_trains_as_stock_keras(network_with(*masking))


def test_bfloat16_differs_only_by_its_rounding(use_policy):
    use_policy("mixed_bfloat16")
    assert_trains_as_stock_keras(network_with(layers.BatchNormalization(momentum=0.1)), atol=0.05)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="a kernel for torch")
@pytest.mark.parametrize(("dtype", "half_ulp"), [("bfloat16", 2**-8), ("float16", 2**-11)])
@pytest.mark.parametrize("lam", [[1.937], [0.3, -0.77, 1.0, 1.501, 0.0]], ids=["one", "by row"])
def test_a_half_precision_blend_is_rounded_once_and_has_the_blends_gradients(dtype, half_ulp, lam):
    import torch

    # Two rows fill a chunk, and the fifth is left over.
    own, other, upstream = torch.randn(3, 5, 2**18).to(getattr(torch, dtype))
    own, other = own.clone().requires_grad_(), other.clone().requires_grad_()
    weight = torch.tensor(lam, dtype=torch.float64)[:, None]
    blended = blend(own, other, torch.tensor(lam))
    assert (blended.dtype, blended.grad_fn.name()) == (own.dtype, "HalfBlendBackward")
    exact = weight * own.double() + (1 - weight) * other.double()
    torch.testing.assert_close(blended.double(), exact, rtol=half_ulp, atol=2e-6)
    blended.backward(upstream)
    for tensor, share in ((own, weight), (other, 1 - weight)):
        expected = share * upstream.double()
        torch.testing.assert_close(tensor.grad.double(), expected, rtol=2 * half_ulp, atol=2e-6)
