"""Layers for mixing, λ-conditioning, decoupling, calibration and augmentation."""

from keras_mixcal.layers.ablations import MixUpDT, MixUpIO, MixUpSC, MixUpTO
from keras_mixcal.layers.augmentation import RandomCropFlip, TrainingOnly
from keras_mixcal.layers.blending import Decouple
from keras_mixcal.layers.calibrators import (
    BiasedTemperatureScaling,
    CalibratorLayer,
    IsotonicCalibration,
    TemperatureScaling,
    VectorScaling,
)
from keras_mixcal.layers.conditioning import (
    ConcatSquash,
    ConcatSquashConv2D,
    ConcatSquashDense,
    ConstantLambda,
    LambdaGate,
)
from keras_mixcal.layers.mixers import CutMix, LabelSmoothing, MixUp
from keras_mixcal.layers.mixing_layer import MixingLayer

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
