"""Wrappers that change what `fit` does, and the pieces that the papers' recipes need."""

from keras_mixcal.training.baselines import ManifoldMixupTraining, PlainTraining, RegMixupTraining
from keras_mixcal.training.batch_norm_refresh import refresh_batch_norm
from keras_mixcal.training.class_crossentropy import ClassCrossentropy
from keras_mixcal.training.fit_checks import NonFiniteLossGuard
from keras_mixcal.training.lambda_mixup import LambdaMixupTraining
from keras_mixcal.training.mit import MixupInferenceTraining
from keras_mixcal.training.mixing_wrapper import MixingWrapper
from keras_mixcal.training.mixup import MixupTraining
from keras_mixcal.training.optimizers import ConvMuon, CoupledSGD, TriangleSchedule

__all__ = [
    "ClassCrossentropy",
    "ConvMuon",
    "CoupledSGD",
    "LambdaMixupTraining",
    "ManifoldMixupTraining",
    "MixingWrapper",
    "MixupInferenceTraining",
    "MixupTraining",
    "NonFiniteLossGuard",
    "PlainTraining",
    "RegMixupTraining",
    "TriangleSchedule",
    "refresh_batch_norm",
]
