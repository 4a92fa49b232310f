"""A transformer's features from earlier blocks, whole and cut below its last blocks."""

import keras
import numpy as np
import pytest

from keras_mixcal.data import load_dataset
from keras_mixcal.models import load_backbone
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.models.unfreezing import last_blocks
from support import to_numpy, write_images, write_transformer

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def encoder_and_images():
    data = load_dataset(write_images("photos", {"ant": 10, "bee": 10}, side=8))
    backbone = backbone_named(str(write_transformer("dino", depth=6))).fitted_to(data, 8)
    return backbone.encoder(data), data.test.images[np.arange(3)].astype("float32")


def test_they_summarise_evenly_spaced_blocks_and_start_with_the_usual_ones(encoder_and_images):
    (encoder, images), usual = encoder_and_images, load_backbone("dino", 8)
    ends = keras.Model(usual.input, [usual.get_layer(f"block{n}").output for n in (6, 5, 3, 2)])
    expected = []
    for tokens in ends(images):
        x = to_numpy(usual.get_layer("norm")(tokens))
        expected += [x[:, 0], x[:, 1:].mean(axis=1), x[:, 1:].std(axis=1)]
    wide = to_numpy(encoder.model(images))
    np.testing.assert_allclose(wide, np.hstack(expected), atol=2e-4)
    np.testing.assert_allclose(wide[:, : encoder.main_width], to_numpy(usual(images)), atol=1e-5)


@pytest.mark.parametrize("count", [2, 6])
def test_the_two_parts_of_a_cut_give_the_same_features(encoder_and_images, count):
    encoder, images = encoder_and_images
    parts = last_blocks(encoder, count, "dino")
    through_both = to_numpy(parts.blocks(parts.below.model(images)))
    np.testing.assert_allclose(through_both, to_numpy(encoder.model(images)), atol=1e-5)
