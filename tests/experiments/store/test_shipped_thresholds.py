"""A folder names the thresholds that `predict` uses, also where its figures are cross-fitted."""

import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.calibration import scoring
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.experiments import store
from keras_mixcal.serving.calibrated_classifier import held_out_scores
from keras_mixcal.serving.finishing import HeldOut, finish
from support import ROOT, drawn_logits, logits_passer

POLICY = Policy(coverage=0.9, max_error=0.15)


def test_a_cross_fitted_folder_names_the_thresholds_of_its_calibrator_or_its_model(tmp_path):
    labels, logits = drawn_logits(500, 3)
    rows = Predictions.of(labels, logits, groups=np.arange(500) // 2)
    evaluation = scoring.calibrate_and_score(rows, None, policy=POLICY, groups={"by": "site"})
    store.predictions.write(tmp_path, evaluation)
    store.json_file.write(tmp_path / store.evidence.METRICS, evaluation.metrics)
    store.config.write(tmp_path, {})

    def require_named(held_out, metrics):
        shipped = Rule.fit(held_out, POLICY).decisions
        assert metrics["conformal"]["threshold"] == shipped["set"].least_probability
        assert metrics["decisions"]["abstain"]["least_confidence"] == shipped["abstain"].threshold
        assert (metrics["groups"]["by"], metrics["groups"]["count"]) == ("site", 250)

    require_named(store.calibration.SavedCalibration(tmp_path).held_out(POLICY), evaluation.metrics)
    # A run's model keeps the scores of its one head, and each fold was scored by its own choice.
    other = Predictions.of(labels, logits / 3, groups=rows.groups)
    model, _ = finish(logits_passer(3), HeldOut(other), None)
    store.model.write(tmp_path, model)
    require_named(
        held_out_scores(model), store.evidence.rescore(tmp_path, lambda _: POLICY).metrics
    )


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
def test_a_stored_model_takes_from_its_folder_what_other_class_shares_need():
    run = ROOT / "tests/fixtures/format-1/vectors-run"
    model = store.model.read(run)
    asked = Policy(max_error=0.3, class_shares=np.ones(len(model.class_names)))
    with pytest.raises(InputError, match=r"`max_error` with `class_shares`.*run's folder"):
        Rule.fit(held_out_scores(model), asked)
    store.model.complete(run, model, asked)
    assert Rule.fit(held_out_scores(model), asked).decisions["abstain"].threshold < 1
