"""What each format's version stored still opens whole. `fixtures/make.py` wrote the samples."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from keras_mixcal.data import load_dataset
from keras_mixcal.experiments import RunSettings, store
from keras_mixcal.experiments.studies.study import Study
from support import FIXTURES, read_csv, read_json, run_cli, to_numpy

pytestmark = pytest.mark.usefixtures("undrawn_reports")

MODELS = sorted(FIXTURES.glob("format-*/models/*.keras"))


@pytest.fixture(params=range(1, store.json_file.FORMAT + 1))
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path / "copy"))


def stored_images(folder="."):
    return np.load(Path(folder) / "data.npz")["x_test"].astype("float32")


def as_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_stored_figures(found, folder):
    stored = read_json(f"{folder}/metrics.json")["test"]
    assert {key: found["test"][key] for key in stored} == pytest.approx(stored, abs=1e-4)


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


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize(
    "folder",
    [
        *("run", "photos-run", "copies-run", "transformer-run", "vectors-run"),
        *("calibration", "biased-calibration"),
    ],
)
def test_a_folder_is_scored_as_it_was(folder):
    assert_stored_figures(as_json("evaluate", folder), folder)


@pytest.mark.usefixtures("in_a_copy")
def test_a_file_of_scores_is_calibrated_as_it_was():
    command = read_json("calibration/config.json")["command"].split()[1:]
    assert_stored_figures(as_json(*command, "--out", "again"), "calibration")
    stored, found = (read_csv(f"{folder}/calibrated.csv") for folder in ("calibration", "again"))
    for key in ("id", "label", "predicted", "prediction_set"):
        assert [row[key] for row in found] == [row[key] for row in stored]


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("data", ["photos", "copies"])
def test_a_run_on_a_folder_without_parts_is_scored_on_its_own_test_images(data):
    found = as_json("evaluate", f"{data}-run", "--data", data)
    assert_stored_figures(found, f"{data}-run")
    stored = np.load(f"{data}-run/predictions.npz")["calibrated_probs"]
    probs = np.load(f"{found['run']}/predictions.npz")["calibrated_probs"]
    np.testing.assert_allclose(probs, stored, atol=1e-4)


@pytest.mark.usefixtures("in_a_copy")
def test_a_run_predicts_and_exports_the_probabilities_that_it_stored():
    stored = np.load("photos-run/predictions.npz")
    paths, probs = [f"photos/{name}" for name in stored["test_names"]], stored["calibrated_probs"]
    records = as_json("predict", "photos-run", *paths)["predictions"]
    best = {Path(record["path"]): record["top"][0] for record in records}
    answers = [best[Path(path)] for path in paths]
    assert [top["class"] for top in answers] == list(stored["class_names"][probs.argmax(axis=1)])
    assert [top["confidence"] for top in answers] == pytest.approx(probs.max(axis=1), abs=1e-4)

    assert as_json("export", "photos-run", "--out", "new.keras")["class_names"][0] == "ant"
    pixels = np.array([Image.open(path) for path in paths], "float32")
    found = keras.saving.load_model("new.keras")(pixels)
    np.testing.assert_allclose(to_numpy(found), probs, atol=1e-4)


@pytest.mark.usefixtures("in_a_copy")
def test_an_export_is_scored_and_predicts_as_its_run():
    probs, served = np.load("run/predictions.npz")["calibrated_probs"], "exports/served.keras"
    found = as_json("evaluate", served, "--data", "data.npz")["test"]["nll"]
    assert found == pytest.approx(read_json("run/metrics.json")["test"]["calibrated_nll"], abs=1e-4)
    Image.fromarray(stored_images()[0].astype("uint8")).save("first.png")
    (record,) = as_json("predict", served, "first.png")["predictions"]
    assert record["top"][0]["confidence"] == pytest.approx(probs[0].max(), abs=1e-4)


@pytest.mark.usefixtures("in_a_copy")
def test_an_onnx_export_runs_as_its_json_file_describes():
    session = pytest.importorskip("onnxruntime").InferenceSession("exports/served.onnx")
    (described,) = read_json("exports/served.onnx.json")["inputs"]
    (found,) = session.run(None, {described["name"]: stored_images()})
    np.testing.assert_allclose(found, np.load("run/predictions.npz")["calibrated_probs"], atol=1e-4)


@pytest.mark.tensorflow
@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize(
    "prefix", ["", "photos-", "paper-", "copies-"], ids=["arrays", "photos", "mit-paper", "copies"]
)
def test_a_checkpoint_ends_as_its_unbroken_run_did(prefix):
    stopped, unbroken = f"{prefix}stopped", f"{prefix}run"
    command = read_json(f"{stopped}/config.json")["command"].split()[1:]
    assert "Resuming after epoch 2" in run_cli(*command, "--out", stopped, "--resume").stderr
    assert read_csv(f"{stopped}/history.csv")[:2] == read_csv(f"{unbroken}/history.csv")[:2]
    found, stored = (np.load(f"{run}/predictions.npz") for run in (stopped, unbroken))
    for key in ("val_logits", "test_logits"):  # another processor rounds differently
        np.testing.assert_allclose(found[key], stored[key], atol=1e-3)


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("study", ["study", "copies-study"])
def test_a_study_reuses_its_runs(study):
    def files():
        return {path: path.read_bytes() for path in Path(study, "runs").glob("*/*")}

    stored, before = read_json(f"{study}/comparison.json"), files()
    found = as_json(*stored["command"].split()[1:])
    assert files() == before
    assert [row["accuracy"] for row in found["rows"]] == [row["accuracy"] for row in stored["rows"]]


DECISIONS = "--coverage 0.9 --max-error 0.1 --assurance 0.9 --costs costs.csv --unknown-rate 0.1"
ANSWERS = {
    "transformer": "transformer-run copies --coverage 0.8",
    "vectors": f"vectors-run vectors.npz {DECISIONS}",
    "biased": "biased-calibration scores.csv --coverage 0.8 --per-class --max-error 0.3 "
    "--unknown-rate 0.1",
}


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_folder_gives_the_answers_that_it_gave(name):
    assert_stored_answers(name, ANSWERS[name])


@pytest.mark.parametrize("in_a_copy", range(2, store.json_file.FORMAT + 1), indirect=True)
@pytest.mark.parametrize("name", ["messages", "customers"])
def test_a_run_on_texts_or_a_table_gives_the_answers_that_it_gave(in_a_copy, name):
    shutil.rmtree("bert")  # the model holds its encoder
    assert_stored_answers(name, f"{name}-run {name}.csv --coverage 0.8")


def assert_stored_answers(name, arguments):
    stored = read_json(f"{name}-answers.json")["predictions"]
    found = as_json("predict", *arguments.split())["predictions"]
    assert len(found) == len(stored) > 0
    for new, old in zip(found, stored, strict=True):
        assert Path(new["path"]) == Path(old.pop("path"))
        for key in old.keys() - {"top"}:
            is_number = isinstance(old[key], float)
            assert new[key] == (pytest.approx(old[key], abs=1e-4) if is_number else old[key])


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("suffix", ["keras", "onnx"])
def test_an_export_that_decides_gives_the_answers_of_its_run(suffix):
    path, x = f"deciding/served.{suffix}", np.load("vectors.npz")["x_test"]
    described = read_json(f"{path}.json")
    if suffix == "keras":
        outputs = keras.tree.flatten(keras.saving.load_model(path).predict_on_batch(x))
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        outputs = session.run(None, {described["inputs"][0]["name"]: x})
    found = dict(zip((each["name"] for each in described["outputs"]), outputs, strict=True))
    for row, stored in enumerate(read_json("vectors-answers.json")["predictions"]):
        assert found["probabilities"][row].max() == pytest.approx(stored["confidence"], abs=1e-4)
        assert set(np.flatnonzero(found["set"][row])) == set(map(int, stored["set"]))
        for key in ("abstain", "decision", "unknown"):
            assert found[key][row] == int(stored[key])


@pytest.mark.parametrize("in_a_copy", [1], indirect=True)
def test_a_study_that_began_without_a_recipe_gets_its_split_and_recipe_for_new_runs(in_a_copy):
    for run in Path("copies-study/runs").iterdir():
        config = read_json(run / "config.json")
        tested = list(np.load(run / "predictions.npz")["test_names"])
    settings = RunSettings("copies", "erm", image_size=config["data"]["image_shape"][0])
    (job,) = Study(Path("copies-study"), settings).plan("mixup", 1, "mit-paper")
    assert (job.plan.recipe_name, job.plan.dataset.crop) == ("tuned", True)
    assert list(job.plan.dataset.test.names) == tested
    assert list(load_dataset("copies").test.names) != tested
