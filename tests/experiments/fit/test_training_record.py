"""No image that a model was trained on is used to calibrate or to score it."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal.data import load_dataset
from keras_mixcal.experiments import RunSettings, plan_run, store
from keras_mixcal.experiments.store.run_data import StoredRun
from support import ROOT, pixel_classifier, read_json, run_cli, write_images

pytestmark = pytest.mark.usefixtures("undrawn_reports")

FIXTURES = ROOT / "tests/fixtures/format-1"
TINY = ["--method", "erm", "--epochs", 1]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    write_images(folder / "photos", {"a": 200, "b": 200, "c": 100})
    pixel_classifier().save(folder / "tiny.keras")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_cli("fit", "photos", "--model", "tiny.keras", *TINY, "--out", "run")
    return folder


@pytest.fixture
def first(prepared, tmp_path, monkeypatch):
    """The data as the run split it, before 100 photos were added."""
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))
    data = load_dataset("photos")
    write_images("photos", {"a/new": 30, "b/new": 40, "c/new": 30}, seed=1)
    return data


def held_out(data):
    return {*data.validation.names, *data.test.names}


def test_new_photos_move_few_old_ones_and_renaming_moves_none(first):
    after = load_dataset("photos")
    kept = sum(
        len({*old.names} & {*new.names}) for old, new in zip(first.parts, after.parts, strict=True)
    )
    assert kept >= 475
    Path("photos/a/7.png").rename("photos/a/new/zz.png")
    renamed = {name.replace("new/zz", "7") for name in load_dataset("photos").test.names}
    assert renamed == {*after.test.names}


def test_training_further_holds_out_only_what_is_new_to_the_model(first):
    shutil.copy("run/model.keras", "elsewhere.keras")
    assert held_out(load_dataset("photos")) & {*first.train.names}
    result = run_cli("fit", "photos", "--model", "elsewhere.keras", *TINY, "--out", "next")
    assert "trained on 320 of these images" in result.stderr
    tested = {*np.load("next/predictions.npz")["test_names"]}
    assert (len(tested), tested & {*first.train.names}) == (120, set())
    assert read_json("next/config.json")["data"]["already_trained_on"] == 320

    again = json.loads(run_cli("evaluate", "next", "--data", "photos", "--json").stdout)
    assert again["test"]["nll"] == pytest.approx(read_json("next/metrics.json")["test"]["nll"])


def test_the_users_own_test_part_loses_what_the_model_has_seen(first):
    write_images("other/train", {"a": 9, "b": 9, "c": 9}, seed=2)
    write_images("other/test", {"a": 3, "b": 3}, seed=3)
    Image.open(f"photos/{first.train.names[0]}").save("other/test/a/saved-again.bmp")
    data = plan_run(RunSettings("other", "erm", model="run/model.keras")).dataset
    assert (len(data.test), data.already_trained_on) == (6, 1)


@pytest.mark.parametrize("target", ["run", "run/model.keras"])
def test_evaluate_leaves_them_out_and_counts_them(first, target):
    result = run_cli("evaluate", target, "--data", "photos", "--json")
    metrics = json.loads(result.stdout)
    assert (metrics["test_rows"], metrics["trained_rows_left_out"]) == (280, 320)
    assert "trained on 320 of these images" in result.stderr
    scored = np.load(Path(metrics["run"], "predictions.npz"))["test_labels"]
    assert np.bincount(scored).tolist() == [230 - 128, 240 - 128, 130 - 64]


def test_from_python_too_and_a_recalibrated_model_keeps_the_record(first):
    model, test = keras.saving.load_model("run/model.keras"), first.test
    x = np.concatenate([first.train.images[:150], test.images]).astype("float32")
    y = np.concatenate([first.train.labels[:150], test.labels])
    with pytest.warns(mixcal.CalibrationWarning, match="trained on 150 of these 250"):
        again = mixcal.calibrate(model, x, y)
    assert again.temperature == pytest.approx(
        mixcal.calibrate(model, test.images, test.labels).temperature
    )
    with pytest.warns(mixcal.CalibrationWarning, match="150 of"):
        result = mixcal.evaluate(again, x, y)
    np.testing.assert_array_equal(result.mistake_images, test.images[result.confident_mistakes()])
    with pytest.raises(mixcal.InputError, match="trained on all 320"):
        mixcal.evaluate(again, first.train.batches())


def test_a_run_that_keeps_no_record_is_known_by_its_unchanged_data(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    settings = RunSettings("photos", "erm", model="photos-run/model.keras")
    trained = store.run_data.as_split_by_run(Path("photos-run"), "photos", None).train.names
    assert held_out(load_dataset("photos")) & {*trained}
    assert not held_out(plan_run(settings).dataset) & {*trained}
    Path("photos", trained[0]).unlink()
    assert "no record of its training images" in plan_run(settings).dataset.notes[-1]


@pytest.mark.usefixtures("in_empty_folder")
def test_predict_reads_16_bit_files_at_the_depth_of_the_run():
    rng = np.random.default_rng(0)
    for name, brightest in (("dark", 1000), ("light", 4096)):
        Path("scans", name).mkdir(parents=True)
        for number in range(10):
            values = rng.integers(brightest, size=(8, 8), dtype="uint16")
            Image.fromarray(values).save(f"scans/{name}/{number}.png")
    pixel_classifier(2).save("tiny.keras")
    run_cli("fit", "scans", "--model", "tiny.keras", *TINY, "--out", "run")
    stored = np.load("run/predictions.npz")
    assert read_json("run/config.json")["data"]["bit_depth"] == 12
    alone = run_cli("predict", "run", f"scans/{stored['test_names'][0]}", "--json")
    (record,) = json.loads(alone.stdout)["predictions"]
    assert record["confidence"] == pytest.approx(stored["calibrated_probs"][0].max(), abs=1e-5)
    assert "Pass --bit-depth" in run_cli("predict", "tiny.keras", "scans/dark/0.png").stderr


def test_a_model_from_before_the_record_reads_16_bit_files_as_it_did():
    assert keras.saving.load_model(FIXTURES / "photos-run/model.keras").bit_depth == 16


def test_a_model_that_joins_a_study_is_tested_only_on_what_is_new_to_it(first):
    other = plan_run(RunSettings("photos", "erm", "tuned"))
    store.folders.claim(Path("other"), "", other.config())
    store.rows.write(Path("other"), other.dataset)
    assert held_out(other.dataset) & {*first.train.names}
    settings = RunSettings("photos", "erm", model="run/model.keras")
    joined = plan_run(settings, earlier=StoredRun.read(Path("other"))).dataset
    assert held_out(joined) == held_out(other.dataset) - {*first.train.names}


def test_flags_that_read_the_runs_own_data_otherwise_are_not_ignored(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    result = run_cli("evaluate", "run", "--data", "photos", "--class-level", 5)
    assert (result.exit_code, "--class-level" in result.stderr) == (2, True)


def test_a_studys_model_file_that_has_since_learned_more_is_not_tested_on_that(first):
    settings = RunSettings("photos", "erm", model="tiny.keras")
    untrained = plan_run(settings)
    store.rows.write(store.folders.claim(Path("other"), "", untrained.config()), untrained.dataset)
    assert held_out(untrained.dataset) & {*first.train.names}
    shutil.copy("run/model.keras", "tiny.keras")
    joined = plan_run(settings, earlier=StoredRun.read(Path("other"))).dataset
    assert held_out(joined) == held_out(untrained.dataset) - {*first.train.names}
