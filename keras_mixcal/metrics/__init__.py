"""Streaming Keras metrics. They stay on the device and compile under XLA."""

from keras_mixcal.metrics.area_under_risk_coverage import AreaUnderRiskCoverage
from keras_mixcal.metrics.calibration_errors import (
    AverageCalibrationError,
    ClasswiseCalibrationError,
    ExpectedCalibrationError,
    MaximumCalibrationError,
    SmoothCalibrationError,
)
from keras_mixcal.metrics.robust_accuracy import RobustAccuracy
from keras_mixcal.metrics.scores import (
    BrierScore,
    MeanConfidence,
    NegativeLogLikelihood,
    SignedCalibrationError,
)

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
