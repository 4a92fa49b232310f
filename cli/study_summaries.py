"""What `compare` and `reproduce` print. It imports the library, as `summaries` does."""

import contextlib
import functools
import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import click
import keras

from keras_mixcal.errors import advice, first_line
from keras_mixcal.experiments import EXPERIMENTS, Comparison, Reproduction, RunPlan, store
from keras_mixcal.experiments.fit.console import print_data_remarks, print_device, training_progress
from keras_mixcal.experiments.studies.notes import setting
from keras_mixcal.experiments.studies.run_time import estimate_seconds

from .summaries import print_paragraphs, print_table


def print_experiments(as_json: bool) -> None:
    """List what `reproduce` can run."""
    if as_json:
        listed = {n: {"title": e.title, "methods": e.variants} for n, e in EXPERIMENTS.items()}
        click.echo(json.dumps(listed, indent=2))
        return
    width = max(map(len, EXPERIMENTS))
    for name, experiment in EXPERIMENTS.items():
        click.echo(f"{name:{width}}  {experiment.full_title}")
    click.echo("\nRun one with `mixcal-cli reproduce NAME`, and see its cost first with --dry-run.")


def carry_out(work: Comparison | Reproduction, dry_run: bool, as_json: bool) -> None:
    """Run a study or only list its runs, and print the result. A failed run is exit status 1."""
    study = work.study
    plan = work.jobs[0].plan
    total = len({job.identity for job in work.jobs})
    finished = total - len(study.missing(work.jobs))
    chosen = f" Chosen because {plan.recipe_note}" if plan.recipe_note else ""
    click.echo("\n".join([f"{setting(plan)}{chosen}", *plan.dataset.reading]), err=True)
    print_device()
    print_data_remarks(plan)
    click.echo(f"Runs: {total}, of which {finished} are finished already.", err=True)
    if dry_run:
        _print_estimate(work, as_json)
        return
    results = work.run(functools.partial(_watched, plan))
    if as_json:
        contents = [{"folder": str(folder), **result.content()} for folder, result in results]
        click.echo(json.dumps(contents[0] if isinstance(work, Comparison) else contents, indent=2))
    else:
        for folder, result in results:
            click.echo(f"\n{result.title}\n")
            headings = [heading.replace(" ", "\n", 1) for heading in result.headings]
            print_table(headings, result.texts(), whole=True)
            print_paragraphs(map("\n".join, (result.findings, result.cautions, result.notes)))
            page = folder / store.evidence.REPORT
            click.echo(f"\nSaved the table in three forms, and the page {page}")
    if study.failures:
        raise click.ClickException(
            f"{len(study.failures)} of {total} runs failed. The same command tries them again."
        )


def _print_estimate(work: Comparison | Reproduction, as_json: bool) -> None:
    missing = {job.identity: job for job in work.study.missing(work.jobs)}
    jobs = list(({job.identity: job for job in work.jobs} | missing).values())
    are_due = [job.identity in missing for job in jobs]
    more = [work.rows_to_predict(job) if isinstance(work, Reproduction) else 0 for job in jobs]
    estimates = estimate_seconds([job.plan for job in jobs], are_due, more)
    runs: list[dict[str, Any]] = [
        {"run": job.name, "finished": not is_due, "seconds": seconds or None}
        for job, is_due, seconds in zip(jobs, are_due, estimates, strict=True)
    ]
    if as_json:
        click.echo(json.dumps({"runs": runs, "seconds": sum(estimates)}, indent=2))
        return
    rows = [[run["run"], _clock(run["seconds"]) if run["seconds"] else "finished"] for run in runs]
    print_table(["run", "estimated time"], rows)
    click.echo(
        f"\nAll of it takes about {_clock(sum(estimates))}, going by a few timed steps: compiling, "
        "training, evaluation and reports."
    )


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextlib.contextmanager
def _watched(plan: RunPlan, title: str) -> Iterator[list[keras.callbacks.Callback]]:
    click.echo(title, err=True)
    try:
        with training_progress(plan) as progress:
            yield [progress]
    except Exception as error:
        click.echo(f"It failed, and the study goes on: {advice(first_line(error))}", err=True)
        raise
