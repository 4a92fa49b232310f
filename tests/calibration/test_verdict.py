"""The verdict, on models whose true probabilities are known. `benchmarks/verdicts.py` has more."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from keras_mixcal import CalibrationWarning, calibration
from keras_mixcal.calibration import evaluate_predictions
from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.top_label import Stage
from support import drawn_logits, weighted_model


def status(labels, probs):
    return run_checks(labels, Stage.of(probs), "abcdefghij"[: probs.shape[1]])["status"]


def statuses(said, true, trials=100):
    rng, steps = np.random.default_rng(0), true.cumsum(axis=1)[:, :-1]
    return [status((rng.random((len(true), 1)) > steps).sum(axis=1), said) for _ in range(trials)]


def two_classes(p):
    return np.column_stack([1 - p, p])


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("rows", [50, 500, 5000])
def test_its_two_kinds_of_error_stay_under_one_in_twenty(classes, rows):
    probs = calibration.softmax(drawn_logits(rows, classes)[1])
    true = statuses(probs, probs)
    assert true.count("miscalibrated") <= 5
    assert true.count("calibrated") >= 90 if rows == 5000 else "inconclusive" in true
    towards_guessing = 0.05 / (probs.max(axis=1).mean() - 1 / classes)
    five_points_off = (1 - towards_guessing) * probs + towards_guessing / classes
    assert statuses(probs, five_points_off).count("calibrated") <= 5


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_class_of_a_hundred_rows_that_is_twofold_off_is_not_called_calibrated(factor):
    p = np.linspace(0, 0.02, 10_000)
    assert statuses(two_classes(factor * p), two_classes(p)).count("calibrated") <= 5
    assert statuses(two_classes(p), two_classes(p)).count("calibrated") >= 90


def test_a_million_rows_with_a_tiny_error_are_calibrated():
    p = np.linspace(0.05, 0.95, 1_000_000)
    assert statuses(two_classes(p), two_classes(p + 0.01 * np.sign(0.5 - p)), 1) == ["calibrated"]


def test_errors_that_cancel_in_the_top_label_are_found_in_the_classes():
    p = np.tile([0.3, 0.7], 2500)
    assert set(statuses(two_classes(p), two_classes(p + 0.08), 10)) == {"miscalibrated"}


def test_a_rare_class_at_many_times_its_share_is_named_with_its_remedy():
    y, odds = weighted_model(20_000)
    with pytest.warns(CalibrationWarning, match="'fraud'.*temperature-bias"):
        result = evaluate_predictions(
            y, odds, from_logits=True, class_names=["ok", "fraud"], method="temperature"
        )
    verdict = result.metrics["verdict"]
    assert verdict["status"] == "miscalibrated"
    assert verdict["findings"][0]["kind"] == "class_share"
    assert f"has {y.mean():.1%} of the rows" in verdict["findings"][0]["text"]
    mended = evaluate_predictions(y, odds, from_logits=True).verdict
    assert mended.status == "calibrated"
    assert "bias" in mended.notice


@pytest.mark.parametrize("classes", [2, 10])
def test_too_few_rows_are_inconclusive_and_as_many_as_it_names_mostly_tell(classes):
    verdict = evaluate_predictions(*drawn_logits(100, classes), from_logits=True).verdict
    assert (verdict.status, verdict.findings[-1].kind) == ("inconclusive", "too_few_rows")
    assert f"{verdict.rows_needed:,}" in verdict.headline
    for share, is_mostly in ((1, True), (0.25, False)):
        probs = calibration.softmax(drawn_logits(int(share * verdict.rows_needed), classes)[1], 2)
        assert (statuses(probs, probs, 40).count("calibrated") > 20) == is_mostly


def test_a_class_of_few_rows_keeps_many_rows_inconclusive():
    p = np.full(20_000, 5 / 20_000)
    checks = run_checks((np.arange(20_000) < 5) * 1, Stage.of(two_classes(p)), "ab")
    assert (checks["status"], checks["unclear"]["first"]) == (
        "inconclusive",
        [{"class": "b", "rows": 5}],
    )


def test_a_class_that_is_never_predicted_is_the_first_finding():
    y, logits = drawn_logits(300, 3)
    logits[:, 2] = logits.min(axis=1) - 9
    names = np.array(["ant", "bee", "cow"])
    with pytest.warns(CalibrationWarning, match="cow"):
        result = evaluate_predictions(names[y], logits, from_logits=True, method="temperature")
    assert result.verdict.findings[0].kind == "never_predicted"
    assert "'cow'" in result.verdict.findings[0].text


@pytest.mark.parametrize("rare", [0, 1])
def test_the_areas_are_scikit_learns_for_the_rare_class(rare):
    y, odds = weighted_model(2000)
    y, odds = (y, odds.round()) if rare else (1 - y, -odds.round())  # with ties
    result = evaluate_predictions(y, odds, from_logits=True, validation=(y, odds), method="sigmoid")
    score = special.expit(odds if rare else -odds)
    assert result.metrics["binary"] == pytest.approx(
        {
            "positive": rare,
            "roc_auc": metrics.roc_auc_score(y == rare, score),
            "average_precision": metrics.average_precision_score(y == rare, score),
        }
    )
