"""Calibrates and scores a trained model, on rows that it was not trained on."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import scoring
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import fit_calibrator, require_calibrator
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.inputs import (
    COVERAGE,
    NUM_BINS,
    as_weights,
    class_names_or_numbers,
    named_labels,
    require_binning,
)
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.shift.distance import MAX_ROWS
from keras_mixcal.data.digests import row_digests
from keras_mixcal.errors import CalibrationWarning, InputError
from keras_mixcal.serving.calibrated_classifier import (
    CalibratedClassifier,
    calibrator_of,
    held_out_scores,
)
from keras_mixcal.serving.finishing import describe_known_data, with_calibrator
from keras_mixcal.serving.logits_reader import Batches, LogitsReader, peek
from keras_mixcal.serving.look_alikes import LookAlikes
from keras_mixcal.serving.model_inputs import in_column_order
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import as_x_and_y, labelled_batches

_ALL = 2**62


def calibrate(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    method: str | None = None,
    from_logits: bool | None = None,
    objective: str = "nll",
    class_names: Sequence[str] | None = None,
    batch_size: int = 128,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike = "auto",
) -> CalibratedClassifier:
    """Return a copy of a classifier that gives calibrated probabilities.

    The copy has its own weights, so training `model` further leaves it as it is. Of a model from
    `mixcal-cli fit`, the images that it was trained on are left out, with a warning.

    Args:
        model: A wrapper, or any Keras classifier. A λ-mixup wrapper is calibrated at λ = 1.
        x: Held-out inputs that the model was not trained on; or batches of (x, y) from `tf.data`,
            a PyDataset or any other iterable. Sample weights in the batches are not used.
        y: Class ids, one-hot rows or names, when `x` holds arrays.
        method: One of `calibration.CALIBRATORS`, or `"auto"` to choose by cross-validation on these
            rows. The default is a temperature, with a bias for each class if a class needs one.
            See `calibration.fit_calibrator`.
        from_logits: Whether the model returns logits. By default its last layer tells, or else its
            compiled loss.
        objective: What a plain temperature minimises: `"nll"` or `"ece"`.
        class_names: The class of each output, which the model and its saved file keep. For labels
            that are names, the default is those in sorted order.
        batch_size: The rows in one pass, when `x` holds arrays.
        sample_weight: How many rows each row counts as, for the calibrator. Sets and abstention
            count each row once, and leave out those of weight 0.
        groups: A value for each row, which the rows of one patient or site share. `"auto"` finds
            near-copies, runs of alike vectors and, with a model of the recipe `transfer`, photos
            of one scene. `"none"` takes the rows as independent.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> calibrated = mixcal.calibrate(base, np.array([[10.0, 0.0]] * 4), [0, 0, 0, 1])
        >>> round(calibrated.temperature, 4)
        9.1024
    """
    require_calibrator(method, objective)
    kept: list[bool] = []
    alike = LookAlikes(groups)
    sample, batches = peek(_unseen_rows(model, _batches(model, x, y, batch_size), kept))
    reader = LogitsReader(model, sample, from_logits, own_weights=True)
    layer = backbone_layer_of(model)
    rows = _ALL if layer else MAX_ROWS
    labels, logits, features = reader.read_with_features(alike.watching(batches), layer, rows)
    labels, class_names = named_labels(labels, reader.num_classes, class_names)
    every_row = Predictions.of(labels, logits)
    of_scenes = features.taken()[1] if features and layer and alike.seeks_scenes else None
    every_row = replace(every_row, groups=alike.found(every_row.labels, kept, of_scenes)[0])
    weights = as_weights(sample_weight, len(kept) or len(every_row))[kept or slice(None)]
    counts = weights > 0
    held_out = Predictions.of(
        every_row.labels[counts],
        every_row.logits[counts],
        groups=groups_among(every_row.groups, counts),
    )
    weights = weights[counts]
    options: dict[str, Any] = {"sample_weight": weights, "class_names": class_names}
    calibrator = fit_calibrator(
        held_out.labels,
        held_out.logits,
        method,
        objective=objective,
        groups=held_out.groups,
        **options,
    )
    record = training_record_of(model)
    calibrated = with_calibrator(reader.model, calibrator, held_out, class_names, weights, **record)
    describe_known_data(calibrated, every_row, features, layer=layer)
    return calibrated


def training_record_of(model: keras.Model) -> dict[str, Any]:
    """Return what a model knows of its training images, which its recalibrated copy keeps."""
    if not isinstance(model, CalibratedClassifier):
        return {}
    return {key: getattr(model, key) for key in ("trained_on", "bit_depth", "crop", "column_names")}


def evaluate(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    validation_data: Nested = None,
    from_logits: bool | None = None,
    class_names: Sequence[str] | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
    batch_size: int = 128,
    groups: ArrayLike = "auto",
    validation_groups: ArrayLike = "auto",
    **decisions: Any,
) -> Evaluation:
    """Score a classifier on test rows, before and after calibration.

    A model from `calibrate` is scored with its own calibrator. Any other is scored with a
    temperature, to show how well it could be calibrated; the model itself is not changed. Of a
    model from `mixcal-cli fit`, the images that it was trained on are left out, with a warning.

    Args:
        model: Any Keras classifier.
        x: Test inputs, or batches of (x, y). From an array of images, the result keeps the most
            confident mistakes.
        y: Class ids, one-hot rows or names, when `x` holds arrays.
        validation_data: `(x, y)` or batches to fit that temperature on. Without them it is
            cross-fitted on the test rows.
        from_logits: As for `calibrate`.
        class_names: For the report. The default is the model's own.
        num_bins: The bins of the calibration errors.
        coverage: That of the conformal sets.
        batch_size: The rows in one pass, when `x` holds arrays.
        groups: As for `calibrate`. The intervals and the verdict count groups.
        validation_groups: The same for the `validation_data`.
        decisions: Other settings of `CalibratedClassifier.decide`. `metrics["decisions"]` then
            says what they would do.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> result = mixcal.evaluate(base, np.array([[10.0, 0.0]] * 20), [0, 0, 0, 1] * 5)
        >>> round(result.metrics["test"]["ece"], 2)
        0.25
    """
    require_binning(num_bins, "width")
    policy = Policy(coverage, **decisions)
    if policy.unknown_rate or policy.class_shares is not None:
        raise InputError(
            "`unknown_rate` and `class_shares` are for new inputs. Pass them to `decide`."
        )
    kept: list[bool] = []
    sample, batches = peek(_unseen_rows(model, _batches(model, x, y, batch_size), kept))
    if class_names is None and isinstance(model, CalibratedClassifier):
        class_names = model.class_names
    reader, calibrator = uncalibrated(model, sample, from_logits)
    alike, features = LookAlikes(groups), None
    if alike.seeks_scenes and (layer := backbone_layer_of(model)):
        labels, logits, every = reader.read_with_features(alike.watching(batches), layer, _ALL)
        features = None if every is None else every.taken()[1]
    else:
        labels, logits = reader.read(alike.watching(batches))
    labels, class_names = named_labels(labels, reader.num_classes, class_names)
    test, names = (
        Predictions.of(labels, logits),
        class_names_or_numbers(class_names, reader.num_classes),
    )
    found, by = alike.found(test.labels, kept, features)
    test = replace(test, groups=found)
    options: dict[str, Any] = {"class_names": names, "num_bins": num_bins, "policy": policy}
    options["groups"] = {"by": by}
    if calibrator is not None:
        record = scoring.describe_calibrator(calibrator, "model")
        own = None if model.label_probs is None else held_out_scores(model, names)
        result = scoring.score(test, calibrator(test.logits), record, held_out=own, **options)
    else:
        validation = None
        if validation_data is not None:
            _, held_out = peek(_batches(model, *as_x_and_y(validation_data), batch_size))
            alike = LookAlikes(validation_groups)
            labels, logits = reader.read(alike.watching(held_out))
            validation = Predictions.of(named_labels(labels, len(names), names)[0], logits)
            validation = replace(validation, groups=alike.found(validation.labels, [])[0])
        result = scoring.calibrate_and_score(test, validation, **options)
    if not isinstance(x, np.ndarray):
        return result
    return result.with_images(x if all(kept) else x[kept])


def _batches(model: keras.Model, x: Nested, y: Nested, batch_size: int) -> Batches:
    return labelled_batches(in_column_order(x, getattr(model, "column_names", None)), y, batch_size)


def backbone_layer_of(model: keras.Model) -> str | None:
    """Return the layer that gives a pretrained network's features of images, if there is one."""
    if isinstance(model, CalibratedClassifier) and model.known and len(model.inputs[0].shape) == 4:
        return model.known.layer
    return None


def uncalibrated(
    model: keras.Model, sample: Nested, from_logits: bool | None
) -> tuple[LogitsReader, Calibrator | None]:
    """Return the reader of a model's raw logits, and the calibrator that it has, if any."""
    if (calibrator := calibrator_of(model)) is not None:
        return LogitsReader(model.logits_model, sample, True, own_weights=False), calibrator
    return LogitsReader(model, sample, from_logits, own_weights=False), None


def _unseen_rows(model: keras.Model, batches: Batches, kept: list[bool] | None = None) -> Batches:
    """Yield the rows that are not among the model's `trained_on`, and warn of the others.

    `kept` is told of each row whether it was yielded.
    """
    known, seen, rows = getattr(model, "trained_on", None), 0, 0
    if known is None or not len(known):
        yield from batches
        return
    known = np.sort(known)
    for x, y in batches:
        own = row_digests(np.asarray(keras.tree.flatten(x)[0]))
        is_new = known[np.minimum(np.searchsorted(known, own), len(known) - 1)] != own
        seen, rows = seen + int(np.sum(~is_new)), rows + len(y)
        if kept is not None:
            kept += is_new.tolist()
        if is_new.any():
            yield keras.tree.map_structure(lambda a, new=is_new: np.asarray(a)[new], (x, y))
    if seen == rows > 0:
        raise InputError(f"The model was trained on all {rows:,} of these images. Pass others.")
    if seen:
        text = f"The model was trained on {seen:,} of these {rows:,} images, which are left out."
        warnings.warn(text, CalibrationWarning, stacklevel=2)
