"""The mathematics of calibration, on NumPy arrays.

Its modules import `scipy` alone, which loads each part on first use, so reading a table is quick.
"""

from keras_mixcal.calibration.calibration_errors import (
    ace,
    classwise_ece,
    ece,
    mce,
    reliability,
    signed_ece,
    smooth_ece,
)
from keras_mixcal.calibration.calibrators.calibrator import CALIBRATORS, Calibrator
from keras_mixcal.calibration.calibrators.fitting import cross_fit, fit_calibrator
from keras_mixcal.calibration.calibrators.temperature import fit_temperature
from keras_mixcal.calibration.decisions.abstention import abstention_threshold, aurc, risk_coverage
from keras_mixcal.calibration.decisions.sets import conformal_threshold, prediction_sets
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.measures import (
    accuracy,
    balanced_accuracy,
    brier,
    mean_confidence,
    nll,
    softmax,
)
from keras_mixcal.calibration.sampling_noise import bootstrap_interval, exact_interval, noise_floor
from keras_mixcal.calibration.scoring import evaluate_predictions

__all__ = [
    "CALIBRATORS",
    "Calibrator",
    "Evaluation",
    "abstention_threshold",
    "accuracy",
    "ace",
    "aurc",
    "balanced_accuracy",
    "bootstrap_interval",
    "brier",
    "classwise_ece",
    "conformal_threshold",
    "cross_fit",
    "ece",
    "evaluate_predictions",
    "exact_interval",
    "fit_calibrator",
    "fit_temperature",
    "mce",
    "mean_confidence",
    "nll",
    "noise_floor",
    "prediction_sets",
    "reliability",
    "risk_coverage",
    "signed_ece",
    "smooth_ece",
    "softmax",
]
