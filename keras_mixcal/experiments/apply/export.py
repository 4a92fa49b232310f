"""Exports a run's model, any saved one, or a calibration's folder."""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.decisions.decision import NEEDS_EVERY_CLASS
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.prediction import range_of_run
from keras_mixcal.experiments.decision_settings import DecisionSettings
from keras_mixcal.serving import exporting
from keras_mixcal.serving.calibrated_classifier import (
    CalibratedClassifier,
    held_out_scores,
    layer_of,
)
from keras_mixcal.serving.export_check import CHECKED_ROWS
from keras_mixcal.serving.formats import description_path
from keras_mixcal.serving.model_file import ModelFile
from keras_mixcal.serving.plain_model import are_usable_scores, guarded_model, require_declared

_SMALLEST_FLOAT32 = 1e-37
# What the export of an export takes over from its description.
_INHERITED = ("class_names", "preprocessing", "calibrator", "temperature", "bit_depth", "lambdas")


def export_saved(
    target: Path,
    out: Path,
    format: str | None = None,
    lam: float | None = None,
    input_range: tuple[float, float] | None = None,
    **decisions: Any,
) -> dict[str, Any]:
    """Export a run, a `.keras` file or a calibration, and return the content of its description.

    A run's export is checked on the test images that it keeps, filled up with random ones. The
    other arguments are as in `PredictionSettings`. `input_range` only goes into the description.
    """
    asked = DecisionSettings(**decisions)
    if store.calibration.is_one(target):
        if lam is not None or input_range is not None:
            raise InputError(f"{target} holds no network. Leave out `lam` and `input_range`.")
        _export_calibration(target, out, format, asked)
        return json.loads(description_path(out).read_bytes())

    file = ModelFile(store.model.path_of(target))
    model = file.model
    require_declared(model)
    policy = asked.policy(held_out_scores(model).class_names)
    store.model.complete(target, model, policy)
    sample = None
    images = store.predictions.read_mistake_images(target)
    if images is not None and len(images) and images.shape[1:] == model.input_shape[1:]:
        noise = np.random.default_rng(0).random((CHECKED_ROWS, *images.shape[1:]))
        low, high = float(images.min()), float(images.max())
        sample = np.concatenate([images, low + (high - low) * noise])
    inherited = {key: file.description[key] for key in _INHERITED if key in file.description}
    if isinstance(model, CalibratedClassifier) or not inherited:
        inherited = {}
        input_range = input_range or range_of_run(target)
    elif input_range:
        inherited["preprocessing"] = exporting.preprocessing(
            model, input_range, inherited["bit_depth"], file.crop
        )
    exporting.export_described(model, out, lam, format, sample, policy, input_range, inherited)
    return json.loads(description_path(out).read_bytes())


def _export_calibration(
    folder: Path, out: Path, format: str | None, asked: DecisionSettings
) -> None:
    """The model takes the scores that the calibration was fitted on, and is checked on some."""
    destination = exporting.free_destination(out, format)
    saved = store.calibration.SavedCalibration(folder)
    if saved.form.is_top_only:
        raise InputError(NEEDS_EVERY_CLASS)
    names = list(saved.form.class_names)
    from_logits = saved.form.from_logits
    policy = asked.policy(names)
    rule = Rule.fit(saved.held_out(policy), policy)
    kind = "logits" if from_logits else "probabilities"

    scores = keras.Input((len(names),), name="scores")
    floor = max(saved.floor, _SMALLEST_FLOAT32)
    raw = keras.ops.softmax(scores) if from_logits else keras.ops.clip(scores, floor, 1.0)
    probs = layer_of(saved.calibrator).call(scores if from_logits else keras.ops.log(raw))
    checks = [are_usable_scores(scores, from_logits)]
    plain = guarded_model(scores, raw, probs, None, saved.known, rule, checks)

    sample = saved.rows.outputs[:CHECKED_ROWS].astype(np.float32)
    steps = [f"Pass the model's {kind} as float32, with a column for each of `class_names`."]
    if len(names) == 2:
        lone = "[0, logit]" if from_logits else "[1 − p, p]"
        steps.append(f"For a single output, which stands for {names[1]!r}, pass {lone}.")
    description = {
        "class_names": names,
        "preprocessing": {"kind": kind, "steps": steps},
        "calibrator": saved.calibrator.method,
        "temperature": saved.calibrator.temperature,
        "bit_depth": None,
        "lambdas": [],
        "asked": policy.asked(),
        "rule": rule.get_config(),
    }
    expected = rule(ModelOutputs.of(*saved.apply(sample, from_logits), saved.known))
    exporting.write_checked(plain, out, destination, [sample], expected, description)
