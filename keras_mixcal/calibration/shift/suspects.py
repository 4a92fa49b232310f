"""Finds rows whose label is doubtful, and rows that stand apart."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy

from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.calibration.shift.clusters import Cluster, outside
from keras_mixcal.calibration.shift.distance import unseen_distances

_FITTED_VALUES, _FITTED_ROWS = 2_000_000, 5000
_CLEAR_GAIN = 2.0  # in log-likelihood, which right labels give about once in 40 times
_APART = 2.8  # in robust standard deviations


def suspect_labels(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return the rows for which another class is likelier, the least likely label first."""
    wrong = np.flatnonzero(probs.argmax(axis=1) != labels)
    return wrong[np.argsort(of_label(labels, probs)[wrong], kind="stable")]


def trusted_rows(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return a mask without the worse half of the suspects. Each class keeps two thirds."""
    suspects = suspect_labels(labels, probs)
    trusted = np.ones(len(labels), bool)
    worse = suspects[: len(suspects) // 2]
    for label, count in enumerate(np.bincount(labels)):
        trusted[worse[labels[worse] == label][: count // 3]] = False
    return trusted


def beyond_expected(labels: np.ndarray, probs: np.ndarray, clusters: Sequence[Cluster] = ()) -> int:
    """Return how many suspects the model's own mistakes do not explain, with those in clusters."""
    others = outside(clusters, len(labels))
    chances = np.ones(len(labels))
    chances[others] = _wrong_label_chances(labels[others], probs[others])
    return round(chances[suspect_labels(labels, probs)].sum())


def _wrong_label_chances(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return the chance that each row's label is wrong, or zeros if no more than the model errs.

    A model errs mostly where it is unsure, and wrong labels fall on its surest rows too. So the
    labels are fitted as drawn from the probabilities under a temperature, after which some share
    of them is changed to another class.
    """
    classes = probs.shape[1]

    def as_right_and_wrong(rows: Any, log_scale: float, share: float) -> tuple[Any, Any]:
        logits = np.exp(log_scale) * np.log(np.maximum(probs[rows], 1e-30), dtype=float)
        given = of_label(labels[rows], softmax(logits))
        return (1 - share) * given, share * (1 - given) / (classes - 1)

    most = max(_FITTED_VALUES // classes, _FITTED_ROWS)
    sample = np.random.default_rng(0).permutation(len(labels))[:most]

    def best_fit(highest_share: float) -> Any:
        return scipy.optimize.minimize(
            lambda fitted: -np.log(sum(as_right_and_wrong(sample, *fitted)) + 1e-300).mean(),
            [0, highest_share / 10],
            bounds=[(-3, 3), (1e-9, highest_share)],
        )

    clean, noisy = best_fit(1e-9), best_fit(0.45)
    if (clean.fun - noisy.fun) * len(sample) < _CLEAR_GAIN:
        return np.zeros(len(labels))
    right, wrong = as_right_and_wrong(slice(None), *noisy.x)
    return np.asarray(wrong / (right + wrong))


def rows_of_repeated_keys(keys: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each key that occurs more than once."""
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return sorted((rows for rows in groups if len(rows) > 1), key=min)


def outliers(
    features: np.ndarray, labels: np.ndarray, by_direction: bool
) -> Iterable[tuple[int, float]]:
    """Return the rows that lie far from every class, the furthest first, each with how far."""
    turns = np.random.default_rng(0).permutation(len(labels)) % 5
    distances = unseen_distances(features, labels, [turns == k for k in range(5)], by_direction)
    if distances is None:
        return []
    middle = np.median(distances)
    apart = (distances - middle) / max(1.4826 * np.median(np.abs(distances - middle)), 1e-3)
    return [(row, float(apart[row])) for row in np.argsort(-apart).tolist() if apart[row] > _APART]
