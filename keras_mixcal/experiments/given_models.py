"""A user's `.keras` file or a `keras.applications` network, fitted to a data set's images."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import model_file
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.inference.members import members_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers.predictions import with_every_class
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.copying import ModelCopier, fresh_inputs
from keras_mixcal.models.folding import folded_copy
from keras_mixcal.models.graph import trace
from keras_mixcal.models.head import read_head
from keras_mixcal.models.residual_blocks import ImageShape
from keras_mixcal.tensor_types import Nested, Tensor

# With Keras's 0.99 or an application's 0.999, a short run ends with stale statistics.
BATCH_NORM_MOMENTUM = 0.9

Range = tuple[float, float]


def names_file(name: str | None) -> bool:
    """Whether `--model` is a `.keras` file."""
    return str(name).lower().endswith(".keras")


def application_named(name: str | None) -> str | None:
    """Return Keras's spelling of a network of `keras.applications`, or None."""
    names = (n for n in dir(keras.applications) if n[0].isupper())
    return next((n for n in names if n.lower() == str(name).lower()), None)


def image_shape_of(path: str) -> tuple[int | None, ...]:
    """Return the height, width and channels that a file's model takes, or None for any."""
    try:
        status = Path(path).stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return _image_shape(Path(path).resolve(), status.st_mtime_ns, status.st_size)


def from_file(
    path: str,
    input_shape: ImageShape,
    num_classes: int,
    preprocessing: Sequence[keras.Layer],
    input_range: Range | None,
) -> keras.Model:
    """Return a network that gives logits, around the model of a `.keras` file.

    Its calibrator and λ gates go. A head with as many classes stays, any other is replaced, and a
    model that ends in features gets one.
    """
    model = _opened(Path(path))
    images, x = blocks.start(input_shape, preprocessing)
    if input_range is not None:
        x = _mapped(x, input_range)
    x = _in_shape(x, model.inputs[0].shape[1:], path)
    head = read_head(trace(model)) if len(model.outputs[0].shape) == 2 else None
    if head is None:
        return _finished(images, _new_head(_as_body(folded_copy(model))(x), num_classes))
    (member,) = members_of(model, None, None)
    body = folded_copy(member)
    if max(body.outputs[0].shape[-1], 2) == num_classes:
        return _finished(images, with_every_class(_as_body(body)(x)))
    last = getattr(read_head(trace(body)), "last_layer", None)
    if not isinstance(last, layers.Dense):
        raise InputError(
            f"{path} has {body.outputs[0].shape[-1]} classes, and the data {num_classes}. Only a "
            "Dense head can be replaced: save the model without its head."
        )
    inputs = fresh_inputs(body)
    body = keras.Model(inputs, _HeadRemover(last).replay(body, inputs))
    return _finished(images, _new_head(_as_body(body)(x), num_classes))


def from_application(
    name: str,
    input_shape: ImageShape,
    num_classes: int,
    preprocessing: Sequence[keras.Layer],
    input_range: Range | None,
    weights: str,
) -> keras.Model:
    """Return a network of `keras.applications` under a new head, fed as its weights expect."""
    images, x = blocks.start(input_shape, preprocessing)
    x = _in_shape(x, (None, None, 3), name)
    x = _as_application_expects(x, name) if input_range is None else _mapped(x, input_range)
    build = functools.partial(
        getattr(keras.applications, name), include_top=False, input_shape=x.shape[1:]
    )
    try:
        body = build(weights=None if weights == "none" else weights)
    # Keras reports a failed download as a bare Exception.
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), repr(error))[:300].rstrip(".")
        way_out = (
            "Pass --image-size."
            if "size" in cause.lower()
            else "To work offline, pass --weights with a file of its weights without the top, or "
            "--weights none to start from scratch."
        )
        raise InputError(
            f"Cannot make {name} with the weights {weights}: {cause}. {way_out}"
        ) from error
    return _finished(images, _new_head(_as_body(body)(x), num_classes))


@functools.lru_cache(maxsize=4)
def _image_shape(path: Path, *version: int) -> tuple[int | None, ...]:
    shape = tuple(_opened(path).inputs[0].shape[1:])
    return shape if len(shape) == 3 else (*shape, 1) if len(shape) == 2 else (None, None, None)


def _opened(path: Path) -> keras.Model:
    model = declared_layers(model_file.load_classifier(path))
    if model is None or len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            f"{path} must be a built Functional or Sequential model with one input and one output. "
            "Wrap any other in Python."
        )
    return model


def _mapped(x: Tensor, ends: Range) -> Tensor:
    return layers.Rescaling((ends[1] - ends[0]) / 255, ends[0], dtype="float32", name="to_range")(x)


def _as_application_expects(x: Tensor, name: str) -> Tensor:
    """Each `preprocess_input` scales and shifts the channels, and some reverse them."""
    modules = (m for _, m in inspect.getmembers(keras.applications, inspect.ismodule))
    preprocess: Callable[..., Any] = next(m for m in modules if hasattr(m, name)).preprocess_input
    black_then_primaries = 255 * np.eye(4, 3, -1).reshape(1, 1, 4, 3)
    offset, *primaries = np.asarray(preprocess(black_then_primaries, "channels_last"))[0, 0]
    matrix = (np.array(primaries) - offset) / 255
    if not matrix[0, 0]:
        x, matrix = ops.flip(x, axis=-1), matrix[::-1]
    if np.array_equal(matrix, np.eye(3)) and not offset.any():
        return x
    scale = np.diag(matrix).tolist()
    return layers.Rescaling(scale, offset.tolist(), dtype="float32", name="to_range")(x)


def _in_shape(x: Tensor, shape: tuple[int | None, ...], name: str) -> Tensor:
    given = tuple(x.shape[1:])
    if given[2] == 1 and shape[2:] == (3,):
        x = layers.Concatenate(dtype="float32", name="to_rgb")([x] * 3)
    try:
        (row,) = model_file.as_model_inputs(np.zeros((1, *x.shape[1:])), shape, None)
    except InputError as error:
        raise InputError(
            f"{name} takes rows of shape {shape}, and the images are {given}."
        ) from error
    return x if row.shape == x.shape[1:] else layers.Reshape(row.shape, name="to_shape")(x)


def _as_body(model: keras.Model) -> keras.Model:
    model.name = "body"
    for layer in sublayers(model):
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = min(layer.momentum, BATCH_NORM_MOMENTUM)
    return model


def _new_head(features: Tensor, num_classes: int) -> Tensor:
    if len(features.shape) == 4:
        return blocks.classify(features, num_classes)
    if len(features.shape) != 2:
        raise InputError(f"The model must end in features or classes. Received: {features.shape}")
    return layers.Dense(num_classes, dtype="float32", name="head")(features)


def _finished(images: Tensor, logits: Tensor) -> keras.Model:
    return keras.Model(images, logits, name="network")


class _HeadRemover(ModelCopier):
    def __init__(self, head: keras.Layer) -> None:
        super().__init__()
        self._head = head

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        return args[0] if op is self._head else super().call(op, *args, **kwargs)
