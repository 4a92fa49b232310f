"""The papers' networks, and pretrained ones against a forward pass in NumPy."""

import json
import math

import huggingface_hub
import keras
import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import save_file

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.experiments import METHODS, RunSettings, plan_run
from keras_mixcal.experiments.fit.training_loop import new_network
from keras_mixcal.models import NETWORKS, pretrained_resnet
from keras_mixcal.models.hub import read_weights
from keras_mixcal.models.pretrained import read_config
from support import (
    describe_timm,
    logits_loss,
    run_cli,
    shapes_in_pytorch,
    to_numpy,
    write_timm_resnet,
)


@pytest.mark.parametrize(
    ("name", "depths", "count"),
    [
        ("resnet18", (2, 2, 2, 2), 11_173_962),
        pytest.param("resnet50", (3, 4, 6, 3), 23_520_842),
        pytest.param("resnet110", (3, 4, 26, 3), 45_864_522, marks=pytest.mark.slow),
        pytest.param("resnet152", (3, 8, 36, 3), 58_156_618, marks=pytest.mark.slow),
        ("preact-resnet18", None, 11_172_170),
    ],
)
def test_parameter_counts(name, depths, count):
    if depths:
        convs, head = shapes_in_pytorch(depths, name != "resnet18", 10, stem=3)
        assert sum(math.prod(s) + 2 * s[0] for s in convs.values()) + math.prod(head) + 10 == count
    network = NETWORKS[name]((32, 32, 3), 10)
    assert sum(math.prod(weight.shape) for weight in network.trainable_weights) == count
    assert network.get_layer("stage4").output.shape[1:3] == (4, 4)


def test_large_kernels_are_shrunk_and_the_function_stays(tmp_path):
    weights = dict(read_weights(write_timm_resnet(tmp_path)))
    for key in [key for key in weights if key.startswith(("conv1", "layer4.0.downsample.0"))]:
        weights[key] = 4 * weights[key]
    weights["bn1.running_var"][0] = 1e-4  # near epsilon
    save_file(weights, tmp_path / "model.safetensors")
    x = np.random.default_rng(1).normal(size=(64, 64, 3))
    model = pretrained_resnet(tmp_path, x.shape)
    for name, fan_in in (("stem_conv", 7 * 7 * 3), ("stage4_block1_shortcut", 256)):
        kernel = to_numpy(model.get_layer(name).kernel)
        assert np.mean(kernel**2) == pytest.approx(2 / fan_in, rel=1e-3)
    np.testing.assert_allclose(to_numpy(model(x[None]))[0], forward(weights, x), atol=2e-3)


def forward(weights, x):
    """He et al.'s network, with the stride in a bottleneck's 3×3 convolution, on one image."""

    def windows(x, side, stride, border=0.0):
        padded = np.pad(x, [(side // 2,) * 2] * 2 + [(0, 0)], constant_values=border)
        return sliding_window_view(padded, (side, side), (0, 1))[::stride, ::stride]

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"].astype(float)
        x = np.tensordot(windows(x, kernel.shape[2], stride), kernel, ([2, 3, 4], [1, 2, 3]))
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return (x - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]

    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for stage, index in np.ndindex(4, 40):
        name, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
        convs = [n for n in (1, 2, 3) if f"{name}.conv{n}.weight" in weights]
        y = x
        for n in convs:
            y = unit(y, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == len(convs) - 1 else 1)
            y = y if n == len(convs) else y.clip(0)
        if f"{name}.downsample.0.weight" in weights:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + y).clip(0) if convs else x
    return weights["fc.weight"] @ x.mean(axis=(0, 1)) + weights["fc.bias"]


@pytest.mark.parametrize(
    ("depths", "bottleneck", "channels"),
    [
        ((1, 2, 1, 1), False, 1),
        ((2, 1, 1, 1), True, 3),
        pytest.param((3, 8, 36, 3), True, 3, marks=pytest.mark.slow, id="resnet152"),
    ],
)
def test_generated_weights_give_the_independent_forward_pass(
    tmp_path, depths, bottleneck, channels
):
    folder, x = (
        write_timm_resnet(tmp_path, depths, bottleneck),
        np.random.default_rng(1).normal(size=(65, 72, channels)),
    )
    expected = forward(read_weights(folder), x.repeat(3 // channels, axis=2))
    found = to_numpy(pretrained_resnet(folder, x.shape)(x[None]))[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "by_timm"),  # timm 1.0.32's highest logits; 652 is a military uniform, 834 a suit
    [
        ("timm/resnet18.a1_in1k", {834: -0.3169, 652: -0.3230, 465: -2.2942}),
        ("timm/resnet50.a1_in1k", {652: 0.9872, 439: -3.7314, 906: -4.2017}),
    ],
)
def test_the_hubs_weights_give_it_too_and_timms_answer(name, by_timm):
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    photo = Image.open(portrait).resize((224, 224))
    x = (np.asarray(photo) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    found = to_numpy(pretrained_resnet(name, x.shape)(x[None]))[0]
    np.testing.assert_allclose(found, forward(read_weights(name), x), atol=1e-4)
    config = read_config(name)
    assert (config.mean, config.deviation) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert {k: found[k] for k in np.argsort(found)[-3:]} == pytest.approx(by_timm, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_fine_tunes_a_pretrained_network(name, tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype("float32")
    base = pretrained_resnet(write_timm_resnet(tmp_path), (8, 8, 3), num_classes=2)
    before, model = to_numpy(base(x)), METHODS[name].wrap(base)
    np.testing.assert_allclose(to_numpy(model(x)), before, atol=1e-4)
    model.compile(keras.optimizers.SGD(0.01), logits_loss(), run_eagerly=True)
    model.fit(x, np.array([0, 1, 0, 1]), verbose=0)
    assert 1e-3 < np.abs(to_numpy(model(x)) - before).max() < np.inf
    if name == "mit-a":
        assert model.cuts == ["stem", "stage1", "stage2", "stage3", "stage4"]


@pytest.mark.slow
@pytest.mark.usefixtures("in_empty_folder")
def test_fit_takes_a_folder_of_weights_and_the_finetune_recipe(tmp_path):
    tiny = ["--epochs", 1, "--train-size", 16, "--validation-size", 16]
    result = run_cli(
        "fit",
        "digits",
        "--method",
        "mit-a",
        "--model",
        write_timm_resnet(tmp_path / "w"),
        *tiny,
        "--json",
    )
    assert "Recipe:  finetune" in result.stderr
    saved = keras.saving.load_model(f"{json.loads(result.stdout)['run']}/model.keras")
    assert saved.predict_on_batch(mixcal.data.load_dataset("digits").test.images[:2]).shape == (
        2,
        10,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {**w, "layer1.0.se.fc1.weight": w["fc.bias"]}, "also has layer1.0.se"),
        (lambda w: {k: v for k, v in w.items() if k != "bn1.bias"}, "lacks bn1.bias"),
        (lambda w: {**w, "conv1.weight": w["fc.weight"]}, "conv1.weight has another shape"),
        (lambda w: {"head.weight": w["fc.bias"]}, "lacks layer1 to layer4"),
        (b"cut short", "Fetch it again"),
        (None, "never opened"),
    ],
)
def test_other_weights_are_refused(tmp_path, change, message):
    path = write_timm_resnet(tmp_path) / "model.safetensors"
    if callable(change):
        save_file({k: v.copy() for k, v in change(read_weights(tmp_path)).items()}, path)
    elif change:
        path.write_bytes(change)
    else:
        path.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=message):
        pretrained_resnet(tmp_path, (64, 64, 3))


@pytest.fixture(scope="module")
def weights_folder(tmp_path_factory):
    return write_timm_resnet(tmp_path_factory.mktemp("weights"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetaa50"}, "names the architecture resnetaa50"),
        ({"architecture": "resnetblur18"}, "resnetblur18"),
        ({"architecture": "resnet50_gn"}, "resnet50_gn"),
        ({"architecture": "resnet50d"}, "resnet50d"),
        ({"architecture": "seresnet50"}, "seresnet50"),
        ({"architectures": ["ResNetForImageClassification"]}, "ResNetForImageClassification"),
        ({"model_args": {"act_layer": "silu"}}, "sets act_layer to silu"),
        ({"model_args": {"aa_layer": "avg"}}, "sets aa_layer to avg"),
        ({"model_args": {"output_stride": 8}}, "sets output_stride to 8"),
        ({"model_args": {"yet_to_come": 1}}, "sets yet_to_come"),
        ({"model_args": {"global_pool": "max"}}, "sets global_pool to 'max'"),
        ({"model_args": [1]}, "Cannot read"),
        ({"pretrained_cfg": {"std": [0.2, 0, 0.2]}}, "do not describe grey or RGB"),
    ],
)
def test_a_look_alike_is_refused_by_its_config(weights_folder, config, message):
    plain = {} if "architectures" in config else {"architecture": "resnet10"}
    with pytest.raises(InputError, match=message):
        pretrained_resnet(describe_timm(weights_folder, **{**plain, **config}), (64, 64, 3))


@pytest.mark.parametrize("name", ["resnet50", "tv_resnet34", "gluon_resnet18_v1b", "resnet26.bt"])
def test_a_plain_resnet_passes_under_its_older_names_and_with_harmless_arguments(tmp_path, name):
    arguments = {"drop_path_rate": 0.1, "act_layer": "relu", "aa_layer": None, "num_classes": 5}
    config = read_config(
        describe_timm(tmp_path, architecture=name, model_args=arguments, std=[0.5] * 3)
    )
    assert config.deviation == (0.5, 0.5, 0.5)


def plan_with(model, data="data.npz"):
    return plan_run(RunSettings(data, "erm", model=str(model), augment="none", group_by="none"))


@pytest.mark.usefixtures("in_empty_folder")
@pytest.mark.parametrize(
    ("data", "channels", "white"), [("own.npz", 3, 255), ("digits.npz", 1, 255), ("digits", 1, 16)]
)
def test_images_are_standardised_as_the_config_says(weights_folder, data, channels, white):
    mean, std = [0.1, 0.5, 0.7], [0.2, 0.4, 0.3]
    describe_timm(
        weights_folder, architecture="resnet10", pretrained_cfg={"mean": mean, "std": std}
    )
    x = np.random.default_rng(0).integers(0, white + 1, (30, 8, 8, channels), "uint8")
    np.savez(data, x_train=x, y_train=np.arange(30) % 2)
    plan = plan_with(weights_folder, data)
    network = new_network(plan)
    found = keras.Model(network.input, network.get_layer("standardise").output)(x)
    np.testing.assert_allclose(to_numpy(found), (x / white - mean) / std, atol=1e-4)


@pytest.mark.usefixtures("in_empty_folder")
def test_pixels_of_unknown_range_keep_their_own_moments(weights_folder):
    np.savez("data.npz", x_train=np.random.rand(30, 8, 8), y_train=np.arange(30) % 2)
    with pytest.warns(UserWarning, match="their own mean and deviation"):
        plan = plan_with(describe_timm(weights_folder, architecture="resnet10"))
    assert plan.backbone.pixel_mean is None


@pytest.mark.parametrize("config", [None, {"epochs": 3}, {"architecture": "resnet50"}])
def test_weights_without_a_config_of_their_own_load_with_a_warning(weights_folder, config):
    describe_timm(weights_folder, **config or {})
    if config is None:
        (weights_folder / "config.json").unlink()
    with pytest.warns(UserWarning, match="no config.json that describes its 10 layers"):
        pretrained_resnet(weights_folder, (64, 64, 3))


def test_the_hubs_config_is_read_before_its_weights_and_cached_weights_suffice(
    tmp_path, monkeypatch
):
    def cached(name, file, local_files_only=False):
        if not (tmp_path / file).exists():
            raise FileNotFoundError("No connection")
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", cached)
    with pytest.raises(InputError, match=r"No connection.*To work offline"):
        plan_with("timm/resnetaa50.a1h_in1k", "digits")
    describe_timm(tmp_path, architecture="resnetaa50")
    with pytest.raises(InputError, match="not a plain ResNet"):
        plan_with("timm/resnetaa50.a1h_in1k", "digits")
    (tmp_path / "config.json").rename(tmp_path / "model.safetensors")
    assert plan_with("timm/resnet18.a1_in1k", "digits").backbone.pixel_mean is None
