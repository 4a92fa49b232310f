"""The table of training methods, which runs and the shared tests read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import keras_mixcal as mixcal  # whose names load Keras only when a method is used
from keras_mixcal.errors import require_among
from keras_mixcal.models.backbones import stage_ends

if TYPE_CHECKING:
    import keras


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


def adapt_mixer(model: keras.Model, batches: Iterable[Any], num_classes: int) -> None:
    """Give the batches to a mixer that needs their means. No other reads them."""
    if isinstance(model, mixcal.MixupTraining) and getattr(model.mixer, "needs_adapt", False):
        model.mixer.adapt_to_batches(batches, num_classes)


def _mit_a(network: keras.Model, **options: Any) -> keras.Model:
    # In a pre-activation network, "auto" would cut one batch norm later than the paper does.
    return mixcal.MixupInferenceTraining(network, cuts=stage_ends(network) or "auto", **options)


def _manifold(network: keras.Model, **options: Any) -> keras.Model:
    # Its authors mix at the input, or after the first or second stage.
    cuts = [name for name in stage_ends(network) if name in ("stage1", "stage2")]
    return mixcal.ManifoldMixupTraining(network, cuts=cuts or "auto", **options)


def _lambda(network: keras.Model, alpha: float = 1.0, mixer: str = "mixup") -> keras.Model:
    require_among(mixer, ("mixup", "cutmix"), "mixer")
    if mixer == "mixup":
        return mixcal.LambdaMixupTraining(network, alpha)
    return mixcal.LambdaMixupTraining(network, mixer=mixcal.layers.CutMix(alpha, dtype="float32"))


def _wrapper(wrapper: str, **fixed: Any) -> Callable[..., keras.Model]:
    return lambda network, **options: getattr(mixcal, wrapper)(network, **fixed | options)


def _mixup_with(mixer: str) -> Callable[..., keras.Model]:
    return lambda network, **options: mixcal.MixupTraining(
        network, mixer=getattr(mixcal.layers, mixer)(**options, dtype="float32")
    )


def _mixup(
    network: keras.Model, alpha: float | None = None, per_sample: bool = True, **options: Any
) -> keras.Model:
    model = mixcal.MixupTraining(network, alpha, **options)
    if not per_sample:
        model.mixer.per_sample = False
    return model


DEFAULT_METHOD = "mit-a"
_MIXUP_OPTIONS = {"alpha": 1.0}
_MIT_OPTIONS = {"alpha": 1.0, "margin": 0.5, "pairing": "halves"}

METHODS: dict[str, Method] = {
    "erm": Method(_wrapper("PlainTraining")),
    "mixup": Method(_mixup, options=_MIXUP_OPTIONS, takes_per_sample=True),
    "lambda": Method(_lambda, "lambda-paper", {**_MIXUP_OPTIONS, "mixer": "mixup"}, passes=1.1),
    "one-mixup": Method(
        _wrapper("LambdaMixupTraining", feed_lambda=False),
        "lambda-paper",
        _MIXUP_OPTIONS,
        passes=1.1,
    ),
    "mit-l": Method(_wrapper("MixupInferenceTraining", cuts=None), options=_MIT_OPTIONS),
    "mit-a": Method(_mit_a, options=_MIT_OPTIONS),
    "mixup-dt": Method(_mixup_with("MixUpDT"), options=_MIXUP_OPTIONS),
    "mixup-to": Method(_mixup_with("MixUpTO"), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "mixup-sc": Method(_mixup_with("MixUpSC"), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "mixup-io": Method(_mixup_with("MixUpIO"), options=_MIXUP_OPTIONS, takes_per_sample=True),
    "cutmix": Method(_mixup_with("CutMix"), options=_MIXUP_OPTIONS),
    "manifold": Method(_manifold, options=_MIXUP_OPTIONS),
    "regmixup": Method(
        _wrapper("RegMixupTraining"), options={"alpha": 10.0, "eta": 1.0}, passes=2.0
    ),
    "label-smoothing": Method(_mixup_with("LabelSmoothing"), options={"smoothing": 0.1}),
}
METHOD_OPTIONS = tuple({name: None for method in METHODS.values() for name in method.options})
