"""How much of a figure is the luck of the rows it was measured on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.groups import (
    count_groups,
    design_effect,
    group_ids,
    share_effect,
    share_effects,
    widening,
)
from keras_mixcal.calibration.inputs import as_array, require_count, require_share
from keras_mixcal.calibration.top_label import Bins, top_of
from keras_mixcal.errors import InputError

DRAWS = 1000
LEVEL = 0.95
_FEWEST_DRAWS = 200
_ROWS_DRAWN = 10_000_000


class Interval(NamedTuple):
    """A confidence interval. Its ends are arrays where the measure returns several figures."""

    low: Any
    high: Any


class NoiseFloor(NamedTuple):
    """The ECE of a perfectly calibrated model: its mean, and what it stays under 95% of times."""

    mean: float
    high: float


def exact_interval(hits: ArrayLike, rows: ArrayLike, level: float = LEVEL) -> Interval:
    """Return Clopper and Pearson's interval of the share `hits / rows`, or of each such share.

    It holds the true share at least `level` of the time on any number of rows, and has a width
    where every row is a hit.

    Examples:
        >>> [round(end, 3) for end in exact_interval(20, 20)]
        [0.832, 1.0]
    """
    require_share(level, "level")
    tail = (1 - level) / 2
    right = as_array(hits)
    wrong = as_array(rows) - right
    if not (np.minimum(right, wrong) >= 0).all():
        raise InputError(f"`hits` must lie between 0 and `rows`. Received: {hits=}, {rows=}")
    low = np.where(right > 0, scipy.special.betaincinv(right, wrong + 1, tail), 0)
    high = np.where(wrong > 0, scipy.special.betaincinv(right + 1, wrong, 1 - tail), 1)
    return Interval(low, high) if low.ndim else Interval(float(low), float(high))


def share_interval(hits: np.ndarray, groups: np.ndarray | None = None) -> Interval:
    """Return the exact interval of the share of hits, on as many rows as the groups are worth."""
    effect = share_effect(hits, groups)
    return exact_interval(hits.sum() / effect, len(hits) / effect)


def difference_interval(fixed: int, broken: int, rows: int, effect: float = 1.0) -> Interval:
    """Return the 95% interval of (fixed − broken) / rows, given the design `effect` of groups.

    It is that of McNemar's test with its correction for continuity. One more row of each kind
    gives it a width where few rows change, and 2.1 for 1.96 allows for an estimated `effect`.
    """
    reach = 2.1 * np.sqrt(effect * (fixed + broken + 2 * effect)) + effect
    return Interval(*np.clip((fixed - broken + np.array([-reach, reach])) / rows, -1, 1).tolist())


def mean_recall_interval(
    labels: np.ndarray, correct: np.ndarray, groups: np.ndarray | None = None
) -> Interval:
    """Return an interval of balanced accuracy, made from exact ones.

    The classes' own reaches are added in squares, which suits a rare class among common ones. The
    interval of one share on as many rows as the mean is worth suits many small classes. Each end is
    the further of the two.
    """
    ids = np.unique(labels, return_inverse=True)[1]
    rows, hits = np.bincount(ids), np.bincount(ids, correct)
    recalls = hits / rows
    mean = recalls.mean()
    worth = len(rows) / np.mean(1 / rows)
    if groups is not None:  # a group may span classes
        weights = worth / len(rows) / rows[ids]
        worth /= design_effect(weights * (correct - recalls[ids]), groups, weights)
    effects = share_effects(correct, groups, labels)
    ends = exact_interval(hits / effects, rows / effects)
    below, above = np.linalg.norm(ends - recalls, axis=1) / len(rows)
    low, high = exact_interval(mean * worth, worth)
    return Interval(float(min(low, mean - below)), float(max(high, mean + above)))


def bootstrap_interval(
    measure: Callable[..., ArrayLike],
    *arrays: ArrayLike,
    level: float = LEVEL,
    draws: int = DRAWS,
    seed: int = 0,
    groups: ArrayLike | None = None,
) -> Interval:
    """Return how far `measure(*arrays)` would move on other samples of as many rows.

    These are the percentiles of the measure on rows drawn with replacement, moved so that their
    median is the measured value. Resampling adds noise, and noise only ever raises a binned error:
    unmoved, the interval of a small ECE would lie wholly above that ECE.

    Args:
        measure: Such as `ece`.
        arrays: What it takes, such as labels and probabilities. Their rows are drawn together.
        level: The share of the draws that the interval holds.
        draws: How many times the rows are drawn.
        groups: A value for each row. Rows that share one are drawn together, and the interval
            widens as Student's does where the groups are few.

    Examples:
        >>> probs = [[0.8, 0.2]] * 100
        >>> low, high = bootstrap_interval(mixcal.calibration.accuracy, [0] * 80 + [1] * 20, probs)
        >>> round(low, 1), round(high, 1)
        (0.7, 0.9)
    """
    require_share(level, "level")
    require_count(draws, "draws")
    columns = [as_array(array) for array in arrays]
    lengths = {len(column) for column in columns}
    if len(lengths) != 1:
        raise InputError(f"The arrays must have one length. Received: {sorted(lengths)}")
    measured = np.asarray(measure(*columns))
    rows = lengths.pop()
    ids = group_ids(groups, rows)
    count = count_groups(ids, rows)
    rng = np.random.default_rng(seed)
    values = []
    for _ in range(draws):
        times = np.bincount(rng.integers(count, size=count), None, count)
        # In their order, so that rows which came sorted need no sorting again.
        drawn = np.repeat(np.arange(rows), times if ids is None else times[ids])
        values.append(np.asarray(measure(*(column[drawn] for column in columns)), float))
    low, median, high = np.quantile(values, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    # A measure that no draw made negative is taken to have no negative values.
    lowest = np.where(np.min(values, axis=0) >= 0, np.minimum(measured, 0), -np.inf)
    wider = 1 if ids is None else widening(np.bincount(ids), scipy.special.ndtri((1 + level) / 2))
    low = np.maximum(measured + wider * (low - median), lowest)
    high = measured + wider * (high - median)
    return Interval(low, high) if measured.ndim else Interval(float(low), float(high))


def noise_floor(
    probs: ArrayLike,
    num_bins: int = 15,
    binning: str = "width",
    *,
    from_logits: bool = False,
    draws: int = DRAWS,
    seed: int = 0,
    groups: ArrayLike | None = None,
    correlation: float = 1.0,
) -> NoiseFloor:
    """Return the ECE that these confidences would score on this many rows if they were true.

    Each draw makes each row correct with the probability of its confidence. A measured ECE up to
    `high` is no evidence of miscalibration. Rows that share a value in `groups` share their luck,
    wholly or to the degree of `correlation`.

    Examples:
        >>> round(noise_floor([[0.8, 0.2]] * 100).mean, 2)
        0.03
    """
    confidence = top_of(probs, from_logits).confidence
    if not 0 <= correlation <= 1:
        raise InputError(f"`correlation` must lie from 0 to 1. Received: {correlation=}")
    require_count(draws, "draws")
    bins = Bins(confidence, num_bins, binning)
    ids = group_ids(groups, len(confidence))
    errors = errors_by_chance(bins, ids, correlation, draws, seed)
    return NoiseFloor(float(np.mean(errors)), float(np.quantile(errors, LEVEL)))


def errors_by_chance(
    bins: Bins, groups: np.ndarray | None, correlation: float, draws: int, seed: int = 0
) -> np.ndarray:
    """Return draws of the ECE that true confidences would score."""
    rng = np.random.default_rng(seed)
    errors = []
    for _ in range(draws):
        luck = rng.random(len(bins.confidence))
        if groups is not None:
            count = groups.max() + 1
            is_as_one = rng.random(count) < correlation
            luck = np.where(is_as_one[groups], rng.random(count)[groups], luck)
        errors.append(bins.expected_error(luck < bins.confidence))
    return np.array(errors)


def draws_for(rows: int) -> int:
    """Return how many draws to make. Past 10,000 rows, fewer keep the time in bounds."""
    return int(np.clip(_ROWS_DRAWN // rows, _FEWEST_DRAWS, DRAWS))
