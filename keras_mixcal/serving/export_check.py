"""Compares an export with its source, and finds the layer that is to blame when it fails."""

import contextlib
import logging
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_mixcal import devices
from keras_mixcal.errors import ExportError, InputError, ignoring
from keras_mixcal.files import PARTIAL, lack_of_room
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.serving.runtimes import Inputs, Outputs, as_array, nested
from keras_mixcal.surgery.copying import plain_attributes
from keras_mixcal.surgery.graph import (
    Step,
    Values,
    in_structure,
    input_structure,
    is_held_in_training,
    trace,
)
from keras_mixcal.tensor_types import Nested

CHECKED_ROWS = 32
_OPEN_SIZE = 64  # for an axis that takes any
# Takes a model of one step and its inputs, and returns what its export gives.
Run = Callable[[keras.Model, Inputs], np.ndarray]

_NO_CULPRIT = "No layer fails on its own. Try another format."


def inputs_to_check(model: keras.Model, sample: Nested) -> Inputs:
    """Return the first rows of the user's sample, or random rows that the model can take."""
    if sample is None:
        return [_random_input(like, _vocabulary(model, i)) for i, like in enumerate(model.inputs)]
    try:
        given = tree.flatten(in_structure(input_structure(model), sample))
        return [_as_input(x, like) for x, like in zip(given, model.inputs, strict=True)]
    except (KeyError, TypeError, ValueError) as error:
        wanted = ", ".join(f"{x.name} {x.dtype} {x.shape}" for x in model.inputs)
        raise InputError(f"`sample` must be a batch of the model's inputs: {wanted}") from error


def _as_input(rows: Any, like: keras.KerasTensor) -> np.ndarray:
    rows = as_array(rows) if keras.ops.is_tensor(rows) else rows
    array = np.asarray(rows[:CHECKED_ROWS], object if like.dtype == "string" else like.dtype)
    # Keras adds or drops a last axis of size 1, which the other runtimes do not.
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


def require_same(actual: Outputs, expected: Mapping[str, np.ndarray], tolerance: float) -> float:
    """Return the largest difference of the probabilities, which come first, or raise.

    The decisions must agree, but for one row that may lie within rounding of a threshold.
    """
    probs = expected["probabilities"]
    difference = np.abs(actual[0] - probs).max() if actual[0].shape == probs.shape else np.inf
    if not difference <= tolerance:
        raise ExportError(f"the probabilities differ from the model's by {difference:.2g}.")
    allowed = 1 if len(probs) >= CHECKED_ROWS else 0
    for name, answers in zip(list(expected)[1:], actual[1:], strict=True):
        differ = (answers != expected[name]).reshape(len(probs), -1).any(axis=1).sum()
        if differ > allowed:
            raise ExportError(f"its {name!r} differs from the model's in {differ} rows.")
    return float(difference)


@contextlib.contextmanager
def naming_the_layer(
    failure: str, model: keras.Model, inputs: Inputs, run: Run, tolerance: float
) -> Iterator[None]:
    """Turn what the block raises into one `ExportError`, with the step of `model` that fails alone.

    Args:
        failure: How the message starts.
        model: What the block converts.
        inputs: What it is checked on.
        run: Does to a part of the model what the block does to the whole.
        tolerance: How far the outputs of a part may differ, as a share of the largest.
    """
    with contextlib.ExitStack() as stack:
        # A converter logs the traceback of each node that it lacks, and goes on.
        for logger in map(logging.getLogger, ("tf2onnx", "tensorflow", "absl")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        except (InputError, OSError):
            raise
        # Converters and runtimes have no common error for a layer that they lack.
        except Exception as error:
            if lack_of_room(error):
                raise
            culprit = _NO_CULPRIT
            with ignoring(Warning), contextlib.suppress(Exception):
                culprit = _culprit(model, inputs, run, tolerance, str(error))
            first_line = str(error).strip().partition("\n")[0] or repr(error)
            cause = textwrap.shorten(first_line.replace(PARTIAL, ""), 240, placeholder=" …")
            raise ExportError(f"{failure}. {culprit} Cause: {cause}") from error


def _culprit(model: keras.Model, inputs: Inputs, run: Run, tolerance: float, said: str) -> str:
    graph = trace(model)
    with devices.on_cpu():
        values = graph.start(nested(model, list(map(keras.ops.convert_to_tensor, inputs))))
    for step in graph.steps:
        layers = [step.op] if isinstance(step.op, keras.Layer) else []
        flag = {"training": False} if layers and not is_held_in_training(step.kwargs) else {}
        try:
            with devices.on_cpu(*layers):
                step.run(values, step.op, **flag)
        except Exception:
            return f"{_named(step)} fails on the inputs of the check. Pass a `sample` of real ones."
    suspects: dict[Any, Step] = {}
    # The steps that the error mentions first are tried first.
    for step in sorted(graph.steps, key=lambda step: len(said.partition(f"/{step.op.name}/")[0])):
        is_folded_away = type(step.op).__module__.startswith("keras_mixcal.")
        if not (step.enters_model or is_folded_away):
            suspects.setdefault(_conversion_key(step), step)
    for step in suspects.values():
        if not _works_alone(step, values, run, tolerance):
            return f"{_named(step)} {_way_out(step)}"
    return _NO_CULPRIT


def _conversion_key(step: Step) -> Any:
    """Stock layers that differ only in their sizes convert alike, so one of them is tried."""
    op = step.op
    if not isinstance(op, keras.Layer):
        return type(op)
    is_stock = type(op).__module__.startswith("keras.") and not isinstance(op, keras.layers.Lambda)
    if not is_stock or len(sublayers(op)) > 1:
        return id(op)
    options = {k: v for k, v in plain_attributes(op).items() if isinstance(v, bool | str)}
    others = (getattr(op, "activation", None), getattr(op, "groups", 1) > 1, op.dtype_policy.name)
    return type(op), repr(options), others, step.kwargs.get("training")


def _works_alone(step: Step, values: Values, run: Run, tolerance: float) -> bool:
    slots = list(dict.fromkeys(step.inputs))
    try:
        arrays = [as_array(values[slot]) for slot in slots]
        symbols: Values = {
            slot: keras.Input(batch_shape=slot.shape, dtype=slot.dtype, name=f"x{index}")
            for index, slot in enumerate(slots)
        }
        given = list(symbols.values())
        step.run(symbols, step.op)
        part = keras.Model(given if len(given) > 1 else given[0], symbols[step.outputs[0]])
        actual, expected = run(part, arrays), as_array(values[step.outputs[0]])
        if expected.dtype.kind != "f":
            return np.array_equal(actual, expected)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
        return actual.shape == expected.shape and np.allclose(
            actual, expected, rtol=0, atol=tolerance * largest
        )
    except Exception:
        return False


def _named(step: Step) -> str:
    return f"The layer {step.path!r} ({type(step.op).__name__})"


def _way_out(step: Step) -> str:
    if is_held_in_training(step.kwargs):
        return "is called with `training=True`, so it acts in inference too. Leave that out."
    if any(slot.dtype == "string" for slot in step.inputs):
        return (
            "takes text, which this format cannot hold. Export a SavedModel or a .keras file, or "
            "apply the layer before the model."
        )
    return (
        "does not survive the export. It may be unsupported in this format, be random in "
        "inference, or lack a full `get_config`. Replace it, or try another format."
    )
