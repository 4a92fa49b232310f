"""Generated corruptions, CIFAR-C's folders, and the figures on both."""

import colorsys

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn.datasets import load_sample_image

import keras_mixcal as mixcal
from keras_mixcal import InputError, calibration, robustness
from keras_mixcal.robustness import CORRUPTIONS, GeneratedCorruptions, corrupt, load_corruptions
from keras_mixcal.robustness.results import interval_over_images
from keras_mixcal.robustness.rows import fixed_subset
from support import linear_model, write_corruption_folder

PIXELS, UNIT = {"value_range": (0, 255)}, {"value_range": (0, 1)}
ROWS = np.arange(10, dtype="uint8")[:, None, None, None] * np.ones((1, 4, 4, 3), "uint8")


def photos(height, width, channels=3):
    photo = Image.fromarray(load_sample_image("china.jpg")[:, :427])
    small = np.asarray(photo.resize((width, height)))[..., :channels]
    return np.stack([small, small[::-1], small[:, ::-1], 255 - small])


@pytest.mark.parametrize("shape", [(32, 32, 3), (28, 28, 1), (40, 24, 3), (8, 8, 2)])
def test_every_corruption_runs_repeats_with_its_seed_and_grows_with_severity(shape):
    x = photos(*shape)
    for kind in CORRUPTIONS:
        copies = [corrupt(x, kind, severity, **PIXELS) for severity in range(1, 6)]
        assert {(copy.shape, copy.dtype.name) for copy in copies} == {(x.shape, "uint8")}
        np.testing.assert_array_equal(copies[2], corrupt(x, kind, 3, **PIXELS))
        mild, *_, harsh = (np.abs(copy - x.astype(float)).mean() for copy in copies)
        assert 0 < mild < harsh < 80, kind
    assert len(CORRUPTIONS) == 15


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_scale_and_a_missing_channel_axis_change_nothing(kind):
    x = photos(16, 20, 1)
    pixels = corrupt(x, kind, 3, **PIXELS, seed=5)
    scaled = corrupt(x[..., 0] / 127.5 - 1, kind, 3, value_range=(-1, 1), seed=5)
    np.testing.assert_allclose((scaled + 1) * 127.5, pixels[..., 0], atol=0.51)


@pytest.mark.parametrize(("side", "deviation"), [(8, 0.04), (32, 0.04), (85, 0.0567), (300, 0.08)])
def test_noise_has_the_published_strength_at_32_and_224_pixels_and_lies_between(side, deviation):
    grey = np.full((1 + 90_000 // side**2, side, side), 0.5)
    noisy = corrupt(grey, "gaussian_noise", 1, **UNIT)
    assert noisy.std() == pytest.approx(deviation, rel=0.02)
    assert (noisy != corrupt(grey, "gaussian_noise", 1, **UNIT, seed=1)).mean() > 0.99


def test_effects_follow_their_definitions():
    grey, x = np.full((100, 32, 32, 1), 0.4), photos(32, 32) / 255
    assert corrupt(grey, "shot_noise", 3, **UNIT).var() == pytest.approx(0.4 / 100, rel=0.03)
    salted = corrupt(grey, "impulse_noise", 4, **UNIT)
    assert [np.mean(salted == end) for end in (0, 1)] == pytest.approx([0.025] * 2, rel=0.1)
    for kind in ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "elastic_transform"):
        np.testing.assert_allclose(corrupt(grey[:2], kind, 5, **UNIT), 0.4, atol=1e-5)
    spread = corrupt(x, "contrast", 2, **UNIT).std(axis=(1, 2))
    np.testing.assert_allclose(spread, x.std(axis=(1, 2)) / 2, rtol=1e-5)
    hue, saturation, value = colorsys.rgb_to_hsv(*x[0, 25, 5])
    brighter = colorsys.hsv_to_rgb(hue, saturation, value + 0.2)
    np.testing.assert_allclose(corrupt(x, "brightness", 4, **UNIT)[0, 25, 5], brighter, atol=1e-6)
    box, photo = Image.Resampling.BOX, photos(32, 32)
    blocks = Image.fromarray(photo[0]).resize((24, 24), box).resize((32, 32), box)
    np.testing.assert_allclose(corrupt(photo, "pixelate", 4, **PIXELS)[0] * 1.0, blocks, atol=1)
    dot = np.pad(np.ones((1, 1, 1)), [(0, 0), (8, 8), (8, 8)])
    disc = corrupt(dot, "defocus_blur", 5, **UNIT)[0]  # a radius of 1.5 covers 3×3 pixels
    np.testing.assert_allclose(disc, np.pad(np.full((3, 3), 1 / 9), 7), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "value_range", "message"),
    [
        ((ROWS, "rain", 1), (0, 255), "Choose from: gaussian_noise"),
        ((ROWS, "fog", 0), (0, 255), "1, 2, 3, 4 or 5"),
        ((ROWS, "fog", 1), None, "lowest and the highest"),
        ((ROWS, "fog", 1), (0, 1), "outside the value range"),
        ((ROWS, "fog", 1), (-1, 255), "cannot hold"),
        ((ROWS.reshape(10, -1), "fog", 1), (0, 255), "need images"),
        ((np.zeros((2, 3, 32, 32)), "fog", 1), (0, 1), "channels last"),
    ],
)
def test_what_cannot_be_corrupted_is_refused(arguments, value_range, message):
    with pytest.raises(InputError, match=message):
        corrupt(*arguments, value_range=value_range)


def test_a_subset_is_fixed_and_has_each_class_in_proportion():
    labels = np.repeat([0, 1, 2], [100, 50, 50])
    assert np.bincount(labels[fixed_subset(labels, 20)]).tolist() == [10, 5, 5]
    np.testing.assert_array_equal(fixed_subset(np.eye(3)[labels], 20), fixed_subset(labels, 20))


def test_a_pool_has_equally_many_of_each_cell_and_spreads_over_the_rows():
    corruptions = GeneratedCorruptions(np.zeros((150, 4, 4)), np.zeros(150), **UNIT)
    drawn = [rows for _, rows in corruptions.pooled(np.arange(150), 150)]
    assert (np.shape(drawn), sorted(np.ravel(drawn))) == ((75, 2), [*range(150)])


def test_in_a_file_of_50_rows_severity_3_is_rows_20_to_29(tmp_path):
    with (tmp_path / "Labels.NPY").open("wb") as file:
        np.save(file, np.arange(10))
    np.save(tmp_path / "Fog.npy", np.arange(50, dtype="uint8").repeat(16).reshape(50, 4, 4))
    (tmp_path / "._fog.npy").write_bytes(b"left by a file manager")
    assert load_corruptions(tmp_path).images("fog", 3)[:, 0, 0].tolist() == [*range(20, 30)]


def test_figures_cover_the_15_standard_kinds_and_use_the_models_own_calibrator(tmp_path):
    labels, extra = np.arange(10) % 2, ["speckle_noise", "gaussian_blur", "spatter", "saturate"]
    folder = write_corruption_folder(tmp_path / "CIFAR-10-C", ROWS, labels, [*CORRUPTIONS, *extra])
    head = linear_model(np.tile([0, 1 / 48], (48, 1)), [0, -0.3])
    logits = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), head])
    model = mixcal.CalibratedClassifier(logits, mixcal.layers.TemperatureScaling(0.1))
    found = robustness.evaluate_corruptions(
        model, load_corruptions(folder), preprocess=lambda x: x / 255
    )

    def figures(n, severity):
        odds = (np.arange(10) + severity + 10 * n) / 255 - 0.3
        errors = (calibration.ece(labels, special.expit(odds / t)) for t in (1, 0.1))
        return [np.mean((odds > 0) == labels), *errors]

    expected = np.array([[figures(n, s) for s in range(1, 6)] for n in range(15)])
    keys, metrics = ("accuracy", "ece", "calibrated_ece"), found.metrics
    for cell, values in (
        (metrics["by_kind"]["snow"]["2"], expected[7, 1]),
        (metrics["by_severity"]["5"], expected[:, 4].mean(axis=0)),
        (metrics["mean"], expected.mean(axis=(0, 1))),
    ):
        assert [cell[key] for key in keys] == pytest.approx(values, abs=1e-5)
    assert (metrics["source"], metrics["generated"], found.warnings) == ("CIFAR-10-C", False, [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.npy", None, "has no labels.npy"),
        ("labels.npy", np.arange(49), "a class id for each of the 50"),
        ("labels.npy", np.arange(10).repeat(5), "does not repeat after 10 rows"),
        ("snow.npy", np.zeros((45, 4, 4, 3), "uint8"), "own folder"),
        ("snow.npy", np.zeros((50, 4, 4, 3)), "8-bit"),
        ("snow.npy", np.array([{}]), "never unpickled"),
        ("snow.npy", 300, "cut short"),
        ("snow.npy", 0, "cut short"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, content, message):
    path = write_corruption_folder(tmp_path / "c", ROWS, np.arange(10), ["fog", "snow"]) / name
    if content is None:
        path.unlink()
    elif isinstance(content, int):
        path.write_bytes(path.read_bytes()[:content])
    else:
        np.save(path, content)
    with pytest.raises(InputError, match=message):
        load_corruptions(path.parent)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (ROWS[:, :3], np.arange(10) % 2, r"shape \(4, 4, 3\), and the test set \(3, 4, 3\)"),
        (ROWS[:8], np.arange(8) % 2, "10 images a severity, and the test set 8"),
        (ROWS, np.arange(10), "2 classes, and the test set 10"),
        (ROWS, np.arange(10) // 9, "other numbers of images"),
    ],
)
def test_a_folder_must_match_the_test_set_in_any_order(tmp_path, images, labels, message):
    stored = load_corruptions(write_corruption_folder(tmp_path / "c", ROWS, [0, 1] * 5, ["fog"]))
    stored.require_match(ROWS, np.repeat([0, 1], 5))
    with pytest.raises(InputError, match=message):
        stored.require_match(images, labels)


def test_the_interval_has_a_width_where_every_copy_of_every_image_is_right():
    every = np.full(20, 75)
    assert interval_over_images(every, every) == pytest.approx([0.025 ** (1 / 20), 1])
