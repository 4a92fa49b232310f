"""`predict`, `evaluate`, `monitor` and `audit` take a frozen backbone's outputs from the cache."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.experiments import store
from keras_mixcal.models.encoder import Encoder, encoder_in
from keras_mixcal.serving.finishing import HeldOut, finish
from support import run_cli, write_images, write_transformer

pytestmark = pytest.mark.usefixtures("undrawn_reports")
CLASSES = {"ant": 10, "bee": 10}
PIXELS = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def passed(in_empty_folder, monkeypatch):
    """The number of rows that each call sends through a backbone."""
    monkeypatch.setenv("MIXCAL_CACHE", "cache")
    counts, computed = [], Encoder._computed

    def counted(encoder, inputs, rows, *more):
        counts.append(len(rows))
        return computed(encoder, inputs, rows, *more)

    monkeypatch.setattr(Encoder, "_computed", counted)
    return counts


def entries():
    return sorted(Path("cache/features").glob("*/*"))


def saved_run(pools=True, layer="backbone", trainable=False):
    """A model whose layers branch above the backbone, and whose features are those of `layer`."""
    images = keras.Input((8, 8, 3))
    x = layers.Reshape((16, 4))(layers.Conv2D(4, 2, 2, activation="tanh")(images / 255))
    backbone = keras.Model(images, layers.Flatten()(x) if pools else x, name="backbone")
    backbone.trainable = trainable
    images = keras.Input((8, 8, 3))
    x = layers.Flatten()(backbone(images))
    narrow = layers.Dense(5, name="narrow")(x[:, :32])
    network = keras.Model(images, layers.Dense(2)(narrow) + layers.Dense(2)(x))
    tapped = mixcal.surgery.head.with_features(network, layer)
    logits, features = tapped.predict_on_batch(PIXELS)
    held_out = HeldOut(Predictions.of(np.arange(40) % 2, logits), features, layer)
    store.model.write(Path(), finish(network, held_out, list(CLASSES), "temperature")[0])
    return mixcal.load("model.keras")


def test_every_command_shares_the_entries_that_fit_writes(passed):
    def rows_passed(*arguments):
        passed.clear()
        result = run_cli(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return sum(passed), json.loads(result.stdout)

    write_transformer("dino", depth=1)
    write_images("photos", CLASSES, side=32)
    write_images("new", CLASSES, side=32, seed=1)
    tiny = ["--model", "dino", "--image-size", 8, "--method", "erm", "--epochs", 2]
    assert rows_passed("fit", "photos", *tiny, "--out", "run")[0] == 20
    assert rows_passed("audit", "run")[0] == 0
    assert rows_passed("monitor", "run", "photos", "new/ant")[0] == 10
    count, metrics = rows_passed("evaluate", "run", "--data", "new", "--attack", "fgsm", "--eps", 8)
    assert (count, len(entries())) == (10, 40)
    assert rows_passed("predict", "run", "new")[0] == 0

    new = mixcal.data.load_dataset("new", image_size=8, cross_fitted=True).train
    shutil.rmtree("cache")
    direct = mixcal.evaluate(mixcal.load("run").model, new.inputs, new.labels).metrics
    assert metrics["test"]["nll"] == pytest.approx(direct["test"]["nll"], abs=1e-5)
    assert not Path("cache").exists()


@pytest.mark.parametrize(("pools", "layer", "kept"), [(True, "narrow", 9), (False, "backbone", 0)])
def test_the_answers_are_the_whole_models_and_tokens_are_not_kept(pools, layer, kept, passed):
    run = saved_run(pools, layer)
    expected = run.model.decide(PIXELS[:9])
    assert not Path("cache").exists()
    for _ in range(2):
        answers = run.predict(PIXELS[:9])
        np.testing.assert_allclose(answers.probabilities, expected.probabilities, atol=1e-5)
        np.testing.assert_allclose(answers.familiarity, expected.familiarity, atol=1e-4)
    assert (passed, len(entries())) == ([9, 9 - kept], kept)


def test_the_answers_are_the_same_whatever_the_state_of_the_cache(passed, monkeypatch):
    run = saved_run()
    cold = run.predict(PIXELS[:9]).probabilities

    def rows_passed():
        np.testing.assert_allclose(run.predict(PIXELS[:9]).probabilities, cold, atol=1e-6)
        return passed[-1]

    entries()[0].write_bytes(b"cut")
    assert (rows_passed(), rows_passed()) == (1, 0)

    shutil.rmtree("cache")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: rows_passed(), range(3)))
    assert len(entries()) == 9

    shutil.rmtree("cache")
    Path("cache").write_text("no folder can be made here")
    assert rows_passed() == 9
    Path("cache").unlink()
    monkeypatch.setenv("MIXCAL_CACHE_GB", "0")
    assert (rows_passed(), Path("cache").exists()) == (9, False)


def test_a_backbone_that_is_not_frozen_is_not_cached():
    assert encoder_in(saved_run(trainable=True).model) is None
