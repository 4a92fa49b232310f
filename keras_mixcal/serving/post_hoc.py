"""Fits a calibrator to a trained model."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
from scipy import special

from keras_mixcal.calibration.inputs import ROW_SUM_TOLERANCE
from keras_mixcal.calibration.temperature import fit_temperature, require_objective
from keras_mixcal.errors import InputError
from keras_mixcal.layers import TemperatureScaling
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.layers.predictions import activation_for
from keras_mixcal.models.graph import has_graph, trace
from keras_mixcal.models.head import Head, choose_head, count_outputs, read_head
from keras_mixcal.models.logits_copy import copy_to_logits
from keras_mixcal.serving.batches import labelled_batches
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training import MixingWrapper
from keras_mixcal.training.compile_checks import expects_logits


def calibrate(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    from_logits: bool | None = None,
    objective: str = "nll",
    class_names: Sequence[str] | None = None,
    batch_size: int = 128,
) -> CalibratedClassifier:
    """Return a copy of a classifier that gives calibrated probabilities, softmax(logits / T).

    The copy has its own weights, so training `model` further leaves it as it is.

    Args:
        model: A wrapper, or any Keras classifier. A λ-mixup wrapper is calibrated at λ = 1.
        x: Held-out inputs that the model was not trained on; or batches of (x, y) from `tf.data`,
            a PyDataset or any other iterable. Sample weights in the batches are not used.
        y: Class ids or one-hot rows, when `x` holds arrays.
        from_logits: Whether the model returns logits. By default its last layer tells, or else its
            compiled loss.
        objective: What T minimises: `"nll"` or `"ece"`.
        class_names: Kept in the model, and in its saved file, as `class_names`.
        batch_size: The rows in one pass, when `x` holds arrays.

    Example:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> calibrated = mixcal.calibrate(base, np.array([[10.0, 0.0]] * 4), [0, 0, 0, 1])
        >>> round(calibrated.temperature, 4)
        9.1024
    """
    require_objective(objective)
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a keras.Model. Received: {type(model).__name__}")
    batches = labelled_batches(x, y, batch_size)
    first = next(batches, None)
    if first is None:
        raise InputError("There are no rows to calibrate on. Pass held-out data.")

    classifier = _as_functional(model, first[0])
    head = _head_of(classifier, model, from_logits)
    logits_model = copy_to_logits(classifier, head)
    logit_batches, label_batches = [], []
    for inputs, labels in itertools.chain([first], batches):
        logit_batches.append(logits_model.predict_on_batch(inputs))
        label_batches.append(labels)
    logits = np.concatenate(logit_batches)
    _require_one_label_a_row(logits, head)

    temperature = fit_temperature(np.concatenate(label_batches), logits, objective)
    calibrator = TemperatureScaling(temperature, name="temperature")
    return CalibratedClassifier(logits_model, calibrator, class_names)


def _as_functional(model: keras.Model, sample: Nested) -> keras.Model:
    if has_graph(model):
        return model
    wrapper = model if isinstance(model, MixingWrapper) else None
    if wrapper is not None and has_graph(wrapper.network) and not wrapper.takes_lambda:
        return wrapper.network
    inputs = wrapper.symbolic_inputs() if wrapper is not None else None
    if inputs is None:
        inputs = keras.tree.map_structure(_input_like, sample)
    return keras.Model(inputs, model(inputs) if wrapper is None else wrapper.classify(inputs))


def _input_like(batch: Nested) -> keras.KerasTensor:
    dtype = dtype_of(batch)
    is_real = dtype == "uint8" or keras.backend.is_float_dtype(dtype)
    return keras.Input(tuple(batch.shape[1:]), dtype="float32" if is_real else dtype)


def _head_of(classifier: keras.Model, model: keras.Model, from_logits: bool | None) -> Head:
    graph = trace(classifier)
    read = read_head(graph)
    if from_logits is None and isinstance(model, MixingWrapper):
        from_logits = model.from_logits
    elif from_logits is None and read is None:
        from_logits = expects_logits(keras.tree.flatten(model.loss)[0])
    head = choose_head(read, from_logits, activation_for(count_outputs(graph)))
    if head is None:
        raise InputError(
            "Cannot tell whether the model returns logits or probabilities. "
            "Pass `from_logits=True` or `False`."
        )
    return head


def _require_one_label_a_row(logits: np.ndarray, head: Head) -> None:
    if logits.shape[1] == 1:
        return
    if head.activation == "sigmoid":
        raise InputError(
            "The model ends in several sigmoids, so it gives each row several labels. "
            "Calibration needs a softmax, logits or a single sigmoid unit."
        )
    if head.still_applied and np.abs(special.logsumexp(logits, axis=1)).max() > ROW_SUM_TOLERANCE:
        raise InputError(
            "The model's outputs were taken for probabilities, but do not sum to 1. "
            "If they are logits, pass `from_logits=True`."
        )
