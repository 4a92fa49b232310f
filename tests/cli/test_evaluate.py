import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.metrics import log_loss

import keras_mixcal as mixcal
from support import drawn_logits, logits_passer, read_csv, read_json, run_cli

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def evaluate(*arguments):
    result = run_cli("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.slow
def test_a_run_scores_the_same_from_its_folder_and_its_file_and_beside_others():
    tiny = ["--epochs", "1", "--train-size", "32", "--calibrator", "temperature-bias"]
    run_cli("fit", "digits", "--method", "erm", *tiny, "--out", "a/run")
    files = {path: path.read_bytes() for path in Path("a/run").iterdir()}
    written, rescored = read_json("a/run/metrics.json"), evaluate("a/run")
    assert written["calibrator"]["method"] == "temperature-bias"
    assert rescored.pop("run") == str(Path("runs/evaluation"))
    assert {**rescored, "train_seconds": written["train_seconds"]} == written

    shutil.copytree("a/run", "b/run")
    targets = ["a/run", "b/run", "a/run/model.keras"]
    result = run_cli("evaluate", *targets, "--data", "digits", "--out", "all")
    table, page = read_csv("all/comparison.csv"), Path("all/report.html").read_text("utf-8")
    assert [Path(row["run"]) for row in table] == list(map(Path, targets))
    for row in table:
        for key in ("accuracy", "ece", "calibrated_nll"):
            assert float(row[key]) == pytest.approx(written["test"][key], abs=1e-4)
        assert row["run"] in result.stdout
        assert row["run"] in page
    assert "tie for the highest accuracy" in result.stdout
    assert files == {path: path.read_bytes() for path in Path("a/run").iterdir()}


def test_somebody_elses_model_gets_its_input_range_and_shape():
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(60, 4, 4), dtype="uint8"), np.arange(60) % 2
    np.savez("data.npz", x_test=x, y_test=y, x_val=x[:30], y_val=y[:30])
    model = keras.Sequential([keras.Input((16,)), layers.Dense(1, "sigmoid")])
    model.save("theirs.keras")
    metrics = evaluate("theirs.keras", "--data", "data.npz", "--input-range", "-1", "1")
    expected = log_loss(y, model.predict_on_batch(x.reshape(60, 16) / 127.5 - 1))
    assert metrics["test"]["nll"] == pytest.approx(expected, abs=1e-5)
    assert (metrics["calibrator"]["fitted_on"], metrics["calibrator"]["rows"]) == ("validation", 30)
    assert "holds no calibrator" in Path(metrics["run"], "report.html").read_text("utf-8")


def test_classes_are_matched_by_name_where_the_data_orders_them_otherwise():
    y, x = drawn_logits(100, 3)
    mixcal.calibrate(logits_passer(3), x, y, class_names="abc").save("ours.keras")
    np.savez("data.npz", x_test=x, y_test=2 - y, class_names=["c", "b", "a"])
    accuracy = evaluate("ours.keras", "--data", "data.npz")["test"]["accuracy"]
    assert accuracy == np.mean(x.argmax(axis=1) == y)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [("mse", "for regression"), (keras.losses.BinaryCrossentropy(True), "several sigmoids")],
)
def test_a_file_that_was_trained_for_something_else_needs_the_users_word(loss, cause):
    model, (y, x) = logits_passer(3), drawn_logits(30, 3)
    model.compile(loss=loss)
    model.save("other.keras")
    np.savez("data.npz", x_test=x, y_test=y)
    result = run_cli("evaluate", "other.keras", "--data", "data.npz")
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert evaluate("other.keras", "--data", "data.npz", "--outputs", "logits")["test_rows"] == 30


def test_a_lambda_in_a_file_is_never_run():
    keras.Sequential([keras.Input((64,)), layers.Lambda(lambda x: x)]).save("code.keras")
    result = run_cli("evaluate", "code.keras", "--data", "digits")
    assert (result.exit_code, "mixcal.evaluate" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "There is no missing"),
        (["unfinished"], "not a finished run"),
        (["later"], "a later version"),
        (["data.npz"], "mixcal-cli calibrate"),
        (["three.keras"], "Pass --data"),
        (["cut.keras", "--data", "digits"], "cut short"),
        (["three.keras", "--data", "digits"], "takes rows of shape (3,)"),
        (["three.keras", "--data", "data.npz"], "label 3 in row 1"),
        (["three.keras", "--data", "data.npz", "--input-range", "0", "1"], "8-bit pixels"),
        (["three.keras", "./three.keras", "--data", "data.npz"], "named twice"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message):
    logits_passer(3).save("three.keras")
    Path("cut.keras").write_bytes(Path("three.keras").read_bytes()[:999])
    np.savez("data.npz", x_test=np.eye(3)[:2], y_test=[0, 3])
    for folder in ("unfinished", "later"):
        Path(folder).mkdir()
    Path("later/metrics.json").write_text('{"format": 99}')
    result = run_cli("evaluate", *arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert message in result.stderr
    assert not Path("runs").exists()
