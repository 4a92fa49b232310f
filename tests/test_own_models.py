"""Users' models: under each wrapper from Python, and as `--model`."""

import keras
import numpy as np
import pytest
from keras import applications, layers

import keras_mixcal as mixcal
from keras_mixcal.experiments import RunSettings, given_models, plan_run
from keras_mixcal.keras_internals import sublayers
from support import WRAPPERS, lambda_model, pixel_classifier, reloaded, to_numpy, write_images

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


@pytest.mark.parametrize("wrapper", WRAPPERS)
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
    return plan, plan.recipe.make_network(plan.dataset)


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


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("ResNet50", applications.resnet),
        ("MobileNetV2", applications.mobilenet_v2),
        ("DenseNet121", applications.densenet),
        ("ConvNeXtTiny", applications.convnext),
    ],
)
def test_an_application_gets_what_its_own_preprocess_input_gives(name, module, monkeypatch):
    def passing_on(include_top, input_shape, weights):
        return keras.Sequential([keras.Input(input_shape), layers.Identity()])

    monkeypatch.setattr(applications, name, passing_on)
    network = given_models.from_application(name, (32, 32, 3), 2, [], None, "none")
    given = keras.Model(network.input, network.layers[-2].input)(PIXELS)
    np.testing.assert_allclose(to_numpy(given), module.preprocess_input(PIXELS.copy()), atol=1e-4)


def test_a_failed_download_names_its_cause_and_the_offline_way(monkeypatch):
    def offline(**options):
        raise Exception("URL fetch failure: Name or service not known")

    monkeypatch.setattr(applications, "MobileNetV2", offline)
    with pytest.raises(mixcal.InputError, match=r"not known\. To work offline, pass --weights"):
        network_for("mobilenetv2", "digits")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("gone.keras", {}, "No such file"),
        ("mine.keras", {"image_size": 9}, "takes 8×8 pixels"),
        ("small", {"input_range": (0, 1)}, "standardises its images itself"),
        ("resnet50", {"weights": "imagenet"}, "as Keras spells it"),
        ("VGG16", {"weights": "gone.h5"}, "imagenet, none or a file"),
        ("InceptionV3", {"weights": "none"}, "Pass --image-size"),
        ("mobilenet9", {}, "Unknown model"),
    ],
)
def test_a_bad_model_is_refused(model, settings, message):
    pixel_classifier().save("mine.keras")
    with pytest.raises(mixcal.InputError, match=message):
        network_for(model, "digits", **settings)
