"""`evaluate OLD NEW` compares two models on the same rows, and says which to ship."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keras_mixcal as mixcal
from keras_mixcal.calibration.groups import design_effect
from keras_mixcal.calibration.sampling_noise import difference_interval
from keras_mixcal.data import Split
from support import (
    drawn_logits,
    linear_model,
    pixel_classifier,
    read_json,
    run_cli,
    write_images,
)

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]
undrawn = pytest.mark.usefixtures("undrawn_reports")


def evaluate(*arguments):
    result = run_cli("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def counts(old, new):
    return {"rows": len(old), "fixed": np.sum(new & ~old), "broken": np.sum(old & ~new)}


def save_model(path, columns, names, trained_on=None):
    """Its logits are some of the inputs."""
    y, x = drawn_logits(200, len(columns), seed=1)
    inputs = np.zeros((200, 3), "float32")
    inputs[:, columns] = x
    model = mixcal.calibrate(linear_model(np.eye(3)[:, columns]), inputs, y, class_names=names)
    if trained_on is not None:
        model.trained_on = Split(trained_on, np.zeros(len(trained_on))).fingerprints()
    model.save(path)


def test_on_independent_rows_the_exact_chance_of_a_false_winner_is_at_most_five_percent():
    for changed in range(1, 150):
        fixed = np.arange(changed + 1)
        ends = np.array([difference_interval(k, changed - k, 1000) for k in fixed])
        assert stats.binom.pmf(fixed, changed, 0.5) @ ((ends[:, 0] > 0) | (ends[:, 1] < 0)) <= 0.05
    assert difference_interval(30, 10, 500).low > 0
    assert difference_interval(0, 0, 100).high >= stats.binomtest(0, 100).proportion_ci().high


@pytest.mark.parametrize("sizes", [[20] * 25, [50] * 4 + [1] * 300, [100] * 5, [5] * 100])
def test_equally_good_models_seldom_have_a_winner_on_rows_in_groups(sizes):
    rng, groups, winners = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes), 0
    for _ in range(500):
        old, new = (rng.random((2, len(sizes))) < 0.8).astype(float)
        lead = (new - old)[groups]
        changes = np.sum(lead > 0), np.sum(lead < 0)
        low, high = difference_interval(*changes, len(lead), design_effect(lead, groups))
        winners += not low <= 0 <= high
    assert winners <= 0.05 * 500


@undrawn
def test_models_of_other_classes_in_another_order_meet_on_the_rows_that_neither_has_seen():
    y, x = drawn_logits(300, 3)
    x = x.astype("float32")
    save_model("old.keras", [1, 0], ["b", "a"], trained_on=x[:20])
    save_model("new.keras", [0, 1, 2], ["a", "b", "c"], trained_on=x[10:50])
    np.savez("data.npz", x_test=x, y_test=y, class_names=["a", "b", "c"])
    old, new = (x[:, :2].argmax(axis=1) == y)[50:], (x.argmax(axis=1) == y)[50:]
    result = run_cli("evaluate", "old.keras", "new.keras", "--data", "data.npz", "--out", "out")
    metrics = read_json("out/metrics.json")
    paired = metrics["paired"]
    assert paired.items() >= counts(old, new).items()
    assert (paired["trained_rows_left_out"], paired["better"]) == (50, "new.keras")
    low, high = paired["accuracy_difference"]
    assert 0 < low < new.mean() - old.mean() < high
    assert [run["test_rows"] for run in metrics["runs"].values()] == [np.sum(y[50:] < 2), 250]
    assert result.stdout.strip().startswith("Ship new.keras")
    assert f"old.keras lacks the class of {np.sum(y[50:] == 2)} rows" in result.stdout
    assert "highest accuracy" not in result.stdout

    back = evaluate("new.keras", "old.keras", "--data", "data.npz")["paired"]
    assert (back["accuracy_difference"], back["better"]) == ([-high, -low], "new.keras")
    np.savez("data.npz", x_test=x, y_test=y, class_names=["a", "b", "c"], group_test=y)
    assert evaluate("old.keras", "new.keras", "--data", "data.npz")["paired"]["better"] is None
    np.savez("data.npz", x_test=x, y_test=y, class_names=["a", "b", "d"])
    refused = run_cli("evaluate", "old.keras", "new.keras", "--data", "data.npz")
    assert (refused.exit_code, "has no class 'd'" in refused.stderr) == (2, True)


def test_photos_are_compared_at_each_models_size_and_the_page_shows_those_that_changed():
    write_images("photos", {"a": 9, "b": 6})
    for name, side, bias in (("old", 8, [900, 0]), ("new", 12, [0, 900])):
        model = pixel_classifier(2, side)
        model.layers[-1].bias.assign(bias)
        rows = np.zeros((2, side, side, 3)), [0, 1]
        mixcal.calibrate(model, *rows, method="temperature", class_names="ab").save(f"{name}.keras")
    paired = evaluate("old.keras", "new.keras", "--data", "photos", "--out", "out")["paired"]
    assert (paired["fixed"], paired["broken"], paired["better"]) == (6, 9, None)
    page = Path("out/report.html").read_text("utf-8")
    fixed, broken = page.partition('id="fixed"')[2].partition("<h2>Figures")[0].split('id="broken"')
    assert (fixed.count("data:image/png"), broken.count("data:image/png")) == (6, 9)
    assert ("b/0.png" in fixed, "a/0.png" in fixed) == (True, False)
    assert "Keep old.keras for now" in page


@undrawn
def test_stored_scores_are_paired_only_by_their_ids_and_a_tie_is_a_tie():
    y, logits = drawn_logits(100, 3)
    noisy = logits + np.random.default_rng(0).normal(0, 5, logits.shape)

    def calibrated(name, scores, ids, order=slice(None)):
        frame = pd.DataFrame(scores).add_prefix("logit_").assign(label=y, **ids)
        frame[order].to_csv(f"{name}.csv", index=False)
        run_cli("calibrate", f"{name}.csv", "--method", "temperature", "--out", name)
        return name

    ids = {"id": [f"r{row}" for row in range(100)]}
    old, new = calibrated("old", noisy, ids), calibrated("new", logits, ids, slice(None, None, -1))
    expected = counts(noisy.argmax(axis=1) == y, logits.argmax(axis=1) == y)
    assert evaluate(old, new)["paired"].items() >= expected.items()
    said = run_cli("evaluate", new, calibrated("twin", 2 * logits, ids)).stdout
    assert "Keep new: the two tie" in said
    assert "paired" not in evaluate(old, calibrated("others", logits, {"id": range(100)}))
    assert "paired" not in evaluate(calibrated("a", noisy, {}), calibrated("b", logits, {}))


@undrawn
@pytest.mark.slow
def test_runs_are_paired_without_data_only_if_they_had_the_same():
    y, x = drawn_logits(80, 3)
    np.savez("same.npz", x_train=x, y_train=y)
    np.savez("other.npz", x_train=x + 1, y_train=y)
    fitted = {"a": ("same", 0), "b": ("same", 1), "c": ("other", 0)}
    right = {}
    for name, (data, seed) in fitted.items():
        run = mixcal.fit(f"{data}.npz", name, verbose=False, seed=seed, epochs=2, method="erm")
        right[name] = run.evaluation.calibrated.argmax(axis=1) == y
    assert evaluate("a", "b")["paired"].items() >= counts(right["a"], right["b"]).items()
    assert "paired" not in evaluate("a", "c")


@undrawn
@pytest.mark.slow
def test_graded_answers_are_paired_by_their_ids():
    rng = np.random.default_rng(0)
    grades = {"old": rng.random(60) < 0.6, "new": rng.random(60) < 0.8}
    for name, correct in grades.items():
        columns = {"id": range(60), "correct": correct, "confidence": rng.random(60)}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        run_cli("calibrate", f"{name}.csv", "--out", name)
    assert evaluate("old", "new")["paired"].items() >= counts(*grades.values()).items()


@undrawn
def test_a_lead_within_one_group_names_no_winner_but_is_named_as_a_lead():
    y = np.arange(200) % 2
    for name, is_wrong in (("old", np.arange(200) < 24), ("new", np.arange(200) // 4 == 5)):
        rows = {"id": range(200), "group": np.arange(200) // 20, "label": y}
        rows["prob_1"] = np.where(is_wrong ^ (y == 1), 0.8, 0.2)
        pd.DataFrame(rows).assign(prob_0=1 - rows["prob_1"]).to_csv(f"{name}.csv", index=False)
        run_cli("calibrate", f"{name}.csv", "--method", "temperature", "--out", name)
    assert "No winner yet: new leads" in run_cli("evaluate", "old", "new").stdout
