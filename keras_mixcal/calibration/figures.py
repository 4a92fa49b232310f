"""The figures of `metrics.json`, with their intervals and noise floors."""

import math
from typing import Any

import numpy as np

from keras_mixcal.calibration import calibration_errors as errors
from keras_mixcal.calibration import measures, sampling_noise
from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.groups import groups_among, shared_luck, typical_size
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.ranking import area_under_risk
from keras_mixcal.calibration.top_label import Bins, Stage, Top, softmax_peak, top_label
from keras_mixcal.errors import no_calibration_warnings

CALIBRATED = "calibrated_"  # what the key of a figure after calibration starts with
_RANGES = {"nll": (0, np.inf), "brier": (0, 2), "signed_ece": (-1, 1)}  # the others lie in [0, 1]


def score_before_and_after(
    test: Predictions, before: Stage, after: Stage, num_bins: int, near: float | None
) -> dict[str, dict[str, Any]]:
    """Return `test`, `intervals` and `noise_floor`, each with raw and calibrated keys.

    Where only the top label is known, a figure that needs every class is None. `near` is a good
    temperature for such rows, if one is known.
    """
    groups = groups_among(test.groups, slice(None))
    figures = _score(test.labels, before, num_bins, groups)
    for part, values in _score(test.labels, after, num_bins, groups).items():
        figures[part] |= {CALIBRATED + key: value for key, value in values.items()}
    figures["test"]["optimal_ece"] = None
    if before.probs is not None:
        # The temperature is fitted on these very rows, so this is a bound and never a result.
        with no_calibration_warnings():
            best = best_temperature(test.weighted(), "ece", num_bins, near)
        predicted = test.logits.argmax(axis=1)
        confidence = softmax_peak(test.logits, measures.of_label(predicted, test.logits), best)
        optimal = errors.ece(test.labels, Top(predicted, confidence), num_bins)
        figures["test"]["optimal_ece"] = min(optimal, figures["test"]["ece"])
    return figures


def _score(
    labels: np.ndarray, stage: Stage, num_bins: int, groups: np.ndarray | None
) -> dict[str, dict[str, Any]]:
    top, probs = stage
    confidence, correct = top_label(labels, top)
    figures, intervals = _bootstrapped(labels, stage, num_bins, groups)
    luck: dict[str, Any] = {"groups": groups, "draws": sampling_noise.draws_for(len(labels))}
    luck["correlation"] = shared_luck(confidence, correct, groups)
    classwise = None if probs is None else errors.classwise_ece(labels, probs, num_bins)
    return {
        "test": {
            "accuracy": float(correct.mean()),
            "balanced_accuracy": measures.mean_recall(labels, correct),
            **dict.fromkeys(("nll", "brier")),
            **figures,
            "smooth_ece": errors.smooth_ece(labels, top),
            "ace": errors.ace(labels, top, num_bins),
            "mce": errors.mce(labels, top, num_bins),
            "classwise_ece": classwise,
        },
        "intervals": {
            "accuracy": list(sampling_noise.share_interval(correct, groups)),
            "balanced_accuracy": list(sampling_noise.mean_recall_interval(labels, correct, groups)),
            **intervals,
        },
        "noise_floor": {
            "ece": sampling_noise.noise_floor(top, num_bins, **luck)._asdict(),
            "ece_mass": sampling_noise.noise_floor(top, num_bins, "mass", **luck)._asdict(),
        },
    }


def _bootstrapped(
    labels: np.ndarray, stage: Stage, num_bins: int, groups: np.ndarray | None
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Return the figures that have no exact interval, and an interval for each."""
    top, probs = stage
    order = np.argsort(top.confidence, kind="stable")
    correct = top.predicted == labels

    def columns_for(labels: np.ndarray) -> list[np.ndarray]:
        columns = [*top_label(labels, top)]
        if probs is not None:
            columns += [measures.nll_by_row(labels, probs), measures.brier_by_row(labels, probs)]
        return [column[order] for column in columns]

    def figures_of(confidence: np.ndarray, correct: np.ndarray, *losses: np.ndarray) -> dict:
        mean_confidence = confidence.mean(dtype=np.float64)
        return {
            **{key: loss.mean() for key, loss in zip(("nll", "brier"), losses, strict=False)},
            "ece": Bins(confidence, num_bins).expected_error(correct),
            "ece_mass": Bins(confidence, num_bins, "mass").expected_error(correct),
            "signed_ece": mean_confidence - correct.mean(),
            "mean_confidence": mean_confidence,
            "aurc": area_under_risk(confidence, correct),
        }

    def as_array(*columns: np.ndarray) -> np.ndarray:
        return np.array([*figures_of(*columns).values()])

    def with_turned(among: np.ndarray, count: int) -> np.ndarray:
        return as_array(*columns_for(_turned(labels, stage, order[among[order]], count)))

    columns = columns_for(labels)
    figures = {key: float(value) for key, value in figures_of(*columns).items()}
    draws = sampling_noise.draws_for(len(labels))
    low, high = sampling_noise.bootstrap_interval(
        as_array, *columns, draws=draws, groups=groups_among(groups, order)
    )
    if groups is not None:  # as in `design_effect`, an unseen group may be all wrong, or all right
        measured = np.array([*figures.values()])
        size = round(typical_size(groups))
        moves = [with_turned(among, size) - measured for among in (correct, ~correct)]
        low = measured - np.hypot(measured - low, 2 * np.min(moves, axis=0, initial=0))
        high = measured + np.hypot(high - measured, 2 * np.max(moves, axis=0, initial=0))
    ends = [low, high]
    if correct.all() or not correct.any():
        # Such rows hold no mistake for a bootstrap to draw, though other samples would.
        hidden = sampling_noise.share_interval(np.zeros(len(labels)), groups).high
        counts = np.unique(np.linspace(1, math.ceil(len(labels) * hidden), 8).round().astype(int))
        ends += [with_turned(np.ones(len(labels), bool), count) for count in counts]
    intervals = {
        key: np.clip([min(values), max(values)], *_RANGES.get(key, (0, 1))).tolist()
        for key, values in zip(figures, np.transpose(ends), strict=True)
    }
    if groups is not None and not groups.any():  # one group says nothing of how sure others are
        intervals["mean_confidence"] = [0.0, 1.0]
    return figures, intervals


def _turned(labels: np.ndarray, stage: Stage, among: np.ndarray, count: int) -> np.ndarray:
    """Return the labels with `count` rows, spread evenly `among` some, turned wrong or right."""
    count = min(count, len(among))
    rows = among[(2 * np.arange(count) + 1) * len(among) // max(2 * count, 1)]
    predicted = stage.top.predicted[rows]
    runner_up = predicted + 1
    if stage.probs is not None:
        is_predicted = np.arange(stage.probs.shape[1]) == predicted[:, None]
        runner_up = np.where(is_predicted, -1, stage.probs[rows]).argmax(1)
    turned = labels.copy()
    turned[rows] = np.where(predicted == labels[rows], runner_up, predicted)
    return turned
