"""Cuts a sequence of vectors into the likeliest runs.

The model: each column has variance 1, of which the rows of a run have the part `shared` in
common. Some rows stand alone, and the lengths of the other runs are geometric.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

_REACH = 64  # longer runs are found in pieces, and then joined
_FITTED_ROWS = 2000
_CLEAR, _MOST_SHARED = 0.3, 0.9
_STRONG = 1.5  # nats of evidence for each row in a run


@dataclass(frozen=True)
class _Model:
    shared: np.ndarray
    alone: float  # the share of the runs that have one row
    length: float  # the mean length of the others

    def terms(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A run's log-likelihood is `weights @ sum_of_rows**2 - cost`, and a term for each row."""
        odds = self.shared / (1 - self.shared)
        spread = lengths[:, None] * odds
        ends = 1 / (self.length - 1)
        prior = np.log((1 - self.alone) * ends) + (lengths - 2) * np.log1p(-ends)
        prior[lengths == 1] = np.log(self.alone)
        return odds * (1 + odds) / (1 + spread) / 2, np.log1p(spread).sum(axis=1) / 2 - prior


def likeliest_runs(z: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Number the runs of `z`, whose neighbours have the covariance `shared` in each column."""
    shared = shared.clip(0, _MOST_SHARED)
    # The model is fitted where neighbours agree most, lest it sees no run at all.
    agreement = np.cumsum(np.vecdot(z[1:] * z[:-1], shared))
    start = 0
    if len(agreement) > _FITTED_ROWS:
        start = int(np.argmax(agreement[_FITTED_ROWS:] - agreement[:-_FITTED_ROWS]))
    sample = z[start : start + _FITTED_ROWS]
    tight = 0.3 + 0.4 * shared / shared.max()
    # Loose runs throughout, or a few tight ones among single rows.
    models = [_fitted(sample, _Model(shared, 0.05, 10)), _fitted(sample, _Model(tight, 0.9, 10))]
    evidence = [_evidence(sample, model) for model in models]
    model = models[int(np.argmax(evidence))]
    # Many real files keep a faint trace of the order of their making, which is no group.
    lengths = np.diff(_starts(sample, model), append=len(sample))
    is_strong = max(evidence) > _STRONG * lengths[lengths > 1].sum()
    is_long = model.length > 15 and shared.mean() > 0.12
    if not is_strong and (model.alone > 0.5 or not (is_long or shared.max() > _CLEAR)):
        return np.arange(len(z))
    starts = _joined(z, _starts(z, model), model)
    return np.searchsorted(starts, np.arange(len(z)), side="right") - 1


def is_smooth(z: np.ndarray, runs: np.ndarray) -> bool:
    """Say whether a ramp fits most pairs of adjacent runs about as well as a jump does.

    Each explains at most three quarters of the other.
    """
    edges = np.flatnonzero(np.diff(runs, prepend=-1, append=-1))
    ratios = []
    for start, cut, end in zip(edges, edges[1:], edges[2:], strict=False):
        if end - start > 4:
            shapes = np.array([np.arange(start, end), np.arange(start, end) >= cut], float)
            ramp, jump = np.sum((scipy.stats.zscore(shapes, axis=1) @ z[start:end]) ** 2, axis=1)
            ratios.append(ramp / (jump + 1e-9))
    return bool(ratios and np.median(ratios) > 0.87)


def _fitted(z: np.ndarray, model: _Model) -> _Model:
    for _ in range(2):
        starts = _starts(z, model)
        lengths = np.diff(starts, append=len(z))
        long = lengths[lengths > 1]
        if not len(long):
            break
        inside = np.ones(len(z), bool)
        inside[starts] = False
        apart = np.mean(np.diff(z, axis=0)[inside[1:]] ** 2, axis=0) / 2
        alone = (len(lengths) - len(long) + 1) / (len(lengths) + 2)
        model = _Model((1 - apart).clip(0, _MOST_SHARED), alone, max(long.mean(), 2.5))
    return model


def _run_scores(z: np.ndarray, model: _Model) -> Iterator[np.ndarray]:
    """Yield, for each row, the log-likelihoods of the runs that end with it, the longest first."""
    weights, costs = model.terms(np.arange(_REACH, 0, -1))
    sums = np.vstack([np.zeros(z.shape[1]), np.cumsum(z, axis=0, dtype=float)])
    for end in range(1, len(z) + 1):
        reach = min(end, _REACH)
        squares = (sums[end] - sums[end - reach : end]) ** 2
        yield np.vecdot(squares, weights[-reach:]) - costs[-reach:]


def _evidence(z: np.ndarray, model: _Model) -> float:
    """Return the log of how much likelier the rows are under `model` than if independent."""
    total = np.zeros(len(z) + 1)
    for end, scores in enumerate(_run_scores(z, model), 1):
        total[end] = np.logaddexp.reduce(total[end - len(scores) : end] + scores)
    unshared = 1 - model.shared
    return float(total[-1] - np.sum(z**2 * (1 / unshared - 1) + np.log(unshared)) / 2)


def _starts(z: np.ndarray, model: _Model) -> np.ndarray:
    """Return the first row of each of the likeliest runs."""
    best, start_of = np.zeros(len(z) + 1), np.zeros(len(z) + 1, int)
    for end, scores in enumerate(_run_scores(z, model), 1):
        totals = best[end - len(scores) : end] + scores
        place = totals.argmax()
        start_of[end] = end - len(scores) + place
        best[end] = totals[place]
    starts = [start_of[-1]]
    while starts[-1]:
        starts.append(start_of[starts[-1]])
    return np.array(starts[::-1])


def _joined(z: np.ndarray, starts: np.ndarray, model: _Model) -> np.ndarray:
    """Drop the cuts that were only made because a run was out of reach."""
    sums, lengths = np.add.reduceat(z, starts, dtype=float), np.diff(starts, append=len(z))
    is_cut = np.ones(len(starts), bool)
    for run in range(1, len(starts)):
        length, total = lengths[run - 1] + lengths[run], sums[run - 1] + sums[run]
        if length > _REACH:
            weights, costs = model.terms(np.array([length, lengths[run - 1], lengths[run]]))
            scores = np.vecdot(np.square([total, sums[run - 1], sums[run]]), weights) - costs
            if scores[0] > scores[1] + scores[2]:
                is_cut[run] = False
                lengths[run], sums[run] = length, total
    return starts[is_cut]
