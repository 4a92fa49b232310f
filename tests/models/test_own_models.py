"""Users' models: under each wrapper from Python, and as `--model`."""

import re
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import applications, layers

import keras_mixcal as mixcal
from keras_mixcal.experiments import RunSettings, plan_run
from keras_mixcal.experiments.fit import training_loop
from keras_mixcal.experiments.fit.training_loop import new_network
from keras_mixcal.keras_internals import sublayers
from support import (
    WRAPPERS,
    lambda_model,
    pixel_classifier,
    reloaded,
    run_cli,
    to_numpy,
    write_images,
)

pytestmark = pytest.mark.usefixtures("in_empty_folder")
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (6, 32, 32, 3)).astype("float32")


def application(name):
    def make():
        return getattr(applications, name)(weights=None, input_shape=(32, 32, 3), classes=3), PIXELS

    return pytest.param(make, id=name, marks=pytest.mark.slow)


def vision_transformer():
    images = keras.Input((32, 32, 3))
    x = layers.Reshape((4, 8))(layers.Conv2D(8, 16, 16)(layers.Rescaling(1 / 255)(images)))
    x = x + np.linspace(0, 1, 32, dtype="float32").reshape(1, 4, 8)  # positions
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, 4)(normed, normed)
        x = x + layers.Dense(8)(layers.Dense(16, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(images, layers.Dense(3)(layers.GlobalAveragePooling1D()(x))), PIXELS


def frozen_backbone():
    backbone = keras.Sequential(pixel_classifier(side=32).layers[:3], trainable=False)
    backbone.trainable, images = False, keras.Input((32, 32, 3))
    x = backbone(layers.RandomFlip()(images) / 255, training=False)
    x = layers.Dense(4, "tanh")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, layers.Dense(3, "softmax")(x)), PIXELS


def table():
    inputs = {
        "age": keras.Input((2,), name="age"),
        "town": keras.Input((1,), dtype="int32", name="town"),
    }
    town = layers.Flatten()(layers.Embedding(5, 3)(inputs["town"]))
    x = layers.Dense(8, "tanh")(layers.Concatenate()([inputs["age"], town]))
    rows = {"age": RNG.normal(size=(6, 2)).astype("float32"), "town": RNG.integers(0, 5, (6, 1))}
    return keras.Model(inputs, layers.Dense(3)(x)), rows


def signal():
    steps = [layers.Conv1D(4, 3, activation="relu"), layers.MaxPooling1D(), layers.Conv1D(4, 3)]
    top = [layers.GlobalMaxPooling1D(), layers.Dense(3)]
    return keras.Sequential([keras.Input((20, 2)), *steps, *top]), RNG.normal(size=(6, 20, 2))


def text():
    steps = [layers.Embedding(9, 4, mask_zero=True), layers.Dense(4, "tanh"), layers.GRU(4)]
    model = keras.Sequential([keras.Input((5,), dtype="int32"), *steps, layers.Dense(3, "softmax")])
    return model, np.tril(RNG.integers(1, 9, (6, 5)))


LARGE = ["ResNet50V2", "MobileNetV3Small", "EfficientNetV2B0", "ConvNeXtTiny"]


@pytest.mark.parametrize("wrapper", ["lambda", "mit"])  # λ-mixup's step is mixup's
@pytest.mark.parametrize(
    "make", [*map(application, LARGE), vision_transformer, frozen_backbone, table, signal, text]
)
def test_each_wrapper_trains_and_reloads(make, wrapper, tmp_path):
    base, x = make()
    model = WRAPPERS[wrapper](base)
    frozen = model.network.non_trainable_weights if make is frozen_backbone else []
    watched = [model.trainable_weights[0], model.trainable_weights[-1], *frozen]
    before = [to_numpy(weight).copy() for weight in watched]
    model.compile(keras.optimizers.SGD(0.01), run_eagerly=True)
    assert np.isfinite(model.train_on_batch(x, np.arange(6) % 3)).all()
    moved = [(to_numpy(w) != old).any() for w, old in zip(watched, before, strict=True)]
    assert moved == [True, True] + [False] * len(frozen)
    assert wrapper != "mit" or len(model.cuts) >= (3 if base.count_params() > 1e5 else 1)
    loaded = reloaded(model, tmp_path, compile=False)
    x = keras.tree.map_structure(keras.ops.convert_to_tensor, x)
    np.testing.assert_allclose(to_numpy(loaded(x)), to_numpy(model(x)), atol=1e-6)


def network_for(model, data="data", **settings):
    plan = plan_run(RunSettings(data, "erm", model=model, **settings))
    return plan, new_network(plan)


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize("kind", ["plain", "one unit", "calibrated λ-mixup"])
def test_a_file_keeps_its_function_and_gets_the_size_and_range_that_it_expects(kind):
    write_images("data", {"a": 8, "b": 8}, side=20)
    model, x = pixel_classifier(classes=2), PIXELS[:, :8, :8]
    if kind == "one unit":
        model = keras.Sequential(
            [keras.Input((8, 8, 3)), *model.layers[:-1], layers.Dense(1, "sigmoid")]
        )
    model = lambda_model(model) if "λ" in kind else model
    expected = to_numpy(model(x / 127.5 - 1))[:, -1]
    (mixcal.calibrate(model, x, np.arange(6) % 2) if "λ" in kind else model).save("mine.keras")
    plan, network = network_for("mine.keras", input_range=(-1, 1))
    assert (plan.recipe_name, plan.dataset.image_shape) == ("finetune", (8, 8, 3))
    found = mixcal.calibration.softmax(to_numpy(network(x, training=False)))[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("kept_layers", [3, 4, 6])
def test_a_backbone_or_another_head_gets_a_new_one_and_grey_arrays_are_adapted(kept_layers):
    model = pixel_classifier(classes=7, side=12)
    keras.Model(model.inputs[0], model.layers[kept_layers - 1].output).save("mine.keras")
    _, network = network_for("mine.keras", "digits")
    assert (network.input_shape, network.output_shape) == ((None, 8, 8, 1), (None, 10))
    assert network.count_params() == model.count_params() + 3 * 5
    np.testing.assert_array_equal(network.get_weights()[0], model.get_weights()[0])
    assert [x.momentum for x in sublayers(network) if hasattr(x, "momentum")] == [0.9]


def told(model, data="data", **settings):
    """The network for a file, and all that the user is told of it."""
    if isinstance(model, keras.Model):
        model.save("mine.keras")
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        _, network = network_for("mine.keras", data, **settings)
    return network, " ".join(str(w.message) for w in given if "mine.keras" in str(w.message))


def ending_in(*last):
    first = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.Conv2D(3, 3, name="conv")]
    return keras.Sequential([*first, *last])


def named(model, names):
    return mixcal.CalibratedClassifier(model, mixcal.layers.TemperatureScaling(), names)


HEADS = {
    "dense": lambda: ending_in(layers.Flatten(), layers.Dense(3)),
    "pooled": lambda: ending_in(layers.GlobalAveragePooling2D()),
    "one unit": lambda: ending_in(layers.Flatten(), layers.Dense(1)),
}


@pytest.mark.parametrize("kind", [*HEADS, "export"])
def test_a_files_outputs_are_matched_to_the_datas_classes_by_name(kind, tmp_path):
    names, x = ["b", "a"] if kind == "one unit" else ["b", "c", "a"], PIXELS[:, :8, :8]
    write_images("data", dict.fromkeys(names, 8))
    model = named(HEADS.get(kind, HEADS["dense"])(), names)
    if kind == "export":
        mixcal.export(model, "mine.keras")
    network, words = told(None if kind == "export" else model)
    probs = to_numpy(model(x))
    by_name = dict(
        zip(names, [1 - probs.T[0], probs.T[0]] if len(names) == 2 else probs.T, strict=True)
    )
    found = mixcal.calibration.softmax(to_numpy(reloaded(network, tmp_path)(x, training=False)))
    np.testing.assert_allclose(found.T, [by_name[name] for name in sorted(names)], atol=1e-5)
    assert "matched by name" in words


def test_a_head_for_other_classes_is_replaced_or_refused_and_a_nameless_one_is_spelled_out():
    write_images("data", dict.fromkeys("abc", 8))
    model = HEADS["dense"]()
    network, words = told(named(model, ["a", "b", "x"]))
    assert "replaced, since it has the classes a, b, x, and the data has 3: a, b, c" in words
    np.testing.assert_array_equal(network.get_weights()[0], model.get_weights()[0])
    assert not np.allclose(network.get_weights()[-2], model.get_weights()[-2])
    with pytest.raises(mixcal.InputError, match="Only a Dense head can be replaced"):
        told(named(HEADS["pooled"](), ["a", "b", "x"]))
    assert told(model)[1] == "mine.keras: Its outputs are taken for a, b, c, in this order."
    assert told(named(model, ["a", "b", "c"]))[1] == ""


@pytest.mark.parametrize("last", [layers.LayerNormalization, layers.ReLU])
def test_a_model_that_ends_in_features_is_told_of_its_new_head(last):
    network, words = told(ending_in(layers.GlobalAveragePooling2D(), last(name="end")), "digits")
    assert "end, gives features, which get a new head" in words
    assert network.get_layer("head").kernel.shape == (3, 10)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda: [layers.Dense(2, "sigmoid")], "several sigmoids"),
        (lambda: [layers.Dense(1, "softmax")], "softmax.*unit"),
        (lambda: [layers.Dense(2, "softmax"), layers.Softmax()], "two activations"),
    ],
)
def test_a_head_that_gives_no_distribution_is_refused_before_any_folder_is_made(head, message):
    write_images("data", dict.fromkeys("ab", 8))
    ending_in(layers.Flatten(), *head()).save("mine.keras")
    result = run_cli("fit", "data", "--method", "erm", "--model", "mine.keras", "--out", "run")
    assert (result.exit_code, Path("run").exists()) == (2, False)
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Dense(2, kernel_regularizer="l2", bias_constraint="non_neg"), None),
        (lambda: layers.Dense(2, dtype="mixed_float16", name="own"), "half precision of own."),
        (lambda: mixcal.layers.TrainingOnly(layers.RandomFlip(), name="own"), "ation in own."),
        (lambda: layers.BatchNormalization(momentum=0.999), "lowered from 0.999 to 0.9"),
        (lambda: layers.BatchNormalization(momentum=0.5), None),
        (lambda: layers.BatchNormalization(trainable=False), None),
        (lambda: layers.ActivityRegularization(l2=0.1), None),
    ],
)
def test_a_setting_that_a_run_does_not_follow_is_named(make, message):
    _, words = told(ending_in(make(), layers.Flatten(), layers.Dense(10)), "digits")
    changes = words.partition("in this order.")[2]
    assert message in changes if message else changes == ""


def test_regularisers_and_constraints_are_kept():
    own = {"kernel_regularizer": keras.regularizers.L2(0.5), "bias_constraint": "non_neg"}
    model = ending_in(layers.Flatten(), layers.Dense(10, **own, name="own"))
    model.save("mine.keras")
    _, network = network_for("mine.keras", "digits")
    penalty = 0.5 * np.square(model.get_weights()[-2]).sum()
    assert [float(to_numpy(loss)) for loss in network.losses] == pytest.approx([penalty], rel=1e-5)
    assert isinstance(network.weights[-1].constraint, keras.constraints.NonNeg)


def test_a_precision_that_the_files_layers_do_not_take_is_named():
    HEADS["dense"]().save("mine.keras")
    settings = RunSettings("digits", "erm", model="mine.keras", precision="mixed_bfloat16")
    with pytest.warns(UserWarning, match="do not take `precision='mixed_bfloat16'`"):
        training_loop.wrapped_model(plan_run(settings))


@pytest.mark.parametrize("classes", [7, 10])
def test_frozen_layers_stay_frozen(classes):
    model = pixel_classifier(classes)
    model.layers[0].trainable = False
    network, _ = told(model, "digits")
    shapes = [tuple(weight.shape) for weight in network.trainable_weights]
    assert shapes == [(4,), (4,), (4, 10), (10,)]
    model.trainable = False
    assert "All its layers are frozen" in told(model, "digits")[1]


def test_a_calibrated_files_network_is_trained_in_training_mode():
    logits = ending_in(layers.BatchNormalization(momentum=0.5), layers.Flatten(), layers.Dense(10))
    network, _ = told(named(logits, None), "digits", augment="none")
    network(np.full((2, 8, 8, 1), 255.0), training=True)
    kernel, bias = logits.get_layer("conv").get_weights()
    mean = to_numpy(network.non_trainable_weights[0])
    np.testing.assert_allclose(mean, 0.5 * (kernel.sum(axis=(0, 1, 2)) + bias), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("gone.keras", {}, "No such file"),
        ("mine.keras", {"image_size": 9}, "takes 8×8 pixels"),
        ("any-size.keras", {}, "Pass a larger `image_size`"),
        ("small", {"input_range": (0, 1)}, "standardises its images itself"),
        ("resnet50", {"weights": "imagenet"}, "as Keras spells it"),
        ("VGG16", {"weights": "gone.h5"}, "imagenet, none or a file"),
        ("InceptionV3", {"weights": "none", "image_size": 64}, "Pass `image_size`"),
        ("mobilenet9", {}, "Unknown model"),
    ],
)
def test_a_bad_model_is_refused(model, settings, message):
    pixel_classifier().save("mine.keras")
    keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(2, 11)]).save("any-size.keras")
    with pytest.raises(mixcal.InputError, match=message):
        network_for(model, "digits", **settings)
