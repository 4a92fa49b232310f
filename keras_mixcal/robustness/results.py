"""What the evaluations return, and a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration import bootstrap_interval, exact_interval
from keras_mixcal.calibration.groups import count_groups, typical_size

KINDS_OF_FINDINGS = ("attacks", "corruptions", "lambda_sweep")


def in_words(kind: str) -> str:
    """Return a kind's name as prose has it."""
    return kind.replace("_", " ").replace("jpeg", "JPEG").replace("gaussian", "Gaussian")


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
        kind: The key in `metrics.json`: `"attacks"`, `"corruptions"` or `"lambda_sweep"`.
        metrics: What stands under that key.
        examples: Some of the changed inputs.
        by_row: For corruptions, each row's accuracy over all its copies.
        groups: A number for each row of `by_row`, which the rows of a group share, if any do.
    """

    kind: str
    metrics: Mapping[str, Any]
    examples: Sequence[Example] = ()
    by_row: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def warnings(self) -> list[str]:
        """Reasons not to take the figures at face value, in plain words."""
        return list(self.metrics["warnings"])

    def with_warning(self, sentence: str) -> Self:
        """Return a copy with one warning more."""
        return replace(self, metrics={**self.metrics, "warnings": [*self.warnings, sentence]})

    def with_example_shape(self, shape: tuple[int, ...]) -> Self:
        """Return a copy whose examples are images again, for a model that takes them flattened."""
        examples = [replace(shown, image=shown.image.reshape(shape)) for shown in self.examples]
        return replace(self, examples=examples)

    def __repr__(self) -> str:
        return f"<Findings on {self.kind}, {self.metrics['rows']:,} rows: see .metrics>"


def share_of_copies(hits: np.ndarray, copies: np.ndarray) -> float:
    """Return the share of hits, given each image's number of them and of its copies."""
    return float(hits.sum() / copies.sum())


def interval_over_images(
    hits: np.ndarray, copies: np.ndarray, groups: np.ndarray | None = None
) -> list[float]:
    """Return the interval of `share_of_copies`. An image's copies are not independent trials.

    Where all images fare alike, resampling them shows no spread. Each image, or each group of
    them, then counts as one trial.
    """
    low, high = bootstrap_interval(share_of_copies, hits, copies, groups=groups)
    if np.isclose(low, high):
        trials = len(hits) if groups is None else len(hits) / typical_size(groups)
        low, high = exact_interval(share_of_copies(hits, copies) * trials, trials)
    return [low, min(high, 1.0)]


def interval_of_gain(
    gains: np.ndarray, copies: np.ndarray, groups: np.ndarray | None
) -> list[float] | None:
    """Return the interval of a paired difference in hits. A single group shows no spread."""
    if groups is not None and count_groups(groups, len(gains)) == 1:
        return None
    return list(bootstrap_interval(share_of_copies, gains, copies, groups=groups))
