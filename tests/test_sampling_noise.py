"""Bootstrap intervals, the noise floor and conformal sets: what holds over many samples."""

import numpy as np
import pytest
from scipy import special, stats

from keras_mixcal import CalibrationWarning, InputError, calibration
from support import drawn_logits


def probabilities(rows, seed, overconfidence=2.0):
    y, logits = drawn_logits(rows, 5, seed, overconfidence)
    return y, special.softmax(logits, axis=1)


def test_the_interval_of_a_mean_is_scipys():
    values = np.random.default_rng(0).normal(size=400)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    interval = calibration.bootstrap_interval(np.mean, values, draws=9999)
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.005)


def test_the_interval_of_the_ece_holds_the_true_one_about_95_times_in_100():
    truth, held = calibration.ece(*probabilities(500_000, 999)), []
    for seed in range(100):
        rows = probabilities(500, seed)
        low, high = calibration.bootstrap_interval(calibration.ece, *rows, draws=150)
        held.append(low <= truth <= high)
    assert 0.88 <= np.mean(held) <= 0.99


def test_the_interval_of_a_small_ece_holds_that_ece_and_nothing_negative():
    rows = probabilities(300, 0, overconfidence=1.0)
    low, high = calibration.bootstrap_interval(calibration.ece, *rows, draws=200)
    assert 0 <= low < calibration.ece(*rows) < high


def test_the_floor_of_one_confidence_is_the_binomial_deviation():
    right = np.arange(201)
    expected = stats.binom.pmf(right, 200, 0.8) @ np.abs(right / 200 - 0.8)
    floor = calibration.noise_floor([[0.8, 0.2]] * 200, draws=10_000)
    assert floor.mean == pytest.approx(expected, rel=0.03)
    assert floor.high == pytest.approx(1.96 * np.sqrt(0.8 * 0.2 / 200), abs=0.005)


@pytest.mark.parametrize("binning", ["width", "mass"])
def test_a_calibrated_model_is_above_its_floor_about_5_times_in_100(binning):
    above = [
        calibration.ece(y, p, 15, binning) > calibration.noise_floor(p, 15, binning, draws=200).high
        for y, p in (probabilities(200, seed, overconfidence=1.0) for seed in range(200))
    ]
    assert 0.02 <= np.mean(above) <= 0.1


@pytest.mark.parametrize(("coverage", "rank"), [(0.5, 10), (0.7, 14), (0.72, 15), (0.95, 19)])
def test_each_row_left_out_in_turn_is_covered_at_the_exact_rate(coverage, rank):
    """Of 20 exchangeable rows, ⌈20 · coverage⌉ are covered by the threshold of the other 19."""
    y, probs = probabilities(20, 0)
    covered = 0
    for row, others in enumerate(~np.eye(20, dtype=bool)):
        threshold = calibration.conformal_threshold(y[others], probs[others], coverage)
        covered += calibration.prediction_sets(probs, threshold)[row, y[row]]
    assert covered == rank


def test_too_few_rows_for_a_coverage_give_full_sets_and_a_warning():
    y, probs = probabilities(98, 0)
    with pytest.warns(CalibrationWarning, match="needs 99 held-out rows"):
        threshold = calibration.conformal_threshold(y, probs, 0.99)
    assert calibration.prediction_sets(probs, threshold).all()


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan])
def test_a_coverage_that_is_no_share_is_refused(coverage):
    with pytest.raises(InputError, match="between 0 and 1"):
        calibration.conformal_threshold(*probabilities(20, 0), coverage)
