"""What an experiment of either paper is, and what it is given to make its table from."""

import csv
import functools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

import numpy as np

from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.training_loop import TEST_PREFIX
from keras_mixcal.experiments.papers.measures import RunMeasures
from keras_mixcal.experiments.studies.finished_run import HEADINGS, FinishedRun, sample_of
from keras_mixcal.reporting.samples import Column, OverSeeds
from keras_mixcal.reporting.study_result import Cell, StudyResult


@dataclass(frozen=True)
class Paper:
    """How a paper ran its experiments.

    Attributes:
        key: The name in the published figures.
        protocol: Says how the paper reads one figure from a run's epochs.
        of_epochs: Reads that figure, given each epoch's figure and accuracy.
    """

    key: str
    title: str
    recipe: str
    seeds: int
    protocol: str
    of_epochs: Callable[[Sequence[float], Sequence[float]], float]


LAMBDA_PAPER = Paper(
    "lambda",
    "λ-mixup paper",
    "lambda-paper",
    5,
    "the epoch of highest accuracy, which is a choice made on the test rows",
    lambda values, accuracies: values[int(np.argmax(accuracies))],
)
MIT_PAPER = Paper(
    "mit",
    "MIT paper",
    "mit-paper",
    3,
    "the mean over the last ten epochs, each with its own temperature",
    lambda values, accuracies: statistics.fmean(values[-10:]),
)


@dataclass(frozen=True)
class Material:
    """The finished runs of an experiment on one network.

    Attributes:
        runs: By the name of their variant.
        published_for: The data set and network of the paper's figures that stand beside ours.
        by_protocol: Whether to read figures as the paper does.
    """

    paper: Paper
    runs: Mapping[str, Sequence[FinishedRun]]
    measures: RunMeasures
    published_for: tuple[str, str]
    by_protocol: bool

    def column(self, key: str) -> dict[str, OverSeeds | None]:
        """Return one test figure of each variant."""
        return {name: self._figure(runs, key) for name, runs in self.runs.items()}

    def published(self, name: str, key: str) -> OverSeeds | None:
        """Return the paper's figure, with the digits that it gives."""
        text = _published().get((self.paper.key, *self.published_for, name), {}).get(key)
        return OverSeeds([float(text) / 100], f".{len(text.partition('.')[2])}%") if text else None

    def table(
        self, columns: Mapping[str, Column], headings: Mapping[str, str] = HEADINGS, **rest: Any
    ) -> StudyResult:
        """Return a row for each name, with the paper's figure after ours wherever it has any."""
        first = next(iter(columns.values()))
        table: dict[str, Sequence[Cell]] = {
            "method": list(first),
            "seeds": [str(len(sample.values) if sample else 0) for sample in first.values()],
        }
        for key, column in columns.items():
            table[headings[key]] = [column[name] for name in first]
            if any(theirs := [self.published(name, key) for name in first]):
                table[f"paper's {headings[key]}"] = theirs
        return StudyResult(list(table), list(zip(*table.values(), strict=True)), **rest)

    def _figure(self, runs: Sequence[FinishedRun], key: str) -> OverSeeds | None:
        final = sample_of([run.metrics for run in runs], key)
        if final is None or not self.by_protocol:
            return final
        ours, accuracy = TEST_PREFIX + key, TEST_PREFIX + "accuracy"
        histories = (store.history.read(run.folder) for run in runs)
        values = [self.paper.of_epochs(history[ours], history[accuracy]) for history in histories]
        return replace(final, values=values)


@dataclass(frozen=True)
class Experiment:
    """One table or figure of a paper.

    Attributes:
        place: Such as "Table 4".
        variants: The methods to train, as a comparison writes them.
        build: Makes the table of one network.
        networks: The paper's networks.
        has_protocol: Whether the figures can be read from a run's epochs.
        measure: What runs the trained models, as `RunMeasures.rows_to_predict` names it. The
            measures `"attack"` and `"corruptions"` each have a setting of that name.
    """

    paper: Paper
    place: str
    title: str
    variants: Sequence[str]
    build: Callable[[Material], StudyResult]
    networks: Sequence[str]
    has_protocol: bool = False
    measure: str | None = None

    @property
    def name(self) -> str:
        """The name that `reproduce` takes."""
        return f"{self.paper.key}-{self.place.lower().replace(' ', '')}"

    @property
    def full_title(self) -> str:
        return f"{self.paper.title}, {self.place}: {self.title}"

    def nearest_published(self, data: str, network: str) -> tuple[str, str]:
        """Return our data set and network where the paper has them, and else its first."""
        if "/" in network and (depth := re.search(r"resnet\d+", network)):
            network = f"{depth[0]}-pretrained"
        known = {key[1:3] for key in _published() if key[0] == self.paper.key}
        data = data if data in {name for name, _ in known} else "cifar10"
        return data, network if (data, network) in known else self.networks[0]


@functools.cache
def _published() -> dict[tuple[str, ...], dict[str, str]]:
    text = resources.files(__package__).joinpath("published_percentages.csv").read_text("utf-8")
    keys = ("paper", "data", "network", "method")
    return {tuple(row[key] for key in keys): row for row in csv.DictReader(text.splitlines())}
