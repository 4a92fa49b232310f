"""What each row of `BACKBONES` must do. A new one needs only an entry in `NAMES`."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.experiments import RunSettings, plan_run
from keras_mixcal.models.backbones import BACKBONES, backbone_named
from support import pixel_classifier, to_numpy, write_images, write_timm_resnet, write_transformer

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.filterwarnings("ignore")]


def saved():
    pixel_classifier().save("mine.keras")
    return {"model": "mine.keras"}


NAMES = {
    "OwnNetwork": lambda: {"model": "compact"},
    "Application": lambda: {"model": "vgg16", "weights": "none"},
    "SavedNetwork": saved,
    "Vectors": lambda: {"model": "none"},
    "VisionTransformer": lambda: {"model": write_transformer("dino", patch=56)},
    "HubResNet": lambda: {"model": str(write_timm_resnet(Path("resnet")))},
}


@pytest.fixture(params=[type(make("")) for make in BACKBONES.values()], ids=lambda c: c.__name__)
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

    network = plan.recipe.make_network(plan.dataset)
    logits = to_numpy(network(plan.dataset.train.images.astype("float32"), training=False))
    assert logits.shape == (len(plan.dataset.train), 2)
    assert np.ptp(logits, axis=0).min() > 0
    assert not np.allclose(logits.sum(axis=1), 1)
    assert isinstance(network, keras.Function)


@pytest.mark.parametrize(("field", "value"), [("weights", "none"), ("input_range", (0, 1))])
def test_a_setting_reaches_its_recipe_or_is_refused_by_name(asked, field, value):
    settings = RunSettings("photos", "erm", **asked | {field: value})
    if field in backbone_named(**asked).takes:
        assert getattr(plan_run(settings).recipe, field) == value
    else:
        with pytest.raises(InputError, match=f"`{field}`"):
            plan_run(settings)
