import json

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving import runtimes
from support import blobs, lambda_model, mlp, nested_convnet, stripes, subclassed, to_numpy

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]


def kinds_of(model):
    computing = (x for x in sublayers(model) if not isinstance(x, keras.Model | layers.InputLayer))
    return sorted(type(layer).__name__ for layer in computing)


def with_labels(model, x):
    """Labels drawn at a temperature of 2, so that every calibrator has something to do."""
    logits = to_numpy(model(x))
    logits = np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits
    return x, (logits / 2 + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(axis=1)


def test_lambda_and_temperature_are_in_the_weights_as_defined():
    x, _ = blobs(200)
    model = lambda_model(keras.Sequential([keras.Input((4,)), layers.Dense(3, name="head")]))
    calibrated = mixcal.calibrate(model, *with_labels(model, x))
    kernel, bias, gate_weight, gate_bias, shift = model.network.get_layer("head").get_weights()
    with pytest.warns(mixcal.CalibrationWarning, match="does not hold at 0.75"):
        plain = mixcal.export(calibrated, lam=0.75)
    gate, temperature = special.expit(0.75 * gate_weight + gate_bias), calibrated.temperature
    expected = [kernel * gate / temperature, (bias * gate + 0.75 * shift) / temperature]
    for found, weight in zip(plain.get_weights(), expected, strict=True):
        np.testing.assert_allclose(found, weight, atol=1e-6)
    assert kinds_of(plain) == ["Activation", "Dense"]


def every_gated_kind():
    penalised = {"bias_regularizer": "l2", "activation": "tanh"}
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            mixcal.layers.RandomCropFlip(1),
            layers.Conv2D(2, 2, use_bias=False, kernel_constraint="max_norm"),
            keras.Sequential([layers.DepthwiseConv2D(2, depth_multiplier=2, **penalised)]),
            layers.SeparableConv2D(3, 2, depth_multiplier=2, **penalised),
            layers.Reshape((25, 3)),
            layers.Conv1D(3, 2),
            layers.GlobalAveragePooling1D(),
        ]
    )


@pytest.mark.parametrize("network", [every_gated_kind, nested_convnet])
def test_the_export_is_the_plain_network_and_its_file_names_nothing_of_ours(network, tmp_path):
    base, (x, y) = network(), stripes()
    calibrated = mixcal.calibrate(lambda_model(base), x, y, class_names=["a", "猫", "c"])
    before = to_numpy(calibrated(x))
    mixcal.export(calibrated, "plain.keras", lam=1.0)
    plain = keras.saving.load_model("plain.keras")
    np.testing.assert_allclose(to_numpy(plain(x)), before, atol=1e-5)
    np.testing.assert_array_equal(to_numpy(calibrated(x)), before)
    assert "mixcal" not in plain.to_json()
    assert kinds_of(plain) == ["Activation", *(k for k in kinds_of(base) if k != "RandomCropFlip")]
    described = json.loads((tmp_path / "plain.keras.json").read_text(encoding="utf-8"))
    assert (described["class_names"], described["lambdas"]) == (["a", "猫", "c"], [1.0])


@pytest.mark.parametrize("method", mixcal.calibration.CALIBRATORS)
@pytest.mark.parametrize(("classes", "last"), [(3, []), (1, []), (3, [layers.LayerNormalization])])
def test_every_calibrator_is_exported(method, classes, last):
    x, _ = blobs(200)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(classes), *(kind() for kind in last)])
    calibrated = mixcal.calibrate(model, *with_labels(model, x), method=method)
    mixcal.export(calibrated, "plain.keras")
    plain = keras.saving.load_model("plain.keras")
    np.testing.assert_allclose(to_numpy(plain(x)), to_numpy(calibrated(x)), atol=1e-5)
    assert "mixcal" not in plain.to_json()


def hand_conditioned():
    x, lam = keras.Input((4,)), keras.Input((1,))
    hidden = mixcal.layers.LambdaGate()([layers.Dense(5)(x), lam])
    hidden = mixcal.layers.ConcatSquash(layers.EinsumDense("ab,bc->ac", 4), "tanh")([hidden, lam])
    return lambda_model(keras.Model([x, lam], mixcal.layers.ConcatSquashDense(3)([hidden, lam])))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mixcal.inference.lambda_ensemble(lambda_model(mlp()), 3),
        lambda: mixcal.inference.deep_ensemble([lambda_model(mlp()), mlp("softmax")]),
        hand_conditioned,
    ],
)
def test_ensembles_and_gates_of_ones_own(make):
    x, y = blobs()
    calibrated = mixcal.calibrate(make(), x, y)
    mixcal.export(calibrated, "plain.keras")
    plain = keras.saving.load_model("plain.keras")
    np.testing.assert_allclose(to_numpy(plain(x)), to_numpy(calibrated(x)), atol=1e-5)


def test_a_mixed_precision_model_is_exported_in_float32(use_policy):
    use_policy("mixed_bfloat16")
    model, (x, _) = lambda_model(nested_convnet()), stripes()
    use_policy("float32")
    plain = mixcal.export(model, sample=x)
    assert {layer.compute_dtype for layer in sublayers(plain)} == {"float32"}
    np.testing.assert_allclose(to_numpy(plain(x)), to_numpy(model(x)), atol=0.05)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (subclassed, {}, "subclassed"),
        (lambda: mixcal.inference.mixup_inference(mlp(), blobs()[0], draws=1), {}, "no stock"),
        (mlp, {"lam": 0.8}, "Only one λ-mixup model"),
        (lambda: lambda_model(mlp()), {"lam": 0.2}, "from 0.5 to 1"),
        (mlp, {"path": "model.h5"}, "Cannot tell the format"),
        (mlp, {"path": "model.onnx", "format": "keras"}, "needs the ending .keras"),
        (mlp, {"path": "taken.keras"}, "never overwrites"),
    ],
)
def test_what_cannot_be_exported_is_refused(make, options, message, tmp_path):
    (tmp_path / "taken.keras").write_text("kept")
    with pytest.raises(mixcal.InputError, match=message):
        mixcal.export(make(), **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_file_that_gives_other_probabilities_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes.Format, "write", lambda _, model, path: mlp("softmax").save(path))
    with pytest.raises(mixcal.ExportError, match="differ from the model's"):
        mixcal.export(mlp(), "plain.keras")
    assert [*tmp_path.iterdir()] == []


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["served", "model.onnx", "model.tflite"])
@pytest.mark.parametrize("inputs", [1, 2])
def test_the_other_formats_agree_in_their_own_runtimes(name, inputs, tmp_path):
    x, y = stripes()
    standardise = keras.layers.Normalization(mean=[0.3], variance=[0.5])  # as every recipe does
    base = keras.Sequential([keras.Input((8, 8, 1)), standardise, every_gated_kind()])
    if inputs == 2:
        given = {"z": keras.Input((8, 8, 1), name="z"), "a": keras.Input((8, 8, 1), name="a")}
        base, x = keras.Model(given, base(given["z"] - 2 * given["a"])), {"z": x, "a": x[::-1]}
    calibrated = mixcal.calibrate(lambda_model(base), x, y)
    plain = mixcal.export(calibrated, name)
    found = runtimes.format_for(tmp_path / name, None).run(name, plain, keras.tree.flatten(x))
    np.testing.assert_allclose(found, to_numpy(calibrated(x)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_grouped_convolutions_and_gelu_as_in_convnext_reach_onnx(tmp_path):
    grouped = keras.layers.Conv2D(4, 3, groups=4, activation="gelu")
    steps = [keras.layers.Conv2D(4, 3), grouped, keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 1)), *steps, keras.layers.Dense(3, "softmax")])
    x, plain = stripes()[0], mixcal.export(model, "model.onnx")
    found = runtimes.FORMATS["onnx"].run(tmp_path / "model.onnx", plain, [x])
    np.testing.assert_allclose(found, to_numpy(model(x)), atol=1e-4)
