from .calibrated_classifier import CalibratedClassifier
from .exporting import export
from .model_evaluation import evaluate
from .post_hoc import calibrate

__all__ = ["CalibratedClassifier", "calibrate", "evaluate", "export"]
