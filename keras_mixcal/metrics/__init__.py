"""Streaming Keras metrics of calibration. They stay on the device and compile under XLA."""

from keras_mixcal.metrics.brier_score import BrierScore
from keras_mixcal.metrics.expected_calibration_error import ExpectedCalibrationError
from keras_mixcal.metrics.negative_log_likelihood import NegativeLogLikelihood

__all__ = ["BrierScore", "ExpectedCalibrationError", "NegativeLogLikelihood"]
