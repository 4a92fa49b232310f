"""Writes a classifier for a server that does not have this package, and checks what it wrote."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.measures import softmax
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.inference.lambdas import constant_lambdas, lambda_network
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.export_check import inputs_to_check, naming_the_layer, require_close
from keras_mixcal.serving.formats import Format, format_for
from keras_mixcal.serving.plain_model import plain_model, require_declared
from keras_mixcal.serving.runtimes import Inputs, predict_on_cpu, try_out, written_and_run
from keras_mixcal.surgery.folding import folded_copy
from keras_mixcal.surgery.graph import trace
from keras_mixcal.tensor_types import Nested
from keras_mixcal.version import __version__

DESCRIPTION_FORMAT = 1
TOLERANCE = 1e-3
HALF_PRECISION_TOLERANCE = 0.1  # the source's own rounding; the export is float32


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
    the file in its own runtime, is checked against `model` on the CPU.

    Args:
        model: From `mixcal.calibrate`; or a wrapper or any Functional or Sequential classifier.
        path: Where to write it, beside a `<path>.json` with its class names. Neither may exist.
        lam: For λ-mixup. The default is the λ that the model predicts at.
        format: `"keras"`, `"onnx"`, `"litert"` or `"saved-model"`. The default follows the ending:
            `.keras`, `.onnx`, `.tflite` or none.
        sample: A batch of inputs for the check. The default is random values, and words of the
            model's vocabulary.

    Raises:
        ExportError: The export gives other probabilities, or cannot be written in this format. The
            message names the layer, and nothing is left behind.

    Examples:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> mixcal.export(mixcal.LambdaMixupTraining(base)).count_params()
        15
    """
    destination = None if path is None else _destination(Path(path), format)
    classifier = require_declared(model)
    inputs = inputs_to_check(classifier, sample)
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in sublayers(model))
    tolerance = HALF_PRECISION_TOLERANCE if is_half else TOLERANCE

    def run_copy(part: keras.Model, given: Inputs) -> np.ndarray:
        return predict_on_cpu(folded_copy(part, to_serve=True), given)

    with naming_the_layer("The model cannot be exported", classifier, inputs, run_copy, tolerance):
        plain = plain_model(model, classifier, lam)
        expected = _probabilities_of_source(model, classifier, lam, inputs)
        require_close(predict_on_cpu(plain, inputs), expected, tolerance)
    if path is None or destination is None:
        return plain

    run_file = functools.partial(try_out, destination)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    failure = f"{path} was not written"
    with written_whole(description_path(path)) as described, written_whole(path) as partial:
        with naming_the_layer(failure, plain, inputs, run_file, tolerance):
            found = written_and_run(destination, plain, partial, inputs)
            check = {"rows": len(expected), "difference": require_close(found, expected, tolerance)}
        content = {**_description(model, plain, lam), "check": check}
        described.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
    return plain


def description_path(path: Path) -> Path:
    """Return where the class names of an export are."""
    return path.with_name(f"{path.name}.json")


def _destination(path: Path, name: str | None) -> Format:
    destination = format_for(path, name, keras.backend.backend())
    for taken in filter(Path.exists, (path, description_path(path))):
        raise InputError(f"{taken} exists, and an export never overwrites. Choose another name.")
    return destination


def _probabilities_of_source(
    model: keras.Model, classifier: keras.Model, lam: float | None, inputs: Inputs
) -> np.ndarray:
    if lam is None or all(layer.lam == lam for layer in constant_lambdas(classifier)):
        outputs = predict_on_cpu(classifier, inputs)
        from_logits = head_of(model, trace(classifier), None).from_logits
    else:
        lams = np.full((len(inputs[0]), 1), lam, np.float32)
        outputs, from_logits = predict_on_cpu(lambda_network(model), [*inputs, lams]), True
        if isinstance(model, CalibratedClassifier):
            return keras.ops.convert_to_numpy(model.calibrator(outputs))
    return softmax(outputs)[:, -outputs.shape[1] :] if from_logits else outputs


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
        "bit_depth": getattr(model, "bit_depth", None),
        "lambdas": [lam] if own and lam is not None else own,
    }
