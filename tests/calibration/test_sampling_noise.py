"""Bootstrap intervals, the noise floor and conformal sets: what holds over many samples."""

import numpy as np
import pytest
from scipy import special, stats

from keras_mixcal import CalibrationWarning, InputError, calibration
from keras_mixcal.calibration.sampling_noise import mean_recall_interval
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


def test_twenty_rows_that_are_all_right_leave_room_below():
    assert calibration.exact_interval(20, 20) == pytest.approx((0.025 ** (1 / 20), 1))
    with pytest.raises(InputError, match="between 0 and `rows`"):
        calibration.exact_interval(21, 20)


@pytest.mark.parametrize(
    ("rows", "recalls"),
    [([10, 10], [0.97, 0.97]), ([2] * 100, [0.9] * 100), ([100] * 9 + [3], [0.99] * 9 + [0.4])],
    ids=["few rows", "small classes", "a rare class"],
)
def test_the_interval_of_balanced_accuracy_holds_the_true_one(rows, recalls):
    labels, rng = np.repeat(range(len(rows)), rows), np.random.default_rng(0)
    samples = rng.random((200, len(labels))) < np.repeat(recalls, rows)
    low, high = np.transpose([mean_recall_interval(labels, correct) for correct in samples])
    assert np.mean((low <= np.mean(recalls)) & (np.mean(recalls) <= high)) >= 0.95
    assert np.median(high - low) < 0.25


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
