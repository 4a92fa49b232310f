"""The tests behind a verdict: is an error shown to be above the tolerance, or below the limit?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from keras_mixcal.calibration.groups import (
    design_effect,
    groups_among,
    measured_effect,
    shared_luck,
)
from keras_mixcal.calibration.inputs import NUM_BINS
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.calibration.sampling_noise import draws_for, errors_by_chance
from keras_mixcal.calibration.top_label import Bins, Stage

# An error within the tolerance is never a fault. `calibrated` takes proof that it is within the
# limit. A class must also keep to a factor of the rows that it is given.
TOLERANCE, CLASS_TOLERANCE = 0.02, 1.25
LIMIT, CLASS_LIMIT = 0.05, 2.0
_FALSE_ALARM = 0.01  # for each of the four kinds of test
_FALSE_COMFORT = 0.015  # all tests must pass, so their chances do not add up
_Z = 2.17  # which a normal passes with that chance
_LISTED = 10


@dataclass(frozen=True)
class Tallies:
    """How often some events happened among `rows`, beside what their probabilities promised."""

    observed: np.ndarray
    expected: np.ndarray
    variance: np.ndarray
    rows: float | np.ndarray
    are_classes: bool = True
    false_alarm: float = _FALSE_ALARM

    def discounted(self, effects: np.ndarray | Sequence[float] | float) -> Self:
        """Return the tallies on as many rows as they are worth, given the design effect of each."""
        counts = ("observed", "expected", "variance", "rows")
        return replace(self, **{name: np.divide(getattr(self, name), effects) for name in counts})

    @property
    def surprise(self) -> np.ndarray:
        """How many standard deviations each count lies from its promise."""
        return np.abs(self.observed - self.expected) / np.sqrt(self.variance + 1)

    @property
    def is_off(self) -> np.ndarray:
        """Whether each count is shown to be further from its promise than the tolerance."""
        below, above = self._band(TOLERANCE, CLASS_TOLERANCE)
        excess = self.observed - self.expected
        edge = np.where(excess > 0, above, below)
        chance = _chance_of(np.abs(excess) - edge, self.variance + edge)
        return chance < self.false_alarm / (2 * len(excess))

    @property
    def is_clear(self) -> np.ndarray:
        """Whether each count is shown to be nearer to its promise than the limit, on both sides."""
        below, above = self._band(LIMIT, CLASS_LIMIT)
        excess = self.observed - self.expected
        too_few = _chance_of(below + excess, self._variance_if_fewer(below))
        too_many = _chance_of(above - excess, self.variance + above)
        # Twice its promise is no limit to a class that has none.
        return (np.maximum(too_few, too_many) < _FALSE_COMFORT) & (self.observed >= 1)

    def growth(self) -> float:
        """By what factor the rows must grow, for true probabilities to clear most times."""
        scale = np.maximum(self.observed, 1) / np.maximum(self.expected, 1e-9)
        rough = np.where(self.expected < 1, scale, 1)  # so few rows say little of a class's size
        sized = replace(self, expected=self.expected * rough, variance=self.variance * rough)
        below, _ = sized._band(LIMIT, CLASS_LIMIT)
        luck = -scipy.special.ndtri(0.05 / len(below)) * np.sqrt(sized.variance)
        reach = _Z * np.sqrt(sized._variance_if_fewer(below)) + luck
        return float(np.max((reach / np.maximum(below, 1e-3)) ** 2 + 2 / np.maximum(below, 1e-3)))

    def _band(self, points: float, factor: float) -> tuple[np.ndarray, np.ndarray]:
        overall = np.full(len(self.expected), points * self.rows)
        if not self.are_classes:
            return overall, overall
        below, above = self.expected * (1 - 1 / factor), self.expected * (factor - 1)
        return np.minimum(overall, below), np.minimum(overall, above)

    def _variance_if_fewer(self, by: np.ndarray) -> np.ndarray:
        return np.clip(self.expected - by, 0, self.variance + by)


def _chance_of(excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The chance that a count passes its mean by so much, taken from a Poisson of its variance.

    No sum of rare events is more skewed, so this holds for a rare class, where a normal fails.
    """
    variance = np.maximum(variance, 1e-9)
    return np.where(excess > 0, scipy.special.gammainc(variance + np.abs(excess), variance), 1)


def class_tallies(
    labels: np.ndarray, probs: np.ndarray, weights: np.ndarray | None = None
) -> Tallies:
    """Return the rows of each class, beside the sum of its probabilities."""
    if weights is None or np.ptp(weights) == 0:
        weights = np.ones(len(labels))
        expected = probs.sum(axis=0, dtype=float)
        variance = expected - np.einsum("rc,rc->c", probs, probs, dtype=float)
    else:
        weights = weights * weights.sum() / (weights @ weights)  # as many rows as they are worth
        expected, variance = weights @ probs, weights**2 @ (probs * (1 - probs))
    observed = np.bincount(labels, weights, probs.shape[1])
    return Tallies(observed, expected, np.maximum(variance, 0), weights.sum())


def classes_off(rows: WeightedRows, probs: np.ndarray) -> np.ndarray:
    """Return the classes whose share of the probability is shown to be off."""
    shares = class_tallies(rows.labels, probs, rows.weights)
    off = np.flatnonzero(shares.is_off)
    if rows.groups is None:
        return off
    effects = np.ones(probs.shape[1])
    weights = rows.weights / rows.weights.mean()
    reach = -scipy.special.ndtri(_FALSE_ALARM / (2 * probs.shape[1]))
    for k in off.tolist():
        residuals, counted = (weights * column for column in _share_of(k, rows.labels, probs))
        # A fault that each of a few large groups shows is worth mending, though it proves little.
        effects[k] = min(
            design_effect(residuals, rows.groups, counted),
            measured_effect(residuals, rows.groups, counted, reach),
        )
    return np.flatnonzero(shares.discounted(effects).is_off)


def _share_of(k: int, labels: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual in a class, and how much it has to do with the class."""
    is_label = labels == k
    promised = probs[:, k].astype(float)
    return is_label - promised, np.maximum(is_label, promised)


def run_checks(
    labels: np.ndarray, stage: Stage, names: Sequence[str], groups: Any = None, parts: int = 1
) -> dict[str, Any]:
    """Return the `status`, and its evidence. Without `probs`, only the `top` label is tested."""
    alarm = _FALSE_ALARM / parts  # where these rows are one of several parts that are all checked
    top, probs = stage
    rows, classes = len(labels), len(names)
    groups = groups_among(groups, slice(None))
    confidence = top.confidence.astype(float).clip(0, 1)
    correct = top.predicted == labels
    residuals = correct - confidence
    effect = design_effect(residuals, groups)
    hits, promised, variance = (
        np.bincount(top.predicted, column, classes)
        for column in (correct, confidence, confidence * (1 - confidence))
    )
    totals = [sums.sum(keepdims=True) for sums in (hits, promised, variance)]
    signed = Tallies(totals[0], totals[1], totals[2], rows, False, alarm).discounted(effect)
    answers = Tallies(hits, promised, variance, rows, false_alarm=alarm)
    if groups is not None:
        by_answer = (top.predicted == k for k in range(classes))
        answers = answers.discounted([design_effect(residuals[r], groups[r]) for r in by_answer])
    shares = answers if probs is None else replace(class_tallies(labels, probs), false_alarm=alarm)
    expected = shares.expected
    if groups is not None and probs is not None:
        by_class = (_share_of(k, labels, probs) for k in range(classes))
        shares = shares.discounted([design_effect(r, groups, counted) for r, counted in by_class])

    bins = Bins(confidence, NUM_BINS)
    error = bins.expected_error(correct)
    floor = _floor(bins, correct, groups)
    # Noise lowers a binned error by no more than it moves one sum over the rows.
    margin = _Z * math.sqrt(effect * (variance.sum() / rows + LIMIT) / rows)
    is_error_off = error > TOLERANCE + np.quantile(floor, 1 - alarm)
    if parts > 1:  # the draws are too few to show so small a chance
        excess = (error - TOLERANCE - floor.mean()) * signed.rows
        is_error_off &= _chance_of(excess, signed.variance + TOLERANCE * signed.rows)[0] < alarm

    def listed(among: np.ndarray, rank: np.ndarray, **values: np.ndarray) -> dict[str, Any]:
        order = np.flatnonzero(among)[np.argsort(-rank[among], kind="stable")]
        first = [
            {"class": names[k]} | {key: v[k].item() for key, v in values.items()}
            for k in order[:_LISTED]
        ]
        return {"count": len(order), "first": first}

    share_off = shares.is_off & (probs is not None)
    factor = np.abs(np.log((shares.observed + 0.5) / (shares.expected + 0.5)))
    is_off = is_error_off or signed.is_off.any() or answers.is_off.any() or share_off.any()
    if classes == 2:  # one's excess is the other's lack
        share_off &= factor == factor[share_off].max(initial=0)
    is_top_clear = bool(error + margin < LIMIT and signed.is_clear.all())
    is_clear = is_top_clear and shares.is_clear.all()
    noise = np.quantile(floor, 0.9) + margin
    growth = max((noise / LIMIT) ** 2, signed.growth(), shares.growth(), 2)
    sizes, said = (np.bincount(ids, minlength=classes) for ids in (labels, top.predicted))
    return {
        "status": "miscalibrated" if is_off else "calibrated" if is_clear else "inconclusive",
        "rows_needed": None if is_off or is_clear else round_up(rows * growth),
        "ece": error,
        "signed_ece": float(-residuals.mean()),
        "ece_bound": min(error + margin, 1.0),
        "is_ece_off": bool(is_error_off),
        "is_gap_off": bool(signed.is_off.any()),
        "is_top_clear": is_top_clear,
        "class_share": listed(share_off, factor, rows=sizes, expected=expected),
        "class_confidence": listed(
            answers.is_off, answers.surprise, rows=said, right=hits, expected=promised
        ),
        "never_predicted": listed((sizes > 0) & (said == 0), sizes, rows=sizes),
        "unclear": listed(~shares.is_clear, -sizes, rows=sizes),
    }


def _floor(bins: Bins, correct: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Draws of the ECE that true confidences would score."""
    if groups is not None:
        correlation = shared_luck(bins.confidence, correct, groups)
        return errors_by_chance(bins, groups, correlation, draws_for(len(correct)))
    rows, promised = bins.rows().astype(int), bins.sum(bins.confidence)
    chances = np.clip(promised / np.maximum(rows, 1), 0, 1)
    hits = np.random.default_rng(0).binomial(rows, chances, (1000, len(rows)))
    return np.abs(hits - promised).sum(axis=1) / len(correct)


def round_up(rows: float) -> int:
    """Round an estimate up to two digits."""
    step = 10 ** max(int(math.log10(rows)) - 1, 0)
    return math.ceil(rows / step) * step
