import json
import re
import shlex
from functools import partial

import keras
import numpy as np
import pytest
from rich.progress import Progress
from scipy import special
from sklearn.metrics import log_loss

import keras_mixcal as mixcal
from keras_mixcal.experiments import store
from support import read_csv, read_json, run_cli, run_python

TINY = ["--epochs", "1", "--train-size", "32", "--batch-size", "16"]


pytestmark = pytest.mark.usefixtures("in_empty_folder")


def fit(*arguments, **environment):
    return run_cli("fit", *arguments, **environment)


@pytest.mark.slow
def test_the_main_job_writes_a_folder_whose_files_agree(tmp_path):
    done = run_python("-m", "mixcal_cli", "fit", "digits", "--method", "lambda", "--epochs", "6")
    folder = tmp_path / "runs" / "digits-lambda"
    metrics, config = read_json(folder / "metrics.json"), read_json(folder / "config.json")
    test = metrics["test"]
    assert test["accuracy"] > 0.9
    for figure in ("accuracy", "ece", "calibrated_ece"):
        assert f"{test[figure]:.2%}" in done.stdout
    of_a_stage = r"  [\w -]+: (\d+% after )?\d+ s( so far)?$"
    ours = re.compile(f"Data:|Method:|Recipe:|   |epoch |Warning: |{of_a_stage}")
    assert [line for line in done.stderr.splitlines() if not ours.match(line)] == []
    assert "--recipe paper" in done.stderr
    assert (config["format"], metrics["format"], config["recipe"]["epochs"]) == (2, 2, 6)
    history = read_csv(folder / "history.csv")
    assert len([float(row["val_calibrated_ece"]) for row in history]) == 6
    assert float(history[-1]["val_temperature"]) == pytest.approx(metrics["temperature"], rel=1e-3)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert f"{test['calibrated_ece']:.2%}" in page
    assert "Best temperature, by epoch" in page
    assert page.count("data:image/png") == round((1 - test["accuracy"]) * 359)

    saved, digits = np.load(folder / "predictions.npz"), mixcal.data.load_dataset("digits")
    model = keras.saving.load_model(folder / "model.keras")
    probs = model.predict(digits.test.images, verbose=0)
    assert model.class_names == list("0123456789")
    expected = special.softmax(saved["test_logits"] / metrics["temperature"], axis=1)
    np.testing.assert_allclose(probs, expected, atol=1e-4)
    assert log_loss(digits.test.labels, probs) == pytest.approx(test["calibrated_nll"], abs=1e-4)
    on_validation = mixcal.calibration.fit_temperature(saved["val_labels"], saved["val_logits"])
    assert metrics["temperature"] == pytest.approx(on_validation, rel=1e-4)
    mistakes = np.sum(saved["val_logits"].argmax(axis=1) != saved["val_labels"])
    assert metrics["calibrator"]["mistakes"] == mistakes
    assert ("calibrator is rough" in done.stdout) == (0 < mistakes < 10)
    assert test["optimal_ece"] <= test["calibrated_ece"]


@pytest.mark.slow
def test_the_recorded_command_repeats_a_run_beside_the_first(tmp_path):
    first = json.loads(
        fit("digits", "--method", "MIT-A", "--margin", "0.3", *TINY, "--json").stdout
    )
    command = shlex.split(read_json(tmp_path / first["run"] / "config.json")["command"])
    second = json.loads(fit(*command[2:], "--json").stdout)
    assert (tmp_path / second["run"]).name == "digits-mit-a-2"
    assert second["test"] == pytest.approx(first["test"], abs=1e-5)


@pytest.mark.slow
def test_an_npz_with_class_names_and_a_terminal(tmp_path, monkeypatch):
    # Without the timer that redraws the bar, what is drawn does not hang on the machine's speed.
    monkeypatch.setattr(
        "keras_mixcal.experiments.stage_display.Progress", partial(Progress, auto_refresh=False)
    )
    x, y = np.random.default_rng(0).random((60, 12, 9, 3)), np.arange(60) % 2
    np.savez("my data.npz", x_train=x, y_train=y, class_names=["[b]Ä", "猫"])
    result = fit(
        "my data.npz", "--method", "erm", *TINY, "--out", "a/b", TTY_COMPATIBLE="1", TERM="xterm"
    )
    assert "100%" in result.stderr
    assert keras.saving.load_model(tmp_path / "a/b/model.keras").class_names == ["[b]Ä", "猫"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["one-mixup", "mit-l"])
def test_the_papers_recipes_run(method, tmp_path):
    result = fit("digits", "--method", method, "--recipe", "paper", *TINY, "--out", "run")
    assert result.exit_code == 0
    model = {"one-mixup": "preact-resnet18", "mit-l": "resnet18"}[method]
    assert read_json(tmp_path / "run/config.json")["recipe"]["model"] == model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["digits", "--method", "mixdown"], "'erm', 'mixup'"),
        (["missing.npz", "--method", "erm"], "No such file"),
        (["digits", "--method", "mixup", "--alpha", "-1"], "alpha=-1"),
        (["digits", "--method", "mit-a", "--margin", "1"], "margin=1"),
        (["digits", "--method", "erm", "--train-size", "9999"], "Received: 9999"),
        (["digits", "--method", "erm", "--out", "earlier"], "never overwrites"),
        (["digits", "--method", "erm", "--out", "earlier/model.keras/run"], "Cannot write to"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message, tmp_path):
    earlier = tmp_path / "earlier" / "model.keras"
    earlier.parent.mkdir()
    earlier.write_text("kept")
    result = fit(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert message in result.stderr
    assert sorted(tmp_path.rglob("*")) == [earlier.parent, earlier]
    assert earlier.read_text() == "kept"


def test_verbose_adds_the_traceback_and_keeps_the_exit_status():
    result = fit("missing.npz", "--method", "erm", "--verbose")
    assert (result.exit_code, "Traceback" in result.stderr) == (2, True)


def test_a_loss_that_turns_nan_stops_the_run_and_says_so(tmp_path):
    result = fit(
        "digits",
        "--method",
        "erm",
        *TINY,
        "--epochs",
        "3",
        "--learning-rate",
        "1e30",
        "--out",
        "run",
    )
    assert result.exit_code == 1
    assert "The loss became NaN" in result.stderr
    assert not (tmp_path / "run/model.keras").exists()


def test_two_runs_that_start_together_do_not_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(store.folders, "check_destination", lambda out: None)  # both passed it
    store.folders.claim(tmp_path, "label", {"seed": 1})
    with pytest.raises(mixcal.InputError, match="never overwrites"):
        store.folders.claim(tmp_path, "label", {"seed": 2})
    assert read_json(tmp_path / "config.json")["seed"] == 1
