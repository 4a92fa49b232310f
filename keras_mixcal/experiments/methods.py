"""The table of training methods, which runs and the shared tests read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from keras_mixcal.models.resnets import stage_ends
from keras_mixcal.training import LambdaMixupTraining, MixupInferenceTraining, MixupTraining


@dataclass(frozen=True)
class Method:
    """One way to train a network.

    Attributes:
        wrap: Takes a network and the options, and returns the model to compile and fit.
        paper_recipe: What the recipe `paper` stands for.
        options: The options that `wrap` takes, with their defaults.
    """

    wrap: Callable[..., keras.Model]
    paper_recipe: str = "mit-paper"
    options: Mapping[str, Any] = field(default_factory=dict)


def _mit_a(network: keras.Model, **options: Any) -> keras.Model:
    # In a pre-activation network, "auto" would cut one batch norm later than the paper does.
    return MixupInferenceTraining(network, cuts=stage_ends(network) or "auto", **options)


_MIXUP_OPTIONS = {"alpha": 1.0}
_MIT_OPTIONS = {"alpha": 1.0, "margin": 0.5, "pairing": "halves"}

METHODS: dict[str, Method] = {
    "erm": Method(lambda network: network),
    "mixup": Method(MixupTraining, options=_MIXUP_OPTIONS),
    "lambda": Method(LambdaMixupTraining, "lambda-paper", _MIXUP_OPTIONS),
    "one-mixup": Method(
        partial(LambdaMixupTraining, feed_lambda=False), "lambda-paper", _MIXUP_OPTIONS
    ),
    "mit-l": Method(partial(MixupInferenceTraining, cuts=None), options=_MIT_OPTIONS),
    "mit-a": Method(_mit_a, options=_MIT_OPTIONS),
}
