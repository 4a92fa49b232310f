"""The figures of `metrics.json`, with their intervals and noise floors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration import calibration_errors as errors
from keras_mixcal.calibration import measures
from keras_mixcal.calibration.calibration_errors import smooth_ece
from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.decisions.abstention import area_under_risk
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.sampling_noise import (
    DRAWS,
    bootstrap_interval,
    exact_interval,
    mean_recall_interval,
    noise_floor,
)
from keras_mixcal.calibration.top_label import Bins, Top, softmax_peak, top_label
from keras_mixcal.errors import no_calibration_warnings

CALIBRATED = "calibrated_"  # what the key of a figure after calibration starts with
Stage = tuple[Top, np.ndarray | None]  # the top label, and all probabilities if they are known
_FEWEST_DRAWS = 200
_ROWS_DRAWN = 10_000_000  # past 10,000 rows, fewer draws keep the time in bounds
_RANGES = {"nll": (0, np.inf), "brier": (0, 2), "signed_ece": (-1, 1)}  # the others lie in [0, 1]


def score_before_and_after(
    test: Predictions, stages: Sequence[Stage], num_bins: int, near: float | None
) -> dict[str, dict[str, Any]]:
    """Return `test`, `intervals` and `noise_floor`, each with raw and calibrated keys.

    Where only the top label is known, a figure that needs every class is None. `near` is a good
    temperature for such rows, if one is known.
    """
    figures: dict[str, dict[str, Any]] = {"test": {}, "intervals": {}, "noise_floor": {}}
    for prefix, (top, probs) in zip(("", CALIBRATED), stages, strict=True):
        for group, values in _score(test.labels, top, probs, num_bins).items():
            figures[group] |= {prefix + key: value for key, value in values.items()}
    figures["test"]["optimal_ece"] = (
        None if probs is None else min(_optimal_ece(test, num_bins, near), figures["test"]["ece"])
    )
    return figures


def _score(
    labels: np.ndarray, top: Top, probs: np.ndarray | None, num_bins: int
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

    columns = by_row(labels)
    figures = {key: float(value) for key, value in resampled(*columns).items()}
    draws = int(np.clip(_ROWS_DRAWN // len(labels), _FEWEST_DRAWS, DRAWS))
    ends = [*bootstrap_interval(lambda *rows: [*resampled(*rows).values()], *columns, draws=draws)]
    if correct.all() or not correct.any():
        ends += [
            [*resampled(*by_row(other)).values()] for other in _unseen(labels, top, probs, order)
        ]
    intervals = {
        key: np.clip([min(values), max(values)], *_RANGES.get(key, (0, 1))).tolist()
        for key, values in zip(figures, np.transpose(ends), strict=True)
    }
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
            "accuracy": list(exact_interval(correct.sum(), len(correct))),
            "balanced_accuracy": list(mean_recall_interval(labels, correct)),
            **intervals,
        },
        "noise_floor": {
            key: noise_floor(top, num_bins, binning, draws=draws)._asdict()
            for key, binning in (("ece", "width"), ("ece_mass", "mass"))
        },
    }


def _unseen(
    labels: np.ndarray, top: Top, probs: np.ndarray | None, order: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the labels with up to as many rows turned wrong, or right, as chance may have hidden.

    Rows that are all right hold no mistake for a bootstrap to draw, though other samples would.
    """
    predicted, rows = top.predicted, len(labels)
    if probs is None:
        runner_up = predicted + 1
    else:
        runner_up = np.where(np.arange(probs.shape[1]) == predicted[:, None], -1, probs).argmax(1)
    turned = np.where(predicted == labels, runner_up, predicted)
    for count in range(1, math.ceil(rows * exact_interval(0, rows).high) + 1):
        spread = order[(2 * np.arange(count) + 1) * rows // (2 * count)]
        yield np.where(np.isin(np.arange(rows), spread), turned, labels)


def _optimal_ece(test: Predictions, num_bins: int, near: float | None) -> float:
    """The temperature is fitted on these very rows, so this is a bound and never a result."""
    with no_calibration_warnings():
        best = best_temperature(test.labels, test.logits, np.ones(len(test)), "ece", num_bins, near)
    predicted = test.logits.argmax(axis=1)
    confidence = softmax_peak(test.logits, measures.of_label(predicted, test.logits), best)
    return errors.ece(test.labels, Top(predicted, confidence), num_bins)
