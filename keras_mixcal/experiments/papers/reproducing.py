"""`mixcal-cli reproduce`: any table or figure of either paper."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from keras_mixcal.errors import InputError, require_among
from keras_mixcal.experiments import provenance
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.papers.experiment import Experiment, Material
from keras_mixcal.experiments.papers.lambda_paper import LAMBDA_EXPERIMENTS
from keras_mixcal.experiments.papers.measures import RunMeasures
from keras_mixcal.experiments.papers.mit_paper import MIT_EXPERIMENTS
from keras_mixcal.experiments.studies.finished_run import FinishedRun
from keras_mixcal.experiments.studies.study import Job, Study
from keras_mixcal.reporting.study_result import StudyResult

EXPERIMENTS = {row.name: row for row in (*LAMBDA_EXPERIMENTS, *MIT_EXPERIMENTS)}
MAIN_VARIANTS = ("erm", "mixup", "lambda", "mit-a")
_MEASURES_WITH_SETTING = ("attack", "corruptions")
_RECIPE_IN_WORDS = {
    "model": "network",
    "epochs": "epochs",
    "batch_size": "batch size",
    "learning_rate": "learning rate",
    "l2": "weight decay",
    "momentum": "momentum",
    "nesterov": "Nesterov momentum",
    "augment": "augmentation",
    "calibrator": "calibrator",
    "objective": "the temperature minimises",
    "precision": "precision",
}

JobsByNetwork = dict[str, dict[str, list[Job]]]  # and within that by variant


@dataclass(frozen=True)
class ReproductionSettings:
    """The flags of `reproduce` that `fit` lacks; None leaves one open.

    Attributes:
        experiments: Their names, or `"all"`.
        seeds: The runs of each method. The default is the paper's number.
        side_seeds: The same, for all but `erm`, `mixup`, `lambda` and `mit-a`.
        protocol: `"paper"` reads figures from the epochs as the paper does; `"final"` takes the
            last epoch.
        attack: `"pgd"` or `"strong"`.
        corruptions: A folder or `"cifar10_corrupted"`. The default is to generate them.
        limit: The test rows to attack, corrupt and mix.
    """

    experiments: Sequence[str]
    seeds: int | None = None
    side_seeds: int | None = None
    protocol: str = "final"
    attack: str | None = None
    corruptions: str | None = None
    limit: int | None = None


class Reproduction(Study):
    """A study of the experiments that are `asked` for, in the folder `out`.

    The `settings` are as a `Study` takes them, but `model` may list several networks, with commas.
    """

    def __init__(self, settings: RunSettings, asked: ReproductionSettings, out: Path) -> None:
        experiments = _named(asked.experiments)
        measures = {experiment.measure for experiment in experiments}
        for name in _MEASURES_WITH_SETTING:
            if getattr(asked, name) and name not in measures:
                raise InputError(f"None of these experiments has a use for `{name}`. Leave it out.")
        if settings.recipe == "transfer":
            raise InputError("The papers train whole networks. To use that recipe, run `compare`.")
        super().__init__(out, settings)
        self._asked = asked
        self._jobs = {experiment.name: self._plan(experiment) for experiment in experiments}
        self.jobs = [job for by_network in self._jobs.values() for job in _flat(by_network)]
        data = self.jobs[0].plan.dataset
        attack = asked.attack or "pgd"
        self._measures = RunMeasures(self, data, attack, asked.corruptions, asked.limit)
        if measures.intersection(_MEASURES_WITH_SETTING):
            self._measures.corruption_set()  # raises now, and not after the training

    def _write_tables(self) -> list[tuple[Path, StudyResult]]:
        return [self._write(EXPERIMENTS[name], jobs) for name, jobs in self._jobs.items()]

    def rows_to_predict(self, job: Job) -> int:
        seeds = {
            measure: len(jobs)
            for name, by_network in self._jobs.items()
            if (measure := EXPERIMENTS[name].measure)
            for by_variant in by_network.values()
            for jobs in by_variant.values()
            if job.identity in {other.identity for other in jobs}
        }
        return sum(self._measures.rows_to_predict(kind, job, n) for kind, n in seeds.items())

    def _plan(self, experiment: Experiment) -> JobsByNetwork:
        asked = self._asked
        paper = experiment.paper
        if given := self.settings.model:
            networks = [name.strip() for name in given.split(",")]
        else:
            # With a network named, image files do not get the recipe `transfer`.
            whole = None if self.settings.recipe else RECIPES["tuned"].model
            (probe,) = self.plan("erm", 1, paper.recipe, model=whole)
            is_papers = probe.plan.recipe_name == paper.recipe
            networks = list(experiment.networks) if is_papers else [probe.plan.recipe.model]
        seeds = asked.seeds or paper.seeds
        return {
            network: {
                name: self.plan(
                    name,
                    seeds if name in MAIN_VARIANTS else asked.side_seeds or seeds,
                    paper.recipe,
                    model=network,
                    track_test=self._by_protocol(experiment),
                )
                for name in experiment.variants
            }
            for network in networks
        }

    def _by_protocol(self, experiment: Experiment) -> bool:
        return self._asked.protocol == "paper" and experiment.has_protocol

    def _write(self, experiment: Experiment, by_network: JobsByNetwork) -> tuple[Path, StudyResult]:
        paper = experiment.paper
        data = self.jobs[0].plan.dataset.name
        by_protocol = self._by_protocol(experiment)
        tables, notes = {}, []
        all_runs: list[list[FinishedRun]] = []
        for network, jobs in by_network.items():
            runs = {name: self.finished(jobs[name]) for name in jobs}
            all_runs += runs.values()
            theirs = experiment.nearest_published(data, network)
            table = experiment.build(Material(paper, runs, self._measures, theirs, by_protocol))
            tables[network] = table
            notes += [*table.notes, next(iter(jobs.values()))[0].setting]
            if any(heading.startswith("paper's") for heading in table.headings):
                notes.append(
                    "The paper's figures are quoted. They are for {1} on {0}.".format(*theirs)
                )
            notes.append(_differences(experiment, jobs, network, theirs[1]))
        title = f"{experiment.full_title}, on {data}"
        if by_protocol:
            title += ", by the paper's protocol"
            notes.insert(0, f"By the paper's protocol, each of our figures is of {paper.protocol}.")
        else:
            theirs_is = f" The paper takes {paper.protocol}." if experiment.has_protocol else ""
            notes.append(f"Our figures are those of the last epoch.{theirs_is}")
        command = self._command(experiment, by_network)
        table = replace(
            _joined(tables), title=title, notes=list(dict.fromkeys(notes)), command=command
        )
        path = self.folder / experiment.name / "table"
        return self._write_table(path, table, _flat(by_network), all_runs)

    def _command(self, experiment: Experiment, by_network: JobsByNetwork) -> str:
        asked = self._asked
        plans = [job.plan for job in _flat(by_network)]
        shared = plans[0].shared_flags()
        if len({plan.recipe_name for plan in plans}) > 1:  # pretrained networks have their own
            shared = self.settings.given(shared)
        flags = {
            "data": self.settings.data,
            **shared,
            "model": ",".join(by_network),
            "seeds": asked.seeds or experiment.paper.seeds,
            "side_seeds": asked.side_seeds,
            "protocol": asked.protocol,
            **{n: getattr(asked, n) for n in _MEASURES_WITH_SETTING if n == experiment.measure},
            "limit": asked.limit,
            "out": self.folder,
        }
        return provenance.command_line("reproduce", [experiment.name], flags)


def _named(names: Sequence[str]) -> list[Experiment]:
    wanted = [
        re.sub(r"fig(?:ure)?-?(?=\d)", "figure", name.lower()).replace("table-", "table")
        for name in names
    ]
    for name in wanted:
        require_among(name, [*EXPERIMENTS, "all"], "experiment")
    chosen = EXPERIMENTS if "all" in wanted else dict.fromkeys(wanted)
    return [EXPERIMENTS[name] for name in chosen]


def _differences(
    experiment: Experiment, jobs: dict[str, list[Job]], network: str, published_network: str
) -> str:
    """Say how our recipe differs from the paper's, on its network that is nearest to ours."""
    if network not in experiment.networks and not published_network.endswith("-pretrained"):
        network = published_network
    theirs = replace(RECIPES[experiment.paper.recipe], model=network, precision="float32")
    plan = next(iter(jobs.values()))[0].plan
    ours = plan.recipe
    clauses = []
    for name, words in _RECIPE_IN_WORDS.items():
        if getattr(ours, name) not in (getattr(theirs, name), None):
            clauses.append(f"{words} {getattr(ours, name)} ({getattr(theirs, name)})")
    if ours.muon is not None:
        clauses.append("Muon for the kernels (SGD)")
    if ours.refresh_batch_norm:
        clauses.append("batch norm refreshed on unmixed images (as trained)")
    if ours.shift_share < 1 and ours.augment != "none":
        clauses.append(f"{ours.shift_share:.0%} of the full shift (all)")
    if ours.drops != theirs.drops:
        shape = "linear" if ours.triangle else "cosine"
        clauses.append("other drops" if ours.drops else f"a {shape} schedule (tenfold drops)")
    has_mit = any(name.startswith("mit-") for name in jobs) and "pairing" in theirs.method_options
    if has_mit and ours.method_options != theirs.method_options:
        clauses.append("MIT's pairing halves (permutation)")
    if plan.settings.train_size is not None:
        clauses.append(f"{len(plan.dataset.train):,} training images (all)")
    if (seeds := sorted(set(map(len, jobs.values())))) != [experiment.paper.seeds]:
        clauses.append(f"seeds {' or '.join(map(str, seeds))} ({experiment.paper.seeds})")
    if not clauses:
        return "The recipe is the paper's, as far as it is known."
    return f"Ours differs from the paper's, which is in brackets: {'; '.join(clauses)}."


def _flat(by_network: JobsByNetwork) -> list[Job]:
    return [job for variants in by_network.values() for jobs in variants.values() for job in jobs]


def _joined(parts: dict[str, StudyResult]) -> StudyResult:
    """Several networks share one table, in which a column says whose each row is."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    headings = list(dict.fromkeys(heading for part in parts.values() for heading in part.headings))
    rows, findings, figures = [], [], {}
    for network, part in parts.items():
        for row in part.rows:
            first, *others = map(dict(zip(part.headings, row, strict=True)).get, headings)
            rows.append([first, network, *others])
        findings += [f"{network}: {sentence}" for sentence in part.findings]
        for name, figure in part.figures.items():
            figure.suptitle(network, size=9, parse_math=False)
            figures[re.sub(r"[^\w.-]+", "_", f"{name}-{network}")] = figure
    headings.insert(1, "network")
    return StudyResult(headings, rows, findings=findings, figures=figures)
