"""The wrappers train some layers in fewer passes. Stock `fit` says what must come out."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.surgery.graph import trace
from keras_mixcal.training.split_network import fused_stand_ins
from support import logits_loss, loss_and_gradients, stripes, twin_of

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


@pytest.mark.parametrize(
    ("activation", "pool", "is_read_twice", "is_swapped"),
    [
        (None, {"pool_size": 3, "strides": 2, "padding": "same"}, False, True),
        (None, {"data_format": "channels_first"}, False, False),
        (None, {}, True, False),
        ("gelu", {}, False, False),
    ],
)
def test_a_gate_after_its_pooling_trains_as_one_before(activation, pool, is_read_twice, is_swapped):
    images, lam = keras.Input((8, 8, 1)), keras.Input((1,))
    start = keras.initializers.RandomNormal(stddev=2)
    gated = mixcal.layers.ConcatSquashConv2D(4, 3, activation=activation, gate_initializer=start)(
        [images, lam]
    )
    x = layers.Flatten()(layers.MaxPooling2D(**pool)(gated))
    if is_read_twice:
        x = layers.Concatenate()([x, layers.Flatten()(gated)])
    network = keras.Model([images, lam], layers.Dense(3)(x))
    assert len(fused_stand_ins(trace(network).steps)) == 2 * is_swapped
    x, y = stripes(4)
    x = [x, np.linspace(0.5, 1, 4, dtype="float32")[:, None]]
    _, expected = loss_and_gradients(twin_of(network), logits_loss(), x, y)
    _, found = loss_and_gradients(mixcal.PlainTraining(network), logits_loss(), x, y)
    np.testing.assert_allclose(found, expected, atol=1e-5)
