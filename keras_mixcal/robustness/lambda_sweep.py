"""Accuracy and calibration of a λ-mixup model at each λ, and of its ensembles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from keras_mixcal import calibration
from keras_mixcal.calibration.groups import group_ids, groups_among
from keras_mixcal.calibration.inputs import NUM_BINS, as_class_ids, as_logits, require_binning
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.inference.lambdas import as_lambdas, lambda_network
from keras_mixcal.progress import report_progress
from keras_mixcal.robustness.corruptions.evaluation import Preprocess, require_corruptions
from keras_mixcal.robustness.corruptions.sets import OTHER_ORDER, CorruptionSet
from keras_mixcal.robustness.results import Findings, interval_of_gain, interval_over_images
from keras_mixcal.robustness.rows import fixed_subset, gather, joined
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import as_x_and_y, labelled_batches

POOLED_ROWS = 10_000  # of all kinds and severities together; each λ has to see them all
_POOLED_FOR_EACH_ROW = 10  # of a `limit`
_NO_VALIDATION = (
    "There are no validation rows, so each temperature comes from the clean test rows. Choose no λ "
    "from these figures."
)


@dataclass(frozen=True)
class _Part:
    labels: np.ndarray
    log_probs: dict[float, np.ndarray]  # by λ
    groups: np.ndarray | None

    def logits(self, lambdas: Sequence[float]) -> np.ndarray:
        """Return the logits of the mean probabilities, as `lambda_ensemble` does."""
        return np.asarray(special.logsumexp([self.log_probs[lam] for lam in lambdas], axis=0))


def sweep_lambda(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    validation_data: Nested = None,
    corruptions: CorruptionSet | None = None,
    validation_corruptions: CorruptionSet | None = None,
    preprocess: Preprocess = np.asarray,
    lambdas: int | Sequence[float] = 11,
    ensembles: Sequence[int] = (3, 6, 11),
    limit: int | None = None,
    from_logits: bool | None = None,
    num_bins: int = NUM_BINS,
    batch_size: int = 128,
    groups: ArrayLike | None = None,
    validation_groups: ArrayLike | None = None,
) -> Findings:
    """Score a λ-mixup model at each λ and as ensembles, each with its own temperature.

    The result's `chosen` names the most accurate on the clean and on the corrupted validation rows.
    Nothing is ever chosen on test rows. Arguments not listed are as for `evaluate_corruptions`.

    Args:
        model: As for `inference.at_lambda`.
        x: Test inputs, or batches of (x, y).
        y: Class ids or one-hot rows, when `x` holds arrays.
        validation_data: `(x, y)` or batches, to fit the temperatures and to choose on. Without
            them, temperatures come from the clean test rows, cross-fitted for those themselves.
        corruptions: Of the test rows. Up to 10,000 images are pooled, equally many of each kind
            and severity.
        validation_corruptions: Of the validation rows, to choose on.
        lambdas: The single λs; or how many, equally spaced from 0.5 to 1.
        ensembles: The sizes of the ensembles.
        limit: Score only a fixed subset of so many test rows, and pool at most ten times as many.
        groups: A value for each test row. Rows that share one stay in one fold. Their corrupted
            copies are drawn together, if `corruptions` has the labels in the same order.
        validation_groups: A value for each validation row, for their folds.
    """
    require_binning(num_bins, "width")
    candidates = {f"lam={lam:g}": [lam] for lam in sorted(as_lambdas(lambdas))}
    candidates |= {f"lambda-ensemble:{size}": as_lambdas(size) for size in ensembles}
    needed = sorted({lam for members in candidates.values() for lam in members})
    network = lambda_network(model, from_logits)

    def predict(title: str, inputs: Nested, labels: np.ndarray, ids: np.ndarray | None) -> _Part:
        stage = f"λ sweep, {title.replace('_', ' ')}"
        batches = list(labelled_batches(inputs, labels, batch_size))
        log_probs = {}
        for done, lam in enumerate(needed):
            report_progress(stage, done, len(needed))
            logits = [
                network.predict_on_batch([batch, np.full((len(classes), 1), lam, np.float32)])
                for batch, classes in batches
            ]
            log_probs[lam] = special.log_softmax(as_logits(np.concatenate(logits)), axis=1)
        report_progress(stage, len(needed), len(needed))
        return _Part(as_class_ids(labels, log_probs[needed[0]].shape[1], "y"), log_probs, ids)

    data = {"test": gather(x, y, limit, groups)}
    warnings = [_NO_VALIDATION] if validation_data is None else []
    if validation_data is not None:
        data["validation"] = gather(*as_x_and_y(validation_data), groups=validation_groups)
    if corruptions is not None:
        images, labels, sources = pool_of(corruptions, limit, limit, preprocess)
        test_labels = data["test"][1] if y is None else y
        if groups is not None and not corruptions.follows_order_of(test_labels):
            groups = None
            warnings.append(OTHER_ORDER)
        ids = group_ids(groups, len(corruptions.labels))
        data["corrupted_test"] = images, labels, None
    if validation_corruptions is not None:
        images, labels, _ = pool_of(validation_corruptions, None, limit, preprocess)
        data["corrupted_validation"] = images, labels, None
    parts = {name: predict(name, *rows) for name, rows in data.items()}

    scores = {name: _score(parts, members, num_bins) for name, members in candidates.items()}
    if pool := parts.get("corrupted_test"):
        for name, members in candidates.items():
            scores[name]["corrupted_test"] |= _intervals(pool, members, sources, ids)
    metrics = {
        "rows": len(parts["test"].labels),
        "rows_by_part": {name: len(part.labels) for name, part in parts.items()},
        "corruptions": None if corruptions is None else corruptions.name,
        "candidates": scores,
        "chosen": {
            "clean": _most_accurate(scores, "validation"),
            "corrupted": _most_accurate(scores, "corrupted_validation"),
        },
        "warnings": warnings,
    }
    return Findings("lambda_sweep", metrics)


def pool_of(
    corruptions: CorruptionSet, rows_limit: int | None, limit: int | None, preprocess: Preprocess
) -> tuple[Nested, np.ndarray, np.ndarray]:
    """Return the corrupted inputs that a sweep with `limit` scores, their labels and clean rows."""
    require_corruptions(corruptions)
    size = POOLED_ROWS if limit is None else min(POOLED_ROWS, _POOLED_FOR_EACH_ROW * limit)
    rows = fixed_subset(corruptions.labels, rows_limit)
    images, drawn = joined(list(corruptions.pooled(rows, size)))
    return preprocess(images), corruptions.labels[drawn], drawn


def _score(parts: dict[str, _Part], members: Sequence[float], num_bins: int) -> dict[str, Any]:
    fitted_on = parts.get("validation", parts["test"])
    with no_calibration_warnings():
        temperature = calibration.fit_temperature(fitted_on.labels, fitted_on.logits(members))
    scores: dict[str, Any] = {"lambdas": list(members), "temperature": temperature}
    for name, part in parts.items():
        labels = part.labels
        logits = part.logits(members)
        raw = calibration.softmax(logits)
        if part is fitted_on:
            calibrated = calibration.cross_fit(labels, logits, groups=part.groups)
        else:
            calibrated = calibration.softmax(logits, temperature)
        scores[name] = {
            "accuracy": calibration.accuracy(labels, raw),
            "ece": calibration.ece(labels, raw, num_bins),
            "calibrated_ece": calibration.ece(labels, calibrated, num_bins),
            "calibrated_nll": calibration.nll(labels, calibrated),
        }
    return scores


def _intervals(
    part: _Part, members: Sequence[float], sources: np.ndarray, groups: np.ndarray | None
) -> dict[str, Any]:
    """Return the intervals of the accuracy and of its gain over λ = 1, by resampling images."""
    rows, image = np.unique(sources, return_inverse=True)
    ids = groups_among(groups, rows)

    def right(lambdas: Sequence[float]) -> np.ndarray:
        return np.bincount(image, part.logits(lambdas).argmax(axis=1) == part.labels)

    hits = right(members)
    copies = np.bincount(image)
    gain = interval_of_gain(hits - right([1.0]), copies, ids) if 1.0 in part.log_probs else None
    return {"interval": interval_over_images(hits, copies, ids), "gain_interval": gain}


def _most_accurate(scores: dict[str, dict[str, Any]], part: str) -> str | None:
    """Name the most accurate candidate. A tie goes to the fewest passes, then the larger λ."""

    def merit(name: str) -> tuple[float, int, float]:
        members = scores[name]["lambdas"]
        return scores[name][part]["accuracy"], -len(members), members[0]

    return max(scores, key=merit) if part in next(iter(scores.values())) else None
