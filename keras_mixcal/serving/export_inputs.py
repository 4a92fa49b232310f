"""The inputs on which an export is compared with its source."""

import keras
import numpy as np
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving.runtimes import Inputs, as_array
from keras_mixcal.surgery.graph import in_structure, input_structure, trace
from keras_mixcal.tensor_types import Nested

CHECKED_ROWS = 32
_OPEN_SIZE = 64  # for an axis that takes any


def inputs_to_check(model: keras.Model, sample: Nested) -> Inputs:
    """Return the first rows of the user's sample, or random rows that the model can take."""
    if sample is None:
        return [_random_input(like, _vocabulary(model, i)) for i, like in enumerate(model.inputs)]
    try:
        given = tree.flatten(in_structure(input_structure(model), sample))
        arrays = (as_array(x) if keras.ops.is_tensor(x) else x for x in given)
        inputs = [
            np.asarray(array[:CHECKED_ROWS], object if like.dtype == "string" else like.dtype)
            for array, like in zip(arrays, model.inputs, strict=True)
        ]
        return [_in_shape(array, like) for array, like in zip(inputs, model.inputs, strict=True)]
    except (KeyError, TypeError, ValueError) as error:
        wanted = ", ".join(f"{x.name} {x.dtype} {x.shape}" for x in model.inputs)
        raise InputError(f"`sample` must be a batch of the model's inputs: {wanted}") from error


def _in_shape(array: np.ndarray, like: keras.KerasTensor) -> np.ndarray:
    """Keras adds or drops a last axis of size 1, which the other runtimes do not."""
    if array.ndim != len(like.shape):
        array = array[..., None] if array.ndim < len(like.shape) else array.squeeze(-1)
    sizes = zip(array.shape[1:], like.shape[1:], strict=True)
    if not len(array) or any(wanted not in (None, size) for size, wanted in sizes):
        raise ValueError(f"Received: shape {array.shape}")
    return array[: like.shape[0]]


def _random_input(like: keras.KerasTensor, vocabulary: list[object]) -> np.ndarray:
    rows = like.shape[0] or CHECKED_ROWS
    shape = (rows, *(size or _OPEN_SIZE for size in like.shape[1:]))
    rng = np.random.default_rng(0)
    if like.dtype == "string":
        return rng.choice(np.array(list(map(str, vocabulary or "abc")), object), shape)
    if vocabulary:
        return rng.choice(np.array(vocabulary, like.dtype), shape)
    values = rng.random(shape)
    if len(shape) == 4:  # pixels, whose range may be anything up to 255
        return (values * np.geomspace(1, 255, rows).reshape(-1, 1, 1, 1)).astype(like.dtype)
    return (2 * values).astype(like.dtype)  # as ids, 0 and 1 are in every embedding


def _vocabulary(model: keras.Model, index: int) -> list[object]:
    """Return the tokens of the first lookup that an input reaches, if it reaches one unchanged."""
    if not any(hasattr(layer, "get_vocabulary") for layer in sublayers(model)):
        return []
    graph = trace(model)
    slots = {graph.inputs[index]}
    for step in graph.steps:
        if not slots.isdisjoint(step.inputs):
            if hasattr(step.op, "get_vocabulary"):
                return list(step.op.get_vocabulary(include_special_tokens=False))
            slots.update(step.outputs if step.enters_model else ())
    return []
