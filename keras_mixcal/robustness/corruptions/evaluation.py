"""Accuracy and calibration under each corruption and severity."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal import calibration
from keras_mixcal.calibration.groups import group_ids, groups_among, shared_luck
from keras_mixcal.calibration.inputs import NUM_BINS, as_class_ids, require_binning
from keras_mixcal.data.images.cifar_c import KINDS, SEVERITIES
from keras_mixcal.errors import InputError
from keras_mixcal.progress import report_progress
from keras_mixcal.robustness.corruptions.sets import CorruptionSet
from keras_mixcal.robustness.results import Example, Findings, in_words, interval_over_images
from keras_mixcal.robustness.rows import fixed_subset, require_no_written_rows
from keras_mixcal.serving.logits_reader import peek
from keras_mixcal.serving.post_hoc import uncalibrated
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import as_x_and_y, labelled_batches

Preprocess = Callable[[np.ndarray], Nested]

_DRAWS_FOR_A_CELL = 20  # of the noise floor, of which only the mean over all cells is kept


def evaluate_corruptions(
    model: keras.Model,
    corruptions: CorruptionSet,
    *,
    preprocess: Preprocess = np.asarray,
    validation_data: Nested = None,
    limit: int | None = None,
    from_logits: bool | None = None,
    num_bins: int = NUM_BINS,
    batch_size: int = 128,
    groups: ArrayLike | None = None,
) -> Findings:
    """Measure accuracy, raw ECE and calibrated ECE for each kind and severity.

    The calibrator is the one fitted on clean data, as it would be in use. Each mean is the plain
    mean over its kinds and severities. Other arguments are as for `mixcal.evaluate`.

    Args:
        corruptions: A `GeneratedCorruptions`, or what `load_corruptions` returns.
        preprocess: Turns corrupted images into the model's inputs, such as `lambda x: x / 255`.
        validation_data: Clean model inputs and labels to fit a temperature on, for a model with no
            calibrator. Without either, the calibrated ECE is None.
        limit: Score only a fixed subset of so many rows.
        groups: A value for each row of `corruptions`. Rows that share one are drawn together.
    """
    require_corruptions(corruptions)
    require_binning(num_bins, "width")
    require_no_written_rows(model)
    rows = fixed_subset(corruptions.labels, limit)
    cells = corruptions.cells()
    ids = groups_among(group_ids(groups, len(corruptions.labels)), rows)
    sample = preprocess(corruptions.images(*cells[0], rows[:1]))
    reader, calibrator = uncalibrated(model, sample, from_logits)
    labels = as_class_ids(corruptions.labels[rows], reader.num_classes, corruptions.name)
    if calibrator is None and validation_data is not None:
        _, held_out = peek(labelled_batches(*as_x_and_y(validation_data), batch_size))
        calibrator = calibration.fit_calibrator(*reader.read(held_out))

    table: dict[str, dict[str, Any]] = {kind: {} for kind in corruptions.kinds}
    times_right = np.zeros(len(rows))
    floors, examples = [], []
    shown_severity = corruptions.severities[len(corruptions.severities) // 2]
    for done, (kind, severity) in enumerate(cells):
        report_progress(corruptions.name, done, len(cells))
        images = corruptions.images(kind, severity, rows)
        _, logits = reader.read(labelled_batches(preprocess(images), labels, batch_size))
        raw = calibration.softmax(logits)
        probs = raw if calibrator is None else calibrator(logits)
        right = probs.argmax(axis=1) == labels
        times_right += right
        luck = shared_luck(probs.max(axis=1), right, ids)
        floor = calibration.noise_floor(
            probs, num_bins, draws=_DRAWS_FOR_A_CELL, groups=ids, correlation=luck
        )
        floors.append(floor.mean)
        table[kind][str(severity)] = {
            "accuracy": float(right.mean()),
            "ece": calibration.ece(labels, raw, num_bins),
            "calibrated_ece": calibration.ece(labels, probs, num_bins) if calibrator else None,
        }
        if severity == shown_severity:
            low, high = corruptions.value_range
            image = (images[0] - low) / (high - low)
            caption = f"{in_words(kind)} {severity}"
            examples.append(Example(image, caption, int(labels[0]), int(probs[0].argmax())))
    report_progress(corruptions.name, len(cells), len(cells))

    interval = interval_over_images(times_right, np.full(len(rows), len(cells)), ids)
    metrics = {
        "source": corruptions.name,
        "generated": corruptions.generated,
        "rows": len(rows),
        "mean": {**_mean([table[kind][str(level)] for kind, level in cells]), "interval": interval},
        "noise_floor": float(np.mean(floors)),
        "by_severity": {
            severity: _mean([row[severity] for row in table.values()])
            for severity in map(str, corruptions.severities)
        },
        "by_kind": {kind: {**row, "mean": _mean([*row.values()])} for kind, row in table.items()},
        "warnings": _incomplete(corruptions),
    }
    return Findings("corruptions", metrics, examples, times_right / len(cells), ids)


def require_corruptions(corruptions: CorruptionSet) -> None:
    """Raise if something else, such as a path, was passed."""
    if not isinstance(corruptions, CorruptionSet):
        raise InputError(
            "Corruptions come from `GeneratedCorruptions(images, labels, value_range=…)` or "
            f"`load_corruptions(folder)`. Received: {type(corruptions).__name__}"
        )


def _mean(cells: list[dict[str, Any]]) -> dict[str, float | None]:
    return {
        key: None if cells[0][key] is None else float(np.mean([cell[key] for cell in cells]))
        for key in cells[0]
    }


def _incomplete(corruptions: CorruptionSet) -> list[str]:
    kinds, severities = len(corruptions.kinds), len(corruptions.severities)
    if (kinds, severities) == (len(KINDS), len(SEVERITIES)):
        return []
    return [
        f"The mean covers {kinds} of the {len(KINDS)} standard corruptions at {severities} of the "
        f"{len(SEVERITIES)} severities, so it cannot be compared with a mean over all."
    ]
