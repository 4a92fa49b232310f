"""Evaluation during `fit`."""

from keras_mixcal.callbacks.calibration_logger import CalibrationLogger
from keras_mixcal.callbacks.robustness_loggers import AttackLogger, CorruptionLogger

__all__ = ["AttackLogger", "CalibrationLogger", "CorruptionLogger"]
