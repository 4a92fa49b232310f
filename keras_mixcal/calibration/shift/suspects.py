"""Finds rows and clusters whose label is doubtful, and rows that stand apart."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.calibration.shift.distance import unseen_distances, without_wild_cells
from keras_mixcal.errors import no_calibration_warnings

_FITTED_VALUES, _FITTED_ROWS = 2_000_000, 5000
_CLEAR_GAIN = 2.0  # in log-likelihood, which right labels give about once in 40 times
_APART = 2.8  # in robust standard deviations

# The search for clusters.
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


def suspect_clusters(
    features: np.ndarray, labels: np.ndarray, trusted: np.ndarray
) -> list[Cluster]:
    """Return the clusters of rows that all seem to have the same wrong label, the clearest first.

    A model that has seen some of them learns their label, and so clears the others. Here each
    cluster of each class is left out as a whole, from a ridge regression on the `trusted` rows, for
    which that takes no new fit.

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
