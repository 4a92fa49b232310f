import json

import keras
import numpy as np
import pytest
from keras import layers, tree
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal.layers import (
    ConcatSquash,
    ConcatSquashConv2D,
    ConcatSquashDense,
    Decouple,
    RandomCropFlip,
    TemperatureScaling,
)
from keras_mixcal.layers.blending import dtype_of
from support import XLA, to_numpy

rng = np.random.default_rng(0)
IMAGES, ROWS = rng.random((5, 6, 6, 2), "float32"), rng.random((5, 3), "float32")
LAM = rng.uniform(0.5, 1, 5).astype("float32")
LABELLED = {"images": IMAGES, "labels": np.arange(5, dtype="int32")}
GATED = {"activation": "tanh", "gate_initializer": "random_normal"}

# Each public layer: how to make one, its input, and whether its output is always float32.
LAYERS = {
    "MixUp": (lambda: mixcal.layers.MixUp(0.4, 5, fold=True, seed=3), LABELLED, False),
    **{
        name: (lambda name=name: getattr(mixcal.layers, name)(0.4, 5, seed=3), LABELLED, False)
        for name in ("MixUpTO", "MixUpIO", "MixUpSC", "CutMix", "LabelSmoothing")
    },
    "MixUpDT": (
        lambda: mixcal.layers.MixUpDT(0.4, mean_image=IMAGES.mean(axis=0), mean_label=[0.2] * 5),
        LABELLED,
        False,
    ),
    "TrainingOnly": (lambda: mixcal.layers.TrainingOnly(layers.Rescaling(2.0)), IMAGES, False),
    "ConcatSquash": (
        lambda: ConcatSquash(layers.SeparableConv2D(3, 3), **GATED),
        [IMAGES, LAM],
        False,
    ),
    "ConcatSquashDense": (
        lambda: ConcatSquashDense(4, use_bias=False, **GATED),
        [ROWS, LAM],
        False,
    ),
    "ConcatSquashConv2D": (
        lambda: ConcatSquashConv2D(4, 3, strides=2, **GATED),
        [IMAGES, LAM[:, None]],
        False,
    ),
    "LambdaGate": (lambda: mixcal.layers.LambdaGate(1, "random_normal"), [IMAGES, LAM], False),
    "ConstantLambda": (lambda: mixcal.layers.ConstantLambda(0.7), ROWS, True),
    "Decouple": (Decouple, [ROWS, ROWS**2, LAM, 1 - LAM], True),
    "TemperatureScaling": (lambda: TemperatureScaling(2.5), ROWS, True),
    "BiasedTemperatureScaling": (
        lambda: mixcal.layers.BiasedTemperatureScaling(2.5, [0.1, 0, -1]),
        ROWS,
        True,
    ),
    "VectorScaling": (lambda: mixcal.layers.VectorScaling([1, 2, 3], [0.1, 0, -1]), ROWS, True),
    "SigmoidCalibration": (
        lambda: mixcal.layers.SigmoidCalibration([1, 2, 3], [0.1, 0, -1]),
        ROWS,
        True,
    ),
    "BetaCalibration": (
        lambda: mixcal.layers.BetaCalibration([1, 2, 3], [2, 1, 1], [0.1, 0, -1]),
        ROWS,
        True,
    ),
    "StructuredScaling": (
        lambda: mixcal.layers.StructuredScaling(2, 0.01, np.tri(3), [0.1, 0, -1]),
        ROWS,
        True,
    ),
    "IsotonicCalibration": (
        lambda: mixcal.layers.IsotonicCalibration(
            [[0], [-1, 1], [-2, 0, 1]], [[0.3], [0.1, 0.9], [0.2, 0.3, 1]]
        ),
        ROWS,
        True,
    ),
    "RandomCropFlip": (lambda: RandomCropFlip(2, seed=3), IMAGES, False),
    "RandomDistortion": (lambda: mixcal.layers.RandomDistortion((-3, 3), seed=3), IMAGES, False),
}


def config_of(layer):
    """As JSON, in which a tuple and a list are the same."""
    return json.loads(json.dumps(layer.get_config()))


def test_every_public_layer_is_in_the_shared_test():
    assert set(LAYERS) == set(mixcal.layers.__all__) - {"CalibratorLayer", "MixingLayer"}


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_builds_compiles_and_saves(name, policy, use_policy, tmp_path):
    make, data, stays_float32 = LAYERS[name]
    use_policy(policy)
    layer = make()
    names = iter(data if isinstance(data, dict) else "abcd")
    inputs = tree.map_structure(
        lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name, name=next(names)), data
    )
    model = keras.Model(inputs, layer(inputs))
    model.save(tmp_path / "model.keras")
    use_policy("float32")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert config_of(loaded.get_layer(layer.name)) == config_of(layer)

    outputs = tree.flatten(model(data, training=True))
    assert dtype_of(outputs[0]) == ("float32" if stays_float32 else layer.compute_dtype)
    reloaded_outputs = tree.flatten(loaded(data, training=True))
    for output, spec, again in zip(outputs, model.outputs, reloaded_outputs, strict=True):
        assert (tuple(output.shape[1:]), dtype_of(output)) == (spec.shape[1:], spec.dtype)
        np.testing.assert_array_equal(to_numpy(output), to_numpy(again))

    loaded.compile(jit_compile=XLA)
    compiled = tree.flatten(loaded.predict_on_batch(data))
    for got, expected in zip(compiled, tree.flatten(model(data, training=False)), strict=True):
        tolerance = 1e-5 if policy == "float32" else 2e-2
        np.testing.assert_allclose(got.astype("float32"), to_numpy(expected), atol=tolerance)


@pytest.mark.parametrize("lam", [[0.75], [[0.75]]])
def test_concat_squash_dense_worked_value(lam):
    layer, inputs = ConcatSquashDense(2), [np.array([[1.0, 2.0]]), np.array(lam)]
    layer(inputs)
    weights = [[1, 0], [1, -1]], [0.5, 0], [2, -2], [0, 1], [1, -4]
    layer.set_weights([np.array(weight, "float32") for weight in weights])
    np.testing.assert_allclose(to_numpy(layer(inputs)), [[3.6115, -3.7551]], atol=1e-4)


def test_concat_squash_conv_gates_each_row_and_channel_before_the_activation():
    layer = ConcatSquashConv2D(3, 1, **GATED)
    output = to_numpy(layer([IMAGES, LAM]))
    kernel, bias, gate_weight, gate_bias, shift = layer.get_weights()
    assert not np.allclose(gate_weight, shift)
    lam = LAM[:, None, None, None]
    gated = (IMAGES @ kernel[0, 0] + bias) * special.expit(gate_weight * lam + gate_bias)
    np.testing.assert_allclose(output, np.tanh(gated + shift * lam), atol=1e-5)


def test_a_frozen_concat_squash_has_no_trainable_weight():
    layer = ConcatSquashDense(2, trainable=False)
    layer([ROWS, LAM])
    assert [weight.trainable for weight in layer.weights] == [False] * 5


@pytest.mark.parametrize("inputs", [ROWS, [ROWS, ROWS]])
def test_concat_squash_says_what_input_it_needs(inputs):
    with pytest.raises(ValueError, match=r"must be `\[x, lam\]`"):
        ConcatSquashDense(2)(inputs)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_decouple_worked_value(shape):
    f1, f2 = np.array([[1.6, -0.2]]), np.array([[0.2, 2.6]])
    a, b = Decouple()([f1, f2, np.full(shape, 0.8), np.full(shape, 0.1)])
    np.testing.assert_allclose([to_numpy(a), to_numpy(b)], [[[2, -1]], [[0, 3]]], atol=1e-5)


def test_decouple_inverts_mixing_in_either_order_and_stays_finite_without_a_gap():
    a, b = IMAGES, IMAGES[::-1] ** 2
    lam1, lam2 = np.float32([0.9, 0.2, 0.6, 1.0, 0.5]), np.float32([0.1, 0.7, 0.5, 0.0, 0.5])
    f1, f2 = (
        a * lam[:, None, None, None] + b * (1 - lam[:, None, None, None]) for lam in (lam1, lam2)
    )
    got = np.stack([to_numpy(x) for x in Decouple()([f1, f2, lam1, lam2])])
    np.testing.assert_allclose(got[:, :4], [a[:4], b[:4]], atol=1e-5)
    assert np.isfinite(got).all()


@pytest.mark.parametrize(
    ("outputs", "from_logits", "expected"),
    [
        ([0.9, 0.1], False, [0.75, 0.25]),
        ([np.log(9), 0], True, [0.75, 0.25]),
        ([0.9], False, [0.75]),
        ([np.log(9)], True, [0.75]),
        ([1.0, 0.0], False, [1, 0]),
    ],
)
def test_temperature_scaling_worked_values(outputs, from_logits, expected):
    scaled = TemperatureScaling(2.0, from_logits)(np.array([outputs]))
    np.testing.assert_allclose(to_numpy(scaled), [expected], atol=1e-6)


@pytest.mark.parametrize(
    ("flip", "fill"), [(False, "constant"), (True, "constant"), (False, "reflect")]
)
def test_crop_and_flip_draws_for_each_image(flip, fill):
    image = np.arange(1, 25, dtype="uint8").reshape(3, 4, 2)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), fill)
    crops = [padded[top : top + 3, left : left + 4] for top in range(3) for left in range(3)]
    crops += [crop[:, ::-1] for crop in crops] if flip else []
    batch = np.stack([image] * 1800)
    layer = RandomCropFlip(1, flip, reflect=fill == "reflect")
    seen, counts = np.unique(to_numpy(layer(batch, training=True)), axis=0, return_counts=True)
    np.testing.assert_array_equal(seen, np.unique(crops, axis=0))
    np.testing.assert_allclose(counts, 1800 / len(crops), rtol=0.35)
    np.testing.assert_array_equal(to_numpy(layer(batch)), batch)
