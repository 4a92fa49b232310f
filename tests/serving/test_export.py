import json

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving import formats, runtimes
from keras_mixcal.surgery.folding import folded_copy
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
    monkeypatch.setattr(runtimes, "write", lambda _, model, path: mlp("softmax").save(path))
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
    (found,) = formats.format_for(tmp_path / name, None, keras.backend.backend()).run(
        name, plain, keras.tree.flatten(x)
    )
    np.testing.assert_allclose(found, to_numpy(calibrated(x)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_grouped_convolutions_and_gelu_as_in_convnext_reach_onnx(tmp_path):
    grouped = keras.layers.Conv2D(4, 3, groups=4, activation="gelu")
    steps = [keras.layers.Conv2D(4, 3), grouped, keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 1)), *steps, keras.layers.Dense(3, "softmax")])
    x, plain = stripes()[0], mixcal.export(model, "model.onnx")
    (found,) = formats.FORMATS["onnx"].run(tmp_path / "model.onnx", plain, [x])
    np.testing.assert_allclose(found, to_numpy(model(x)), atol=1e-4)


SLOW_FORMATS = [
    pytest.param(name, marks=[pytest.mark.slow, pytest.mark.tensorflow])
    for name in ("served", "model.onnx", "model.tflite")
]


class Mirror(keras.Layer):
    """A user's augmentation, which like Keras's acts unless it is told not to."""

    def call(self, images, training=True):
        return keras.ops.flip(images, 1) if training else images


@pytest.mark.filterwarnings("ignore:The model keeps your own layers")
@pytest.mark.parametrize("name", ["model.keras", *SLOW_FORMATS])
def test_augmentation_at_any_depth_is_exported_as_in_inference(name, tmp_path):
    augmentation = [
        layers.RandomFlip(),
        keras.Sequential([layers.RandomRotation(0.3), keras.Sequential([layers.RandomZoom(0.3)])]),
        layers.Pipeline([layers.RandomTranslation(0.3, 0.3), layers.Rescaling(0.5)]),
        layers.GaussianNoise(1.0),
        Mirror(),
    ]
    top = [layers.Flatten(), layers.Dense(3, "softmax")]
    model, (x, _) = keras.Sequential([keras.Input((8, 8, 1)), *augmentation, *top]), stripes()
    kernel, bias = top[1].get_weights()
    expected = special.softmax(0.5 * x.reshape(len(x), -1) @ kernel + bias, axis=1)
    plain = mixcal.export(model, name)
    (found,) = formats.format_for(tmp_path / name, None, keras.backend.backend()).run(
        name, plain, [x]
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(to_numpy(plain(x)), expected, atol=1e-5)
    assert not any(kind.startswith("Random") for kind in kinds_of(plain))


def test_an_export_holds_where_channels_come_first(request):
    x, _ = blobs(200)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3), layers.LayerNormalization()])
    calibrated = mixcal.calibrate(model, *with_labels(model, x))
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    expected = special.softmax(to_numpy(model(x)) / calibrated.temperature, axis=1)
    np.testing.assert_allclose(to_numpy(mixcal.export(calibrated)(x)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("method", ["vector", "isotonic"])
@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_constants_that_are_no_weights_are_converted(method, name, tmp_path):
    x, inputs = blobs(200)[0], keras.Input((4,))
    scaled = inputs * keras.ops.array([1.0, 2.0, 3.0, 4.0])
    model = keras.Model(inputs, layers.LayerNormalization()(layers.Dense(3)(scaled)))
    calibrated = mixcal.calibrate(model, *with_labels(model, x), method=method)
    plain = mixcal.export(calibrated, name)
    (found,) = formats.format_for(tmp_path / name, None, keras.backend.backend()).run(
        name, plain, [x]
    )
    np.testing.assert_allclose(found, to_numpy(calibrated(x)), atol=1e-4)


def test_a_copy_to_train_on_keeps_augmentation_and_regularisers():
    head = layers.Dense(3, kernel_regularizer="l2")
    model = keras.Sequential([keras.Input((2, 2, 1)), layers.RandomFlip(), layers.Flatten(), head])
    copy = keras.Model.from_config(folded_copy(model).get_config())
    assert (kinds_of(copy), len(copy.losses)) == (kinds_of(model), 1)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("kind", [layers.StringLookup, layers.TextVectorization])
def test_text_is_exported_or_its_layer_is_named(kind, tmp_path, caplog):
    options = {"output_sequence_length": 1} if kind is layers.TextVectorization else {}
    words = kind(vocabulary=["good", "bad"], name="words", **options)
    top = [layers.Embedding(4, 2), layers.Flatten(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, *top])
    with pytest.raises(
        mixcal.ExportError, match=rf"'words' \({kind.__name__}\) takes text"
    ) as told:
        mixcal.export(model, "model.onnx")
    assert "\n" not in str(told.value)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    assert [*tmp_path.iterdir()] == []
    plain, x = mixcal.export(model, "served"), np.array([["bad"], ["good"], ["new"]], object)
    (found,) = formats.FORMATS["saved-model"].run("served", plain, [x])
    np.testing.assert_allclose(found, model.predict_on_batch(x), atol=1e-6)


class Noisy(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seeds = keras.random.SeedGenerator()

    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x), seed=self.seeds)


class Forgetful(keras.Layer):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, x):
        return self.factor * x

    def get_config(self):
        return {"name": self.name}


class InNumpy(keras.Layer):
    """No converter can trace it, and none says which layer it was at."""

    def call(self, x):
        return keras.ops.convert_to_tensor(np.sort(x))

    def compute_output_shape(self, shape):
        return shape


def spectrum(name):
    return layers.Lambda(lambda x: keras.ops.fft((x, x))[0], name=name)


@pytest.mark.filterwarnings("ignore:The model keeps your own layers", "ignore:The object being")
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (Noisy, "model.keras"),
        (lambda name: Forgetful(5.0, name=name), "model.keras"),
        pytest.param(InNumpy, "served", marks=SLOW_FORMATS[0].marks),
        pytest.param(InNumpy, "model.onnx", marks=SLOW_FORMATS[1].marks),
        pytest.param(InNumpy, "model.tflite", marks=SLOW_FORMATS[2].marks),
        pytest.param(spectrum, "model.onnx", marks=SLOW_FORMATS[1].marks),
        pytest.param(spectrum, "model.tflite", marks=SLOW_FORMATS[2].marks),
    ],
)
def test_a_failed_export_names_the_layer_and_can_be_tried_again(make, name, tmp_path):
    inner = keras.Sequential([layers.Dense(4), make(name="culprit")], name="inner")
    with pytest.raises(mixcal.ExportError, match="The layer 'inner/culprit'"):
        mixcal.export(keras.Sequential([keras.Input((4,)), inner, layers.Dense(3)]), name)
    assert [*tmp_path.iterdir()] == []
    mixcal.export(mlp(), name)


def test_what_a_killed_export_left_does_not_block_the_next(tmp_path):
    (tmp_path / ".partial-model.keras/variables").mkdir(parents=True)
    mixcal.export(mlp(), "model.keras")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.keras", "model.keras.json"]


@pytest.mark.parametrize("sample", [np.ones((2, 5)), np.ones((0, 4)), [np.ones((2, 4))] * 2])
def test_a_sample_that_the_model_cannot_take_is_refused(sample):
    with pytest.raises(mixcal.InputError, match=r"batch of the model's inputs.*\(None, 4\)"):
        mixcal.export(mlp(), sample=sample)


def test_an_uncalibrated_model_abstains_at_another_lambda():
    model, (x, _) = lambda_model(mlp()), blobs()
    expected = to_numpy(mixcal.inference.at_lambda(model, 0.75)(x))
    least = float(np.sort(expected.max(axis=1))[9:11].mean())
    probs, abstains = mixcal.export(model, lam=0.75, min_confidence=least)(x)
    np.testing.assert_allclose(to_numpy(probs), expected, atol=1e-5)
    np.testing.assert_array_equal(to_numpy(abstains), expected.max(axis=1) < least)
