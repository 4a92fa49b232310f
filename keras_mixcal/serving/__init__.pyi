from .calibrated_classifier import CalibratedClassifier
from .exporting import export
from .post_hoc import calibrate, evaluate

__all__ = ["CalibratedClassifier", "calibrate", "evaluate", "export"]
