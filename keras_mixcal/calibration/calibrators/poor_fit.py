"""Warns where a calibrator that a caller has asked for cannot do its job."""

import warnings
from collections.abc import Sequence

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.checks import classes_off
from keras_mixcal.errors import CalibrationWarning, some_of


def warn_of_poor_fit(
    fitted: Calibrator,
    method: str | None,
    labels: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    class_names: Sequence[str] | None,
) -> None:
    """Warn of logits that look like probabilities, or of classes that a temperature leaves off."""
    inputs.warn_if_probabilities(logits, stacklevel=4)
    if method != "temperature" or inputs.look_like_probabilities(logits):
        return
    off = classes_off(labels, fitted(logits), weights, groups)
    if off.size:
        names = inputs.class_names_or_numbers(class_names, logits.shape[1])
        warnings.warn(
            f"A temperature leaves classes miscalibrated: {some_of(repr(names[k]) for k in off)}. "
            "Take the calibrator 'temperature-bias', which has a bias for each class.",
            CalibrationWarning,
            stacklevel=3,  # the user's call
        )
