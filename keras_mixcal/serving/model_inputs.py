"""Checks that a calibrated model's inputs are finite."""

import functools

import keras
import numpy as np
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.tensor_types import Nested


def with_finite_check(model: keras.Model) -> keras.Model:
    """Return a model whose first output says whether each row's inputs are finite.

    The outputs cannot tell, because a ReLU or a clip may turn a NaN into a number.
    """
    inputs = fresh_inputs(model)
    outputs = keras.tree.flatten(model(inputs, training=False))
    checked = [x for x in keras.tree.flatten(inputs) if "float" in x.dtype and not x.sparse]
    by_input = [
        ops.all(ops.isfinite(x), axis=tuple(range(1, x.ndim))) if x.ndim > 1 else ops.isfinite(x)
        for x in checked
    ]
    are_finite = ops.ones_like(outputs[0][:, 0], "bool")
    return keras.Model(inputs, [functools.reduce(ops.logical_and, by_input, are_finite), *outputs])


def require_finite_rows(x: Nested, are_finite: np.ndarray) -> None:
    """Raise unless all rows are finite, both as the model saw them and before it cast them."""
    are_finite = np.array(are_finite, bool)
    if isinstance(x, np.ndarray) and x.dtype.kind == "f":
        are_finite &= np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not are_finite.all():
        raise InputError(
            f"`x` has a value that is missing or infinite in {np.sum(~are_finite):,} of its rows, "
            f"first in row {are_finite.argmin()}. Fill those in, or leave the rows out."
        )
