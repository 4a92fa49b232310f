"""What each row of `DECISIONS` must do. A new one needs only an entry in `PROMISES`."""

import functools
import json

import keras
import numpy as np
import pytest

from keras_mixcal import calibration
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import DECISIONS, Rule
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from support import drawn_logits

COSTS = np.array([[0, 1, 1, 1], [5, 0, 5, 5], [1, 1, 0, 1], [1, 2, 1, 0.0]])
# What to ask for, and by how much its answers miss their promise on new rows.
PROMISES = {
    "set": (
        Policy(coverage=0.9, per_class=True, non_empty=True),
        lambda sets, labels, probs: sets[labels == 2, 2].mean() - 0.9,
    ),
    "abstain": (
        Policy(max_error=0.1),
        lambda abstains, labels, probs: (probs.argmax(1) != labels)[~abstains].mean() - 0.1,
    ),
    "decision": (
        Policy(costs=COSTS),
        lambda chosen, labels, probs: COSTS[labels, chosen].mean() - (probs @ COSTS).min(1).mean(),
    ),
    "unknown": (Policy(unknown_rate=0.05), lambda flagged, labels, probs: flagged.mean() - 0.05),
}
each_decision = pytest.mark.parametrize("output", DECISIONS)


def rows(seed):
    labels, logits = drawn_logits(20_000, 4, seed)
    return labels, calibration.softmax(logits), calibration.softmax(logits, 2)


@functools.cache
def known():
    return KnownData.fit(*rows(0))


def fitted(output):
    labels, raw, calibrated = rows(0)
    answers = calibrated.max(axis=1), calibrated.argmax(axis=1) == labels
    label_probs = raw[range(len(labels)), labels]
    held_out = HeldOutScores(label_probs, answers, labels, class_names="abcd", known=known())
    return Rule.fit(held_out, PROMISES[output][0])


@each_decision
def test_it_keeps_its_promise_on_new_rows(output):
    labels, raw, calibrated = rows(1)
    answers = fitted(output)(ModelOutputs.of(raw, calibrated, known()))[output]
    assert PROMISES[output][1](answers, labels, calibrated) == pytest.approx(0, abs=0.015)


@each_decision
def test_saved_as_json_it_answers_alike_and_each_row_for_itself(output):
    rule, (_, raw, calibrated) = fitted(output), rows(1)
    numbers = json.loads(json.dumps(rule.get_config(), allow_nan=False))
    reloaded = Rule({output: DECISIONS[output](**numbers[output])})
    expected = rule(ModelOutputs.of(raw, calibrated, known()))[output][:50]
    np.testing.assert_array_equal(
        reloaded(ModelOutputs.of(raw[:50], calibrated[:50], known()))[output], expected
    )


@each_decision
def test_in_float32_tensors_it_answers_alike_even_at_its_thresholds(output):
    rule, (_, *stages) = fitted(output), rows(0)
    tensors = (keras.ops.convert_to_tensor(probs, "float32") for probs in stages)
    found = rule(ModelOutputs.of(*tensors, known(), ops=keras.ops), keras.ops)[output]
    np.testing.assert_array_equal(
        keras.ops.convert_to_numpy(found), rule(ModelOutputs.of(*stages, known()))[output]
    )
