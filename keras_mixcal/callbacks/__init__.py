"""Evaluation during `fit`."""

from keras_mixcal.callbacks.attack_logger import AttackLogger
from keras_mixcal.callbacks.calibration_logger import CalibrationLogger
from keras_mixcal.callbacks.corruption_logger import CorruptionLogger

__all__ = ["AttackLogger", "CalibrationLogger", "CorruptionLogger"]
