"""The table of training methods, which runs and the shared tests read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from keras_mixcal import layers
from keras_mixcal.errors import InputError
from keras_mixcal.models.resnets import stage_ends
from keras_mixcal.training import (
    LambdaMixupTraining,
    ManifoldMixupTraining,
    MixupInferenceTraining,
    MixupTraining,
    PlainTraining,
    RegMixupTraining,
)


@dataclass(frozen=True)
class Method:
    """One way to train a network.

    Attributes:
        wrap: Takes a network and the options, and returns the model to compile and fit.
        paper_recipe: What the recipe `paper` stands for.
        options: The options that `wrap` takes, with their defaults.
        passes: The cost of a step, in plain steps. The pairing `permutation` doubles it.
        takes_per_sample: Whether `wrap` takes `per_sample=False`, to draw one λ a batch.
    """

    wrap: Callable[..., keras.Model]
    paper_recipe: str = "mit-paper"
    options: Mapping[str, Any] = field(default_factory=dict)
    passes: float = 1.0
    takes_per_sample: bool = False


def _mit_a(network: keras.Model, **options: Any) -> keras.Model:
    # In a pre-activation network, "auto" would cut one batch norm later than the paper does.
    return MixupInferenceTraining(network, cuts=stage_ends(network) or "auto", **options)


def _manifold(network: keras.Model, **options: Any) -> keras.Model:
    # Its authors mix at the input, or after the first or second stage.
    return ManifoldMixupTraining(network, cuts=stage_ends(network)[1:3] or "auto", **options)


def _lambda(network: keras.Model, alpha: float = 1.0, mixer: str = "mixup") -> keras.Model:
    if mixer == "mixup":
        return LambdaMixupTraining(network, alpha)
    if mixer != "cutmix":
        raise InputError(f"Unknown mixer {mixer!r}. Choose from: mixup, cutmix.")
    return LambdaMixupTraining(network, mixer=layers.CutMix(alpha, dtype="float32"))


def _with(mixer: type[layers.MixingLayer]) -> Callable[..., keras.Model]:
    return lambda network, **options: MixupTraining(
        network, mixer=mixer(**options, dtype="float32")
    )


def _mixup(
    network: keras.Model, alpha: float | None = None, per_sample: bool = True, **options: Any
) -> keras.Model:
    model = MixupTraining(network, alpha, **options)
    if not per_sample:
        model.mixer.per_sample = False
    return model


_MIXUP_OPTIONS = {"alpha": 1.0}
_MIT_OPTIONS = {"alpha": 1.0, "margin": 0.5, "pairing": "halves"}

METHODS: dict[str, Method] = {
    "erm": Method(PlainTraining),
    "mixup": Method(_mixup, options=_MIXUP_OPTIONS, takes_per_sample=True),
    "lambda": Method(_lambda, "lambda-paper", {**_MIXUP_OPTIONS, "mixer": "mixup"}, passes=1.1),
    "one-mixup": Method(
        partial(LambdaMixupTraining, feed_lambda=False), "lambda-paper", _MIXUP_OPTIONS, passes=1.1
    ),
    "mit-l": Method(partial(MixupInferenceTraining, cuts=None), options=_MIT_OPTIONS),
    "mit-a": Method(_mit_a, options=_MIT_OPTIONS),
    "mixup-dt": Method(_with(layers.MixUpDT), options=_MIXUP_OPTIONS),
    "mixup-to": Method(_with(layers.MixUpTO), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "mixup-sc": Method(_with(layers.MixUpSC), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "mixup-io": Method(_with(layers.MixUpIO), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "cutmix": Method(_with(layers.CutMix), options=_MIXUP_OPTIONS),
    "manifold": Method(_manifold, options=_MIXUP_OPTIONS),
    "regmixup": Method(RegMixupTraining, options={"alpha": 10.0, "eta": 1.0}, passes=2.0),
    "label-smoothing": Method(_with(layers.LabelSmoothing), options={"smoothing": 0.1}),
}
