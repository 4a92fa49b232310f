from .calibrated_classifier import CalibratedClassifier as CalibratedClassifier
from .exporting import export as export
from .post_hoc import calibrate as calibrate
from .post_hoc import evaluate as evaluate
