import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from keras_mixcal import CalibrationWarning, InputError, calibration
from keras_mixcal.data import load_predictions
from keras_mixcal.experiments import calibrate_file
from support import drawn_logits, read_csv, read_json, run_cli

pytestmark = pytest.mark.usefixtures("in_empty_folder")
(Y, LOGITS), (Y_VAL, VAL_LOGITS) = drawn_logits(300, 3, 0), drawn_logits(300, 3, 1)


def test_an_npz_gives_a_folder_whose_command_repeats_it():
    np.savez("my.npz", val_logits=VAL_LOGITS, val_labels=Y_VAL, test_logits=LOGITS, test_labels=Y)
    result = run_cli("calibrate", "my.npz", "--method", "vector", "--bins", "10", "--out", "out")
    metrics = read_json("out/metrics.json")
    probs = np.load("out/predictions.npz")["calibrated_probs"]
    expected = calibration.fit_calibrator(Y_VAL, VAL_LOGITS, "vector")(LOGITS)
    np.testing.assert_allclose(probs, expected)
    assert (metrics["format"], metrics["num_bins"], metrics["temperature"]) == (2, 10, None)
    assert metrics["test"]["calibrated_nll"] == pytest.approx(log_loss(Y, probs))
    assert "300 validation and 300 test rows" in result.stderr
    for text in (result.stdout, Path("out/report.html").read_text(encoding="utf-8")):
        assert f"{calibration.ece(Y, probs, 10):.2%}" in text

    command = shlex.split(read_json("out/config.json")["command"])
    assert json.loads(run_cli(*command[1:], "--json").stdout) == {"run": None, **metrics}
    assert sorted(path.name for path in Path().iterdir()) == ["my.npz", "out"]


def test_one_table_is_cross_fitted_and_its_names_stay_text():
    names = ["=1+1", "b", "1-2"]
    rows = zip(Y, special.softmax(LOGITS, axis=1), strict=True)
    lines = [f"@{i};{names[y]};{';'.join(map(str, p))}" for i, (y, p) in enumerate(rows)]
    Path("my.csv").write_text("\n".join([f"id;label;{';'.join(names)}", *lines]).replace(".", ","))
    result = run_cli("calibrate", "my.csv", "--out", "out")
    assert "cross-fitted" in result.stdout
    assert read_json("out/metrics.json")["calibrator"]["fitted_on"] == "cross-fit"
    marked, table = ["'=1+1", "b", "'1-2"], read_csv("out/calibrated.csv")
    assert [row["class"] for row in read_csv("out/classes.csv")] == marked
    assert [(r["id"], r["label"]) for r in table] == [
        (f"'@{i}", marked[y]) for i, y in enumerate(Y)
    ]
    probs = [[float(row[f"prob_{name}"]) for name in names] for row in table]
    np.testing.assert_allclose(probs, calibration.cross_fit(Y, LOGITS), atol=1e-6)

    again = json.loads(run_cli("calibrate", "out/calibrated.csv", "--json").stdout)
    assert again["test"]["nll"] == pytest.approx(log_loss(Y, probs))


def save_table(name, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(name).write_text("\n".join(",".join(map(str, row)) for row in rows))


def test_classes_in_another_order_are_refused_after_the_reading_until_it_is_stated():
    cat, dog, fox = LOGITS.T
    save_table("my.csv", id=range(300), y=Y, logit_dog=dog, logit_fox=fox, logit_cat=cat, loss=cat)
    refused = run_cli("calibrate", "my.csv", "--json", "--out", "out")
    reading, error = refused.stderr.split("Error:")
    assert (refused.exit_code, refused.stdout, Path("out").exists()) == (2, "", False)
    for text in ("the column 'y'", "logits, by their", "'logit_dog' is 0", "Left out: 'loss'"):
        assert text in reading
    assert "Taken as 0,1,2" in error
    assert "taken as 1,2,0" in error

    entry = calibrate_file(Path("my.csv"), class_order=["1", "2", "0"])
    assert entry.metrics["test"]["accuracy"] == np.mean(LOGITS.argmax(axis=1) == Y)
    assert "--class-order 1,2,0" in entry.commands[0]
    assert "'logit_dog' is 1" in entry.facts["Classes"]


def test_a_stated_order_is_believed_and_a_guessed_one_is_doubted_on_few_rows():
    labels, fraud = [1, 1, 0, 0, 0], np.array([0.9, 0.8, 0.1, 0.3, 0.6])
    save_table("my.csv", label=labels, prob_fraud=fraud, prob_legit=1 - fraud)
    with pytest.raises(InputError, match=r"taken as 1,0, 80\.0%"):
        calibrate_file(Path("my.csv"))
    with pytest.warns(CalibrationWarning):
        entry = calibrate_file(Path("my.csv"), class_order=["0", "1"])
    assert entry.metrics["test"]["accuracy"] == 0.2


def test_test_rows_in_another_order_than_the_validation_rows_are_refused():
    swapped = LOGITS[:60, [1, 2, 0]]
    np.savez("my.npz", val_logits=VAL_LOGITS, val_y=Y_VAL, test_logits=swapped, test_y=Y[:60])
    with pytest.raises(InputError, match="test rows seem to be in another order"):
        calibrate_file(Path("my.npz"))


def test_a_table_of_confidences_gets_the_top_label_figures_and_no_others():
    names, probs = np.array(["cat", "dog", "fox"]), special.softmax(LOGITS, axis=1)
    right, sure = probs.argmax(axis=1) == Y, probs.max(axis=1)
    split = np.repeat(["val", "test"], [200, 100])
    save_table("my.csv", y=names[Y], pred=names[probs.argmax(axis=1)], confidence=sure, split=split)
    result = run_cli("calibrate", "my.csv", "--out", "out")
    metrics = read_json("out/metrics.json")
    test = metrics["test"]
    assert test["accuracy"] == test["calibrated_accuracy"] == right[200:].mean()
    assert test["ece"] == pytest.approx(calibration.ece(Y[200:], probs[200:]))
    for key in ("nll", "brier", "classwise_ece"):
        assert (test[key], test[f"calibrated_{key}"]) == (None, None)
    assert (metrics["top_label_only"], metrics["conformal"]) == (True, None)
    for text in (result.stdout, Path("out/report.html").read_text(encoding="utf-8")):
        assert f"{test['calibrated_ece']:.2%}" in text
        assert (text.count("Brier"), "Conformal sets" in text) == (1, False)

    odds = special.logit(sure)[:, None]
    platt = LogisticRegression(C=1e9).fit(odds[:200], right[:200]).predict_proba(odds[200:])
    found = [float(row["confidence"]) for row in read_csv("out/calibrated.csv")]
    np.testing.assert_allclose(found, platt[:, 1], atol=0.02)  # ours has a weak prior
    assert json.loads(run_cli("evaluate", "out", "--json").stdout)["test"] == test
    again = load_predictions("out/calibrated.csv").test
    assert (again.outputs[:, 0].tolist(), again.mistakes) == (found, np.sum(~right[200:]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nan.csv", "--out", "out"], "Line 3 has 'nan'"),
        (["one.csv", "--out", "out"], "only one row"),
        (["missing.csv"], "does not exist"),
        (["good.csv", "--out", "."], "never overwrites"),
        (["good.csv", "--coverage", "90"], "--coverage"),
        (["good.csv", "--coverage", "nan"], "between 0 and 1"),
        (["good.csv", "--outputs", "probs"], "Line 2 holds"),
        (["good.csv", "--method", "auto", "--objective", "ece"], "Only a plain temperature"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message):
    for name, rows in {"good": "0,2\n1,3", "nan": "0,2\n1,nan", "one": "0,2"}.items():
        Path(f"{name}.csv").write_text(f"label,logit\n{rows}")
    result = run_cli("calibrate", *arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert message in result.stderr
    assert len(list(Path().iterdir())) == 3
