"""Train Keras classifiers whose confidence can be trusted.

Importing the package registers its classes with `keras.saving.load_model`.
"""

from keras_mixcal import (
    calibration,
    callbacks,
    data,
    inference,
    layers,
    metrics,
    models,
    reporting,
    robustness,
    training,
)
from keras_mixcal.errors import (
    CalibrationWarning,
    ExportError,
    InputError,
    MaskedGradientWarning,
    NonFiniteLossError,
)
from keras_mixcal.serving import CalibratedClassifier, calibrate, evaluate, export
from keras_mixcal.training import (
    LambdaMixupTraining,
    ManifoldMixupTraining,
    MixupInferenceTraining,
    MixupTraining,
    PlainTraining,
    RegMixupTraining,
)
from keras_mixcal.version import __version__

__all__ = [
    "CalibratedClassifier",
    "CalibrationWarning",
    "ExportError",
    "InputError",
    "LambdaMixupTraining",
    "ManifoldMixupTraining",
    "MaskedGradientWarning",
    "MixupInferenceTraining",
    "MixupTraining",
    "NonFiniteLossError",
    "PlainTraining",
    "RegMixupTraining",
    "__version__",
    "calibrate",
    "calibration",
    "callbacks",
    "data",
    "evaluate",
    "export",
    "inference",
    "layers",
    "metrics",
    "models",
    "reporting",
    "robustness",
    "training",
]
