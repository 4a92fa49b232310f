"""From a folder of unbalanced classes and a model file, to predictions and an export."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import special, stats
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.class_weight import compute_class_weight

import keras_mixcal as mixcal
from keras_mixcal.data import EpochBatches
from keras_mixcal.data.images import listing
from keras_mixcal.experiments import RunSettings, plan_run
from support import (
    drawn_logits,
    pixel_classifier,
    read_csv,
    read_json,
    run_cli,
    run_python,
    to_numpy,
    write_images,
)

NAMES = ["=1+1", "Bär", "猫"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(listing, "STREAMED_FROM_BYTES", 0)
        write_images("data", dict(zip(NAMES, (150, 60, 30), strict=True)))
        Path("data/Bär/broken.jpg").write_text("no image")
        write_images("new", dict.fromkeys(NAMES, 4), side=11, seed=1)
        pixel_classifier().save("tiny.keras")
        flags = ["--model", "tiny.keras", "--class-weight", "balanced", "--learning-rate", 0.1]
        result = run_cli("fit", "data", "--method", "lambda", *flags, "--epochs", 3, "--out", "run")
    assert result.exit_code == 0, result.stderr
    return folder, result


@pytest.fixture
def in_a_copy(fitted, tmp_path, monkeypatch):
    shutil.copytree(fitted[0], tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def predictions(*arguments):
    return json.loads(run_cli("predict", *arguments, "--json").stdout)["predictions"]


def resized(paths):
    return np.stack([Image.open(p).resize((8, 8), Image.Resampling.BILINEAR) for p in paths])


def test_the_summary_comes_first_and_the_report_has_balanced_accuracy(fitted):
    folder, result = fitted
    summary = " ".join(result.stderr.split("epoch 1/")[0].split())
    assert "96 24 30 =1+1 39 9 12 Bär 19 5 6 猫" in summary
    assert "Bär/broken.jpg cannot be read" in summary
    metrics, saved = read_json(folder / "run/metrics.json"), np.load(folder / "run/predictions.npz")
    assert metrics["calibrator"]["method"] == "temperature-bias"
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    for key, outputs in (("", "test_logits"), ("calibrated_", "calibrated_probs")):
        expected = balanced_accuracy_score(saved["test_labels"], saved[outputs].argmax(axis=1))
        assert metrics["test"][f"{key}balanced_accuracy"] == pytest.approx(expected)
        assert f"{expected:.2%}" in page.split("Balanced accuracy")[1][:500]
    assert "broken.jpg" in page


def test_balanced_weights_are_scikit_learns(fitted):
    plan = plan_run(RunSettings(str(fitted[0] / "data"), "erm", class_weight="balanced"))
    train, weights = plan.dataset.train, plan.recipe.class_weights(plan.dataset)
    _, y, found = EpochBatches(train, 64, class_weights=weights)[0]
    expected = compute_class_weight("balanced", classes=np.arange(3), y=train.labels)
    np.testing.assert_allclose(found, expected[y], rtol=1e-6)


@pytest.mark.usefixtures("in_a_copy")
def test_predict_gives_the_models_probabilities_sets_and_abstentions():
    flags = ["--top-k", 2, "--coverage", 0.9, "--max-error", 0.3]
    found = predictions("run", "new/猫/0.png", "new", *flags, "--out", "a/found.csv")
    assert len(found) == 13
    model, x = keras.saving.load_model("run/model.keras"), resized(r["path"] for r in found)
    least = model.abstention_threshold(0.3)
    rows = read_csv("a/found.csv")
    for record, row, p, members in zip(
        found, rows, to_numpy(model(x)), model.predict_sets(x, 0.9), strict=True
    ):
        expected = {NAMES[k]: p[k] for k in np.argsort(-p)[:2]}
        top = {entry["class"]: entry["confidence"] for entry in record["top"]}
        assert top == pytest.approx(expected, abs=1e-5)
        assert record["class"] == NAMES[p.argmax()]
        assert sorted(record["set"]) == sorted(np.array(NAMES)[members])
        assert record["abstain"] == (p.max() < least) == (row["abstain"] == "True")
        assert row["class"] == record["class"].replace("=", "'=")
        assert float(row["confidence_2"]) == record["top"][1]["confidence"]


@pytest.mark.usefixtures("in_a_copy")
def test_predict_names_an_unreadable_file_and_answers_the_rest():
    result = run_cli("predict", "run/model.keras", "data/Bär")
    assert (result.exit_code, len(result.stdout.splitlines())) == (2, 60)
    assert "broken.jpg cannot be read" in result.stderr


WITHOUT_US = """
import sys; sys.modules["keras_mixcal"] = None
import keras, numpy as np
np.save("found.npy", keras.saving.load_model("plain.keras").predict_on_batch(np.load("x.npy")))
"""


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.slow
def test_the_export_opens_without_this_package_and_predicts_alike():
    assert "within" in run_cli("export", "run", "--out", "plain.keras").stdout
    assert read_json("plain.keras.json")["check"]["rows"] == 32
    ours, theirs = predictions("run", "new"), predictions("plain.keras", "new")
    assert [record["class"] for record in theirs] == [record["class"] for record in ours]
    np.save("x.npy", resized(record["path"] for record in ours).astype("float32"))
    run_python("-c", WITHOUT_US)
    expected = [record["confidence"] for record in ours]
    np.testing.assert_allclose(np.load("found.npy").max(axis=1), expected, atol=1e-4)


@pytest.mark.usefixtures("in_a_copy")
def test_evaluate_takes_the_runs_own_test_images_and_all_of_another_folder():
    own = json.loads(run_cli("evaluate", "run", "--data", "data", "--json").stdout)
    assert own["test"] == pytest.approx(read_json("run/metrics.json")["test"], abs=1e-4)
    shutil.rmtree("new/=1+1")
    other = json.loads(run_cli("evaluate", "run", "--data", "new", "--json").stdout)
    right = [Path(r["path"]).parent.name == r["class"] for r in predictions("run", "new")]
    assert (other["test_rows"], other["test"]["calibrated_accuracy"]) == (8, np.mean(right))


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "run", "nowhere.jpg"], "is no file or folder"),
        (["predict", "run", "run"], "has no images"),
        (["predict", "data", "new"], "has no model.keras"),
        (["predict", "tiny.keras", "new", "--coverage", 0.9], "keeps none"),
        (["predict", "run", "new", "--out", "run/classes.csv"], "must be a new file"),
        (["export", "run", "--out", "tiny.keras"], "never overwrites"),
    ],
)
def test_bad_input(arguments, message):
    result = run_cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_abstention_follows_its_definition_and_holds_on_new_rows():
    y, logits = drawn_logits(22_000, 5, overconfidence=1.0)
    probs = special.softmax(logits, axis=1)
    confidence, wrong = probs.max(axis=1), probs.argmax(axis=1) != y
    least = mixcal.calibration.abstention_threshold(y[:2000], probs[:2000], 0.1)
    order = np.argsort(-confidence[:2000])
    mistakes, answered = np.cumsum(wrong[order]), np.arange(1, 2001)
    bounds = stats.beta.ppf(0.9, mistakes + 1, answered - mistakes)
    assert least == confidence[order][bounds <= 0.1].min()
    assert 0.06 < wrong[2000:][confidence[2000:] >= least].mean() < 0.1
    with pytest.warns(mixcal.CalibrationWarning, match="takes 230 right answers"):
        assert mixcal.calibration.abstention_threshold(y[:100], probs[:100], 0.01) == np.inf
