"""The share of the work that a model can take over, and the sentences that a result opens with."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import recall_score

import keras_mixcal as mixcal
from keras_mixcal.calibration import abstention_threshold, evaluate_predictions, scoring
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.reporting import opening_text
from support import FIXTURES, logits_passer, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")


def drawn(rows, seed=0, spread=5):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, 3))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


def test_a_threshold_comes_from_the_validation_rows_and_its_figures_from_the_test_rows():
    (y, logits), (y_val, val) = drawn(1500), drawn(1500, seed=1)
    result = evaluate_predictions(y, logits, from_logits=True, validation=(y_val, val))
    points, probs = result.metrics["operating_points"], result.calibrated
    assert [point["max_error"] for point in points] == [0.01, 0.03, 0.05]
    val_probs = special.softmax(val / result.metrics["temperature"], axis=1)
    for point in points:
        least = abstention_threshold(y_val, val_probs, point["max_error"])
        answered, wrong = probs.max(axis=1) >= least, probs.argmax(axis=1) != y
        assert point["least_confidence"] == pytest.approx(least)
        assert (point["answered"], point["error"]) == (answered.mean(), wrong[answered].mean())
        assert point["by_class"]["2"] == {
            "answered": answered[y == 2].mean(),
            "error": wrong[answered & (y == 2)].mean(),
        }
    recalls = recall_score(y, probs.argmax(axis=1), average=None)
    weakest = f"'{recalls.argmin()}': the model finds {recalls.min():.1%}"
    assert weakest in opening_text.on_use(result)[-1]


def test_one_set_of_rows_is_never_scored_by_a_threshold_that_it_chose():
    (y, logits), groups = drawn(1500), np.arange(1500) // 3
    result = evaluate_predictions(y, logits, from_logits=True, groups=groups)
    probs, answered = result.calibrated, np.zeros(1500, bool)
    for fold in deal_folds(y, groups):
        least = abstention_threshold(y[~fold], probs[~fold], 0.03, groups=groups[~fold])
        answered[fold] = probs[fold].max(axis=1) >= least
    point = result.metrics["operating_points"][1]
    assert point["answered"] == answered.mean() > 0
    assert point["error"] == (probs.argmax(axis=1) != y)[answered].mean()


@pytest.mark.parametrize(
    ("rows", "spread", "size", "cause"),
    [
        (200, 50, 1, "it takes 230 held-out rows or more, and there are 200"),
        (400, 50, 40, "in their groups these are worth"),
        (2000, 1, 1, "too few of the surest held-out answers are right, and the lowest rate"),
    ],
)
def test_where_nothing_can_be_promised_the_opening_says_why(rows, spread, size, cause):
    y, logits = drawn(rows // size, spread=spread)
    groups = np.repeat(np.arange(len(y)), size)
    result = evaluate_predictions(y[groups], logits[groups], from_logits=True, groups=groups)
    point, line = result.metrics["operating_points"][0], opening_text.on_use(result)[1]
    assert (point["least_confidence"], point["answered"], point["error"]) == (None, 0, None)
    assert line.startswith("At 1% error, nothing can be promised")
    assert cause in line


def test_a_rule_that_ships_no_answer_is_credited_with_none():
    """Without the fold of its one mistake, the other rows would give a threshold."""
    y, logits = np.arange(300) % 2, np.eye(2)[np.arange(300) % 2] * 5
    y[0] = 1
    policy = Policy(max_error=0.01)
    metrics = scoring.calibrate_and_score(Predictions.of(y, logits), None, policy=policy).metrics
    for figures in (metrics["operating_points"][0], metrics["decisions"]["abstain"]):
        assert (figures["least_confidence"], figures["answered"]) == (None, 0)


def test_a_promise_that_new_rows_break_is_not_repeated():
    y, logits = drawn(1500)
    model = mixcal.calibrate(logits_passer(3), logits, y)
    result = mixcal.evaluate(model, *drawn(500, seed=1, spread=5)[::-1], groups="none")
    assert result.metrics["operating_points"][2]["least_confidence"] == (
        model.abstention_threshold(0.05)
    )
    result = mixcal.evaluate(model, logits, np.where(np.arange(1500) % 4, y, 0), groups="none")
    assert all("the promise fails on these rows" in s for s in opening_text.on_use(result)[1:4])


@pytest.mark.usefixtures("in_empty_folder")
def test_the_pages_command_ships_the_threshold_and_every_view_opens_with_the_figures():
    y, logits = drawn(1500)
    np.savez("scores.npz", logits=logits, labels=y)
    said = run_cli("calibrate", "scores.npz", "--out", "my run").stdout
    run, page = mixcal.load("my run"), Path("my run/report.html").read_text("utf-8")
    for view in (said, page, run._repr_html_()):
        starts = ["Expect an accuracy", "At 1% error", "At 5% error", "The weakest class"]
        places = list(map(view.index, [*starts, run.verdict.headline]))
        assert places == sorted(places)

    commands = re.findall(
        r"mixcal-cli predict .*", re.sub(r"<.*?>", "", page).replace("&#39;", "'")
    )
    confidence = run.predict("scores.npz").probabilities.max(axis=1)
    for point, command in zip(run.metrics["operating_points"], commands, strict=True):
        words = shlex.split(command.replace("NEW-INPUTS", "scores.npz"))[1:]
        records = json.loads(run_cli(*words, "--json").stdout)["predictions"]
        answered = [not record["abstain"] for record in records]
        assert confidence[answered].min() == pytest.approx(point["least_confidence"], abs=1e-6)


def test_a_run_that_was_stored_without_them_gets_its_operating_points():
    run = mixcal.load(FIXTURES / "format-1/vectors-run")
    assert "operating_points" not in run.metrics
    for point in run.evaluation.metrics["operating_points"]:
        shipped = run.model.abstention_threshold(point["max_error"])
        assert point["least_confidence"] == (None if shipped == np.inf else shipped)
