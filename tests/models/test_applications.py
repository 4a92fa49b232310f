"""`--model` with a name from `keras.applications`."""

import functools
import json
import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import applications

from keras_mixcal import InputError
from keras_mixcal.experiments import METHODS, RunSettings, plan_run
from keras_mixcal.experiments.fit.training_loop import new_network
from keras_mixcal.models.backbones import backbone_named
from support import run_cli, to_numpy

NAMES = [name for name in dir(applications) if name[0].isupper()]
# What Keras's documentation says of each family's inputs.
EXPECTS = {
    r"ConvNeXt\w+|EfficientNet\w+|MobileNetV3\w+": lambda x: x,
    r"Inception\w+|MobileNet(V2)?|NASNet\w+|ResNet\d+V2|Xception": lambda x: x / 127.5 - 1,
    r"ResNet\d+|VGG\d+": lambda x: x[..., ::-1] - [103.939, 116.779, 123.68],
    r"DenseNet\d+": lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
}
ONE_OF_EACH_FAMILY = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Large", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "VGG16", "Xception"),
]


def network_for(name, **settings):
    plan = plan_run(RunSettings("digits", "erm", model=name, **settings))
    return new_network(plan)


def replace_application(monkeypatch, name, stand_in):
    monkeypatch.setattr(applications, name, functools.wraps(getattr(applications, name))(stand_in))


@pytest.mark.parametrize("name", NAMES)
def test_each_gets_the_pixels_that_it_expects(name, monkeypatch):
    def passing_on(include_top, input_shape, weights):
        return keras.Sequential([keras.Input(input_shape), keras.layers.Identity()])

    replace_application(monkeypatch, name, passing_on)
    (expects,) = (rule for pattern, rule in EXPECTS.items() if re.fullmatch(pattern, name))
    channels = 1 if name.endswith(("1", "V2", "19", "Small")) else 3  # some of each rule are grey
    x = np.random.default_rng(0).integers(0, 256, (2, 4, 4, channels)).astype("float32")
    data = SimpleNamespace(image_shape=x.shape[1:], class_names="ab")
    network = backbone_named(name, weights="none").network(data, [])
    given = keras.Model(network.input, network.layers[-2].input)(x)
    np.testing.assert_allclose(to_numpy(given), expects(x.repeat(3 // channels, -1)), atol=1e-4)


@pytest.mark.parametrize(("name", "side"), [("VGG16", 64), ("Xception", 71), ("inceptionv3", 75)])
def test_small_images_are_enlarged_to_what_each_takes(name, side):
    plan = plan_run(RunSettings("digits", "erm", model=name, weights="none"))
    assert plan.backbone.resize_to == (side, side)


def test_a_failed_download_names_its_cause_and_the_offline_way(monkeypatch):
    def offline(**options):
        raise Exception("URL fetch failure: Name or service not known")

    replace_application(monkeypatch, "MobileNetV2", offline)
    with pytest.raises(InputError, match=r"not known\. To work offline, pass `weights`"):
        network_for("mobilenetv2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_each_family_builds_on_small_grey_images_and_has_cuts(name):
    network = network_for(name, weights="none")
    assert (network.input_shape, network.output_shape) == ((None, 8, 8, 1), (None, 10))
    assert METHODS["mit-a"].wrap(network).cuts


@pytest.mark.slow
@pytest.mark.usefixtures("in_empty_folder")
def test_the_documented_example_trains():
    tiny = ["--epochs", 1, "--train-size", 32, "--validation-size", 20, "--weights", "none"]
    result = run_cli(
        "fit", "digits", "--method", "mit-a", "--model", "MobileNetV3Small", *tiny, "--json"
    )
    assert result.exit_code == 0, result.stderr
    saved = keras.saving.load_model(f"{json.loads(result.stdout)['run']}/model.keras")
    assert to_numpy(saved(np.ones((1, 8, 8, 1)))).sum() == pytest.approx(1, abs=1e-4)
