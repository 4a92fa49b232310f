"""Evaluation during `fit`."""

from keras_mixcal.callbacks.calibration_logger import CalibrationLogger

__all__ = ["CalibrationLogger"]
