"""The table of ways to predict that `inference` names."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.model_under_test import ModelUnderTest
from keras_mixcal.inference import lambda_ensemble, mixup_inference
from keras_mixcal.inference.lambdas import as_lambdas, responds_to_lambda
from keras_mixcal.inference.pool_mixing import POOL_SIZE


@dataclass(frozen=True)
class Inference:
    """One way to predict.

    Attributes:
        name: As `inference` takes it.
        suits: Whether a model can predict so.
        apply: Takes a model and its `from_logits`, and returns an uncalibrated model that predicts
            so. It raises on one that does not suit.
    """

    name: str
    suits: Callable[[keras.Model], bool]
    apply: Callable[[ModelUnderTest, bool | None], keras.Model]


def parse_inferences(texts: Sequence[str]) -> list[Inference]:
    """Read the ways to predict that a user has named."""
    inferences = list(map(_parse_inference, texts))
    if len({inference.name for inference in inferences}) < len(inferences):
        raise InputError("An inference is named twice. Name each once.")
    return inferences


def _parse_inference(text: str) -> Inference:
    """Read `lam=0.8`, `lambda-ensemble:6`, or `mi` or `mi-o`, which may end in `:DRAWS`."""
    words = text.strip().lower()
    if match := re.fullmatch(r"(mi|mi-o)(?::([1-9]\d{0,3}))?", words):
        apply = functools.partial(
            _by_mixing, draws=int(match[2] or 15), one_pass=match[1] == "mi-o"
        )
        return Inference(words.removesuffix(":15"), lambda model: True, apply)
    if match := re.fullmatch(r"lam(?:bda)?=(-?\d*\.?\d+)", words):
        lambdas = as_lambdas([float(match[1])])
        name = f"lam={lambdas[0]:g}"
    elif match := re.fullmatch(r"lambda-ensemble(?::(\d+))?", words):
        lambdas = as_lambdas(int(match[1] or 6))
        name = f"lambda-ensemble:{len(lambdas)}"
    else:
        raise InputError(
            f"Unknown inference {text!r}. Write such as lam=0.8, lambda-ensemble:6 or mi."
        )
    return Inference(
        name,
        responds_to_lambda,
        lambda tested, from_logits: lambda_ensemble(
            tested.file.model, lambdas, from_logits=from_logits
        ),
    )


def _by_mixing(
    tested: ModelUnderTest, from_logits: bool | None, draws: int, one_pass: bool
) -> keras.Model:
    if not len(images := tested.data.train.inputs):
        raise InputError(
            f"Mixup inference mixes with training rows, and {tested.source} has none. Add x_train."
        )
    config = store.config.read(tested.target)
    pool = images[np.random.default_rng(0).permutation(len(images))[:POOL_SIZE]]
    return mixup_inference(
        tested.file.model,
        tested.file.as_inputs(pool),
        draws=draws,
        alpha=config.get("method_options", {}).get("alpha") or 1.0,
        one_pass=one_pass,
        from_logits=from_logits,
    )
