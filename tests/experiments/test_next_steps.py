"""No next step repeats what was done."""

from pathlib import Path

import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.scoring import calibrate_and_score
from keras_mixcal.experiments import next_steps, store
from support import drawn_logits, logits_passer, reloaded, weighted_model

pytestmark = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
FIT = "mixcal-cli fit 'my rows.npz' --method erm --calibrator {} --seed 0"
CALIBRATE = "mixcal-cli calibrate scores.csv --method {} --coverage 0.9"


def commands_of(evaluation):
    return {each.kind: each.next_step.partition(": ")[2] for each in evaluation.verdict.findings}


@pytest.mark.parametrize("method", ["auto", "temperature-bias"])
def test_a_calibrator_that_had_no_mistake_to_learn_from_is_not_advised_again(method, tmp_path):
    test = Predictions.of(*weighted_model(400))
    validation = Predictions.of(test.logits.argmax(axis=1), test.logits)
    result = calibrate_and_score(test, validation, method=method)
    fit, calibrate = FIT.format(method), CALIBRATE.format(method)
    store.config.write(tmp_path, {"command": fit, "recipe": {}, "data": {"source": "my rows.npz"}})
    for commands, expected in (
        (next_steps.after_fit(fit, tmp_path), fit.replace("'my rows.npz'", "MORE-DATA")),
        (
            next_steps.after_evaluate("mixcal-cli evaluate run", tmp_path, None),
            fit.replace("'my rows.npz'", "MORE-DATA"),
        ),
        (
            next_steps.after_calibrate(calibrate, Path("scores.csv"), None),
            calibrate.replace("scores.csv", "MORE-SCORES"),
        ),
    ):
        found = commands_of(result.with_commands(commands))
        assert found["class_share"] == found["few_mistakes"] == expected


@pytest.mark.parametrize(("method", "is_advised"), [("auto", False), ("temperature", True)])
def test_a_saved_model_remembers_that_every_calibrator_was_tried(method, is_advised, tmp_path):
    model = mixcal.calibrate(logits_passer(3), *drawn_logits(300, 3, 0, 4)[::-1], method=method)
    result = mixcal.evaluate(reloaded(model, tmp_path), *drawn_logits(300, 3, 1, 1)[::-1])
    assert ("'auto'" in commands_of(result)["calibrator_harms"]) == is_advised


@pytest.mark.parametrize("per_class", [False, True])
def test_sets_for_each_class_are_advised_only_where_they_were_not_asked_for(per_class):
    rows = Predictions.of(np.arange(100) < 10, np.tile([2.0, 0], (100, 1)))
    result = calibrate_and_score(rows, None, policy=Policy(0.9, per_class))
    assert ("per_class" in commands_of(result)["never_predicted"]) != per_class
