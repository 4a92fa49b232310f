import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

from keras_mixcal import calibration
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
    assert (metrics["format"], metrics["num_bins"], metrics["temperature"]) == (1, 10, None)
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
