"""Codes a table's prepared values: numbers by ramps between their quantiles, categories one-hot."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from keras_mixcal.data.column_rules import GAP, INDEX, NUMBER, WORD

_COMMON = 0.02  # the share of the rows that a category or word needs, to tell an unknown input
_REACH = 100  # how many times its range a number is followed beyond it, to the same end
_MOST_QUANTILES = 48
_FEW_PATTERNS = 100
_ROWS_AT_ONCE = 1024


def fewest_rows(rows: int) -> int:
    """Return how many rows must share a value for a model to hold it. A rarer one may name one."""
    return 5 if rows >= 100 else 3


@dataclass(frozen=True)
class Code:
    """Each array has an entry for each unit. A unit rises in a line from 0 to 1, and stays there.

    Attributes:
        sources: Which value of a row the unit looks at.
        starts: Where it starts to rise.
        slopes: How steeply.
        falls: 1 where it falls again as steeply, and so marks one index. Otherwise 0.
        gaps: Which value says that the source is missing.
        fills: What the source is then taken to be, so that the unit has its mean.
    """

    sources: np.ndarray
    starts: np.ndarray
    slopes: np.ndarray
    falls: np.ndarray
    gaps: np.ndarray
    fills: np.ndarray

    @classmethod
    def of(cls, steps: Sequence[np.ndarray], roles: Sequence[str], x: np.ndarray) -> Self:
        """Make a code from the rows `x`, and for each value its knots or the indices to mark."""
        units = []
        for at, (role, points) in enumerate(zip(roles, steps, strict=True)):
            if role != NUMBER:
                units += [(at, index - 1, 1, 1, at, 0) for index in points]
                continue
            present = x[x[:, at + 1] == 0, at].astype(float)
            for start, end in itertools.pairwise(points):
                mean = np.clip(present, start, end).mean()
                units.append((at, start, 1 / (end - start), 0, at + 1, mean))
        code = cls(*np.array(units or [(0, 0, 0, 0, 0, 0)], np.float32).T)
        return replace(code, sources=code.sources.astype(int), gaps=code.gaps.astype(int))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the units of some rows."""
        units = np.empty((len(x), len(self.sources)), np.float32)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            part = x[start : start + _ROWS_AT_ONCE]
            values = part[:, self.sources] + part[:, self.gaps] * self.fills
            with np.errstate(over="ignore"):
                heights = (values - self.starts) * self.slopes
            fallen = self.falls * np.clip(heights - 1, 0, 1)
            units[start : start + _ROWS_AT_ONCE] = np.clip(heights, 0, 1) - fallen
        return units


def learned_code(x: np.ndarray, roles: Sequence[str], width: int, is_curved: bool) -> Code:
    """Return a code of about `width` units at most. Unless `is_curved`, a number has one."""
    count = int(np.clip(np.sqrt(len(x)) / 4, 2, _MOST_QUANTILES)) if is_curved else 1

    distinct = _without_copies(x)

    def steps_of(at: int, most: int) -> np.ndarray:
        if roles[at] == NUMBER:
            return knots(distinct[distinct[:, at + 1] == 0, at], min(count, max(most // 2, 1)))
        return _frequent(x[:, at], roles[at], fewest_rows(len(x)))[:most]

    # The widest columns give way, until all fit.
    wanted = np.array([len(steps_of(at, width)) for at in range(len(roles))])
    most = 1 + sum(np.minimum(wanted, limit).sum() <= width for limit in range(2, width + 1))
    return Code.of([steps_of(at, most) for at in range(len(roles))], roles, x)


def describing_code(x: np.ndarray, roles: Sequence[str]) -> Code:
    """Return a code in which the distance from other rows tells an unknown input."""
    least = max(fewest_rows(len(x)), _COMMON * len(x))
    distinct, steps = _without_copies(x), []
    for at, role in enumerate(roles):
        if role == NUMBER:
            ends = knots(distinct[distinct[:, at + 1] == 0, at], 1)
            reach = _REACH * np.ptp(ends) if len(ends) else 0
            steps.append(np.unique(np.append(ends[:1] - reach, ends[-1:] + reach)))
        elif role == GAP and not x[:, at].any():  # a first gap counts, and a rare one is left out
            steps.append(np.ones(1))
        else:
            steps.append(_frequent(x[:, at], role, least))
    return Code.of(steps, roles, x)


def knots(values: np.ndarray, count: int) -> np.ndarray:
    """Return the ends of `count` equal shares of the values, and of as many of the distinct ones.

    No knot is one row's value: each is the roundest number among a few neighbouring values.
    """
    if len(values) < fewest_rows(0):
        return np.empty(0)
    values = np.sort(values).astype(float)
    near = min(fewest_rows(len(values)), len(values)) // 2
    _, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    levels = np.linspace(0, 1, count + 1)
    of_distinct = np.quantile(firsts + counts // 2, levels, method="nearest")
    places = np.append(np.round(levels * (len(values) - 1)), of_distinct).astype(int)
    margin = min(near + 1, (len(values) - 1) // 4)  # which leaves out the extremes
    places = np.clip(places, margin, len(values) - 1 - margin)
    low, high = (values.take(places + by, mode="clip") for by in (-near, near))
    step = 2 ** np.floor(np.log2(np.maximum(high - low, 1e-30)))
    roundest = np.where(high > low, np.round((low + high) / 2 / step) * step, low)
    return np.unique(roundest.astype(np.float32)).astype(float)


def _without_copies(x: np.ndarray) -> np.ndarray:
    """A row that was saved five times must not make a knot. A few patterns do come again."""
    firsts = {row.tobytes(): at for at, row in enumerate(x)}
    return x[list(firsts.values())] if len(firsts) > _FEW_PATTERNS else x


def _frequent(values: np.ndarray, role: str, least: float) -> np.ndarray:
    """Return the indices that so many rows have, the commonest first. A flag has only the 1."""
    if role not in (INDEX, GAP, WORD):
        return np.empty(0)
    counts = np.bincount(values.astype(int), minlength=2)
    if role != INDEX:
        return np.ones(int(counts.min() >= least))
    order = np.argsort(-counts, kind="stable")
    return order[counts[order] >= least]
