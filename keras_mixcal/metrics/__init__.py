"""Streaming Keras metrics. They stay on the device and compile under XLA."""

from keras_mixcal.metrics.area_under_risk_coverage import AreaUnderRiskCoverage
from keras_mixcal.metrics.average_calibration_error import AverageCalibrationError
from keras_mixcal.metrics.brier_score import BrierScore
from keras_mixcal.metrics.classwise_calibration_error import ClasswiseCalibrationError
from keras_mixcal.metrics.expected_calibration_error import ExpectedCalibrationError
from keras_mixcal.metrics.maximum_calibration_error import MaximumCalibrationError
from keras_mixcal.metrics.mean_confidence import MeanConfidence
from keras_mixcal.metrics.negative_log_likelihood import NegativeLogLikelihood
from keras_mixcal.metrics.robust_accuracy import RobustAccuracy
from keras_mixcal.metrics.signed_calibration_error import SignedCalibrationError
from keras_mixcal.metrics.smooth_calibration_error import SmoothCalibrationError

__all__ = [
    "AreaUnderRiskCoverage",
    "AverageCalibrationError",
    "BrierScore",
    "ClasswiseCalibrationError",
    "ExpectedCalibrationError",
    "MaximumCalibrationError",
    "MeanConfidence",
    "NegativeLogLikelihood",
    "RobustAccuracy",
    "SignedCalibrationError",
    "SmoothCalibrationError",
]
