"""Turns a trained model into one that is ready to use."""

from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.exporting import export
from keras_mixcal.serving.model_evaluation import evaluate
from keras_mixcal.serving.post_hoc import calibrate

__all__ = ["CalibratedClassifier", "calibrate", "evaluate", "export"]
