"""`mixcal.evaluate`, `evaluate_predictions` and their verdict."""

import json
import re

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sklearn_metrics

import keras_mixcal as mixcal
from keras_mixcal import calibration
from keras_mixcal.calibration import evaluate_predictions
from support import Batches, drawn_logits, logits_passer


def groups(*specs):
    """For each (confidence, accuracy), 200 rows of two classes."""
    y = np.concatenate([np.arange(200) < round(200 * accuracy) for _, accuracy in specs])
    return y, np.repeat([confidence for confidence, _ in specs], 200)


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize(
    ("specs", "headline"),
    [
        ([(0.95, 0.75)], "Inconclusive.* Before calibration it was over-confident by 20.0 points"),
        ([(0.6, 0.9)], "Inconclusive.* Before calibration it was under-confident by 30.0 points"),
        ([(0.8, 0.81)], "Inconclusive: 200 rows are too few to tell, [^.]*.$"),
        ([(0.6, 0.9), (0.9, 0.6)], "Miscalibrated.* off by 30.0 points in both directions"),
    ],
)
def test_the_verdict_names_the_direction_and_the_size(specs, headline):
    verdict = evaluate_predictions(*groups(*specs), from_logits=False, method="temperature").verdict
    assert re.match(headline, verdict.headline)
    assert "cross-fitted" in verdict.after


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize(
    ("test", "validation", "caution"),
    [
        ((0.9, 0.9), (0.9, 1.0), "Nothing was calibrated"),
        ((0.9, 0.99), (0.9, 0.99), "made 2 on its 200 rows"),
        ((0.9, 0.5), (0.9, 0.5), "not clearly better than guessing"),
        ((0.9, 0.9), (0.9, 0.6), "Calibration raised the NLL"),
        ((1.0, 0.9), (1.0, 0.9), "20 of the rows give their label a probability of exactly 0"),
    ],
)
def test_the_verdict_says_when_not_to_trust_it(test, validation, caution):
    result = evaluate_predictions(*groups(test), validation=groups(validation), from_logits=False)
    assert any(caution in text for text in result.verdict.cautions)
    json.dumps(result.metrics, allow_nan=False)


def test_the_figures_are_those_of_a_calibrator_from_the_validation_rows_alone():
    (y, logits), validation = drawn_logits(600, 4, 0), drawn_logits(400, 4, 1, overconfidence=3)
    result = evaluate_predictions(y, logits, from_logits=True, validation=validation, num_bins=7)
    metrics, temperature = result.metrics, calibration.fit_temperature(*validation)
    assert metrics["temperature"] == temperature
    for stage, divisor in (("", 1), ("calibrated_", temperature)):
        probs = special.softmax(logits / divisor, axis=1)
        for key, expected in {
            "accuracy": sklearn_metrics.accuracy_score(y, probs.argmax(axis=1)),
            "nll": sklearn_metrics.log_loss(y, probs),
            "brier": sklearn_metrics.brier_score_loss(y, probs),
            "ece": calibration.ece(y, probs, 7),
            "ece_mass": calibration.ece(y, probs, 7, "mass"),
            "signed_ece": calibration.signed_ece(y, probs),
            "aurc": calibration.aurc(y, probs),
        }.items():
            low, high = metrics["intervals"][stage + key]
            assert low < metrics["test"][stage + key] == pytest.approx(expected)
            assert expected < high
        floor = calibration.noise_floor(probs, 7)
        assert metrics["noise_floor"][f"{stage}ece"] == pytest.approx(floor._asdict())
    assert metrics["intervals"]["accuracy"] == metrics["intervals"]["calibrated_accuracy"]
    assert metrics["test"]["optimal_ece"] < metrics["test"]["calibrated_ece"]


def test_a_label_at_probability_zero_is_named_and_does_not_decide_the_temperature():
    y, probs = [0] * 90 + [1] * 11, [[0.75, 0.25]] * 100 + [[1, 0]]
    result = evaluate_predictions(*groups((0.9, 0.8)), from_logits=False, validation=(y, probs))
    assert result.metrics["temperature"] == pytest.approx(np.log(3) / np.log(9))
    assert any("without 1 of its rows (row 100)" in text for text in result.verdict.cautions)


def test_zeros_that_are_the_only_mistakes_are_learned_from():
    result = evaluate_predictions(*groups((1.0, 0.9)), from_logits=False)
    np.testing.assert_allclose(result.calibrated[:, 1], 0.9, atol=1e-4)


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize("right", [20, 19, 0])
def test_on_twenty_rows_a_share_has_its_exact_interval_and_none_is_a_point(right):
    y, sure = np.arange(20) % 2, np.linspace(0.9, 0.9999, 20)
    said = np.where(np.arange(20) < right, y, 1 - y)
    metrics = evaluate_predictions(y, np.where(said, sure, 1 - sure), from_logits=False).metrics
    intervals, sets = metrics["intervals"], metrics["conformal"]
    assert intervals["accuracy"] == pytest.approx(stats.binomtest(right, 20).proportion_ci())
    held = stats.binomtest(round(20 * sets["coverage"]), 20)
    assert sets["interval"] == pytest.approx(held.proportion_ci())
    for key, (low, high) in intervals.items():
        assert low <= metrics["test"][key] <= high
        assert low < high
        assert key.endswith(("nll", "brier", "signed_ece")) or 0 <= low < high <= 1


def test_the_table_by_class_is_scikit_learns_and_blank_where_no_row_counts():
    y, logits = drawn_logits(300, 3)
    result = evaluate_predictions(y, np.c_[logits, np.full(300, -99)], from_logits=True)
    *used, unused = result.by_class()
    precision, recall, _, rows = sklearn_metrics.precision_recall_fscore_support(
        y, logits.argmax(axis=1)
    )
    table = [[row[key] for row in used] for key in ("precision", "recall", "rows")]
    np.testing.assert_allclose(table, [precision, recall, rows])
    assert (unused["rows"], unused["recall"], unused["precision"]) == (0, None, None)


@pytest.mark.parametrize("stream", [False, True])
def test_any_model_is_scored_with_a_temperature_from_its_validation_data(stream):
    (y, x), (y_val, x_val) = drawn_logits(200, 3, 0), drawn_logits(200, 3, 1)
    test, validation = (
        ([Batches(x, y)], Batches(x_val, y_val)) if stream else ([x, y], (x_val, y_val))
    )
    result = mixcal.evaluate(logits_passer(3, "softmax"), *test, validation_data=validation)
    expected = evaluate_predictions(y, x, from_logits=True, validation=(y_val, x_val))
    np.testing.assert_allclose(result.calibrated, expected.calibrated, atol=1e-5)


def test_a_calibrated_model_is_scored_with_its_own_calibrator_names_and_sets():
    (y, x), (y_val, x_val) = drawn_logits(200, 3, 0), drawn_logits(200, 3, 1)
    model = mixcal.calibrate(logits_passer(3), x_val, y_val, method="vector", class_names="abc")
    result = mixcal.evaluate(model, x, y, coverage=0.8)
    np.testing.assert_allclose(result.calibrated, model.predict_on_batch(x), atol=1e-5)
    np.testing.assert_array_equal(result.sets, model.predict_sets(x, 0.8))
    assert result.class_names == ("a", "b", "c")
    assert "the model's own" in result.verdict.after
