"""A model's rules are fitted once, are never stale, and serve several threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.decisions.scorer import MOST_RULES
from support import drawn_logits, logits_passer

LABELS, LOGITS = drawn_logits(400, 3)
NEW = drawn_logits(40, 3, seed=1)[1]


def calibrated():
    return mixcal.calibrate(
        logits_passer(3), LOGITS, LABELS, from_logits=True, class_names="abc", groups="none"
    )


@pytest.fixture(scope="module")
def model():
    return calibrated()


@pytest.fixture
def fitted(monkeypatch):
    """The policy of each rule that is fitted."""
    policies, fit = [], Rule.fit

    def counting(rows, policy, new=None):
        policies.append(policy)
        return fit(rows, policy, new)

    monkeypatch.setattr(Rule, "fit", counting)
    return policies


def test_a_rule_is_fitted_once_and_only_the_latest_are_kept(model, fitted):
    model.predict_sets(NEW, 0.77)
    for step in range(MOST_RULES):
        model.decide(NEW, coverage=0.77)
        model.decide(NEW, min_confidence=0.5 + step / 100)
    assert len(fitted) == 1 + MOST_RULES
    model.decide(NEW, min_confidence=0.5)
    assert len(fitted) == 2 + MOST_RULES


def test_estimated_shares_are_those_of_each_call(model):
    for k in (0, 2):
        rows = LOGITS[k == LABELS][:60]
        adapted = model.decide(rows, class_shares="auto").probabilities
        assert adapted[:, k].mean() > model.decide(rows).probabilities[:, k].mean() + 0.1


def test_tables_count_by_their_content_and_their_names(model, fitted):
    pandas = pytest.importorskip("pandas")
    costs = 1 - np.eye(3)
    assert set(model.decide(NEW, costs=costs).classes) == {"a", "b", "c"}
    costs[:, 1] = 0
    frame = pandas.DataFrame(costs, list("abc"), list("abc"))[list("bca")]
    for table in (costs, frame, frame.reset_index(), frame.to_dict("index")):
        assert set(model.decide(NEW, costs=table).classes) == {"b"}
    assert len(fitted) == 2
    expected = model.decide(NEW, class_shares=[1, 2, 7]).probabilities
    shares = {"c": 7, "a": 1, "b": 2}
    for table in (shares, pandas.DataFrame([shares]), pandas.DataFrame(shares.items())):
        np.testing.assert_array_equal(model.decide(NEW, class_shares=table).probabilities, expected)
    assert len(fitted) == 3


def test_a_changed_model_gets_new_rules_and_a_dropped_one_is_freed():
    model = calibrated()
    before = model.decide(NEW, coverage=0.8)
    assert before.unknown is not None
    assert not before.sets.all()
    model.label_probs *= 0
    assert model.predict_sets(NEW, 0.8).all()
    model.known = None
    assert model.decide(NEW, coverage=0.8).unknown is None
    scorer = weakref.ref(model.scorer())
    del model
    gc.collect()
    gc.collect()
    assert scorer() is None


def test_threads_get_the_answers_of_one_thread_from_one_rule(model, fitted):
    def answers(of, start):
        rows = LOGITS[start : start + (70 if start in (0, 3) else 5)]  # in batches, or as one
        return of.decide(rows, coverage=0.83, max_error=0.3)

    shared = calibrated()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(answers, [shared] * 16, range(16)))
    assert fitted == [Policy(0.83, max_error=0.3)]
    for start, decisions in enumerate(together):
        np.testing.assert_equal(vars(decisions), vars(answers(model, start)))
