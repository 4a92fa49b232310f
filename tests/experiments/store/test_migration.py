"""Format 1's runs are planned, and their data is dealt, as they were."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_mixcal.experiments import RunSettings, plan_run, store
from keras_mixcal.experiments.fit.resuming import changes, plan_to_resume
from keras_mixcal.experiments.store.run_data import DataChangedError
from keras_mixcal.experiments.studies.study import Study
from support import FIXTURES, read_json

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format-1", tmp_path / "copy"))


def typed_for(folder, **flags):
    """The settings of a folder's run as a user typed them, with the calibrator left open."""
    config = read_json(f"{folder}/config.json")
    recipe = {key: config["recipe"][key] for key in ("model", "epochs", "batch_size")}
    recipe |= {"recipe": config["recipe"]["name"], "image_size": config["data"]["image_size"]}
    recipe |= {"learning_rate": config["recipe"]["learning_rate"], **flags}
    options = config["method_options"]
    return RunSettings(config["data"]["source"], config["method"], method_options=options, **recipe)


@pytest.mark.tensorflow  # a run goes on only on its own backend
@pytest.mark.parametrize(
    "folder", ["stopped", "photos-stopped", "paper-stopped", "copies-stopped", "vectors-run"]
)
def test_what_was_left_open_keeps_its_meaning_and_no_file_changes(folder):
    before = {path: path.read_bytes() for path in Path(folder).iterdir()}
    plan = plan_to_resume(typed_for(folder), Path(folder))
    assert changes(Path(folder), plan.config()) == []
    assert plan.config()["recipe"].keys() == store.config.read(Path(folder))["recipe"].keys()
    assert before == {path: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_new_run_takes_none_of_those_meanings():
    old, new = (
        plan(typed_for("paper-stopped"))
        for plan in (lambda asked: plan_to_resume(asked, Path("paper-stopped")), plan_run)
    )
    assert (old.recipe.lambda_per_batch, new.recipe.lambda_per_batch) == (False, True)
    assert plan_to_resume(typed_for("vectors-run"), Path("vectors-run")).recipe.calibrator == "auto"
    assert plan_run(typed_for("vectors-run")).recipe.calibrator is None


def test_a_run_that_joins_an_old_study_hands_its_meanings_on():
    (first,) = Study(Path("study"), typed_for("photos-run")).plan("lambda", 1, "mit-paper")
    shutil.rmtree("study/runs")
    store.folders.claim(Path("study/runs/new"), "", first.plan.config())
    store.rows.write(Path("study/runs/new"), first.plan.dataset)
    (again,) = Study(Path("study"), typed_for("photos-run")).plan("lambda", 1, "mit-paper")
    assert (again.identity, again.plan.recipe.calibrator) == (first.identity, "temperature")


@pytest.mark.tensorflow
def test_a_studys_stopped_run_goes_on_in_the_folder_that_it_has(monkeypatch):
    stopped = shutil.copytree("photos-stopped", Path("study/runs/mit-a-seed0-0123abcd"))
    used = []
    monkeypatch.setattr(
        "keras_mixcal.experiments.studies.study.execute_run",
        lambda plan, folder, *_, **__: used.append(folder),
    )
    study = Study(Path("study"), typed_for("photos-stopped"))
    study.train(study.plan("mit-a", 1, "mit-paper"))
    assert used == [stopped]
    assert (stopped / "checkpoint.npz").exists()


def test_parts_that_only_todays_readers_see_were_training_rows():
    tested = list(np.load("photos-run/predictions.npz")["test_names"])
    files = sorted(path.relative_to("photos") for path in Path("photos").glob("*/*"))
    lines = [f"{f},{f.parent},{'test' if row % 4 == 0 else 'train'}" for row, f in enumerate(files)]
    Path("photos/t.csv").write_text("\n".join(["path,label,stage", *lines]))
    assert plan_run(RunSettings("photos/t.csv", "erm", "tuned")).dataset.test.names.size == 12
    found = store.run_data.as_split_by_run(Path("photos-run"), "photos/t.csv", None)
    assert list(found.test.names) == tested


@pytest.mark.parametrize("run", ["photos-run", "copies-run"])
def test_other_data_is_not_taken_for_the_runs(run):
    source = json.loads(Path(run, "config.json").read_text())["data"]["source"]
    shutil.copy(f"{source}/ant/0.png", f"{source}/bee/1.png")
    with pytest.raises(DataChangedError):
        store.run_data.as_split_by_run(Path(run), source, None)


@pytest.mark.tensorflow
def test_an_old_run_is_found_behind_a_newer_one_on_the_same_split():
    asked = typed_for("paper-stopped")
    old = plan_to_resume(asked, Path("paper-stopped"))
    shutil.copytree("paper-stopped", Path("runs", old.label))
    newer = plan_run(replace(asked, method="erm", method_options={}), old.dataset)
    store.rows.write(store.folders.claim(None, newer.label, newer.config()), newer.dataset)
    assert changes(Path("runs", old.label), plan_to_resume(asked, None).config()) == []
