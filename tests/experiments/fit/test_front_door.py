"""`mixcal.fit` does what `mixcal-cli fit` does."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.data.data_frames import as_dataset, as_table_of_files
from keras_mixcal.data.request import Request
from support import blobs, read_json, run_cli, write_images, write_transformer

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")


def measurements(rows=60):
    x, y = blobs(rows)
    frame = pd.DataFrame(x, columns=[f"size {k}" for k in range(x.shape[1])])
    return frame.assign(Label=np.array(["ant", "bee", "cow"])[y])


def test_a_frame_of_numbers_gives_the_run_and_the_answers_that_the_commands_give(capsys):
    frame = measurements().assign(patient=np.arange(60) // 3)
    x = frame.drop(columns=["Label", "patient"])
    np.savez("d.npz", x_train=x, y_train=np.array(frame["Label"], str), patient=frame["patient"])
    flags = "--method lambda --alpha 0.4 --epochs 5 --group-by patient --out cli"
    assert run_cli("fit", "d.npz", *flags.split()).exit_code == 0
    asked = {"method": "lambda", "alpha": 0.4, "epochs": np.int64(5), "group_by": "patient"}
    run = mixcal.fit(frame, "python", verbose=False, **asked)
    assert capsys.readouterr().err == ""
    assert run.metrics["groups"]["count"] == 20
    assert run.metrics["test"] == pytest.approx(read_json("cli/metrics.json")["test"], abs=1e-5)

    records = json.loads(run_cli("predict", "cli", "d.npz", "--json").stdout)["predictions"]
    answers = mixcal.load("python").predict(frame[frame.columns[::-1]])
    assert list(answers.classes) == [record["class"] for record in records]
    confidences = [record["confidence"] for record in records]
    np.testing.assert_allclose(answers.probabilities.max(axis=1), confidences, atol=1e-4)

    written = Path("python/model.keras").stat().st_mtime_ns
    assert mixcal.fit(frame, "python", resume=True, **asked).metrics == run.metrics
    assert Path("python/model.keras").stat().st_mtime_ns == written
    assert "Method:  lambda, alpha 0.4" in capsys.readouterr().err
    assert "data in memory" in run_cli("evaluate", "python", "--attack", "fgsm").stderr


def test_a_frame_of_files_is_a_table_that_the_runs_command_finds_again(monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE", str(Path("cache").resolve()))
    files = sorted(write_images("photos", {"ant": 6, "bee": 6}, side=16).glob("*/*"))
    frame = pd.DataFrame({"file": files, "kind": [file.parent.name for file in files]})
    tiny = {"model": Path(write_transformer("dino")), "image_size": 8, "epochs": 2}
    run = mixcal.fit(frame, label_column="kind", method="erm", **tiny)
    assert (run.class_names, run.metrics["test_rows"]) == (["ant", "bee"], 12)
    command = read_json(run.folder / "config.json")["command"].split()[1:]
    result = run_cli(*command, "--out", run.folder, "--resume", "--json")
    assert json.loads(result.stdout)["test"] == run.metrics["test"]


@pytest.mark.parametrize(
    ("change", "asked", "message"),
    [
        (lambda f: f.drop(columns="Label"), {}, "`label_column`. It has 'size 0'"),
        (lambda f: f.assign(target=1), {}, "`label_column`"),
        (lambda f: f.assign(Label="ant"), {}, "two classes"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f, {"group_by": "site"}, "no spare column 'site'"),
        (lambda f: f, {"epoch": 3}, "Unknown setting 'epoch'"),
        (lambda f: f, {"epochs": 2.5}, "whole number"),
        (lambda f: f, {"margin": 0.1, "method": "erm"}, "erm has no margin"),
        (lambda f: pd.concat([f, f["size 0"]], axis=1), {}, "have one name"),
        (lambda f: SimpleNamespace(columns=list(f)), {}, "to_pandas"),
        (lambda f: f.to_numpy(), {}, "MixcalClassifier"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name_and_leaves_nothing(change, asked, message):
    with pytest.raises(InputError, match=message):
        mixcal.fit(change(measurements()), "run", **asked)
    assert not Path("run").exists()


def test_a_frame_with_a_category_or_a_gap_is_a_table_and_rows_without_a_label_are_left_out():
    frame = measurements()
    assert as_dataset(frame.assign(town="Ulm"), Request("")).kind.name == "tables"
    with_gap = as_dataset(frame.mask(frame == frame.iloc[7, 1]), Request(""))
    assert with_gap.train.inputs[7, 1] == ""
    data = as_dataset(frame.assign(Label=frame["Label"].where(frame.index != 3)), Request(""))
    np.testing.assert_array_equal(data.train.inputs, frame.drop(3).iloc[:, :-1])
    assert "no label: 1 row of DataFrame, from row 3" in data.notes[0]


def test_columns_that_number_the_rows_are_not_learned_from():
    frame = measurements().sort_values("Label", ignore_index=True)
    frame.assign(Id=range(60)).to_csv("saved.csv")
    assert as_dataset(pd.read_csv("saved.csv"), Request("")).column_names == tuple(frame)[:-1]


def test_a_frame_without_headings_has_its_label_column_named_by_number():
    frame = pd.DataFrame([["ant", 1.0, 2.0], ["bee", 3.0, 4.0]])
    data = as_dataset(frame, Request("", label_column=0))
    assert (data.class_names, data.train.inputs.tolist()) == (("ant", "bee"), [[1, 2], [3, 4]])


def test_a_frames_paths_may_start_at_home_or_be_missing(monkeypatch):
    for name in ("MIXCAL_CACHE", "HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path.cwd()))
    frame = pd.DataFrame({"file": [None, "~/a.png", ""], "label": list("abc")})
    paths = pd.read_csv(as_table_of_files(frame), keep_default_na=False)["file"]
    assert list(paths) == ["", str(Path.cwd() / "a.png"), ""]
