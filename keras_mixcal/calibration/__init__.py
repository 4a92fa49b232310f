"""The mathematics of calibration, on NumPy arrays."""

from keras_mixcal.calibration.measures import accuracy, brier, ece, nll, softmax
from keras_mixcal.calibration.temperature import fit_temperature

__all__ = ["accuracy", "brier", "ece", "fit_temperature", "nll", "softmax"]
