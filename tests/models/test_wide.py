import numpy as np
import pytest
from scipy import ndimage

from keras_mixcal.models import whiten_stem, wide_convnet
from keras_mixcal.models.backbones import stage_ends
from support import to_numpy


def test_the_network_has_its_widths_and_starts_as_the_identity():
    network = wide_convnet((32, 32, 3), 10)
    pairs = [(24, 64), (64, 64), (64, 256), (256, 256), (256, 256), (256, 256)]
    count = sum(9 * before * after + after for before, after in pairs) + 257 * 10
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == count
    sides = {name: network.get_layer(name).output.shape[1:] for name in stage_ends(network)}
    assert sides == {"stage1": (15, 15, 64), "stage2": (7, 7, 256)}
    x = np.random.default_rng(0).normal(size=(1, 5, 5, 64)).astype("float32")
    widened = to_numpy(network.get_layer("stage2_widen")(x))
    np.testing.assert_allclose(widened[..., :64], x, atol=1e-5)
    assert widened[..., 64:].std() > 0.1


@pytest.mark.parametrize("shape", [(8, 8, 3), (4, 5, 1), (70, 40, 3)])
def test_the_stem_whitens_patches_with_both_signs(shape):
    noise = np.random.default_rng(0).normal(size=(100, *shape))
    images = (10 * ndimage.gaussian_filter(noise, (0, 0.7, 0.7, 0.5))).astype("float32")
    network = wide_convnet(shape, 2)
    whiten_stem(network, images)
    plus, minus = np.split(to_numpy(network.get_layer("whitening")(images)), 2, axis=-1)
    linear = (plus - minus).reshape(-1, plus.shape[-1])  # gelu(x) − gelu(−x) is x
    np.testing.assert_allclose(linear.T @ linear / len(linear), np.eye(len(linear.T)), atol=0.02)
