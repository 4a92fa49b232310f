"""Layers for mixing, λ-conditioning, decoupling, calibration and augmentation."""

from keras_mixcal.layers.biased_temperature_scaling import BiasedTemperatureScaling
from keras_mixcal.layers.calibrator_layer import CalibratorLayer
from keras_mixcal.layers.concat_squash import ConcatSquash
from keras_mixcal.layers.concat_squash_conv2d import ConcatSquashConv2D
from keras_mixcal.layers.concat_squash_dense import ConcatSquashDense
from keras_mixcal.layers.constant_lambda import ConstantLambda
from keras_mixcal.layers.cut_mix import CutMix
from keras_mixcal.layers.decouple import Decouple
from keras_mixcal.layers.isotonic_calibration import IsotonicCalibration
from keras_mixcal.layers.label_smoothing import LabelSmoothing
from keras_mixcal.layers.lambda_gate import LambdaGate
from keras_mixcal.layers.mix_up import MixUp
from keras_mixcal.layers.mix_up_dt import MixUpDT
from keras_mixcal.layers.mix_up_io import MixUpIO
from keras_mixcal.layers.mix_up_sc import MixUpSC
from keras_mixcal.layers.mix_up_to import MixUpTO
from keras_mixcal.layers.mixing_layer import MixingLayer
from keras_mixcal.layers.random_crop_flip import RandomCropFlip
from keras_mixcal.layers.temperature_scaling import TemperatureScaling
from keras_mixcal.layers.training_only import TrainingOnly
from keras_mixcal.layers.vector_scaling import VectorScaling

__all__ = [
    "BiasedTemperatureScaling",
    "CalibratorLayer",
    "ConcatSquash",
    "ConcatSquashConv2D",
    "ConcatSquashDense",
    "ConstantLambda",
    "CutMix",
    "Decouple",
    "IsotonicCalibration",
    "LabelSmoothing",
    "LambdaGate",
    "MixUp",
    "MixUpDT",
    "MixUpIO",
    "MixUpSC",
    "MixUpTO",
    "MixingLayer",
    "RandomCropFlip",
    "TemperatureScaling",
    "TrainingOnly",
    "VectorScaling",
]
