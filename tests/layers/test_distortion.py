import keras
import numpy as np
import pytest
from scipy import ndimage

from keras_mixcal import InputError
from keras_mixcal.layers import RandomDistortion
from keras_mixcal.layers.distortion import OPERATIONS
from support import XLA, to_numpy

IMAGES = np.random.default_rng(0).uniform(0.2, 0.9, (2, 7, 9, 3)).astype("float32")


def distorted(monkeypatch, name, strength):
    """The first image gets the operation, and the second does not."""
    strengths = {name: keras.ops.array(np.float32([strength, 0]).reshape(2, 1, 1, 1))}
    monkeypatch.setattr(RandomDistortion, "_strengths", lambda *_: strengths)
    first, second = (to_numpy(RandomDistortion((-1, 1))(2 * IMAGES - 1, training=True)) + 1) / 2
    np.testing.assert_allclose(second, IMAGES[1], atol=1e-6)
    return first


@pytest.mark.parametrize(
    ("name", "matrix"),
    [
        ("rotate", [[3**0.5 / 2, 0.5], [-0.5, 3**0.5 / 2]]),
        ("shear_x", [[1, 0], [0.3, 1]]),
        ("shear_y", [[1, 0.3], [0, 1]]),
        ("zoom", np.exp(0.3) * np.eye(2)),
    ],
)
def test_warps_are_scipys(monkeypatch, name, matrix):
    offset = [3, 4] - np.dot(matrix, [3, 4])
    expected = [
        ndimage.affine_transform(channel, matrix, offset, order=1, mode="nearest")
        for channel in np.moveaxis(IMAGES[0], -1, 0)
    ]
    np.testing.assert_allclose(distorted(monkeypatch, name, 1), np.dstack(expected), atol=1e-5)


def blurred(x):
    return ndimage.uniform_filter(x, (3, 3, 1), mode="nearest")


@pytest.mark.parametrize(
    ("name", "strength", "expected"),
    [
        ("brightness", 1, lambda x: np.minimum(1.7 * x, 1)),
        ("contrast", -1, lambda x: 0.1 * x + 0.9 * x.mean()),
        ("saturation", -1, lambda x: np.dstack([x.mean(axis=2)] * 3)),
        ("autocontrast", 1, lambda x: (x - x.min(axis=(0, 1))) / np.ptp(x, axis=(0, 1))),
        ("posterize", 1, lambda x: np.round(3 * x) / 3),
        ("solarize", 0.5, lambda x: np.where(x > 0.75, 1 - x, x)),
        ("sharpness", -1, lambda x: blurred(blurred(x))),
    ],
)
def test_tones_follow_their_definitions(monkeypatch, name, strength, expected):
    found = distorted(monkeypatch, name, strength)
    np.testing.assert_allclose(found, expected(IMAGES[0]), atol=1e-5)


def test_noise_has_its_deviation(monkeypatch):
    assert np.std(distorted(monkeypatch, "noise", 0.2) - IMAGES[0]) == pytest.approx(0.03, rel=0.2)


def test_each_image_draws_its_own_operations():
    flat = np.full((3000, 2, 2, 1), 100, "uint8")  # which only the brightness changes
    layer = RandomDistortion(operations=["zoom", "brightness", "contrast"], seed=0)
    values = to_numpy(layer(flat, training=True))[:, 0, 0, 0]
    changed = values[np.abs(values - 100) > 1e-3]
    assert len(changed) / len(flat) == pytest.approx(1 - (2 / 3) ** 2, abs=0.03)
    assert np.quantile(changed, [0, 0.25, 0.5, 1]) == pytest.approx([30, 65, 100, 170], abs=5)
    np.testing.assert_array_equal(to_numpy(layer(flat)), flat)


def test_it_trains_in_a_compiled_step():
    layers = [RandomDistortion((0, 1), len(OPERATIONS)), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((7, 9, 3)), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=XLA)
    losses = [model.fit(IMAGES, np.zeros(2), verbose=0).history["loss"][0] for _ in range(2)]
    assert np.isfinite(losses).all()
    assert abs(losses[0] - losses[1]) > 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_range": (1, 0)}, "black, then white"),
        ({"count": 0}, "one operation or more"),
        ({"operations": ["blur"]}, "'blur'.*sharpness"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        RandomDistortion(**options)
