"""What an experiment of either paper is, and what it is given to make its table from."""

import csv
import functools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources

import numpy as np
from matplotlib.figure import Figure

from keras_mixcal.experiments.fit.training_loop import TEST_PREFIX
from keras_mixcal.experiments.papers.measures import RunMeasures
from keras_mixcal.experiments.studies.finished_run import HEADINGS, FinishedRun, sample_of
from keras_mixcal.reporting.samples import Sample
from keras_mixcal.reporting.study_result import Cell

Column = Mapping[str, Sample | None]  # by the name of the row


@dataclass(frozen=True)
class Paper:
    """How a paper ran its experiments.

    Attributes:
        key: Its name in the published figures.
        protocol: Says how it reads one figure from a run's epochs.
        of_epochs: Does so, given each epoch's figure and accuracy.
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
class Part:
    """An experiment's result on one network. The rest is as in `StudyResult`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    findings: Sequence[str] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    notes: Sequence[str] = ()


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

    def column(self, key: str) -> dict[str, Sample | None]:
        """Return one test figure of each variant."""
        return {name: self._figure(runs, key) for name, runs in self.runs.items()}

    def published(self, name: str, key: str) -> Sample | None:
        """Return the paper's figure, with the digits that it gives."""
        text = _published().get((self.paper.key, *self.published_for, name), {}).get(key)
        return Sample([float(text) / 100], f".{len(text.partition('.')[2])}%") if text else None

    def table(self, columns: Mapping[str, Column], headings: Mapping[str, str] = HEADINGS) -> Part:
        """Return a row for each name, with the paper's figure after ours wherever it has any."""
        names = list(next(iter(columns.values())))
        first = [next(iter(columns.values()))[name] for name in names]
        table: dict[str, Sequence[Cell]] = {
            "method": names,
            "seeds": [str(len(sample.values) if sample else 0) for sample in first],
        }
        for key, column in columns.items():
            table[headings[key]] = [column[name] for name in names]
            if any(theirs := [self.published(name, key) for name in names]):
                table[f"paper's {headings[key]}"] = theirs
        return Part(list(table), [list(row) for row in zip(*table.values(), strict=True)])

    def _figure(self, runs: Sequence[FinishedRun], key: str) -> Sample | None:
        final = sample_of([run.metrics for run in runs], key)
        if final is None or not self.by_protocol:
            return final
        epochs = (
            (run.history[TEST_PREFIX + key], run.history[f"{TEST_PREFIX}accuracy"]) for run in runs
        )
        return replace(final, values=[self.paper.of_epochs(*each) for each in epochs])


@dataclass(frozen=True)
class Experiment:
    """One table or figure of a paper.

    Attributes:
        place: Such as "Table 4".
        variants: The methods to train, as a comparison writes them.
        networks: The paper's.
        has_protocol: Whether its figures can be read from a run's epochs.
        needs: `"attack"` or `"corruptions"`, if it measures under either.
        measure: What else runs its models, as `RunMeasures.rows_to_predict` names it.
    """

    paper: Paper
    place: str
    title: str
    variants: Sequence[str]
    networks: Sequence[str]
    build: Callable[[Material], Part]
    has_protocol: bool = False
    needs: str | None = None
    measure: str | None = None

    @property
    def name(self) -> str:
        """As `reproduce` takes it."""
        return f"{self.paper.key}-{self.place.lower().replace(' ', '')}"

    def nearest_published(self, data: str, network: str) -> tuple[str, str]:
        """Return our data set and network where the paper has them, and else its first."""
        if "/" in network and (depth := re.search(r"resnet\d+", network)):
            network = f"{depth[0]}-pretrained"
        known = {key[1:3] for key in _published() if key[0] == self.paper.key}
        data = data if any(data == each for each, _ in known) else "cifar10"
        return data, network if (data, network) in known else self.networks[0]


@functools.cache
def _published() -> dict[tuple[str, ...], dict[str, str]]:
    text = resources.files(__package__).joinpath("published_percentages.csv").read_text("utf-8")
    keys = ("paper", "data", "network", "method")
    return {tuple(row[key] for key in keys): row for row in csv.DictReader(text.splitlines())}
