"""Wrappers that change what `fit` does, and the pieces that the papers' recipes need."""

from keras_mixcal.training.batch_norm_refresh import refresh_batch_norm
from keras_mixcal.training.class_crossentropy import ClassCrossentropy
from keras_mixcal.training.conv_muon import ConvMuon
from keras_mixcal.training.coupled_sgd import CoupledSGD
from keras_mixcal.training.lambda_mixup_training import LambdaMixupTraining
from keras_mixcal.training.manifold_mixup_training import ManifoldMixupTraining
from keras_mixcal.training.mixing_wrapper import MixingWrapper
from keras_mixcal.training.mixup_inference_training import MixupInferenceTraining
from keras_mixcal.training.mixup_training import MixupTraining
from keras_mixcal.training.non_finite_loss_guard import NonFiniteLossGuard
from keras_mixcal.training.plain_training import PlainTraining
from keras_mixcal.training.reg_mixup_training import RegMixupTraining
from keras_mixcal.training.triangle_schedule import TriangleSchedule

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
