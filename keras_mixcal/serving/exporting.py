"""Writes a classifier for a server that does not have this package, and checks what it wrote."""

import json
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_mixcal.calibration.measures import softmax
from keras_mixcal.errors import ExportError, InputError
from keras_mixcal.files import written_whole
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.inference.lambda_network import constant_lambdas, lambda_network
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.models.graph import in_structure, input_structure, trace
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.plain_model import plain_model
from keras_mixcal.serving.runtimes import Format, Inputs, format_for
from keras_mixcal.tensor_types import Nested
from keras_mixcal.version import __version__

DESCRIPTION_FORMAT = 1
TOLERANCE = 1e-3
HALF_PRECISION_TOLERANCE = 0.1  # the source's own rounding; the export is float32
CHECKED_ROWS = 32
_OPEN_SIZE = 64  # for an axis that takes any


def export(
    model: keras.Model,
    path: str | os.PathLike[str] | None = None,
    *,
    lam: float | None = None,
    format: str | None = None,
    sample: Nested = None,
) -> keras.Model:
    """Return a float32 copy of stock Keras layers that gives the classifier's probabilities.

    λ and the temperature are folded into its weights, and augmentation is left out. The copy, or
    the file in its own runtime, is checked against `model`.

    Args:
        model: From `mixcal.calibrate`; or a wrapper or any Functional or Sequential classifier.
        path: Where to write it, beside a `<path>.json` with its class names. Neither may exist.
        lam: For λ-mixup. The default is the λ that the model predicts at.
        format: `"keras"`, `"onnx"`, `"litert"` or `"saved-model"`. The default follows the ending:
            `.keras`, `.onnx`, `.tflite` or none.
        sample: A batch of inputs for the check. The default is random ones.

    Raises:
        ExportError: The export gives other probabilities, or cannot be written in this format.

    Example:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> mixcal.export(mixcal.LambdaMixupTraining(base)).count_params()
        15
    """
    destination = None if path is None else _destination(Path(path), format)
    plain = plain_model(model, lam)
    inputs = _as_inputs(plain, sample)
    expected = _probabilities_of_source(model, lam, inputs)
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in sublayers(model))
    tolerance = HALF_PRECISION_TOLERANCE if is_half else TOLERANCE
    _difference(_predict(plain, inputs), expected, tolerance)
    if path is None or destination is None:
        return plain

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial, written_whole(description_path(path)) as described:
        try:
            destination.write(plain, partial)
            found = destination.run(partial, plain, inputs)
        except OSError:
            raise
        # Converters and runtimes have no common error for a layer that they lack.
        except Exception as error:
            cause = next(iter(str(error).strip().splitlines()), repr(error))[:300]
            raise ExportError(f"{path} could not be written and run: {cause}") from error
        check = {"rows": len(expected), "difference": _difference(found, expected, tolerance)}
        content = {**_description(model, plain, lam), "check": check}
        described.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
    return plain


def description_path(path: Path) -> Path:
    """Return where the class names of an export are."""
    return path.with_name(f"{path.name}.json")


def _destination(path: Path, name: str | None) -> Format:
    destination = format_for(path, name)
    for taken in filter(Path.exists, (path, description_path(path))):
        raise InputError(f"{taken} exists, and an export never overwrites. Choose another name.")
    return destination


def _as_inputs(plain: keras.Model, sample: Nested) -> Inputs:
    if sample is None:
        return list(map(_random_input, plain.inputs))
    given = tree.flatten(in_structure(input_structure(plain), sample))
    return [
        np.asarray(array[:CHECKED_ROWS], object if like.dtype == "string" else like.dtype)
        for array, like in zip(given, plain.inputs, strict=True)
    ]


def _random_input(like: keras.KerasTensor) -> np.ndarray:
    if like.dtype == "string":
        raise InputError("The model takes text. Pass a `sample` of it, to check the export on.")
    shape = (CHECKED_ROWS, *(size or _OPEN_SIZE for size in like.shape[1:]))
    values = np.random.default_rng(0).random(shape)
    if len(shape) == 4:  # pixels, whose range may be anything up to 255
        return (values * np.geomspace(1, 255, CHECKED_ROWS).reshape(-1, 1, 1, 1)).astype(like.dtype)
    return (2 * values).astype(like.dtype)  # as ids, 0 and 1 are in every vocabulary


def _probabilities_of_source(model: keras.Model, lam: float | None, inputs: Inputs) -> np.ndarray:
    classifier = declared_layers(model)
    assert classifier is not None
    if lam is None or all(layer.lam == lam for layer in constant_lambdas(classifier)):
        outputs = _predict(classifier, inputs)
        from_logits = head_of(model, trace(classifier), None).from_logits
    else:
        lams = np.full((len(inputs[0]), 1), lam, np.float32)
        outputs, from_logits = _predict(lambda_network(model), [*inputs, lams]), True
        if isinstance(model, CalibratedClassifier):
            return keras.ops.convert_to_numpy(model.calibrator(outputs))
    return softmax(outputs)[:, -outputs.shape[1] :] if from_logits else outputs


def _predict(model: keras.Model, inputs: Inputs) -> np.ndarray:
    tensors = list(map(keras.ops.convert_to_tensor, inputs))
    outputs = model(tree.pack_sequence_as(input_structure(model), tensors), training=False)
    return np.asarray(keras.ops.convert_to_numpy(keras.ops.cast(outputs, "float32")))


def _difference(found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not difference <= tolerance:
        raise ExportError(
            f"The export's probabilities differ from the model's by {difference:.2g}, and nothing "
            "was written. A layer may be random in inference, or unsupported in this format."
        )
    return difference


def _description(model: keras.Model, plain: keras.Model, lam: float | None) -> dict[str, Any]:
    calibrators = [layer for layer in sublayers(model) if isinstance(layer, CalibratorLayer)]
    own = sorted({layer.lam for layer in constant_lambdas(declared_layers(model))})
    return {
        "format": DESCRIPTION_FORMAT,
        "keras_mixcal": __version__,
        "class_names": model.class_names if isinstance(model, CalibratedClassifier) else None,
        "inputs": [{"name": x.name, "shape": x.shape, "dtype": x.dtype} for x in plain.inputs],
        "calibrator": calibrators[0].method if calibrators else None,
        "temperature": getattr(calibrators[0], "temperature", None) if calibrators else None,
        "lambdas": [lam] if own and lam is not None else own,
    }
