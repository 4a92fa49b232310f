"""Writes a classifier for a server that does not have this package, and checks what it wrote."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.inputs import as_probabilities
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.shift.distance import HUGE
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.table import NO_KIND, kind_of_model
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.inference.lambdas import constant_lambdas, lambda_network
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer, TemperatureScaling
from keras_mixcal.serving.calibrated_classifier import (
    CalibratedClassifier,
    held_out_scores,
    raw_rows,
)
from keras_mixcal.serving.export_check import (
    CHECKED_ROWS,
    inputs_to_check,
    naming_the_layer,
    require_same,
)
from keras_mixcal.serving.formats import Format, description_path, format_for
from keras_mixcal.serving.model_scorer import tapped_for
from keras_mixcal.serving.plain_model import deciding_model, plain_model, require_declared
from keras_mixcal.serving.runtimes import Inputs, as_array, outputs_on_cpu, written_and_run
from keras_mixcal.surgery.folding import folded_copy
from keras_mixcal.surgery.graph import trace
from keras_mixcal.tensor_types import Nested
from keras_mixcal.version import __version__

DESCRIPTION_FORMAT = 1
TOLERANCE = 1e-3
HALF_PRECISION_TOLERANCE = 0.1  # the source's own rounding; the export is float32
_MADE_UP = "Is this the 1st text, or a longer one? It has words of all sorts. " * 2
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))


def export(
    model: keras.Model,
    path: str | os.PathLike[str] | None = None,
    *,
    lam: float | None = None,
    format: str | None = None,
    sample: Nested = None,
    input_range: tuple[float, float] | None = None,
    **decisions: Any,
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
            model's vocabulary. For a model of texts or a table, they are raw rows.
        input_range: The values of black and white for a model of images, which the JSON file
            states. The default is what `sample` shows, and without one 0 and 255.
        decisions: Settings of `CalibratedClassifier.decide`. The outputs are then `probabilities`,
            followed by `set`, `abstain`, `decision` and `unknown` as asked.

    Raises:
        ExportError: The export gives other probabilities, or cannot be written in this format. The
            message names the layer, and nothing is left behind.

    Examples:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> mixcal.export(mixcal.LambdaMixupTraining(base)).count_params()
        15
    """
    if input_range is None and getattr(model, "preparation", None) is None:
        input_range = (0, 255) if sample is None else _range_shown_by(sample)
    return export_described(model, path, lam, format, sample, Policy(**decisions), input_range)


def _range_shown_by(sample: Nested) -> tuple[float, float] | None:
    """Return the usual range of pixels that holds the values. Standardised ones have none."""
    first = next(iter(keras.tree.flatten(sample)), None)
    if not hasattr(first, "shape"):  # nested lists of numbers
        first = keras.tree.flatten(sample)
    if "uint8" in str(getattr(first, "dtype", "")):
        return 0, 255
    values = np.asarray(as_array(first) if keras.ops.is_tensor(first) else first)
    if values.dtype.kind not in "iuf" or not values.size:
        return None
    for low, high in _USUAL_RANGES:
        slack = (high - low) / 255  # resizing overshoots
        if low - slack <= values.min() and values.max() <= high + slack:
            # Values that stay this dark are in a scale of their own, such as 0 to 16.
            return (low, high) if high == 1 or values.max() > high / 8 else None
    return None


def export_described(
    model: keras.Model,
    path: str | os.PathLike[str] | None,
    lam: float | None,
    format: str | None,
    sample: Nested,
    policy: Policy,
    input_range: tuple[float, float] | None,
    stated: Mapping[str, Any] | None = None,
) -> keras.Model:
    """Do what `export` does. `stated` holds entries for the description that the model lacks."""
    if input_range and not (np.isfinite(input_range).all() and np.ptp(input_range)):
        raise InputError(f"`input_range` needs two different numbers. Received: {input_range}")
    destination = None if path is None else free_destination(Path(path), format)
    classifier = require_declared(model)
    rule = Rule.fit(held_out_scores(model), policy) if policy.asks_anything else Rule({})
    known = model.known if "unknown" in rule.decisions else None
    _require_no_lone_row(known)
    if (preparation := getattr(model, "preparation", None)) is not None:
        sample = _prepared_sample(model, sample)
    inputs = inputs_to_check(classifier, sample)
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in sublayers(model))
    tolerance = HALF_PRECISION_TOLERANCE if is_half else TOLERANCE

    def run_copy(part: keras.Model, given: Inputs) -> np.ndarray:
        return outputs_on_cpu(folded_copy(part, to_serve=True), given)[0]

    with naming_the_layer("The model cannot be exported", classifier, inputs, run_copy, tolerance):
        plain = plain_model(model, classifier, lam)
        expected = {"probabilities": _probabilities_of_source(model, classifier, lam, inputs)}
        (probs,) = outputs_on_cpu(plain, inputs)
        require_same([probs], expected, tolerance)
        if policy.asks_anything:
            source = model
            if not isinstance(model, CalibratedClassifier):
                # A threshold on the confidence, and costs, need no calibrator and no held-out rows.
                source = CalibratedClassifier(plain, TemperatureScaling(from_logits=False))
            network = tapped_for(folded_copy(source.logits_model, lam, to_serve=True), known)
            logits, *features = outputs_on_cpu(network, inputs)
            expected = rule(
                ModelOutputs.of(softmax(logits), as_probabilities(probs), known, *features)
            )
            expected["probabilities"] = expected["probabilities"][:, -probs.shape[1] :]
            plain = deciding_model(network, source.calibrator, known, rule)
    if path is not None and destination is not None:
        described = _description(model, lam, input_range) | dict(stated or {})
        described |= {"asked": policy.asked(), "rule": rule.get_config()}
        with contextlib.ExitStack() as beside:
            if preparation is not None:
                described["input_kind"] = model.input_kind
                described["preprocessing"] = _write_preparation(preparation, Path(path), beside)
            write_checked(plain, Path(path), destination, inputs, expected, described, tolerance)
    return plain


def _prepared_sample(model: CalibratedClassifier, sample: Nested) -> np.ndarray:
    """Return the numbers of the user's raw rows, or else of some that are made up."""
    assert model.preparation is not None
    if sample is not None:
        return model.preparation(raw_rows(model, sample)[:CHECKED_ROWS])
    if kind_of_model((), model.input_kind) is TEXTS:
        texts = [_MADE_UP[: 4 * row] for row in range(CHECKED_ROWS)]
        return model.preparation(np.array(texts, object))
    gaps = model.preparation(np.full((1, len(model.column_names or ())), "", object))
    (random_rows,) = inputs_to_check(model, None)
    return np.concatenate([gaps, random_rows])


def _write_preparation(
    preparation: Preparation, path: Path, pending: contextlib.ExitStack
) -> dict[str, Any]:
    """Return the `preprocessing`. Its files are in place once `pending` ends without an error."""
    preprocessing, texts = preparation.for_export()
    files = {name: path.with_name(f"{path.stem}.{name}") for name in texts}
    path.parent.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        content = texts[name].encode()
        if not file.exists():
            pending.enter_context(written_whole(file)).write_bytes(content)
        elif file.read_bytes() != content:  # exports in several formats share it
            raise InputError(f"{file} exists, and an export never overwrites. Choose another name.")
    return preprocessing | {"files": {name: file.name for name, file in files.items()}}


def _require_no_lone_row(known: KnownData | None) -> None:
    """The mean of a class of one row is that row, unless the description has blended it."""
    if known is None or known.distance is None:
        return
    rows = known.class_shares[known.class_shares > 0] * len(known.strangeness)
    if known.reach == HUGE and len(known.distance.means) == len(rows) and rows.min() < 1.5:
        raise InputError(
            "The description of this model's known data holds the only row of a class, which the "
            "export would give away. Fit the model again, or leave out `unknown_rate`."
        )


def write_checked(
    plain: keras.Model,
    path: Path,
    destination: Format,
    inputs: Inputs,
    expected: Mapping[str, np.ndarray],
    description: Mapping[str, Any],
    tolerance: float = TOLERANCE,
) -> None:
    """Write a model and its description, if the file gives the `expected` outputs, by name."""

    def run_file(part: keras.Model, given: Inputs) -> np.ndarray:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return written_and_run(destination, part, Path(folder, path.name), given)[0]

    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(description_path(path)) as described, written_whole(path) as partial:
        with naming_the_layer(f"{path} was not written", plain, inputs, run_file, tolerance):
            outputs = written_and_run(destination, plain, partial, inputs)
            difference = require_same(outputs, expected, tolerance)
        rows = plain.inputs[0].shape[0]
        content = {
            "format": DESCRIPTION_FORMAT,
            "keras_mixcal": __version__,
            **description,
            "inputs": [{"name": x.name, "shape": x.shape, "dtype": x.dtype} for x in plain.inputs],
            "outputs": [
                {"name": name, "shape": [rows, *y.shape[1:]], "dtype": y.dtype.name}
                for name, y in zip(plain.output_names, outputs, strict=True)
            ],
            "check": {"rows": len(outputs[0]), "difference": difference},
        }
        described.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")


def free_destination(path: Path, name: str | None) -> Format:
    """Return the format to write in, or raise if it cannot be written there."""
    destination = format_for(path, name, keras.backend.backend())
    if taken := next(filter(Path.exists, (path, description_path(path))), None):
        raise InputError(f"{taken} exists, and an export never overwrites. Choose another name.")
    return destination


def _probabilities_of_source(
    model: keras.Model, classifier: keras.Model, lam: float | None, inputs: Inputs
) -> np.ndarray:
    if lam is None or all(layer.lam == lam for layer in constant_lambdas(classifier)):
        (outputs,) = outputs_on_cpu(classifier, inputs)
        from_logits = head_of(model, trace(classifier), None).from_logits
    else:
        lams = np.full((len(inputs[0]), 1), lam, np.float32)
        (outputs,) = outputs_on_cpu(lambda_network(model), [*inputs, lams])
        from_logits = True
        if isinstance(model, CalibratedClassifier):
            return keras.ops.convert_to_numpy(model.calibrator(outputs))
    return softmax(outputs)[:, -outputs.shape[1] :] if from_logits else outputs


def _description(
    model: keras.Model, lam: float | None, input_range: tuple[float, float] | None
) -> dict[str, Any]:
    calibrator = next((op for op in sublayers(model) if isinstance(op, CalibratorLayer)), None)
    lambdas = sorted({layer.lam for layer in constant_lambdas(declared_layers(model))})
    bit_depth, crop = getattr(model, "bit_depth", None), getattr(model, "crop", False)
    return {
        "class_names": model.class_names if isinstance(model, CalibratedClassifier) else None,
        "preprocessing": preprocessing(declared_layers(model), input_range, bit_depth, crop),
        "calibrator": getattr(calibrator, "method", None),
        "temperature": getattr(calibrator, "temperature", None),
        "bit_depth": bit_depth,
        "lambdas": [lam] if lambdas and lam is not None else lambdas,
    }


def preprocessing(
    model: keras.Model, input_range: tuple[float, float] | None, bit_depth: int | None, crop: bool
) -> dict[str, Any]:
    """Return what a description says of how to prepare an input."""
    shape = tuple(model.inputs[0].shape[1:])
    kind = kind_of_model(shape, getattr(model, "input_kind", None))
    if len(model.inputs) > 1:
        kind = NO_KIND
    return kind.preprocessing(InputForm(kind, shape, input_range, bit_depth, crop))
