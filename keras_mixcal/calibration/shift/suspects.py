"""Finds rows whose label is doubtful, images that are near-copies, and rows that stand apart."""

from collections.abc import Iterable

import numpy as np
import scipy

from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.shift.distance import unseen_distances

_ALIKE = 0.004  # one minus the correlation of two thumbnails
_SAME_BRIGHTNESS = 0.03  # as a share of the range of all values
_BLOCK = 512
_APART = 2.8  # in robust standard deviations


def suspect_labels(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return the rows for which another class is likelier, the least likely label first."""
    wrong = np.flatnonzero(probs.argmax(axis=1) != labels)
    return wrong[np.argsort(of_label(labels, probs)[wrong], kind="stable")]


def trusted_rows(labels: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return a mask without the worse half of the suspects. Each class keeps two thirds."""
    suspects, trusted = suspect_labels(labels, probs), np.ones(len(labels), bool)
    worse = suspects[: len(suspects) // 2]
    for label, count in enumerate(np.bincount(labels)):
        trusted[worse[labels[worse] == label][: count // 3]] = False
    return trusted


def near_copies(thumbnails: np.ndarray) -> list[np.ndarray]:
    """Return the groups of rows that are nearly the same picture. Memory is linear in the rows."""
    brightness = thumbnails.mean(axis=1)
    order = np.argsort(brightness)
    x, brightness = (thumbnails - brightness[:, None])[order], brightness[order]
    # The extra value makes flat pictures alike, which have no direction of their own.
    x = np.column_stack([x, np.full(len(x), 0.01 * np.ptp(thumbnails) or 1, x.dtype)])
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    reach, earliest = _SAME_BRIGHTNESS * np.ptp(thumbnails), np.empty(len(x), int)
    for start in range(0, len(x), _BLOCK):
        rows, first = (
            slice(start, start + _BLOCK),
            np.searchsorted(brightness, brightness[start] - reach),
        )
        others = slice(first, rows.stop)
        is_alike = x[rows] @ x[others].T > 1 - _ALIKE
        is_alike &= brightness[others] >= brightness[rows, None] - reach
        earliest[rows] = first + is_alike.argmax(axis=1)  # at worst the row itself
    links = scipy.sparse.coo_array((np.ones(len(x)), (order, order[earliest])), (len(x),) * 2)
    return groups_of(scipy.sparse.csgraph.connected_components(links, directed=False)[1])


def groups_of(keys: np.ndarray) -> list[np.ndarray]:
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
