"""`evaluate --attack`, `--corruptions` and `--inference`."""

import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from support import linear_model, read_csv, read_json, run_cli, write_corruption_folder

pytestmark = pytest.mark.usefixtures("in_empty_folder")

SHADES = np.arange(100, 156, 2, dtype="uint8")
IMAGES, LABELS = SHADES[:, None, None] * np.ones((1, 4, 4), "uint8"), (SHADES > 127).astype(int)


def evaluate(*arguments):
    result = run_cli("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def _shades(in_empty_folder):
    """A model of flat inputs from 0 to 1, which tells dark from light at 127.5 of 255."""
    linear_model(np.tile([0, 1], (16, 1)), [0, -8]).save("model.keras")
    np.savez("pixels.npz", x_test=IMAGES, y_test=LABELS)
    np.savez("unit.npz", x_test=IMAGES / 255, y_test=LABELS)
    write_corruption_folder(Path("shades-c"), IMAGES[::-1], LABELS[::-1], ["fog", "snow"])


@pytest.mark.usefixtures("_shades")
@pytest.mark.parametrize(
    "data", [["pixels.npz", "--input-range", 0, 1], ["unit.npz", "--value-range", 0, 1]]
)
@pytest.mark.slow
def test_the_papers_attack_and_a_folder_follow_the_models_scale(data):
    metrics = evaluate(
        "model.keras",
        "--data",
        *data,
        "--attack",
        "pgd",
        "--queries",
        9,
        "--corruptions",
        "shades-c",
    )
    for figures, levels in zip(metrics["attacks"]["by_eps"], (4, 6, 8), strict=True):
        assert (figures["eps"], figures["step_size"]) == pytest.approx((levels / 255, 2 / 255))
        assert figures["pgd"]["accuracy"] == np.mean(np.abs(SHADES - 127.5) > levels)
    snow = metrics["corruptions"]["by_kind"]["snow"]["3"]
    assert snow["accuracy"] == np.mean((SHADES + 13 > 127) == LABELS)
    page = Path(metrics["run"], "report.html").read_text("utf-8")
    for words in ("2 of the 15 standard", "fitted on the clean test rows", "before and after PGD"):
        assert words in page


@pytest.mark.slow
def test_a_run_is_tested_on_its_own_data_and_each_inference_gets_its_own_temperature():
    tiny = ["--epochs", 3, "--batch-size", 8, "--train-size", 64, "--validation-size", 75]
    tiny += ["--calibrator", "temperature"]  # as the sweep fits; left open, it would get a bias
    run_cli("fit", "digits", "--method", "lambda", *tiny, "--out", "run")
    asked = ["--attack", "fgsm", "--eps", "1/2", "--queries", 0, "--corruptions", "--limit", 20]
    result = run_cli(
        "evaluate", "run", "--inference", "lambda-ensemble:3", *asked, "--out", "three"
    )
    metrics, digits = (
        read_json("three/metrics.json"),
        mixcal.data.load_dataset("digits", validation_size=75),
    )
    assert "generated corruptions" in result.stdout
    assert "FGSM at ε = 0.5" in result.stderr
    assert "CIFAR" not in result.stdout + Path("three/report.html").read_text("utf-8")
    assert (metrics["attacks"]["rows"], metrics["attacks"]["value_range"]) == (20, [0, 16])

    ensemble = mixcal.inference.lambda_ensemble(keras.saving.load_model("run/model.keras"), 3)
    held_out = digits.validation.images, digits.validation.labels
    own = mixcal.calibrate(ensemble, *held_out, method="temperature").temperature
    swept, saved = (
        metrics["lambda_sweep"]["candidates"],
        keras.saving.load_model("three/model.keras"),
    )
    by_default = mixcal.calibrate(ensemble, *held_out).temperature
    assert [metrics["temperature"], saved.temperature] == pytest.approx([by_default] * 2, rel=1e-3)
    assert swept["lambda-ensemble:3"]["temperature"] == pytest.approx(own, rel=1e-3)
    assert swept["lam=1"]["temperature"] == pytest.approx(
        read_json("run/metrics.json")["temperature"], rel=1e-3
    )
    assert None not in metrics["lambda_sweep"]["chosen"].values()

    both = evaluate("run", "three")  # scored from the folders, which keep what was found
    assert both["runs"]["three"]["corruptions"] == metrics["corruptions"]
    column = [
        row["accuracy: FGSM, ε = 0.5"] for row in read_csv(Path(both["run"], "comparison.csv"))
    ]
    assert column == ["", str(metrics["attacks"]["by_eps"][0]["fgsm"]["accuracy"])]


@pytest.mark.usefixtures("_shades")
@pytest.mark.slow
def test_the_recorded_command_repeats_the_figures():
    data = ["--data", "unit.npz", "--value-range", "-inf", "inf"]
    first = evaluate("model.keras", *data, "--attack", "pgd", "--norm", "l2", "--eps", "0.1,1/5")
    command = shlex.split(read_json(Path(first["run"], "config.json"))["command"])
    assert evaluate(*command[2:])["attacks"] == first["attacks"]
    left = [np.mean(4 * np.abs(SHADES / 255 - 0.5) > eps) for eps in (0.1, 0.2)]
    assert [row["pgd"]["accuracy"] for row in first["attacks"]["by_eps"]] == left


@pytest.mark.usefixtures("_shades")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("unit.npz --attack pgd", "range is unknown"),
        ("unit.npz --corruptions", "range is unknown"),
        ("unit.npz --value-range 0 1 --attack pgd --eps 8", "more than the whole value range"),
        ("unit.npz --value-range 0 0.5 --attack pgd", "outside the value range"),
        ("unit.npz --value-range -inf inf --attack pgd", "Pass --eps"),
        ("unit.npz --value-range -inf inf --corruptions", "black and white"),
        ("pixels.npz --attack pgd --eps eight", "no number"),
        ("pixels.npz --attack strong --norm l2 --eps 1", "for the norm 'linf'"),
        ("pixels.npz --eps 8", "Pass --attack too"),
        ("pixels.npz --limit 8", "does nothing by itself"),
        ("pixels.npz --corruptions nowhere", "no folder nowhere"),
        ("few.npz --corruptions shades-c", "28 images a severity, and the test set 20"),
        ("pixels.npz --inference lam=0.8", "takes no λ"),
        ("pixels.npz --inference best", "Unknown inference"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(flags, message):
    np.savez("few.npz", x_test=IMAGES[:20], y_test=LABELS[:20])
    result = run_cli("evaluate", "model.keras", "--data", *flags.split())
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert message in result.stderr
    assert "Scoring" not in result.stderr
    assert not Path("runs").exists()
