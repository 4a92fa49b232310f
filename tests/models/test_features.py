"""The cache of a frozen model's outputs."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from keras_mixcal.data import Split
from keras_mixcal.models import load_backbone
from keras_mixcal.models.encoder import Encoder
from support import write_transformer

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ROWS = Split(
    np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8), np.arange(8)
)


@pytest.fixture(autouse=True)
def _own_cache(in_empty_folder, monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE", "cache")


def network(
    pool=layers.GlobalAveragePooling2D, activation="relu", epsilon=1e-3, swap=False, **dtype
):
    images = keras.Input((8, 8, 3))
    x = layers.Dense(4, activation, kernel_initializer=keras.initializers.HeNormal(0), **dtype)(
        images
    )
    normed = layers.LayerNormalization(epsilon=epsilon)(x)
    x = layers.Subtract()([x, normed] if swap else [normed, x])
    return keras.Model(images, keras.Sequential([pool()])(x[:, 1:]))


def computed(model):
    """Fill the cache, and return how many rows that took."""
    missing = Encoder(model).missing_rows(ROWS)
    outputs = Encoder(model).outputs(ROWS)
    np.testing.assert_allclose(outputs[np.arange(8)], model.predict_on_batch(ROWS.images), 1e-5)
    return len(missing)


def test_a_file_that_is_zeroed_emptied_or_another_images_is_computed_again():
    model = network()
    assert (computed(model), computed(model)) == (8, 0)
    zeroed, emptied, replaced, other, *_ = Path("cache/features").glob("*/*")
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    emptied.write_bytes(b"")
    replaced.write_bytes(other.read_bytes())
    assert computed(model) == 3


def test_a_second_writer_may_finish_while_the_first_is_in_the_middle_of_a_file(monkeypatch):
    model, write = network(), Path.write_bytes

    def let_another_in(file, content):
        monkeypatch.setattr(Path, "write_bytes", write)
        with file.open("wb", buffering=0) as opened:
            opened.write(content[:8])
            assert computed(model) == 8
            opened.write(content[8:])

    monkeypatch.setattr(Path, "write_bytes", let_another_in)
    assert (computed(model), computed(model)) == (8, 0)
    assert len([*Path("cache/features").glob("*/*")]) == 8


def test_outputs_that_are_removed_or_damaged_while_in_use_are_computed_again():
    model = network()
    outputs, rows = Encoder(model).outputs(ROWS), np.array([5, 2, 5, 7])
    expected = outputs[rows]
    outputs.files[2].write_bytes(bytes(outputs.files[2].stat().st_size))
    np.testing.assert_array_equal(outputs[rows], expected)
    shutil.rmtree("cache")
    np.testing.assert_array_equal(outputs[rows], expected)
    assert computed(model) == 5


def test_an_encoders_own_outputs_pass_the_limit_only_until_it_is_done(monkeypatch):
    at_exit = []
    monkeypatch.setattr("atexit.register", lambda *call: at_exit.append(call))
    computed(network(activation="gelu"))
    monkeypatch.setenv("MIXCAL_CACHE_GB", str(4 * 4096 / 1e9))
    encoder = Encoder(network())
    parts = [encoder.outputs(ROWS.take(rows)) for rows in np.split(np.arange(8), 2)]
    assert set(Path("cache/features").glob("*/*")) == {*parts[0].files, *parts[1].files}
    settle, *arguments = at_exit[-1]
    settle(*arguments)
    assert len([*Path("cache/features").glob("*/*")]) == 3


def test_a_row_that_is_read_again_outlives_those_that_are_not(monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE_GB", str(4.5 * 4096 / 1e9))
    encoder = Encoder(network())
    encoder.encode(ROWS.inputs[:4])
    for file in Path("cache/features").glob("*/*"):
        os.utime(file, (1, 1))
    encoder.encode(ROWS.inputs[2:3])
    encoder.encode(ROWS.inputs[5:])
    assert encoder.missing_rows(ROWS).tolist() == [0, 1, 3, 4]


def test_weights_that_change_between_two_batches_get_entries_of_their_own():
    model = network()
    encoder = Encoder(model)
    encoder.encode(ROWS.inputs)
    model.set_weights([weight + 1 for weight in model.get_weights()])
    np.testing.assert_allclose(encoder.encode(ROWS.inputs), model.predict_on_batch(ROWS.inputs))


def test_the_key_follows_every_setting_and_connection_but_no_name():
    computed(network())
    renamed = network()
    renamed.trainable = False
    assert not Encoder(renamed).missing_rows(ROWS).size
    for change in (
        {"pool": layers.GlobalMaxPooling2D},
        {"activation": "gelu"},
        {"epsilon": 0.1},
        {"swap": True},
        {"dtype": "mixed_float16"},
    ):
        assert Encoder(network(**change)).missing_rows(ROWS).size, change


def test_a_transformer_that_is_built_again_finds_its_features():
    write_transformer("dino")
    computed(load_backbone("dino", 8))
    assert not Encoder(load_backbone("dino", 8)).missing_rows(ROWS).size
