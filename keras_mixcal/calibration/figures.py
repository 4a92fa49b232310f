"""The figures of `metrics.json`, with their intervals and noise floors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration import calibration_errors as errors
from keras_mixcal.calibration import measures
from keras_mixcal.calibration.calibration_errors import smooth_ece
from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.decisions.abstention import area_under_risk
from keras_mixcal.calibration.design_effect import shared_luck, typical_size
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.sampling_noise import (
    bootstrap_interval,
    draws_for,
    mean_recall_interval,
    noise_floor,
    share_interval,
)
from keras_mixcal.calibration.top_label import Bins, Top, softmax_peak, top_label
from keras_mixcal.errors import no_calibration_warnings

CALIBRATED = "calibrated_"  # what the key of a figure after calibration starts with
Stage = tuple[Top, np.ndarray | None]  # the top label, and all probabilities if they are known
_RANGES = {"nll": (0, np.inf), "brier": (0, 2), "signed_ece": (-1, 1)}  # the others lie in [0, 1]


def score_before_and_after(
    test: Predictions, stages: Sequence[Stage], num_bins: int, near: float | None
) -> dict[str, dict[str, Any]]:
    """Return `test`, `intervals` and `noise_floor`, each with raw and calibrated keys.

    Where only the top label is known, a figure that needs every class is None. `near` is a good
    temperature for such rows, if one is known.
    """
    figures: dict[str, dict[str, Any]] = {"test": {}, "intervals": {}, "noise_floor": {}}
    groups = groups_among(test.groups, slice(None))
    for prefix, (top, probs) in zip(("", CALIBRATED), stages, strict=True):
        for part, values in _score(test.labels, top, probs, num_bins, groups).items():
            figures[part] |= {prefix + key: value for key, value in values.items()}
    figures["test"]["optimal_ece"] = (
        None if probs is None else min(_optimal_ece(test, num_bins, near), figures["test"]["ece"])
    )
    return figures


def _score(
    labels: np.ndarray, top: Top, probs: np.ndarray | None, num_bins: int, groups: np.ndarray | None
) -> dict[str, dict[str, Any]]:
    confidence, correct = top_label(labels, top)
    order = np.argsort(confidence, kind="stable")

    def by_row(labels: np.ndarray) -> list[np.ndarray]:
        columns = [*top_label(labels, top)]
        if probs is not None:
            columns += [measures.nll_by_row(labels, probs), measures.brier_by_row(labels, probs)]
        return [column[order] for column in columns]

    def resampled(confidence: np.ndarray, correct: np.ndarray, *losses: np.ndarray) -> dict:
        mean_confidence = confidence.mean(dtype=np.float64)
        return {
            **{key: loss.mean() for key, loss in zip(("nll", "brier"), losses, strict=False)},
            "ece": Bins(confidence, num_bins).expected_error(correct),
            "ece_mass": Bins(confidence, num_bins, "mass").expected_error(correct),
            "signed_ece": mean_confidence - correct.mean(),
            "mean_confidence": mean_confidence,
            "aurc": area_under_risk(confidence, correct),
        }

    def with_turned(among: np.ndarray, count: int) -> np.ndarray:
        other = _turned(labels, top, probs, order[among[order]], count)
        return np.array([*resampled(*by_row(other)).values()])

    columns, draws = by_row(labels), draws_for(len(labels))
    figures = {key: float(value) for key, value in resampled(*columns).items()}
    ends = [
        *bootstrap_interval(
            lambda *rows: [*resampled(*rows).values()],
            *columns,
            draws=draws,
            groups=groups_among(groups, order),
        )
    ]
    if groups is not None:  # as in `design_effect`, an unseen group may be all wrong, or all right
        measured, size = np.array([*figures.values()]), round(typical_size(groups))
        moves = [with_turned(among, size) - measured for among in (correct, ~correct)]
        down, up = np.minimum(np.min(moves, 0), 0), np.maximum(np.max(moves, 0), 0)
        ends = [
            measured - np.hypot(measured - ends[0], 2 * down),
            measured + np.hypot(ends[1] - measured, 2 * up),
        ]
    if correct.all() or not correct.any():
        # Such rows hold no mistake for a bootstrap to draw, though other samples would.
        hidden = math.ceil(len(labels) * share_interval(np.zeros(len(labels)), groups).high)
        counts = np.unique(np.linspace(1, hidden, 8).round().astype(int))
        ends += [with_turned(np.ones(len(labels), bool), count) for count in counts]
    luck: dict[str, Any] = {
        "groups": groups,
        "correlation": shared_luck(confidence, correct, groups),
    }
    intervals = {
        key: np.clip([min(values), max(values)], *_RANGES.get(key, (0, 1))).tolist()
        for key, values in zip(figures, np.transpose(ends), strict=True)
    }
    if groups is not None and not groups.any():  # one group says nothing of how sure others are
        intervals["mean_confidence"] = [0.0, 1.0]
    return {
        "test": {
            "accuracy": float(correct.mean()),
            "balanced_accuracy": measures.mean_recall(labels, correct),
            **dict.fromkeys(("nll", "brier")),
            **figures,
            "smooth_ece": smooth_ece(labels, top),
            "ace": errors.ace(labels, top, num_bins),
            "mce": errors.mce(labels, top, num_bins),
            "classwise_ece": None
            if probs is None
            else errors.classwise_ece(labels, probs, num_bins),
        },
        "intervals": {
            "accuracy": list(share_interval(correct, groups)),
            "balanced_accuracy": list(mean_recall_interval(labels, correct, groups)),
            **intervals,
        },
        "noise_floor": {
            key: noise_floor(top, num_bins, binning, draws=draws, **luck)._asdict()
            for key, binning in (("ece", "width"), ("ece_mass", "mass"))
        },
    }


def _turned(
    labels: np.ndarray, top: Top, probs: np.ndarray | None, among: np.ndarray, count: int
) -> np.ndarray:
    """Return the labels with `count` rows, spread evenly `among` some, turned wrong or right."""
    count, labels = min(count, len(among)), labels.copy()
    rows = among[(2 * np.arange(count) + 1) * len(among) // max(2 * count, 1)]
    predicted = top.predicted[rows]
    if probs is None:
        runner_up = predicted + 1
    else:
        is_predicted = np.arange(probs.shape[1]) == predicted[:, None]
        runner_up = np.where(is_predicted, -1, probs[rows]).argmax(1)
    labels[rows] = np.where(predicted == labels[rows], runner_up, predicted)
    return labels


def _optimal_ece(test: Predictions, num_bins: int, near: float | None) -> float:
    """The temperature is fitted on these very rows, so this is a bound and never a result."""
    with no_calibration_warnings():
        best = best_temperature(test.labels, test.logits, np.ones(len(test)), "ece", num_bins, near)
    predicted = test.logits.argmax(axis=1)
    confidence = softmax_peak(test.logits, measures.of_label(predicted, test.logits), best)
    return errors.ece(test.labels, Top(predicted, confidence), num_bins)
