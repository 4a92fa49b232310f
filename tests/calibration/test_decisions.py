"""Sets for each class, the guarantee on the error rate, and costs."""

import re

import numpy as np
import pytest

from keras_mixcal import CalibrationWarning, InputError
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs

GRID = np.linspace(0.5, 1, 2001)[:-1]
ERRORS = {
    "falling": 1 - GRID,
    "flat, just too high": np.full(len(GRID), 0.105),
    "rising": 0.02 + 0.4 * (GRID - 0.5),
    "wavy": 0.105 + 0.05 * np.sin(40 * GRID),
}


def least(confidence, correct, **asked):
    rows = HeldOutScores(confidence, (confidence, correct), None, (confidence, correct))
    return Rule.fit(rows, Policy(**asked)).decisions["abstain"].threshold


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize("shape", ERRORS)
def test_assurance_holds_over_resampled_rows_however_the_error_runs(shape):
    rng, error, broken = np.random.default_rng(0), ERRORS[shape], {None: 0, 0.95: 0}
    answered = []
    for _ in range(400):
        drawn = rng.integers(len(GRID), size=1000)
        correct = rng.random(1000) > error[drawn]
        for assurance in broken:
            kept = least(GRID[drawn], correct, max_error=0.1, assurance=assurance) <= GRID
            broken[assurance] += kept.any() and error[kept].mean() > 0.1
        answered.append(kept.mean())
    assert broken[0.95] <= 0.05 * 400
    if shape == "falling":  # where the truth allows 40%
        assert np.mean(answered) > 0.15
    if shape.startswith("flat"):  # which is why the plain margin is no guarantee
        assert broken[None] > 0.1 * 400


@pytest.mark.parametrize("assurance", [None, 0.95])
def test_the_lowest_rate_that_it_names_can_be_had_and_none_below(assurance):
    confidence, correct = np.linspace(0.5, 0.99, 80), np.arange(80) % 9 > 0
    with pytest.warns(CalibrationWarning, match="Every row abstains") as given:
        assert least(confidence, correct, max_error=0.05, assurance=assurance) == np.inf
    rate = float(re.search(r"max_error=([\d.]+)", str(given[0].message))[1])
    assert least(confidence, correct, max_error=rate, assurance=assurance) < 1
    with pytest.warns(CalibrationWarning):
        assert least(confidence, correct, max_error=rate - 0.001, assurance=assurance) == np.inf


def test_under_a_least_confidence_only_the_rows_above_it_vouch_for_the_rate():
    confidence, correct = np.repeat([0.6, 0.9], [900, 100]), np.arange(1000) < 980
    assert least(confidence, correct, max_error=0.05) == 0
    with pytest.warns(CalibrationWarning, match="on the 100 held-out rows"):
        assert least(confidence, correct, max_error=0.05, min_confidence=0.8) == np.inf


def test_a_row_at_the_least_confidence_is_answered():
    probs = np.array([[0.8, 0.2], [0.79, 0.21]])
    rule = Rule.fit(HeldOutScores(), Policy(min_confidence=0.8))
    assert rule.decide(ModelOutputs(probs, probs)).abstain.tolist() == [False, True]


def test_each_class_has_its_own_threshold_and_one_of_few_rows_is_in_every_set():
    probs, labels = np.array([0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.1, 0.5]), np.arange(9) // 4
    rows = HeldOutScores(probs, labels=labels, class_names=["a", "b", "rare"])
    with pytest.warns(CalibrationWarning, match="'rare' has 1"):
        rule = Rule.fit(rows, Policy(coverage=0.6, per_class=True))
    assert rule.decisions["set"].least_probability == [0.7, 0.2, 0.0]


def test_only_an_empty_set_gets_the_likeliest_calibrated_class():
    rule = Rule.fit(HeldOutScores(np.full(20, 0.8)), Policy(coverage=0.9, non_empty=True))
    sets = rule.decide(
        ModelOutputs(np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([[0.4, 0.6]] * 2))
    ).sets
    assert sets.tolist() == [[True, False], [False, True]]


def test_a_row_of_the_costs_is_the_true_class_and_a_tie_goes_to_the_first():
    rule = Rule.fit(HeldOutScores(class_names="ab"), Policy(costs=[[0, 1], [9, 0]]))
    probs = np.array([[0.95, 0.05], [0.9, 0.1], [0.85, 0.15]])
    assert rule.decide(ModelOutputs(probs, probs)).labels.tolist() == [0, 0, 1]


def test_a_data_frame_of_costs_is_matched_by_its_names():
    pandas, rows = pytest.importorskip("pandas"), HeldOutScores(class_names="ab")
    table = pandas.DataFrame([[9, 0], [0, 1]], index=["b", "a"], columns=["a", "b"])
    assert Rule.fit(rows, Policy(costs=table)).decisions["decision"].costs == [[0, 1], [9, 0]]
    with pytest.raises(InputError, match=r"no row for 'b'.*unknown class 'c'"):
        Rule.fit(rows, Policy(costs=table.rename(index={"b": "c"})))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"per_class": True}, "Pass `coverage` too"),
        ({"assurance": 0.9}, "Pass `max_error` too"),
        ({"min_confidence": 80}, "between 0 and 1"),
        ({"costs": [[0, 1, 1]] * 2}, "each of the 2 classes"),
        ({"costs": [[0, np.nan]] * 2}, "NaN"),
        ({"coverage": 0.9}, "need held-out rows"),
        ({"max_error": 0.1}, "need held-out rows"),
    ],
)
def test_what_cannot_be_decided_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        Rule.fit(HeldOutScores(class_names="ab"), Policy(**asked))
