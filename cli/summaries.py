"""What the commands print. It imports the library, so a command imports it in its body."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from keras_mixcal.calibration import Evaluation
from keras_mixcal.experiments import store
from keras_mixcal.reporting import Entry, choice_text, metrics_text, opening_text, robustness_text
from keras_mixcal.reporting.tables import MEASURES

if TYPE_CHECKING:  # `calibrate` prints without Keras
    from keras_mixcal.experiments import RunPlan
    from keras_mixcal.experiments.apply.run import Run

_SHOWN_MEASURES = (
    "accuracy",
    "balanced_accuracy",
    "ece",
    "ece_mass",
    "signed_ece",
    "nll",
    "brier",
    "aurc",
)


def print_result(plan: "RunPlan", result: "Run") -> None:
    """Print a run's test figures, its verdict and where its files are."""
    verdict = result.evaluation.verdict
    test = result.metrics["test"]
    _print_opening(result.evaluation)
    rows = "test rows" if plan.dataset.test else "rows, each scored by a model that had not seen it"
    click.echo(f"\nOn {len(result.evaluation.test):,} {rows}:\n")
    _print_side_by_side("method", {plan.method: result.metrics})
    print_paragraphs(choice_text.sentences(result.metrics))
    print_paragraphs([*metrics_text.on_groups(result.metrics), verdict.notice])
    if plan.recipe.class_weight:
        balanced = (
            f"Balanced accuracy is {test['balanced_accuracy']:.1%} before calibration, and "
            f"{test['calibrated_balanced_accuracy']:.1%} after it, which gives rare classes their "
            "true frequency again."
        )
        print_paragraphs([balanced])
    click.echo()
    print_paths(result.folder)


def print_evaluation(entry: Entry) -> None:
    """Print one model's figures before and after calibration, and the verdict."""
    metrics, verdict = entry.evaluation.metrics, entry.evaluation.verdict
    _print_opening(entry.evaluation)
    rows = []
    for key in (key for key in _SHOWN_MEASURES if metrics["test"][key] is not None):
        measure = MEASURES[key]
        cells = [measure.title]
        for name in (key, f"calibrated_{key}"):
            ends = map(measure.show, metrics["intervals"][name])
            cells += [measure.show(metrics["test"][name]), " to ".join(ends)]
        rows.append(cells)
    click.echo()
    print_table(["", "before", "95% interval", "after", "95% interval"], rows)
    print_paragraphs(metrics_text.on_groups(metrics))
    print_paragraphs([verdict.before, f"{verdict.after} {verdict.notice}".strip()])
    print_paragraphs(metrics_text.on_decisions(entry.evaluation))
    for findings in entry.findings:
        _print_text_table(robustness_text.table(findings))
        print_paragraphs([robustness_text.headline(findings)])
    print_paragraphs(entry.remarks)


def _print_opening(evaluation: Evaluation, name: str = "") -> None:
    """A command has a line of its own, and is never broken, so that it can be pasted."""
    verdict = evaluation.verdict
    print_paragraphs([name + "\n".join(opening_text.on_use(evaluation)), name + verdict.headline])
    for number, finding in enumerate(() if name else verdict.findings, 1):  # or else as cautions
        words, _, command = finding.next_step.partition(": ")
        print_paragraphs([f"{number}. {finding.text} {words}:"])
        click.echo(f"   {command}")
    if "segments" in evaluation.metrics:
        _print_text_table(opening_text.segments(evaluation.metrics, most=20))


def print_comparison(entries: Sequence[Entry]) -> None:
    """Print a row for each model, and which is best by each figure."""
    print_paragraphs(["\n".join(opening_text.on_pair(entries))])
    for entry in entries:
        _print_opening(entry.evaluation, f"{entry.name}: ")
    click.echo()
    _print_side_by_side("run", {entry.name: entry.evaluation.metrics for entry in entries})
    print_paragraphs(["\n".join(metrics_text.on_the_best(entries))])
    for entry in entries:
        if metrics_text.has_decisions(entry.evaluation):
            sentences = " ".join(metrics_text.on_decisions(entry.evaluation))
            print_paragraphs([f"{entry.name}: {sentences}"])
    for table in robustness_text.side_by_side(entries):
        _print_text_table(table)
    for entry in entries:
        if sweep := entry.found("lambda_sweep"):
            print_paragraphs([f"{entry.name}: {robustness_text.headline(sweep)}"])
    print_paragraphs(metrics_text.cautions_of(entries))


def print_paths(folder: Path) -> None:
    """Say where the report is, and the model if one was written."""
    if (saved := store.model.file_in(folder)).exists():
        click.echo(f"Saved the calibrated model as {saved}")
    click.echo(f"Saved the report as {folder / store.evidence.REPORT}")


def print_json(metrics: Mapping[str, Any], folder: Path | None) -> None:
    """Print the content of `metrics.json`, with its folder under `run`."""
    click.echo(json.dumps({"run": None if folder is None else str(folder), **metrics}, indent=2))


def _print_side_by_side(heading: str, runs: Mapping[str, Mapping[str, Any]]) -> None:
    rows = []
    for name, metrics in runs.items():
        test, temperature = metrics["test"], metrics["temperature"]
        cells = {
            heading: name,
            "accuracy": f"{test['calibrated_accuracy']:.2%}",
            "raw\nECE": f"{test['ece']:.2%}",
            "temperature": f"{temperature:.3f}" if temperature else metrics["calibrator"]["method"],
            "calibrated\nECE": f"{test['calibrated_ece']:.2%}",
            "noise\nfloor": f"{metrics['noise_floor']['calibrated_ece']['mean']:.2%}",
            "calibrated\nNLL": MEASURES["nll"].show(test["calibrated_nll"]),
        }
        rows.append(list(cells.values()))
    print_table(list(cells), rows)


def _print_text_table(table: robustness_text.TextTable) -> None:
    rows = [[re.sub(r"\n(.+)", r" (\1)", cell) for cell in row] for row in table.rows]
    click.echo()
    print_table(table.headings, rows, wraps=True)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], wraps: bool = False, whole: bool = False
) -> None:
    """Print a table. A `whole` one may be wider than the terminal, and never loses a digit."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=not wraps, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=1000 if whole else None).print(table)


def print_paragraphs(paragraphs: Iterable[str]) -> None:
    """Print each paragraph that has text. Only a terminal gets lines broken between words."""
    console = Console()
    for paragraph in filter(None, paragraphs):
        lines = paragraph.splitlines()
        if console.is_terminal:
            lines = [textwrap.fill(line, min(console.width, 100)) for line in lines]
        click.echo("\n".join(["", *lines]))
