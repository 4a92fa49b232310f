"""A λ-mixup model at another λ, or averaged over several."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.inference.lambda_network import lambda_network
from keras_mixcal.inference.members import mean_of
from keras_mixcal.layers import ConstantLambda
from keras_mixcal.surgery.copying import fresh_inputs

MAX_MEMBERS = 101


def at_lambda(model: keras.Model, lam: float, *, from_logits: bool | None = None) -> keras.Model:
    """Return a copy of a λ-mixup model that predicts at `lam`.

    It returns uncalibrated probabilities, because a temperature holds only for the λ that it was
    fitted at. `mixcal.calibrate` gives the copy its own.

    Args:
        model: A `LambdaMixupTraining`, its network, or a calibrated or saved model made from one.
        lam: From 0.5 to 1. A smaller λ tells the model to expect a less clean input.
        from_logits: As for `mixcal.calibrate`.

    Example:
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

    Args:
        model: As for `at_lambda`.
        lambdas: The λs; or how many, equally spaced from 0.5 to 1 as in the paper.
        from_logits: As for `mixcal.calibrate`.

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
    return mean_of(inputs, members, "lambda_ensemble" if members[1:] else "at_lambda")


def as_lambdas(lambdas: int | Sequence[float]) -> list[float]:
    """Return the λs that a count stands for, or check those that are given."""
    is_count = isinstance(lambdas, int | np.integer)
    count = int(lambdas) if isinstance(lambdas, int | np.integer) else np.size(lambdas)
    if not (2 if is_count else 1) <= count <= MAX_MEMBERS:
        raise InputError(f"An ensemble has 2 to {MAX_MEMBERS} λs. Received: {count}")
    values = np.linspace(0.5, 1, count).round(12) if is_count else np.ravel(lambdas).astype(float)
    for lam in values:
        if not 0.5 <= lam <= 1:
            raise InputError(
                f"λ must be from 0.5 to 1: training folds every λ into that range. Received: {lam}"
            )
    return values.tolist()
