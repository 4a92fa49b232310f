"""The figures of `metrics.json`, with their intervals and noise floors."""

from typing import Any

import numpy as np

from keras_mixcal.calibration import calibration_errors as errors
from keras_mixcal.calibration import measures
from keras_mixcal.calibration.binning import Bins
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.calibration.sampling_noise import DRAWS, bootstrap_interval, noise_floor
from keras_mixcal.calibration.selective import area_under_risk
from keras_mixcal.calibration.smoothing import smooth_ece
from keras_mixcal.calibration.temperature import fit_temperature
from keras_mixcal.calibration.top_label import top_label
from keras_mixcal.errors import no_calibration_warnings

NUM_BINS = 15
CALIBRATED = "calibrated_"  # what the key of a figure after calibration starts with
_FEWEST_DRAWS = 200
_ROWS_DRAWN = 20_000_000  # past 20,000 rows, fewer draws keep the time in bounds


def score_before_and_after(
    test: Predictions, calibrated: np.ndarray, num_bins: int
) -> dict[str, dict[str, Any]]:
    """Return `test`, `intervals` and `noise_floor`, each with raw and calibrated keys."""
    figures: dict[str, dict[str, Any]] = {"test": {}, "intervals": {}, "noise_floor": {}}
    for prefix, probs in (("", test.probs), (CALIBRATED, calibrated)):
        for group, values in _score(test.labels, probs, num_bins).items():
            figures[group] |= {prefix + key: value for key, value in values.items()}
    for key in ("accuracy", "balanced_accuracy"):
        if figures["test"][key] == figures["test"][CALIBRATED + key]:
            # Other draws would differ by chance alone, and suggest a change where there is none.
            figures["intervals"][CALIBRATED + key] = figures["intervals"][key]
    figures["test"]["optimal_ece"] = min(_optimal_ece(test, num_bins), figures["test"]["ece"])
    return figures


def score_sets(labels: np.ndarray, sets: np.ndarray) -> dict[str, float]:
    """Return how often prediction sets hold the label, and how large they are."""
    sizes = sets.sum(axis=1)
    return {
        "coverage": float(measures.of_label(labels, sets).mean()),
        "mean_size": float(sizes.mean()),
        "single": float(np.mean(sizes == 1)),
        "empty": float(np.mean(sizes == 0)),
    }


def _score(labels: np.ndarray, probs: np.ndarray, num_bins: int) -> dict[str, dict[str, Any]]:
    def headline(confidence: np.ndarray, correct: np.ndarray, *scores: np.ndarray) -> dict:
        mean_confidence = confidence.mean(dtype=np.float64)
        return {
            "accuracy": correct.mean(),
            "balanced_accuracy": measures.mean_recall(scores[2], correct),
            "nll": scores[0].mean(),
            "brier": scores[1].mean(),
            "ece": Bins(confidence, num_bins).expected_error(correct),
            "ece_mass": Bins(confidence, num_bins, "mass").expected_error(correct),
            "signed_ece": mean_confidence - correct.mean(),
            "mean_confidence": mean_confidence,
            "aurc": area_under_risk(confidence, correct),
        }

    scores = measures.nll_by_row(labels, probs), measures.brier_by_row(labels, probs)
    confidence, correct = top_label(labels, probs)
    order = np.argsort(confidence, kind="stable")
    by_row = [column[order] for column in (confidence, correct, *scores, labels)]
    figures = {key: float(value) for key, value in headline(*by_row).items()}
    draws = int(np.clip(_ROWS_DRAWN // len(labels), _FEWEST_DRAWS, DRAWS))
    ends = bootstrap_interval(lambda *rows: [*headline(*rows).values()], *by_row, draws=draws)
    return {
        "test": {
            **figures,
            "smooth_ece": smooth_ece(labels, probs),
            "ace": errors.ace(labels, probs, num_bins),
            "mce": errors.mce(labels, probs, num_bins),
            "classwise_ece": errors.classwise_ece(labels, probs, num_bins),
        },
        "intervals": dict(zip(figures, np.transpose(ends).tolist(), strict=True)),
        "noise_floor": {
            key: noise_floor(probs, num_bins, binning, draws=draws)._asdict()
            for key, binning in (("ece", "width"), ("ece_mass", "mass"))
        },
    }


def _optimal_ece(test: Predictions, num_bins: int) -> float:
    """The temperature is fitted on these very rows, so this is a bound and never a result."""
    with no_calibration_warnings():
        best = fit_temperature(test.labels, test.logits, "ece", num_bins=num_bins)
    return errors.ece(test.labels, measures.softmax(test.logits, best), num_bins)
