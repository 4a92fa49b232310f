"""A figure over several seeds, and whether two such figures differ by more than noise."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import scipy


@dataclass(frozen=True)
class OverSeeds:
    """One figure of one method, for each seed.

    Attributes:
        style: A format for one value, such as `".2%"`.
        row_noise: Half the width of one run's 95% interval over the test rows.
    """

    values: Sequence[float]
    style: str = ".2%"
    row_noise: float = 0.0

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation; None for one seed."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        mean = format(self.mean, self.style)
        return mean if self.spread is None else f"{mean} ± {self.spread:{self.style}}".rstrip("%")


Column = Mapping[str, OverSeeds | None]  # by the name of the method


def noise_between(first: OverSeeds, second: OverSeeds, everyone: Sequence[OverSeeds]) -> float:
    """Return the largest difference of two means that is no evidence of a true one.

    It is the 95% margin of Welch's test over the seeds, or a run's margin over the test rows if
    that is more. A method with one seed borrows the spread pooled over `everyone`. If no method
    has two, only the test rows of both can be counted.
    """
    known = [(s.spread**2, len(s.values) - 1) for s in everyone if s.spread is not None]
    if not known:
        return math.hypot(first.row_noise, second.row_noise)
    pooled_freedom = sum(freedom for _, freedom in known)
    pooled = sum(variance * freedom for variance, freedom in known) / pooled_freedom
    parts = [
        (pooled, pooled_freedom)
        if s.spread is None
        else (s.spread**2 / len(s.values), len(s.values) - 1)
        for s in (first, second)
    ]
    variance = sum(part for part, _ in parts)
    over_seeds = 0.0
    if variance > 0:
        freedom = variance**2 / sum(part**2 / freedom for part, freedom in parts)
        over_seeds = float(scipy.special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return max(over_seeds, first.row_noise, second.row_noise)


def against(reference: str, samples: Column, figure: str) -> list[str]:
    """Say of each other method whether its figure is above, below or within noise of one's."""
    known = {name: sample for name, sample in samples.items() if sample is not None}
    if reference not in known or len(known) < 2:
        return []
    base = known[reference]
    groups: dict[str, list[str]] = {"higher for": [], "lower for": [], "within noise for": []}
    for name, sample in known.items():
        gap = sample.mean - base.mean
        looks_equal = format(sample.mean, base.style) == format(base.mean, base.style)
        is_noise = looks_equal or abs(gap) <= noise_between(base, sample, list(known.values()))
        if name != reference:
            side = "within noise for" if is_noise else "higher for" if gap > 0 else "lower for"
            groups[side].append(name)
    clauses = "; ".join(f"{side} {', '.join(names)}" for side, names in groups.items() if names)
    return [f"Against {reference} ({base.mean:{base.style}}), {figure} is {clauses}."]


def of_the_best(samples: Column, figure: str, highest: bool) -> list[str]:
    """Say which method leads, and which others cannot be told from it."""
    known = {name: sample for name, sample in samples.items() if sample is not None}
    if len(known) < 2:
        return []
    leader, *others = sorted(known, key=lambda name: known[name].mean, reverse=highest)
    best = known[leader]
    margins = {name: noise_between(best, known[name], [*known.values()]) for name in others}
    close = [name for name in others if abs(known[name].mean - best.mean) <= margins[name]]
    shown = {name: format(sample.mean, best.style) for name, sample in known.items()}
    words = f"the {'highest' if highest else 'lowest'} {figure}, {shown[leader]}"
    *tied, last = (name for name in known if shown[name] == shown[leader])
    near = ", ".join(name for name in close if name not in (*tied, last))
    if tied:
        rest = f", and are within noise of {near}" if near else ""
        return [f"{', '.join(tied)} and {last} tie for {words}{rest}."]
    rest = f"but is within noise of {near}" if near else "and its lead is beyond noise"
    return [f"{leader} has {words}, {rest}."]
