"""What the evaluations return, and a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats


@dataclass(frozen=True, eq=False)
class Example:
    """One input, with values from 0 to 1, and the classes that it has and is taken for."""

    image: np.ndarray
    caption: str
    label: int
    predicted: int


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The result of `evaluate_attacks`, `evaluate_corruptions` or `sweep_lambda`.

    Attributes:
        kind: Its key in `metrics.json`: `"attacks"`, `"corruptions"` or `"lambda_sweep"`.
        metrics: What stands under that key.
        examples: Some of the changed inputs.
        by_row: For corruptions, each row's accuracy over all its copies.
    """

    kind: str
    metrics: Mapping[str, Any]
    examples: Sequence[Example] = ()
    by_row: np.ndarray | None = None

    @property
    def warnings(self) -> list[str]:
        """Reasons not to take the figures at face value, in plain words."""
        return list(self.metrics["warnings"])

    def with_warning(self, sentence: str) -> Self:
        """Return a copy with one warning more."""
        return replace(self, metrics={**self.metrics, "warnings": [*self.warnings, sentence]})

    def with_example_shape(self, shape: tuple[int, ...]) -> Self:
        """Return a copy whose examples are images again, for a model that takes them flattened."""
        examples = [replace(each, image=each.image.reshape(shape)) for each in self.examples]
        return replace(self, examples=examples)

    def __repr__(self) -> str:
        return f"<Findings on {self.kind}, {self.metrics['rows']:,} rows: see .metrics>"


KINDS_OF_FINDINGS = ("attacks", "corruptions", "lambda_sweep")


def accuracy_with_interval(right: np.ndarray) -> dict[str, Any]:
    """The interval is Clopper and Pearson's 95%. Unlike a bootstrap, it has a width at 0%."""
    ends = stats.binomtest(int(right.sum()), len(right)).proportion_ci()
    return {"accuracy": float(right.mean()), "interval": [float(ends.low), float(ends.high)]}
