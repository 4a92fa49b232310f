"""Many runs in one folder. Those that are finished are never trained again."""

import contextlib
import functools
import hashlib
import json
import re
import shutil
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from keras_mixcal.data import Dataset
from keras_mixcal.data.summary import parts_in_words
from keras_mixcal.errors import InputError, advice, first_line
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.console import training_progress
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.planning import plan_run
from keras_mixcal.experiments.fit.resuming import (
    changes,
    earlier_runs,
    in_earlier_precision,
    plan_like,
)
from keras_mixcal.experiments.fit.run import execute_run
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.store.run_data import StoredRun
from keras_mixcal.experiments.studies.finished_run import FinishedRun, doubts, how_to_read
from keras_mixcal.models import NETWORKS, small_resnet
from keras_mixcal.reporting.study_result import StudyResult

MARKER = "study.json"
_ERROR = "error.txt"
_RUNS = "runs"


def parse_variant(text: str) -> tuple[str, dict[str, Any]]:
    """Return the method and options of a name such as `mit-a:alpha=2:margin=0`."""
    method, *pairs = (part.strip() for part in text.lower().split(":"))
    if method not in METHODS:
        hint = "Options follow a colon, as in mit-a:alpha=2:margin=0. " if "=" in method else ""
        raise InputError(f"Unknown method {method!r}. {hint}Choose from: {', '.join(METHODS)}.")
    defaults, options = METHODS[method].options, {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if key not in defaults:
            has = f"It has: {', '.join(defaults)}." if defaults else "It has none."
            raise InputError(f"The method {method} has no option {key!r}. {has}")
        try:
            if key in options or not value:
                raise ValueError(pair)
            options[key] = type(defaults[key])(value)
        except ValueError as error:
            raise InputError(
                f"Cannot read {text!r}. Give {key} one value, such as {key}={defaults[key]}."
            ) from error
    return method, options


@dataclass(frozen=True)
class Job:
    """One run that a study needs. Its `variant` names the method with any options."""

    variant: str
    plan: RunPlan

    @property
    def name(self) -> str:
        """What messages call the job."""
        return f"{self.variant}, {self.plan.recipe.model}, seed {self.plan.settings.seed}"

    @property
    def setting(self) -> str:
        """A sentence on what is trained, on what."""
        data, recipe = self.plan.dataset, self.plan.recipe
        return (
            f"Recipe {self.plan.recipe_name}: {recipe.model}, {recipe.epochs} epochs, "
            f"{recipe.precision}. {data.name}: {parts_in_words(data)}, the same for every run."
        )

    @functools.cached_property
    def identity(self) -> str:
        """A digest that all runs with the same result share."""
        return _identity(self.plan.config())


class Study:
    """Plans runs on one split of one data set, and keeps them under `folder`.

    Making a study checks it, reads the data and lists the `jobs`; `run` trains what is missing.

    Args:
        folder: New, empty, or that of an earlier study.
        settings: What all runs share. Its method, options and seed are not used.
    """

    def __init__(self, folder: Path, settings: RunSettings) -> None:
        if not (folder / MARKER).exists():
            store.folders.check_destination(folder)
        self.folder, self.settings = folder, settings
        self.jobs: list[Job] = []
        self.failures: dict[str, str] = {}  # by identity
        self._dataset: Dataset | None = None
        self._earlier: StoredRun | None = None
        self._readable_networks = set(NETWORKS)

    def run(self, verbose: bool = False) -> list[tuple[Path, StudyResult]]:
        """Train, write each table with its page, and return their folders and contents."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / MARKER).exists():
            store.json_file.write(self.folder / MARKER, {})
        store.json_file.read(self.folder / MARKER)
        with store.folders.locked(self.folder):
            self.train(self.jobs, verbose)
            return self._write_tables()

    def _write_tables(self) -> list[tuple[Path, StudyResult]]:
        raise NotImplementedError

    def rows_to_predict(self, job: Job) -> int:
        """Return about how many rows the tables pass through a job's trained network."""
        return 0

    def plan(self, variant: str, seeds: int, paper_recipe: str, **changes: Any) -> list[Job]:
        """Return a job for each seed, or raise now if it could not run.

        `paper_recipe` is what the recipe `paper` stands for, whatever the method.
        """
        method, options = parse_variant(variant)
        settings = replace(self.settings, method=method, method_options=options, **changes)
        if self._dataset is None:  # all runs share one split, so those that are there decide it
            for earlier in earlier_runs(self._run_folders(), settings):
                if (plan := plan_like(earlier, settings, paper_recipe)) is not None:
                    self._earlier, self._dataset = earlier, plan.dataset
                    break
        METHODS[method].wrap(small_resnet((4, 4, 1), 2), **options)  # checks them
        plans = []
        for seed in range(seeds):
            seeded = replace(settings, seed=seed)
            plan = plan_run(seeded, self._dataset, paper_recipe, earlier=self._earlier)
            plans.append(in_earlier_precision(plan, self._run_folders()))
            self._dataset = plan.dataset
        backbone, dataset = plans[0].backbone, plans[0].dataset
        if backbone.model not in self._readable_networks:
            if plans[0].recipe.holds_out:
                backbone.network(dataset, backbone.resizing())
            else:
                backbone.encoder(dataset)
            self._readable_networks.add(backbone.model)
        pairs = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in options.items())
        name = ":".join([method, *pairs])
        return [Job(name, plan) for plan in plans]

    def _run_folders(self) -> list[Path]:
        return sorted((self.folder / _RUNS).glob("*"))

    def finished(self, jobs: Sequence[Job]) -> list[FinishedRun]:
        """Return the run of each job that has one. It is known by its settings, not by its name."""
        known: dict[str, list[FinishedRun]] = {}
        for marker in sorted((self.folder / _RUNS).glob(f"*/{store.evidence.METRICS}")):
            # A run that was stopped while it wrote its last file is unfinished too.
            with contextlib.suppress(InputError, KeyError):
                if "test" in (metrics := store.evidence.read_metrics(marker.parent)):
                    run = FinishedRun(marker.parent, store.config.read(marker.parent), metrics)
                    known.setdefault(_identity(run.config), []).append(run)
        runs = []
        for job in jobs:
            alike = known.get(job.identity, [])
            needs_more = job.plan.settings.track_test
            runs += [run for run in alike if run.config["track_test"] or not needs_more][:1]
        return runs

    def missing(self, jobs: Sequence[Job]) -> list[Job]:
        """Return each job that has no run yet, once: the one that tracks the test rows, if any."""
        once = {job.identity: job for job in jobs}
        once |= {job.identity: job for job in jobs if job.plan.settings.track_test}
        return [job for job in once.values() if not self.finished([job])]

    def train(self, jobs: Sequence[Job], verbose: bool = False) -> None:
        """Run the missing jobs, seed by seed. One that fails is noted, and the rest go on."""
        missing = sorted(self.missing(jobs), key=lambda job: job.plan.settings.seed)
        for number, job in enumerate(missing, 1):
            folder = self._folder_of(job)
            if verbose:
                print(f"Run {number} of {len(missing)}: {job.name}", file=sys.stderr)
            try:
                with training_progress(job.plan) as epochs:
                    execute_run(job.plan, folder, [epochs] if verbose else [], resume=True)
            # A diverged loss, or whatever a backend raises when memory runs out.
            except Exception as error:
                self.failures[job.identity] = cause = advice(first_line(error))
                if verbose:
                    print(f"It failed, and the study goes on: {cause}", file=sys.stderr)
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
                    (folder / _ERROR).write_text(traceback.format_exc(), encoding="utf-8")
            keras.backend.clear_session()

    def _write_table(
        self, path: Path, table: StudyResult, jobs: list[Job], rows: list[list[FinishedRun]]
    ) -> tuple[Path, StudyResult]:
        """Write a table in each form, at `path` plus an ending, with the notes on its runs."""
        failures = [
            f"The run {job.name} failed, and is left out: {self.failures[job.identity]}"
            for job in jobs
            if job.identity in self.failures
        ]
        table = replace(
            table,
            notes=[*table.notes, *how_to_read(rows, table.headings)],
            cautions=[*failures, *doubts(rows)],
            runs={run.folder.name: run.folder for runs in rows for run in runs},
        )
        path.parent.mkdir(exist_ok=True)
        table.write(path.parent, path.name)
        store.json_file.write(path.with_suffix(".json"), table.content())
        return path.parent, table

    def _folder_of(self, job: Job) -> Path:
        """Return the folder in which the job has stopped, or else an empty one."""
        label = re.sub(r"[^\w.-]+", "_", job.variant)
        start = f"{label}-seed{job.plan.settings.seed}-"
        for folder in self._run_folders():
            if folder.name.startswith(start) and _can_go_on(folder, job.plan):
                return folder
        tracked = "-tracked" if job.plan.settings.track_test else ""
        folder = self.folder / _RUNS / f"{start}{job.identity[:8]}{tracked}"
        if folder.exists():
            shutil.rmtree(folder)  # its name holds the settings, so it is a failed try of this job
        return folder


def _can_go_on(folder: Path, plan: RunPlan) -> bool:
    if (folder / _ERROR).exists() or store.evidence.is_finished(folder):
        return False
    with contextlib.suppress(InputError):
        return not changes(folder, plan.config())
    return False


def _identity(config: dict[str, Any]) -> str:
    recipe = {key: value for key, value in config["recipe"].items() if key != "name"}
    decisive = [config[key] for key in ("method", "method_options", "seed")]
    decisive.append(config["data"].get("group_by") or "auto")
    return digest_of([decisive, recipe, config["data"]["sha256"]])


def digest_of(content: Any) -> str:
    """Return the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
