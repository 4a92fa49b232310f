"""Each stated rate, on rows in groups. `benchmarks/verdicts.py --groups` has more."""

import re

import numpy as np
import pytest
from scipy import special, stats

from keras_mixcal import CalibrationWarning, calibration
from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.decisions.abstention import ErrorRecord, least_confidence
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.scoring import calibrate_and_score
from keras_mixcal.calibration.top_label import Stage
from keras_mixcal.reporting import plot_reliability
from support import drawn_logits, weighted_model

EVEN, UNEVEN = np.repeat(np.arange(25), 20), np.repeat(np.arange(304), [50] * 4 + [1] * 300)
quietly = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")


def uniforms(groups, rng, shared=0.5):
    common, own = rng.normal(size=groups.max() + 1)[groups], rng.normal(size=len(groups))
    return special.ndtr(np.sqrt(shared) * common + np.sqrt(1 - shared) * own)


def calibrated_model(groups, rng):
    """Its confidence is even from 0.6 to 1, so it is right 80% of the time."""
    confidence = 0.6 + 0.4 * uniforms(groups, rng)
    predicted = rng.integers(2, size=groups.max() + 1)[groups]
    labels = np.where(uniforms(groups, rng) < confidence, predicted, 1 - predicted)
    return labels, np.where(
        predicted[:, None] == [0, 1], confidence[:, None], 1 - confidence[:, None]
    )


@pytest.mark.parametrize("groups", [EVEN, UNEVEN])
def test_the_interval_and_the_sets_keep_their_rates(groups):
    rng, held, covered = np.random.default_rng(0), [], []
    labels, probs = calibrated_model(np.arange(50_000), rng)
    label_probs = np.choose(labels, probs.T)
    for _ in range(300):
        labels, probs = calibrated_model(groups, rng)
        ends = [share_interval(probs.argmax(1) == labels, ids) for ids in (None, groups)]
        held.append([low <= 0.8 <= high for low, high in ends])
        least = calibration.conformal_threshold(labels, probs, 0.9, groups=groups)
        covered.append(np.mean(label_probs >= least))
    by_row, by_group = np.mean(held, axis=0)
    assert by_row < 0.7 < 0.95 <= by_group
    assert 0.9 <= np.mean(covered) < 0.93


def test_a_calibrated_model_is_not_called_miscalibrated_and_a_bad_one_is():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(20):
        labels, probs = calibrated_model(EVEN, rng)
        checks = [run_checks(labels, Stage.of(probs), "ab", ids) for ids in (None, EVEN)]
        alarms.append([each["status"] == "miscalibrated" for each in checks])
    assert np.sum(alarms, axis=0)[1] <= 1 < np.sum(alarms, axis=0)[0]
    too_sure = calibration.softmax(np.log(probs), 0.05)
    assert run_checks(labels, Stage.of(too_sure), "ab", EVEN)["status"] == "miscalibrated"


@quietly
def test_copies_tell_as_much_as_their_originals():
    y, logits = drawn_logits(60, 3)
    copies = np.repeat(np.arange(60), 8)
    once, copied = (
        calibration.evaluate_predictions(
            y[rows],
            logits[rows],
            from_logits=True,
            groups=rows,
            validation=(y[rows], logits[rows]),
            validation_groups=rows,
            coverage=0.8,
        ).metrics
        for rows in (np.arange(60), copies)
    )
    assert copied["groups"] == {"by": "group", "count": 60, "accuracy_among_look_alikes": None}
    assert "480 rows in 60 groups" in copied["verdict"]["headline"]
    assert copied["checks"]["after"]["ece_bound"] == pytest.approx(
        once["checks"]["after"]["ece_bound"], abs=0.01
    )
    for key in ("threshold", "interval"):
        assert copied["conformal"][key] == pytest.approx(once["conformal"][key])
    for key in ("accuracy", "balanced_accuracy"):
        assert copied["intervals"][key] == pytest.approx(once["intervals"][key])
    for key in ("nll", "signed_ece", "mean_confidence"):
        assert 0.9 < np.ptp(copied["intervals"][key]) / np.ptp(once["intervals"][key]) < 1.25
    assert copied["noise_floor"]["ece"] == pytest.approx(once["noise_floor"]["ece"], rel=0.1)
    probs = calibration.softmax(logits)
    assert (
        calibration.abstention_threshold(y[copies], probs[copies], 0.3, groups=copies)
        == calibration.abstention_threshold(y, probs, 0.3)
        < 1
    )
    bars = [
        plot_reliability(y[rows], probs[rows], 2, groups=rows).axes[0].collections[0].get_segments()
        for rows in (np.arange(60), copies)
    ]
    np.testing.assert_allclose(bars[0][-1], bars[1][-1])


def test_groups_without_a_mistake_count_once_each():
    exact = stats.binomtest(25, 25).proportion_ci()
    assert share_interval(np.ones(500, bool), EVEN) == pytest.approx((exact.low, exact.high))


@pytest.mark.parametrize("shared", [0.5, 1])
@pytest.mark.parametrize("groups", [np.repeat(np.arange(60), 10), UNEVEN])
def test_assurance_holds_where_the_error_is_just_too_high(groups, shared):
    rng, answered = np.random.default_rng(0), []
    for _ in range(400):
        answers = 0.5 + uniforms(groups, rng, shared) / 2, uniforms(groups, rng, shared) > 0.105
        records = [ErrorRecord.of(answers, ids, None) for ids in (None, groups)]
        answered.append([each.least_confidence(0.1, 0.95) is not None for each in records])
    by_row, by_group = np.mean(answered, axis=0)
    assert by_group <= 0.05 < by_row


@pytest.mark.parametrize("wrong_in_500", [0, 10])
def test_too_few_groups_abstain_and_as_many_as_it_names_do_not(wrong_in_500):
    def least(groups):
        rows = np.arange(20 * groups)
        answers = np.full(len(rows), 0.9), rows % 500 >= wrong_in_500
        held_out = HeldOutScores(unseen_answers=answers, groups=rows // 20)
        return least_confidence(held_out, Policy(max_error=0.05, assurance=0.95))

    with pytest.warns(CalibrationWarning, match="500 held-out rows in 25 groups") as given:
        assert least(25) == np.inf
    needed = int(re.search(r"about (\d+) groups", str(given[0].message))[1])
    assert least(needed) == 0
    with pytest.warns(CalibrationWarning):
        assert least(needed // 2) == np.inf


def test_a_class_of_too_few_groups_is_in_every_set():
    labels, probs = (EVEN < 2) * 1, np.random.default_rng(0).random(25)[EVEN]
    rows = HeldOutScores(probs, labels=labels, class_names="ab", groups=EVEN)
    with pytest.warns(CalibrationWarning, match="9 held-out groups.*'b' has 2"):
        rule = Rule.fit(rows, Policy(coverage=0.9, per_class=True))
    assert rule.decisions["set"].least_probability[1] == 0


@pytest.mark.parametrize(("count", "expected"), [(1, 5), (3, 3), (40, 5)])
def test_folds_keep_groups_whole_unless_there_is_only_one(count, expected):
    groups = 1000 * (np.arange(400) % count) - 7
    masks = deal_folds(np.arange(400) % 2, groups)
    assert len(masks) == expected
    assert (np.sum(masks, axis=0) == 1).all()
    assert count == 1 or sum(len(set(groups[mask])) for mask in masks) == count


def test_the_luck_of_a_few_copied_rows_chooses_no_calibrator():
    copies, methods = np.repeat(np.arange(30), 20), []
    for seed in range(3):
        y, logits = drawn_logits(30, 3, seed, overconfidence=1)
        for method in ("auto", None):
            fits = [
                calibration.fit_calibrator(y[copies], logits[copies], method, groups=ids)
                for ids in (None, copies)
            ]
            methods.append([fit.method != "temperature" for fit in fits])
    by_row, by_group = np.sum(methods, axis=0)
    assert by_group == 0 < by_row


def test_a_class_that_is_off_at_each_of_a_few_sites_gets_its_bias():
    y, odds = weighted_model(5000)
    fitted = calibration.fit_calibrator(y, odds, None, groups=np.arange(5000) % 5)
    assert fitted.method == "temperature-bias"


def test_a_class_of_one_scene_is_a_finding():
    rows = Predictions.of(*drawn_logits(100, 2), groups=np.arange(100) // 4)
    result = calibrate_and_score(rows, None, groups={"by": "scenes", "single_scene_classes": ["1"]})
    (found,) = (each for each in result.verdict.findings if each.kind == "single_scene")
    assert "'1' shows only one scene" in found.text
    assert result.metrics["groups"]["by"] == "scenes"


def test_a_temperature_that_helps_on_other_groups_is_kept():
    y, logits = drawn_logits(80, 3, overconfidence=1.5)
    copies = np.repeat(np.arange(80), 10)
    y, logits = y[copies], logits[copies]
    assert calibration.nll(y, calibration.cross_fit(y, logits, groups=copies)) < calibration.nll(
        y, logits, from_logits=True
    )
    assert calibration.fit_calibrator(y, logits, "auto", groups=copies).temperature > 1.2
