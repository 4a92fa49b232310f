"""Finds clusters of rows that all seem to have the same wrong label.

A model that has seen some of them learns their label, and so clears the others. Here each cluster
of each class is left out as a whole, from a ridge regression, for which that takes no new fit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.calibration.shift.blending import without_wild_cells
from keras_mixcal.errors import no_calibration_warnings

_WIDTH = 256
_MOST_COLUMNS = 2048
_PENALTY = 1.0  # for rows of length 1
_LINKED = 500
_FEWEST_ROWS, _LEAST_SHARE = 5, 0.02
_MOST_SHARE = 0.36  # of a class. Either of its halves may well look more like a neighbour
_AGREEING, _DISSENTING, _TOLD_APART = 0.4, 0.15, 0.8
_EVIDENCE, _LEAST_LEAD, _MOST_LEAD = 2.0, 0.35, 1.3
_ROUNDS = 6
_SHARPNESS = 5.0  # from scores between 0 and 1 to about the size of logits


class Cluster(NamedTuple):
    """Rows of one label, and the class that they are taken for."""

    rows: np.ndarray
    suggested: int
    evidence: float


def suspect_clusters(
    features: np.ndarray, labels: np.ndarray, trusted: np.ndarray
) -> list[Cluster]:
    """Return the clusters, the clearest first. Only the `trusted` rows are learned from.

    A wrong cluster casts doubt on its right neighbours too. So each round takes only the clearest
    cluster of any class, and the next learns without it.
    """
    x = _reduced(features)
    candidates = [rows for label in np.unique(labels) for rows in _clusters(x, labels == label)]
    is_taken = np.zeros(len(labels), bool)
    clusters: list[Cluster] = []
    for _ in range(_ROUNDS):
        ridge = _Ridge(x, labels, trusted & ~is_taken)
        touched: set[int] = set()
        left = (rows[~is_taken[rows]] for rows in candidates)
        doubts = (ridge.doubt(rows) for rows in left if len(rows) >= _FEWEST_ROWS)
        for cluster in sorted(filter(None, doubts), key=lambda doubt: -doubt.evidence):
            label = labels[cluster.rows[0]]
            of_class = is_taken[labels == label]
            is_too_many = of_class.sum() + len(cluster.rows) > _MOST_SHARE * len(of_class)
            if not is_too_many and touched.isdisjoint({label, cluster.suggested}):
                touched |= {label, cluster.suggested}
                is_taken[cluster.rows] = True
                clusters.append(cluster)
        if not touched:
            break
    return clusters


def outside(clusters: Sequence[Cluster], rows: int) -> np.ndarray:
    """Return a mask of the rows that are in no cluster."""
    is_outside = np.ones(rows, bool)
    for cluster in clusters:
        is_outside[cluster.rows] = False
    return is_outside


def probabilities_of(
    clusters: list[Cluster],
    features: np.ndarray,
    labels: np.ndarray,
    trusted: np.ndarray,
    classes: int,
) -> np.ndarray:
    """Return the probabilities of the rows in clusters, by a ridge that has seen none of them."""
    others = outside(clusters, len(labels))
    logits = _SHARPNESS * _Ridge(_reduced(features), labels, trusted & others).unseen
    logits = np.pad(logits, [(0, 0), (0, classes - logits.shape[1])])  # for classes without rows
    with no_calibration_warnings():
        return softmax(logits[~others], best_temperature(WeightedRows.of(labels, logits)[others]))


class _Ridge:
    """A regression on the trusted rows. `unseen` are each row's scores, were it left out alone."""

    def __init__(self, x: np.ndarray, labels: np.ndarray, trusted: np.ndarray) -> None:
        root = np.linalg.cholesky(x[trusted].T @ x[trusted] + _PENALTY * np.eye(x.shape[1]))
        self._x = scipy.linalg.solve_triangular(root, x.T, lower=True).T
        self._labels, self._trusted = labels, trusted
        self._targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        self._weights = self._x[trusted].T @ self._targets[trusted]
        leverage = np.where(trusted, np.sum(self._x**2, axis=1), 0)[:, None]
        self.unseen = self._targets - (self._targets - self._x @ self._weights) / (1 - leverage)

    def doubt(self, rows: np.ndarray) -> Cluster | None:
        """Return the rows as a cluster if, left out, they score much as another class does."""
        scores = self._x[rows] @ self._weights_without(rows)
        label, other = self._labels[rows[0]], int(scores.mean(axis=0).argmax())
        votes = scores.argmax(axis=1)
        if np.mean(votes == other) < _AGREEING or np.mean(votes == label) > _DISSENTING:
            return None
        # Rows far beyond the other class are no kind of it: their own class lies on both sides.
        if (lead := np.mean(scores[:, other] - scores[:, label])) > _MOST_LEAD:
            return None
        leads = self.unseen[:, other] - self.unseen[:, label]
        is_rest = self._trusted.copy()
        is_rest[rows] = False
        theirs, ours = (leads[is_rest & (self._labels == k)] for k in (other, label))
        # Where two classes overlap, the edge of one is always taken for the other.
        if not (len(theirs) and len(ours)) or np.mean(np.r_[theirs, -ours] > 0) < _TOLD_APART:
            return None
        lead /= max(np.median(theirs), lead / 1.5, 1e-6)
        evidence = float(lead * np.sqrt(len(rows)))
        if evidence < _EVIDENCE or lead < _LEAST_LEAD:
            return None
        return Cluster(rows, other, evidence)

    def _weights_without(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[self._trusted[rows]]
        x = self._x[rows]
        errors = self._targets[rows] - x @ self._weights
        if len(x) < x.shape[1]:  # the same, by the smaller of two systems
            return self._weights - x.T @ np.linalg.solve(np.eye(len(x)) - x @ x.T, errors)
        return self._weights - np.linalg.solve(np.eye(x.shape[1]) - x.T @ x, x.T @ errors)


def _reduced(features: np.ndarray) -> np.ndarray:
    """Return standardised rows, about 1 long, along their widest directions, and a constant."""
    x = features[:, :: -(-features.shape[1] // _MOST_COLUMNS)].astype(np.float32)
    x = without_wild_cells(x, np.arange(len(x)))
    x = x - x.mean(axis=0, dtype=float).astype(np.float32)
    x /= np.maximum(x.std(axis=0), 1e-30) * np.sqrt(x.shape[1])
    directions = np.linalg.eigh(x.T @ x)[1][:, -_WIDTH:]
    return np.column_stack([x @ directions, np.ones(len(x))])


def _clusters(x: np.ndarray, is_member: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the branches of Ward's tree of a class. Rows beyond `_LINKED` follow their nearest."""
    rows = np.flatnonzero(is_member)
    if len(rows) * _MOST_SHARE < _FEWEST_ROWS:
        return
    linked = x[np.random.default_rng(0).permutation(rows)[:_LINKED]]
    nearest = scipy.cluster.vq.vq(x[rows], linked)[0]
    branches = [rows[nearest == leaf] for leaf in range(len(linked))]
    for first, second, *_ in scipy.cluster.hierarchy.ward(linked).astype(int):
        branches.append(np.concatenate([branches[first], branches[second]]))
    fewest, most = max(_FEWEST_ROWS, _LEAST_SHARE * len(rows)), _MOST_SHARE * len(rows)
    yield from (np.sort(branch) for branch in branches if fewest <= len(branch) <= most)
