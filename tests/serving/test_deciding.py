"""What `decide` makes of other class shares, groups, tables and inputs that are not finite."""

import keras
import numpy as np
import pytest

from keras_mixcal import InputError, calibration
from keras_mixcal.calibration.decisions.abstention import Abstention
from keras_mixcal.calibration.decisions.decision import Likeliest, Policy
from keras_mixcal.calibration.decisions.held_out import scores_of
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.decisions.sets import Sets
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.serving.calibrated_classifier import held_out_scores
from keras_mixcal.serving.finishing import HeldOut, finish
from support import drawn_logits, logits_passer, reloaded, to_numpy


def drawn(rows, share, seed):
    """Return labels with this share of class 1, and the true logits where it has a tenth."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < share) * 1
    odds = 2 * (rng.normal(size=rows) + 2 * labels - 1) + np.log(1 / 9)
    return labels, np.c_[np.zeros(rows), odds]


def passer(labels, logits, weights=None, groups=None, **record):
    held_out = HeldOut(Predictions.of(labels, logits, groups=groups), weights=weights)
    return finish(logits_passer(logits.shape[1]), held_out, None, **record)[0]


def decided(model, logits, **asked):
    return model.decide(logits, batch_size=len(logits), **asked)


@pytest.mark.parametrize("is_balanced", [False, True])
def test_sets_and_abstention_keep_their_promise_under_other_class_shares(is_balanced, tmp_path):
    labels, logits = drawn(10_000, 0.1, 0)
    weights = (0.5 * len(labels) / np.bincount(labels))[labels] if is_balanced else None
    model = reloaded(passer(labels, logits, weights), tmp_path)
    labels, logits = drawn(20_000, 0.5, 1)
    found = decided(model, logits, coverage=0.9, max_error=0.04, class_shares=[0.5, 0.5])
    assert found.sets[range(len(labels)), labels].mean() == pytest.approx(0.9, abs=0.02)
    assert 0.025 < (found.labels != labels)[~found.abstain].mean() < 0.045
    _, logits = drawn(20_000, 0.1, 2)
    for shares in ([0.9, 0.1], "auto"):
        found = decided(model, logits, class_shares=shares)
        assert found.probabilities[:, 1].mean() == pytest.approx(0.1, abs=0.01)


def test_of_many_classes_little_is_kept_and_the_rest_is_shared():
    probs = calibration.softmax(drawn_logits(5000, 400)[1])
    text = Likeliest.of(probs).as_text()
    kept = Likeliest.from_text(text).dense(400)
    assert len(text) < 1_600_000
    np.testing.assert_allclose(kept.max(axis=1), probs.max(axis=1), rtol=1e-6)
    np.testing.assert_allclose(kept.sum(axis=1), 1, rtol=1e-5)


def test_a_saved_model_still_counts_groups(tmp_path):
    labels, logits = drawn(600, 0.1, 0)
    copies, policy = np.repeat(np.arange(600), 5), Policy(coverage=0.9, max_error=0.03)
    model = reloaded(passer(labels[copies], logits[copies], groups=copies), tmp_path)
    calibrator = calibration.Calibrator("temperature", {"temperature": model.temperature})
    originals = scores_of(Predictions.of(labels, logits), calibrator, "ab")
    assert Rule.fit(held_out_scores(model), policy) == Rule.fit(originals, policy)


def test_a_table_is_matched_by_the_names_of_its_columns():
    labels, logits = drawn_logits(200, 3)
    model = passer(labels, logits, column_names=["a", "b", "c"])
    frame = (
        pytest.importorskip("pandas")
        .DataFrame(logits, columns=["a", "b", "c"])
        .assign(note="x")[["c", "note", "a", "b"]]
    )
    np.testing.assert_array_equal(model.predict_sets(frame), model.predict_sets(logits))
    expected = model.predict_on_batch(logits)
    for found in (model.predict(frame, verbose=0), model.predict_on_batch(frame), model(frame)):
        np.testing.assert_allclose(to_numpy(found), expected, atol=1e-6)
    with pytest.raises(InputError, match="lacks the column 'b'"):
        model.decide(frame.drop(columns="b"))


def test_an_input_that_is_not_finite_is_refused_though_the_network_swallows_it():
    labels, logits = drawn_logits(100, 3)
    x = keras.Input((3,))
    base = keras.Model(x, keras.ops.where(x > 0, keras.ops.minimum(x, 9), 0.0))
    model, _ = finish(base, HeldOut(Predictions.of(labels, logits)), None)
    for value in (np.nan, np.inf, -np.inf):
        logits[7, 1] = value
        for given in (logits, keras.ops.convert_to_tensor(logits, "float32")):
            with pytest.raises(InputError, match="first in row 7"):
                model.predict_sets(given)


@pytest.mark.parametrize("ops", [np, keras.ops])
def test_probabilities_that_are_not_numbers_abstain_with_every_class(ops):
    rule = Rule({"set": Sets(0.5), "abstain": Abstention(0.0)})
    probs = ops.array([[0.9, 0.1], [np.nan, np.nan], [0.9, np.nan]], dtype="float32")
    answers = rule(ModelOutputs(probs, probs), ops)
    assert to_numpy(answers["set"]).tolist() == [[True, False], [True, True], [True, True]]
    assert to_numpy(answers["abstain"]).tolist() == [False, True, True]
