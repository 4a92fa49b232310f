"""DINOv2 and ViT against their definition in NumPy, and against `transformers`."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.numpy import load_file
from scipy import special

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.models import load_backbone
from keras_mixcal.models.backbones import backbone_named
from support import read_json, run_cli, to_numpy, write_images, write_timm_resnet, write_transformer

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def forward(weights, x, is_vit):
    """Dosovitskiy et al.'s encoder with two heads, on one standardised image of 3×3 patches."""
    w = {name.removeprefix("vit."): value.astype(float) for name, value in weights.items()}

    def dense(x, name):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    patches = x.reshape(3, 4, 3, 4, 3).transpose(0, 2, 4, 1, 3).reshape(9, -1)
    x = np.vstack(
        [w["embeddings.cls_token"][0], dense(patches, "embeddings.patch_embeddings.projection")]
    )
    x = x + w["embeddings.position_embeddings"][0]
    first, second, widen, narrow = (
        ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
        if is_vit
        else ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
    )
    for block in (f"encoder.layer.{index}" for index in range(3)):
        q, k, v = (
            np.split(
                dense(norm(x, f"{block}.{first}"), f"{block}.attention.attention.{role}"), 2, 1
            )
            for role in ("query", "key", "value")
        )
        y = np.hstack([special.softmax(q[h] @ k[h].T / 2, axis=1) @ v[h] for h in (0, 1)])
        x = x + dense(y, f"{block}.attention.output.dense") * w.get(
            f"{block}.layer_scale1.lambda1", 1
        )
        y = dense(norm(x, f"{block}.{second}"), f"{block}.{widen}")
        x = x + dense(y * special.ndtr(y), f"{block}.{narrow}") * w.get(
            f"{block}.layer_scale2.lambda1", 1
        )
    x = norm(x, "layernorm")
    return np.append(x[0], x[1:].mean(axis=0))


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_stock_layers_give_the_definitions_features(kind):
    folder = write_transformer("tiny", kind)
    moments = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.2, 0.3, 0.4]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(moments))
    pixels, model = (
        np.random.default_rng(0).integers(256, size=(12, 12, 3)),
        load_backbone(folder, 12),
    )

    x = (pixels / 255 - moments["image_mean"]) / moments["image_std"]
    expected = forward(load_file(f"{folder}/model.safetensors"), x, kind == "vit")
    np.testing.assert_allclose(
        to_numpy(model(pixels[None].astype("float32")))[0], expected, atol=1e-4
    )
    assert all(type(layer).__module__.startswith("keras.") for layer in sublayers(model))
    assert model.trainable_weights == []


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"do_normalize": False, "image_mean": 0.3}, 51 / 255),
        ({"do_rescale": False, "image_mean": 40, "image_std": [2, 2, 2]}, (51 - 40) / 2),
        ({"do_rescale": False, "do_normalize": False}, 51),
        ({"rescale_factor": 0.1, "image_mean": None}, (5.1 - 0.5) / 0.5),
    ],
)
def test_the_processors_switches_are_honoured(stated, expected):
    Path(write_transformer("tiny", "vit"), "preprocessor_config.json").write_text(
        json.dumps(stated)
    )
    fitted = backbone_named("tiny").checked().fitted_to(load_dataset("digits"), 12)
    level = 51 / 255 * 16  # white is 16 in the digits
    assert (level - np.array(fitted.pixel_mean)) / fitted.pixel_deviation == pytest.approx(
        [expected] * 3, rel=1e-4
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "side", "by_transformers"),  # from `benchmarks/backbone_speed.py --figures`
    [
        (
            "facebook/dinov2-small",
            224,
            [-2.8171, -1.6144, -1.4235, -2.4018, -1.3304, -0.582, -1.0507, -1.137],
        ),
        (
            "facebook/dinov2-small",
            98,
            [-2.9083, -1.6639, -0.0984, -3.0918, -1.3774, -0.4591, -0.6412, -1.505],
        ),
        (
            "google/vit-base-patch16-224",
            160,
            [1.2746, -0.8082, -0.9398, -0.8684, 0.9168, -0.5698, -1.0597, -0.8006],
        ),
    ],
)
def test_the_hubs_weights_give_the_features_of_transformers(name, side, by_transformers):
    photo = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((side, side))
    (features,) = to_numpy(load_backbone(name, side)(np.asarray(photo, "float32")[None]))
    np.testing.assert_allclose(features[:: len(features) // 8], by_transformers, atol=1e-3)


def test_a_resnet_serves_as_a_backbone_too():
    model = load_backbone(write_timm_resnet(Path("resnet")), 64)
    assert (model.input_shape, model.output_shape) == ((None, 64, 64, 3), (None, 512))


@pytest.mark.parametrize(
    ("changes", "side", "message"),
    [
        ({}, 10, "patches of 4 pixels.*such as 8"),
        ({"use_swiglu_ffn": True}, 12, "sets use_swiglu_ffn to True"),
        ({"num_hidden_layers": 4}, 12, "not those that its config.json describes"),
    ],
)
def test_what_would_give_other_features_is_refused(changes, side, message):
    config = Path(write_transformer("tiny"), "config.json")
    config.write_text(json.dumps(read_json(config) | changes))
    with pytest.raises(InputError, match=message):
        load_backbone("tiny", side)


def test_offline_one_message_says_how_to_bring_the_weights(monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    result = run_cli("fit", write_images("photos", {"ant": 5, "bee": 5}))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "hf download facebook/dinov2-small" in result.stderr
    assert "by --model" in result.stderr
