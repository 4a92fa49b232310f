"""A λ-mixup model at another λ than the 1 that its `predict` and its saved file hold."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.inference.ensembles import mean_of, uncalibrated_copy
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import ConstantLambda
from keras_mixcal.surgery.conditioning import is_conditioned
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.graph import has_graph, trace
from keras_mixcal.surgery.head import copy_to_logits
from keras_mixcal.training import LambdaMixupTraining

MAX_MEMBERS = 101


def responds_to_lambda(model: keras.Model) -> bool:
    """Whether a model was trained with λ-mixup, and so can predict at another λ."""
    if isinstance(model, LambdaMixupTraining):
        return model.feed_lambda and has_graph(model.network)
    constants = constant_lambdas(model)
    return has_graph(model) and bool(constants) and all(c.adjustable for c in constants)


def lambda_network(model: keras.Model, from_logits: bool | None = None) -> keras.Model:
    """Return a copy that takes `[inputs, lam]` and returns uncalibrated float32 logits."""
    classifier = declared_layers(model)
    if classifier is None:
        raise InputError(
            f"Cannot see inside {type(model).__name__} to set its λ. Call the network on "
            "`[x, lam]` yourself, or write it as a Functional model."
        )
    head = head_of(model, trace(classifier), from_logits)
    if not constant_lambdas(classifier) and is_conditioned(classifier):
        return copy_to_logits(classifier, head)
    if not responds_to_lambda(classifier):
        cause = "has seen only λ = 1" if constant_lambdas(classifier) else "takes no λ"
        raise InputError(
            f"The model {cause}. Train it with `LambdaMixupTraining`, the method `lambda`."
        )
    return uncalibrated_copy(classifier, head, keras.Input((1,), dtype="float32", name="lam"))


def constant_lambdas(layer: Any) -> list[ConstantLambda]:
    """Return the layers that hold a model's λ."""
    return [inner for inner in sublayers(layer) if isinstance(inner, ConstantLambda)]


def at_lambda(model: keras.Model, lam: float, *, from_logits: bool | None = None) -> keras.Model:
    """Return a copy of a λ-mixup model that predicts at `lam`.

    It returns uncalibrated probabilities, because a temperature holds only for the λ that it was
    fitted at. `mixcal.calibrate` gives the copy its own.

    Args:
        model: A `LambdaMixupTraining`, its network, or a calibrated or saved model made from one.
        lam: From 0.5 to 1. A smaller λ tells the model to expect a less clean input.
        from_logits: As for `mixcal.calibrate`.

    Examples:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> mixcal.inference.at_lambda(mixcal.LambdaMixupTraining(base), 0.8).output_shape
        (None, 3)
    """
    return lambda_ensemble(model, [lam], from_logits=from_logits)


def lambda_ensemble(
    model: keras.Model, lambdas: int | Sequence[float] = 6, *, from_logits: bool | None = None
) -> keras.Model:
    """Return a copy of a λ-mixup model that averages its probabilities over several λs.

    The members share one set of weights, and each costs one pass. The result is uncalibrated.
    `lambdas` is the λs; or how many, equally spaced from 0.5 to 1 as in the paper. The other
    arguments are as for `at_lambda`.

    References:
        Hu, Han and Guo, "Interpolation-aware models for train-test consistency in Mixup", 4.5.
    """
    values = as_lambdas(lambdas)
    network = lambda_network(model, from_logits)
    inputs = fresh_inputs(network)[0]
    rows = keras.tree.flatten(inputs)[0]
    members = [
        network([inputs, ConstantLambda(lam, name=f"lambda_{index}")(rows)], training=False)
        for index, lam in enumerate(values)
    ]
    return mean_of(inputs, members, "lambda_ensemble" if len(members) > 1 else "at_lambda")


def as_lambdas(lambdas: int | Sequence[float]) -> list[float]:
    """Return the λs that a count stands for, or the given λs once they are checked."""
    is_count = isinstance(lambdas, int | np.integer)
    count: Any = lambdas if is_count else np.size(lambdas)
    if not (2 if is_count else 1) <= count <= MAX_MEMBERS:
        raise InputError(f"An ensemble has 2 to {MAX_MEMBERS} λs. Received: {count}")
    values = np.linspace(0.5, 1, count).round(12) if is_count else np.ravel(lambdas).astype(float)
    if outside := [lam for lam in values if not 0.5 <= lam <= 1]:
        raise InputError(
            "λ must be from 0.5 to 1: training folds every λ into that range. "
            f"Received: {outside[0]}"
        )
    return values.tolist()
