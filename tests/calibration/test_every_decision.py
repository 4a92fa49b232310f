"""What each row of `DECISIONS` must do. A new one needs only an entry in `PROMISES`."""

import json

import numpy as np
import pytest

from keras_mixcal import InputError, calibration
from keras_mixcal.calibration.decisions.decision import HeldOutScores
from keras_mixcal.calibration.decisions.rule import DECISIONS, Rule
from support import drawn_logits

# What to ask for, and the rate that its answers then have on new rows.
PROMISES = {
    "coverage": (0.9, lambda sets, labels, probs: sets[range(len(labels)), labels].mean()),
    "max_error": (
        0.1,
        lambda abstains, labels, probs: (probs.argmax(1) != labels)[~abstains].mean(),
    ),
}
each_decision = pytest.mark.parametrize("setting", DECISIONS)


def rows(seed):
    labels, logits = drawn_logits(20_000, 4, seed)
    return labels, calibration.softmax(logits), calibration.softmax(logits, 2)


def fitted(setting):
    labels, raw, calibrated = rows(0)
    answers = calibrated.max(axis=1), calibrated.argmax(axis=1) == labels
    held_out = HeldOutScores(raw[range(len(labels)), labels], answers)
    return Rule.fit(held_out, **dict.fromkeys(DECISIONS) | {setting: PROMISES[setting][0]})


@each_decision
def test_it_keeps_its_promise_on_new_rows(setting):
    (asked, rate), (labels, raw, calibrated) = PROMISES[setting], rows(1)
    (answers,) = fitted(setting)(raw, calibrated).values()
    assert rate(answers, labels, calibrated) == pytest.approx(asked, abs=0.015)


@each_decision
def test_saved_as_json_it_answers_alike_and_each_row_for_itself(setting):
    rule, (_, raw, calibrated) = fitted(setting), rows(1)
    reloaded = Rule.from_config(json.loads(json.dumps(rule.get_config())))
    output = DECISIONS[setting].output
    expected = rule(raw, calibrated)[output][:50]
    np.testing.assert_array_equal(reloaded(raw[:50], calibrated[:50])[output], expected)


@each_decision
def test_it_is_refused_without_held_out_rows(setting):
    with pytest.raises(InputError, match="need held-out rows"):
        Rule.fit(HeldOutScores(), **{setting: PROMISES[setting][0]})
