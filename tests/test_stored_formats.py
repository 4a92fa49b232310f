"""What each format's version stored still opens whole. `fixtures/make.py` wrote the samples."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal.experiments import run_folder
from support import read_csv, read_json, run_cli, to_numpy

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = sorted(FIXTURES.glob("format-*/models/*.keras"))


@pytest.fixture(params=range(1, run_folder.FORMAT + 1))
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path / "copy"))


def stored_images(folder="."):
    return np.load(Path(folder) / "data.npz")["x_test"].astype("float32")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_model_gives_the_outputs_that_it_gave(path):
    model, folder = keras.saving.load_model(path), path.parents[1]
    found = to_numpy(model(stored_images(folder), training=False))
    np.testing.assert_allclose(found, np.load(folder / "outputs.npz")[path.stem], atol=1e-4)


@pytest.mark.usefixtures("in_a_copy")
def test_a_wrapper_keeps_its_settings_and_its_optimiser():
    model = keras.saving.load_model("models/mit.keras")
    assert (model.get_config()["alpha"], int(model.optimizer.iterations)) == (0.4, 2)
    model.train_on_batch(stored_images(), np.arange(12) % 3)
    assert int(model.optimizer.iterations) == 3


@pytest.mark.usefixtures("in_a_copy")
def test_a_run_gives_the_probabilities_sets_and_figures_that_it_stored():
    model, stored = keras.saving.load_model("run/model.keras"), np.load("run/predictions.npz")
    metrics, x = read_json("run/metrics.json"), stored_images()
    assert model.class_names == ["a", "b", "c"]
    assert model.temperature == pytest.approx(metrics["temperature"])
    np.testing.assert_allclose(to_numpy(model(x)), stored["calibrated_probs"], atol=1e-4)
    sets = model.predict_sets(x, metrics["conformal"]["target"])
    np.testing.assert_array_equal(sets, stored["prediction_sets"])
    found = json.loads(run_cli("evaluate", "run", "--json").stdout)["test"]
    assert {key: found[key] for key in metrics["test"]} == pytest.approx(metrics["test"], abs=1e-4)


@pytest.mark.tensorflow
@pytest.mark.usefixtures("in_a_copy")
def test_a_checkpoint_ends_as_its_unbroken_run_did():
    command = read_json("stopped/config.json")["command"].split()[1:]
    assert "Resuming after epoch 2" in run_cli(*command, "--out", "stopped", "--resume").stderr
    assert read_csv("stopped/history.csv")[:2] == read_csv("run/history.csv")[:2]
    found, stored = (np.load(f"{run}/predictions.npz")["test_logits"] for run in ("stopped", "run"))
    np.testing.assert_allclose(found, stored, atol=1e-3)  # another processor rounds differently
