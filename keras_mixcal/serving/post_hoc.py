"""Calibrates and scores a trained model, on rows that it was not trained on."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration import scoring
from keras_mixcal.calibration.calibrators.calibrator import Calibrator
from keras_mixcal.calibration.calibrators.fitting import require_calibrator, warn_of_poor_fit
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.evaluation import Evaluation
from keras_mixcal.calibration.groups import group_ids, groups_among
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
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.groups.search import LookAlikeSearch, merged
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.table import NO_KIND, kind_of
from keras_mixcal.errors import CalibrationWarning, InputError
from keras_mixcal.serving.calibrated_classifier import (
    CalibratedClassifier,
    calibrator_of,
    held_out_scores,
    raw_rows,
)
from keras_mixcal.serving.finishing import HeldOut, finish
from keras_mixcal.serving.logits_reader import Batches, LogitsReader, peek
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import as_x_and_y, labelled_batches

_ALL = 2**62
_KEPT_BYTES = 2**30
_KNOWN_OF_TRAINING = (
    "trained_on",
    "bit_depth",
    "crop",
    "column_names",
    "input_kind",
    "preparation",
)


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
    rows = _read_rows(model, x, y, batch_size, groups, from_logits, class_names, to_ship=True)
    every_row = rows.predictions
    weights = as_weights(sample_weight, len(rows.is_new))[rows.is_new]
    counts = weights > 0
    weights = weights[counts]
    counted = Predictions.of(
        every_row.labels[counts],
        every_row.logits[counts],
        groups=groups_among(every_row.groups, counts),
    )
    layer = backbone_layer_of(model)
    held_out = HeldOut(counted, rows.features, layer, weights, familiar=every_row)
    record = {}
    if isinstance(model, CalibratedClassifier):
        record = {name: getattr(model, name) for name in _KNOWN_OF_TRAINING}
    calibrated, calibrator = finish(
        rows.reader.model, held_out, rows.class_names, method, objective, **record
    )
    warn_of_poor_fit(calibrator, method, counted.weighted(weights), rows.class_names)
    return calibrated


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

    A model from `calibrate` is scored with its own calibrator. Any other is scored with the
    default one, to show how well it could be calibrated; the model itself is not changed. Of a
    model from `mixcal-cli fit`, the images that it was trained on are left out, with a warning.
    Other arguments are as for `calibrate`.

    Args:
        x: Test inputs, or batches of (x, y). From an array of images, the result keeps the most
            confident mistakes.
        validation_data: `(x, y)` or batches to fit that calibrator on. Without them it is
            cross-fitted on the test rows.
        class_names: For the report. The default is the model's own.
        num_bins: The bins of the calibration errors.
        coverage: How often the conformal sets should hold the label.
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
    if class_names is None and isinstance(model, CalibratedClassifier):
        class_names = model.class_names
    rows = _read_rows(model, x, y, batch_size, groups, from_logits, class_names)
    test = rows.predictions
    names = class_names_or_numbers(rows.class_names, rows.reader.num_classes)
    options: dict[str, Any] = {"class_names": names, "num_bins": num_bins, "policy": policy}
    options["groups"] = {"by": rows.grouped_by}
    if (calibrator := calibrator_of(model)) is not None:
        record = scoring.describe_calibrator(calibrator, "model")
        held_out = None if model.label_probs is None else held_out_scores(model, names)
        result = scoring.score(test, calibrator(test.logits), record, held_out=held_out, **options)
    else:
        validation = None
        if validation_data is not None:
            more = as_x_and_y(validation_data)
            validation = _read_rows(
                model, *more, batch_size, validation_groups, from_logits, names
            ).predictions
        result = scoring.calibrate_and_score(test, validation, **options)
    if y is not None and getattr(model, "preparation", None) is not None:
        x = raw_rows(model, x)
    if not isinstance(x, np.ndarray):
        return result
    used = x if rows.is_new.all() else x[rows.is_new]
    return result.with_images(
        _kind_for(model, x).previews(used, getattr(model, "column_names", None))
    )


@dataclass(frozen=True)
class _ReadRows:
    """What a model's network makes of labelled rows.

    Attributes:
        is_new: For each given row, whether it was used, since the model was not trained on it.
        grouped_by: What the groups of the `predictions` are.
    """

    reader: LogitsReader
    predictions: Predictions
    class_names: Sequence[str] | None
    features: Sample | None
    is_new: np.ndarray
    grouped_by: str


def _read_rows(
    model: keras.Model,
    x: Nested,
    y: Nested,
    batch_size: int,
    groups: ArrayLike,
    from_logits: bool | None,
    class_names: Sequence[str] | None,
    to_ship: bool = False,
) -> _ReadRows:
    """A network that is `to_ship` is a copy with its own weights, and also gives its features."""
    word = groups if isinstance(groups, str) else None
    if word not in (None, "auto", "none"):
        raise InputError(f"`groups` is 'auto', 'none' or a value for each row. Received: {word!r}")
    declared = None if word else groups
    is_new: list[bool] = []
    sketches: list[np.ndarray] = []
    if y is not None:
        batches = labelled_batches(raw_rows(model, x), y, batch_size)
    else:
        batches = (
            (raw_rows(model, rows), labels) for rows, labels in labelled_batches(x, y, batch_size)
        )
    sample, batches = peek(_unseen_rows(model, batches, is_new))
    if to_ship:
        reader = LogitsReader(model, sample, from_logits, own_weights=True)
    else:
        reader, _ = uncalibrated(model, sample, from_logits)
    if word != "none":
        batches = _sketched(model, batches, sketches)
    layer = backbone_layer_of(model)
    has_scenes = layer is not None and _kind_for(model, sample).has_scenes
    shows_scenes = has_scenes and declared is None and word != "none"
    feature_rows = 0
    if to_ship or shows_scenes:
        feature_rows = _ALL if layer else MAX_ROWS
    labels, logits, features = reader.read_with_features(batches, layer, feature_rows)
    labels, class_names = named_labels(labels, reader.num_classes, class_names)
    predictions = Predictions.of(labels, logits)

    search = LookAlikeSearch(np.arange(len(labels)))
    if sketches:
        search = _kind_for(model, sample).search(np.concatenate(sketches))
    if declared is None:
        of_scenes = features.taken()[1] if features and shows_scenes else None
        ids, by = search.groups(predictions.labels, of_scenes)
    else:
        ids, by = search.copies(predictions.labels), "copies"
    if (declared_ids := group_ids(declared, len(is_new))) is not None:
        ids, by = merged(ids, declared_ids[is_new]), "group"
    predictions = replace(predictions, groups=group_ids(ids, len(ids)))
    by = "none" if predictions.groups is None else by
    return _ReadRows(reader, predictions, class_names, features, np.array(is_new), by)


def _kind_for(model: keras.Model, x: Nested) -> InputKind:
    shape = keras.tree.flatten(x)[0].shape
    return kind_of(tuple(shape[1:]), getattr(model, "input_kind", None))


def _sketched(model: keras.Model, batches: Batches, sketches: list[np.ndarray]) -> Batches:
    """Yield the batches, and append their `sketches`, such as thumbnails, to find groups by.

    None are left if the rows are of no kind, differ in shape, or are too many to keep.
    """
    forms, size = set(), 0
    for x, y in batches:
        kind = _kind_for(model, x)
        first, *others = keras.tree.flatten(x)
        is_sketched = kind is not NO_KIND and not others and None not in tuple(first.shape)
        if is_sketched and not getattr(model, "input_kind", None):
            is_sketched = np.asarray(first).dtype.kind in "biuf"
        if is_sketched:
            sketches.append(kind.sketches(np.asarray(first)).copy())  # `x` may be filled again
            forms.add((sketches[-1].dtype, sketches[-1].shape[1:]))
            size += sketches[-1].nbytes
        yield x, y
        if not is_sketched or len(forms) > 1 or size > _KEPT_BYTES:
            sketches.clear()
            break
    yield from batches


def backbone_layer_of(model: keras.Model) -> str | None:
    """Return the layer that gives a pretrained network's features, if there is one."""
    if not (isinstance(model, CalibratedClassifier) and model.known):
        return None
    is_encoded = model.preparation is not None or _kind_for(model, model.inputs).has_scenes
    return model.known.layer if is_encoded else None


def uncalibrated(
    model: keras.Model, sample: Nested, from_logits: bool | None
) -> tuple[LogitsReader, Calibrator | None]:
    """Return the reader of a model's raw logits, and the calibrator that it has, if any."""
    if (calibrator := calibrator_of(model)) is not None:
        return LogitsReader(model.logits_model, sample, True, False, model.preparation), calibrator
    return LogitsReader(model, sample, from_logits, own_weights=False), None


def _unseen_rows(model: keras.Model, batches: Batches, is_new: list[bool]) -> Batches:
    """Yield the rows that are not among the model's `trained_on`, and warn of the others.

    For each row, whether it was yielded is appended to `is_new`.
    """
    known = getattr(model, "trained_on", None)
    known = np.empty(0, np.uint64) if known is None else np.sort(known)
    for x, y in batches:
        unseen = np.ones(len(y), bool)
        if len(known):
            digests = _kind_for(model, x).digests(np.asarray(keras.tree.flatten(x)[0]))
            unseen = known[np.minimum(np.searchsorted(known, digests), len(known) - 1)] != digests
        is_new += unseen.tolist()
        if unseen.all():
            yield x, y
        elif unseen.any():
            yield keras.tree.map_structure(lambda a, rows=unseen: np.asarray(a)[rows], (x, y))
    seen, rows = is_new.count(False), len(is_new)
    if not seen:
        return
    noun = f"{_kind_for(model, x).row_word}s"
    if seen == rows:
        raise InputError(f"The model was trained on all {rows:,} of these {noun}. Pass others.")
    text = f"The model was trained on {seen:,} of these {rows:,} {noun}, which are left out."
    warnings.warn(text, CalibrationWarning, stacklevel=2)
