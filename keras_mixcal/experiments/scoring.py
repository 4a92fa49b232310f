"""The figures of `metrics.json`."""

import warnings

import numpy as np

from keras_mixcal import calibration
from keras_mixcal.errors import CalibrationWarning

NUM_BINS = 15


def score_logits(labels: np.ndarray, logits: np.ndarray, temperature: float) -> dict[str, float]:
    """Score test logits as they are, and with a temperature that was fitted on other rows.

    `optimal_ece` fits the temperature on these very rows, so it is a bound and never a result.
    """
    raw, calibrated = calibration.softmax(logits), calibration.softmax(logits, temperature)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CalibrationWarning)  # they speak of the validation rows
        best = calibration.fit_temperature(labels, logits, "ece", num_bins=NUM_BINS)
    ece, calibrated_ece, best_ece = (
        calibration.ece(labels, probs, NUM_BINS)
        for probs in (raw, calibrated, calibration.softmax(logits, best))
    )
    return {
        "accuracy": calibration.accuracy(labels, raw),
        "nll": calibration.nll(labels, raw),
        "brier": calibration.brier(labels, raw),
        "ece": ece,
        "ece_mass": calibration.ece(labels, raw, NUM_BINS, "mass"),
        "calibrated_ece": calibrated_ece,
        "calibrated_nll": calibration.nll(labels, calibrated),
        "optimal_ece": min(best_ece, calibrated_ece, ece),
    }
