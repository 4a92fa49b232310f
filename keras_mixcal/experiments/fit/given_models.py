"""A user's `.keras` file or a `keras.applications` network, fitted to a data set's images."""

import functools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import model_file
from keras_mixcal.experiments.fit.model_changes import RULES, changes, listed
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.inference.members import members_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers.predictions import with_every_class
from keras_mixcal.models import residual_blocks as blocks
from keras_mixcal.models.residual_blocks import ImageShape
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs
from keras_mixcal.surgery.folding import folded_copy
from keras_mixcal.surgery.graph import trace
from keras_mixcal.surgery.head import read_head
from keras_mixcal.tensor_types import Nested, Tensor

# With Keras's 0.99 or an application's 0.999, a short run ends with stale statistics.
BATCH_NORM_MOMENTUM = 0.9

# The networks of `keras.applications` that refuse a side of 64.
SMALLEST_SIDES = {"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71}
_NORMS = (layers.BatchNormalization, layers.LayerNormalization)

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
    class_names: Sequence[str],
    preprocessing: Sequence[keras.Layer],
    input_range: Range | None,
    follow_file: bool | None = True,
) -> keras.Model:
    """Return a network that gives logits, around the model of a `.keras` file.

    Its calibrator and λ gates go. A head for the data's classes stays, any other is replaced, and a
    model that ends in features gets one. A warning names what changes. `Recipe` says what it is to
    `follow_file`.
    """
    saved, count = _opened(Path(path)), len(class_names)
    images, x = blocks.start(input_shape, preprocessing)
    if input_range is not None:
        x = _mapped(x, input_range)
    x = _in_shape(x, saved.inputs[0].shape[1:], path)
    _require_room(saved, x, path)
    names = model_file.description(saved, Path(path)).get("class_names") if follow_file else None
    body, classes = _up_to_logits(saved, count, follow_file)
    if classes is None:
        logits = _new_head(_as_body(body)(x), count)
        note = f"Its last layer, {saved.layers[-1].name}, gives features, which get a new head."
    elif classes != count or (names and set(names) != set(class_names)):
        theirs = f"the classes {listed(names)}" if names else f"{classes} classes"
        mismatch = f"{theirs}, and the data has {count}: {listed(class_names)}"
        body = _without_head(body, f"{path} has {mismatch}")
        logits = _new_head(_as_body(body)(x), count)
        note = f"Its head is replaced, since it has {mismatch}."
    elif names and list(names) != list(class_names):
        logits = _in_order(_as_body(body), x, [names.index(name) for name in class_names])
        note = f"Its outputs are matched by name to the data's order: {listed(class_names)}."
    else:
        logits = with_every_class(_as_body(body)(x))
        note = "" if names else f"Its outputs are taken for {listed(class_names)}, in this order."
    if notes := " ".join([note, *changes(saved, body)]).strip():
        warnings.warn(f"{path}: {notes}", stacklevel=2)
    return _finished(images, logits)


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


def standardised(x: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """Return images as a published network saw its own. Grey is the same in all three channels."""
    if len(mean) == 3:
        x = _in_shape(x, (None, None, 3), "The model")
    moments = {"mean": list(mean), "variance": np.square(deviation).tolist()}
    return layers.Normalization(**moments, dtype="float32", name="standardise")(x)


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


def _require_room(model: keras.Model, x: Tensor, path: str) -> None:
    """A model for images of any size may still halve small ones to nothing."""
    try:
        model.compute_output_spec(x)
    except ValueError as error:
        raise InputError(
            f"{path} cannot take images of shape {x.shape[1:]}. Pass a larger --image-size."
        ) from error


def _up_to_logits(
    saved: keras.Model, num_classes: int, follow_file: bool | None
) -> tuple[keras.Model, int | None]:
    """Return a copy without the last activation, and its classes: None if it gives features."""
    graph, width = trace(saved), saved.outputs[0].shape[-1]
    head = read_head(graph) if len(saved.outputs[0].shape) == 2 else None
    # A backbone may end in one, as ConvNeXt does.
    ends_in_norm = any(isinstance(step.op, _NORMS) for step in graph.steps[-1:])
    is_backbone = head is None or (ends_in_norm and max(width, 2) != num_classes)
    if is_backbone:
        source = saved
    elif follow_file and isinstance(saved, CalibratedClassifier):  # it holds `training=False`
        (source,) = members_of(saved.logits_model, None, from_logits=True)
    else:
        (source,) = members_of(saved, None, None)
    body = folded_copy(source)
    if not follow_file:
        _drop_rules(body)
    return body, None if is_backbone else max(width, 2)


def _drop_rules(model: keras.Model) -> None:
    for weight in model.weights:
        weight.regularizer = weight.constraint = None
    for layer in (layer for layer in sublayers(model) if layer.variables):
        for name in [name for name in vars(layer) if name.endswith(RULES)]:
            setattr(layer, name, None)


def _dense_head(body: keras.Model) -> keras.Layer | None:
    last = getattr(read_head(trace(body)), "last_layer", None)
    return last if isinstance(last, layers.Dense) else None


def _without_head(body: keras.Model, reason: str) -> keras.Model:
    if (head := _dense_head(body)) is None:
        raise InputError(
            f"{reason}. Only a Dense head can be replaced: save the model without its head."
        )
    inputs = fresh_inputs(body)
    return keras.Model(inputs, _HeadRemover(head).replay(body, inputs))


def _in_order(body: keras.Model, x: Tensor, order: list[int]) -> Tensor:
    """A plain Dense head is sorted itself, so that it can still be replaced or folded later."""
    head = _dense_head(body)
    if head is None or head.units == 1 or head.lora_enabled or head.quantization_mode:
        return ops.take(with_every_class(body(x)), order, axis=1)
    head.set_weights([weight[..., order] for weight in head.get_weights()])
    return body(x)


def _mapped(x: Tensor, ends: Range) -> Tensor:
    return layers.Rescaling((ends[1] - ends[0]) / 255, ends[0], dtype="float32", name="to_range")(x)


def _as_application_expects(x: Tensor, name: str) -> Tensor:
    """Each `preprocess_input` scales and shifts the channels, and some reverse them."""
    # Not every network is listed in the public module that has its function.
    preprocess = sys.modules[getattr(keras.applications, name).__module__].preprocess_input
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
