"""What each row of `BACKBONES` and `ENCODERS` must do. A new one needs an entry in `NAMES`."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.experiments import RunSettings, plan_run
from keras_mixcal.models.backbones import BACKBONES, ENCODERS, backbone_named
from keras_mixcal.models.encoder import Encoder
from support import (
    pixel_classifier,
    reloaded,
    to_numpy,
    write_images,
    write_timm_resnet,
    write_transformer,
)

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.filterwarnings("ignore")]


def saved():
    pixel_classifier().save("mine.keras")
    return {"model": "mine.keras"}


NAMES = {
    "OwnNetwork": lambda: {"model": "compact"},
    "Application": lambda: {"model": "vgg16", "weights": "none"},
    "SavedNetwork": saved,
    "NoNetwork": lambda: {"model": "none"},
    "VisionTransformer": lambda: {"model": write_transformer("dino", patch=56)},
    "HubResNet": lambda: {"model": str(write_timm_resnet(Path("resnet")))},
}


def for_pixels(table):
    """Those for texts and tables have test files of their own."""
    kinds = [type(make("")) for make in table.values()]
    return [kind for kind in kinds if not kind.takes_texts and kind.__name__ != "TableColumns"]


@pytest.fixture(params=for_pixels(BACKBONES), ids=lambda c: c.__name__)
def asked(request, in_empty_folder):
    write_images("photos", {"ant": 10, "bee": 10}, side=12)
    fields = NAMES[request.param.__name__]()
    assert type(backbone_named(**fields)) is request.param
    return fields


def test_its_plan_gives_a_network_from_the_datas_pixels_to_logits(asked):
    plan = plan_run(RunSettings("photos", "erm", **asked))
    backbone = backbone_named(**asked).checked()
    assert (plan.recipe_name in ("finetune", "transfer")) == backbone.is_trained
    recorded = dataclasses.asdict(backbone.fitted_to(plan.dataset, None))
    assert recorded.items() <= plan.config()["recipe"].items()

    network = plan.backbone.network(plan.dataset, plan.backbone.resizing())
    logits = to_numpy(network(plan.dataset.train.images.astype("float32"), training=False))
    assert logits.shape == (len(plan.dataset.train), 2)
    assert np.ptp(logits, axis=0).min() > 0
    assert not np.allclose(logits.sum(axis=1), 1)
    assert isinstance(network, keras.Function)


@pytest.mark.parametrize(("field", "value"), [("weights", "none"), ("input_range", (0, 1))])
def test_a_setting_reaches_its_backbone_or_is_refused_by_name(asked, field, value):
    settings = RunSettings("photos", "erm", **asked | {field: value})
    if field in backbone_named(**asked).takes:
        assert getattr(plan_run(settings).backbone, field) == value
    else:
        with pytest.raises(InputError, match=f"`{field}`"):
            plan_run(settings)


@pytest.mark.parametrize("kind", [kind.__name__ for kind in for_pixels(ENCODERS)])
def test_an_encoder_gives_what_its_networks_head_gets_and_keeps_its_key_in_a_file(
    kind, monkeypatch
):
    monkeypatch.setenv("MIXCAL_CACHE", "cache")
    data = load_dataset(write_images("photos", {"ant": 10, "bee": 10}, side=12))
    backbone = backbone_named(**NAMES[kind]()).checked().fitted_to(data, None)
    models = []
    for make in (backbone.encoder, lambda data: backbone.network(data, backbone.resizing())):
        keras.utils.set_random_seed(0)
        models.append(make(data))
    encoder, network = models
    below_head = keras.Model(network.input, network.get_layer("head").input)
    expected = to_numpy(below_head(data.test.images.astype("float32"), training=False))
    np.testing.assert_allclose(encoder.vectors(data.test), expected, rtol=1e-3, atol=1e-4)
    assert not Encoder(encoder.model).missing_rows(data.test).size
    if encoder.model.weights:
        assert len(encoder.missing_rows(data.train)) == len(data.train)
        assert Encoder(reloaded(encoder.model, Path())).cache_key == encoder.cache_key
