"""`mixcal-cli compare`: methods × seeds, under one recipe and one split."""

from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.errors import InputError, capital, count_of
from keras_mixcal.experiments import provenance
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.studies.finished_run import HEADINGS, curve_of, sample_of
from keras_mixcal.experiments.studies.study import Study, parse_variant
from keras_mixcal.reporting.samples import OverSeeds, of_the_best
from keras_mixcal.reporting.study_plots import plot_curves, plot_seeds
from keras_mixcal.reporting.study_result import StudyResult

_FIGURES = ("accuracy", "ece", "calibrated_ece", "optimal_ece", "calibrated_nll")
_CURVES = {"val_accuracy": "Validation accuracy", "val_ece": "Validation ECE, raw"}


class Comparison(Study):
    """A study of `methods` such as `["erm", "mixup:alpha=0.1"]`, with so many `seeds` from 0 up.

    `settings` and `out` are as a `Study` takes them.
    """

    def __init__(
        self, settings: RunSettings, methods: Sequence[str], seeds: int, out: Path
    ) -> None:
        recipes = {METHODS[parse_variant(variant)[0]].paper_recipe for variant in methods}
        if not methods or seeds < 1:
            raise InputError("A comparison needs a method and a seed at least.")
        paper_recipe = recipes.pop() if len(recipes) == 1 else "mit-paper"
        super().__init__(out, settings)
        planned = [self.plan(variant, seeds, paper_recipe) for variant in methods]
        self._jobs = {jobs[0].variant: jobs for jobs in planned}
        self.jobs = [job for jobs in planned for job in jobs]
        if len({job.identity for job in self.jobs}) < seeds * len(methods):
            raise InputError("Two of the methods are the same, with these options. Name each once.")
        flags = {"methods": ",".join(self._jobs), "seeds": seeds}
        flags |= {**self.jobs[0].plan.shared_flags(), "out": out}
        self._command = provenance.command_line("compare", [settings.data], flags)

    def _write_tables(self) -> list[tuple[Path, StudyResult]]:
        runs = {name: self.finished(jobs) for name, jobs in self._jobs.items()}
        columns = {
            key: {name: sample_of([r.metrics for r in seeds], key) for name, seeds in runs.items()}
            for key in _FIGURES
        }
        rows = []
        for name, seeds in runs.items():
            minutes = [run.metrics["train_seconds"] / 60 for run in seeds]
            time = OverSeeds(minutes, ".1f") if seeds else None
            rows.append([name, str(len(seeds)), *(columns[key][name] for key in _FIGURES), time])
        findings = [
            sentence
            for key in ("accuracy", "calibrated_ece", "calibrated_nll", "ece")
            for sentence in of_the_best(columns[key], HEADINGS[key], key == "accuracy")
        ]
        plots = {
            key.replace("_", "-"): plot_seeds(columns[key], capital(HEADINGS[key]))
            for key in ("accuracy", "calibrated_nll", "ece", "calibrated_ece")
        }
        for key, title in _CURVES.items():
            curves = {name: curve_of(seeds, key) for name, seeds in runs.items()}
            plots[key.replace("_", "-")] = plot_curves(curves, "epoch", title)
        headings = ["method", "seeds", *(HEADINGS[key] for key in _FIGURES), "minutes"]
        title = f"{count_of(len(runs), 'method')} on {self.jobs[0].plan.dataset.name}"
        notes = [self.jobs[0].setting]
        table = StudyResult(
            headings, rows, title, findings, notes, figures=plots, command=self._command
        )
        return [self._write_table(self.folder / "comparison", table, self.jobs, [*runs.values()])]
