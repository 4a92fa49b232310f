"""The table of ways to predict that `--inference` names."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.inference import lambda_ensemble
from keras_mixcal.inference.lambda_network import responds_to_lambda
from keras_mixcal.inference.lambda_prediction import as_lambdas


@dataclass(frozen=True)
class Inference:
    """One way to predict.

    Attributes:
        name: As `--inference` takes it.
        suits: Whether a model can predict so.
        apply: Returns an uncalibrated model that does. It raises on one that does not suit.
    """

    name: str
    suits: Callable[[keras.Model], bool]
    apply: Callable[[keras.Model], keras.Model]


def parse_inference(text: str) -> Inference:
    """Read `lam=0.8` or `lambda-ensemble:6`."""
    words = text.strip().lower()
    if match := re.fullmatch(r"lam(?:bda)?=(-?\d*\.?\d+)", words):
        lambdas = as_lambdas([float(match[1])])
        name = f"lam={lambdas[0]:g}"
    elif match := re.fullmatch(r"lambda-ensemble(?::(\d+))?", words):
        lambdas = as_lambdas(int(match[1] or 6))
        name = f"lambda-ensemble:{len(lambdas)}"
    else:
        raise InputError(f"Unknown inference {text!r}. Write it as lam=0.8 or lambda-ensemble:6.")
    return Inference(name, responds_to_lambda, lambda model: lambda_ensemble(model, lambdas))
