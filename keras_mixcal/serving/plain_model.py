"""Rebuilds a classifier from stock layers, with λ and the calibrator in its weights."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError, warn
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.inference.lambdas import as_lambdas, constant_lambdas, responds_to_lambda
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.layers.calibrators import constant
from keras_mixcal.layers.predictions import activation_for, with_every_class
from keras_mixcal.serving.calibrated_classifier import calibrator_of
from keras_mixcal.surgery.conditioning import has_plain_kernel
from keras_mixcal.surgery.folding import folded_copy, scale_outputs
from keras_mixcal.surgery.graph import trace
from keras_mixcal.surgery.head import read_head
from keras_mixcal.tensor_types import Nested, Tensor

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_INPUT = _LARGEST_FLOAT**0.5  # norm layers and distances take squares
_LARGEST_PREPARED = 1e15  # a distance sums thousands of squares
_ANSWERS_OF_CAUTION = ("set", "abstain", "unknown")  # true is the safe answer of each


def require_declared(model: keras.Model) -> keras.Model:
    """Return the model's `declared_layers`, or say why it cannot be exported."""
    classifier = declared_layers(model)
    if classifier is None:
        raise InputError(
            f"{type(model).__name__} is subclassed, so it needs its own code wherever it runs. "
            "Write it as a Functional or Sequential model."
        )
    return classifier


def plain_model(model: keras.Model, classifier: keras.Model, lam: float | None) -> keras.Model:
    """Return what `mixcal.export` does, unchecked. `classifier` is the model's declared layers."""
    _check_lambda(classifier, lam)
    calibrator = calibrator_of(model)
    if calibrator and (scale_and_bias := CALIBRATOR_KINDS[calibrator.method].scale_and_bias):
        network = folded_copy(model.logits_model, lam, to_serve=True)
        outputs = _scaled_logits(network, *scale_and_bias(**calibrator.parameters))
    else:
        network = folded_copy(classifier, lam, to_serve=True)
        outputs = network.outputs[0]
        if not head_of(model, trace(classifier), None).from_logits:
            return _named_outputs(network.input, {"probabilities": outputs})
    activation = functools.partial(keras.layers.Activation, activation_for(outputs.shape[-1]))
    return _named_outputs(network.input, {"probabilities": outputs}, activation)


def deciding_model(
    network: keras.Model, calibrator: keras.Layer, known: KnownData | None, rule: Rule
) -> keras.Model:
    """Return the `guarded_model` of a network that gives logits, and then any features."""
    logits, features = network.outputs[0], network.outputs[-1]
    probs = calibrator.call(logits)  # as `keras.ops` steps
    raw = ops.softmax(with_every_class(ops.cast(logits, "float32")))
    checks = [_is_within(x, _LARGEST_INPUT) for x in network.inputs if "float" in x.dtype]
    checks.append(are_usable_scores(logits, from_logits=True))
    if known is not None and known.distance is not None:
        checks.append(_is_within(features, _LARGEST_INPUT))
        checks.append(_is_within(known.distance.prepared(features, ops), _LARGEST_PREPARED))
    return guarded_model(network.input, raw, probs, features, known, rule, checks)


def are_usable_scores(scores: Tensor, from_logits: bool) -> Tensor:
    """Return whether each row holds finite logits, or values that can be probabilities."""
    if from_logits:  # the lowest float is a common way to rule a class out
        is_low_enough = _is_within(ops.maximum(scores, 0.0), _LARGEST_INPUT)
        return ops.logical_and(_is_within(scores, _LARGEST_FLOAT), is_low_enough)
    sums = ops.sum(scores, axis=1, keepdims=True)
    # Scores that were rounded to tenths miss a sum of 1 by up to 0.05 for each class.
    allowance = min(scores.shape[1] * 0.05, 0.9) + 1e-4
    return ops.logical_and(
        _is_within(scores - 0.5, 0.5 + ROW_SUM_TOLERANCE), _is_within(sums - 1, allowance)
    )


def guarded_model(
    inputs: Nested,
    raw: Tensor,
    probs: Tensor,
    features: Tensor | None,
    known: KnownData | None,
    rule: Rule,
    checks: Sequence[Tensor],
) -> keras.Model:
    """Return stock layers that give the calibrated `probs`, then each answer of a rule, by name.

    A row that fails a check gets even odds and the cautious answers. The inputs need checks of
    their own, because in some runtimes a ReLU or a clip turns NaN into an ordinary number.
    """
    is_one_unit = probs.shape[-1] == 1
    calibrated = ops.concatenate([1 - probs, probs], axis=1) if is_one_unit else probs
    is_sound = functools.reduce(ops.logical_and, checks, are_usable_scores(calibrated, False))
    in_column = ops.expand_dims(is_sound, 1)
    even = 1 / calibrated.shape[1]
    raw, calibrated = ops.where(in_column, raw, even), ops.where(in_column, calibrated, even)
    outputs = rule(ModelOutputs.of(raw, calibrated, known, features, ops), ops)
    if rule.class_weights is not None:
        outputs["probabilities"] = ops.where(in_column, outputs["probabilities"], even)
    for name in [name for name in _ANSWERS_OF_CAUTION if name in outputs]:
        passed = in_column if len(outputs[name].shape) == 2 else is_sound
        outputs[name] = ops.logical_or(outputs[name], ops.logical_not(passed))
    if is_one_unit:
        outputs["probabilities"] = outputs["probabilities"][:, 1:]
    return _named_outputs(inputs, outputs)


def _is_within(values: Tensor, limit: float) -> Tensor:
    """One answer for each row. NaN fails the comparison, and `isfinite` does not convert."""
    within = ops.less_equal(ops.abs(ops.cast(values, "float32")), float(limit))
    axes = tuple(range(1, len(values.shape)))
    return ops.all(within, axis=axes) if axes else within


def _named_outputs(
    inputs: Nested, outputs: dict[str, Tensor], last: Callable[..., Any] = keras.layers.Identity
) -> keras.Model:
    """Return the model that ends each output in a `last` layer of its name.

    Another layer of that name gives way. An input does not, so then the output's name gets a `_`.
    """
    network = keras.Model(inputs, outputs)
    taken = {layer.name for layer in network.layers}
    ends = []
    for name, tensor in outputs.items():
        while name in (x.name for x in network.inputs):
            name += "_"
        if name in taken:
            layer = network.get_layer(name)
            while layer.name in taken:
                layer.name += "_of_network"
        ends.append(last(name=name, dtype="float32")(tensor))
    plain = keras.Model(inputs, ends if len(ends) > 1 else ends[0], name="classifier")
    _require_stock(plain)
    return plain


def _check_lambda(model: keras.Model, lam: float | None) -> None:
    lambdas = {layer.lam for layer in constant_lambdas(model)} or {1.0}
    if lam is None or lambdas == {lam}:
        return
    as_lambdas([lam])
    if not responds_to_lambda(model) or len(lambdas) > 1:
        raise InputError(f"Only one λ-mixup model can be exported at another λ. Received: {lam=}")
    if any(isinstance(layer, CalibratorLayer) for layer in sublayers(model)):
        warn(
            f"The calibrator was fitted at λ = {lambdas.pop():g}, and does not hold at {lam:g}. "
            "Calibrate `mixcal.inference.at_lambda(model, lam)`, or evaluate the run with "
            f"`inference=['lam={lam:g}']`, and export that."
        )


def _scaled_logits(network: keras.Model, scale: ArrayLike, shift: ArrayLike) -> Tensor:
    """The scale and the shift go into the last layer's weights, if nothing else uses those."""
    logits = network.outputs[0]
    width = logits.shape[-1]
    scale, shift = (np.broadcast_to(values, max(width, 2)) for values in (scale, shift))
    if width == 1:  # its logits are [0, unit]
        scale, shift = scale[1:], shift[1:] - shift[0]
    graph = trace(network)
    last: Any = getattr(read_head(graph), "last_layer", None)
    is_called_once = sum(step.op is last for step in graph.steps) == 1
    if is_called_once and has_plain_kernel(last) and (last.use_bias or not shift.any()):
        scale_outputs(last, scale, shift)
        return logits
    # Not `Rescaling`, which takes the rows for images wherever channels come first.
    return ops.add(ops.multiply(logits, constant(scale)), constant(shift))


def _require_stock(model: keras.Model) -> None:
    foreign = {
        type(layer): layer.name
        for layer in sublayers(model)
        if not type(layer).__module__.startswith("keras.")
    }
    ours = next((cls for cls in foreign if cls.__module__.startswith("keras_mixcal.")), None)
    if ours is not None:
        raise InputError(
            f"The layer {foreign[ours]!r} ({ours.__name__}) has no stock equivalent, so this model "
            "cannot be exported. Save it with `save`, and import keras_mixcal where it runs."
        )
    if foreign:
        warnings.warn(
            f"The model keeps your own layers: {', '.join(sorted(c.__name__ for c in foreign))}. "
            "A .keras file needs their code, and the other formats do not.",
            stacklevel=6,
        )
