"""`mixcal-cli compare` and `mixcal-cli reproduce`."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments

from . import options
from .options import COUNT, one_of, training_options
from .startup import command

_OWN_FLAGS = ("seeds", "side_seeds", "protocol", "attack", "corruptions", "limit")

study_options = options.together(
    training_options,
    click.option("--dry-run", is_flag=True, help="List the runs and estimate their time."),
    click.option(
        "--out",
        type=options.PATH,
        default="runs/study",
        show_default=True,
        metavar="DIR",
        help="A new or empty folder; or that of an earlier study, whose finished runs are reused.",
    ),
    command,
)


@click.command()
@click.argument("data")
@click.option(
    "--methods",
    default="erm,mixup,lambda,mit-a",
    show_default=True,
    metavar="M,...",
    help="Those of `fit`, with any options after colons: `mixup:alpha=0.1,mit-a:margin=0`.",
)
@click.option("--seeds", **COUNT, default=3, show_default=True, help="The runs of each method.")
@study_options
def compare(
    methods: str, seeds: int, dry_run: bool, out: Path, as_json: bool, **flags: Any
) -> None:
    """Train several methods on DATA, under one recipe and one split, and say which differ.

    DATA is as for `fit`. The table is also written as CSV, Markdown and LaTeX, with one page. Give
    the same command again to go on after an interruption.
    """
    named = [text for text in methods.split(",") if text.strip()]
    settings = experiments.RunSettings(method="erm", **flags)
    _carry_out(experiments.Comparison(settings, named, seeds, out), dry_run, as_json)


@click.command()
@click.argument("names", metavar="[EXPERIMENT]...", nargs=-1)
@click.option("--data", default="cifar10", show_default=True, metavar="DATA", help="As for `fit`.")
@click.option("--seeds", **COUNT, help="The runs of each method.  [default: the paper's, 5 or 3]")
@click.option("--side-seeds", **COUNT, help="The same, for all but erm, mixup, lambda and mit-a.")
@click.option(
    "--protocol",
    type=one_of(("final", "paper")),
    default="final",
    show_default=True,
    help="`paper` reports the best epoch (λ-mixup) or the mean of the last ten (MIT), and says so.",
)
@click.option(
    "--attack", type=one_of(("pgd", "strong")), help="`strong` adds its figures to PGD's."
)
@click.option(
    "--corruptions",
    metavar="DIR",
    help="A CIFAR-C folder, or `cifar10_corrupted`.  [default: generate them]",
)
@click.option(
    "--limit", type=click.IntRange(2), metavar="N", help="The test rows to attack, corrupt and mix."
)
@study_options
def reproduce(
    names: tuple[str, ...], dry_run: bool, out: Path, as_json: bool, **flags: Any
) -> None:
    """Rebuild tables and figures of the two papers, with the paper's figures beside ours.

    Without an EXPERIMENT, list them; `all` runs every one. Experiments in one folder share their
    runs. --model takes several networks, with commas.
    """
    from keras_mixcal.experiments.fit.console import stage_progress

    if not names:
        _print_experiments(as_json)
        return
    own_flags = {name: flags.pop(name) for name in _OWN_FLAGS}
    asked = experiments.ReproductionSettings(names, **own_flags)
    settings = experiments.RunSettings(method="erm", **flags)
    with stage_progress():
        _carry_out(experiments.Reproduction(settings, asked, out), dry_run, as_json)


def _print_experiments(as_json: bool) -> None:
    """List what `reproduce` can run."""
    table = experiments.EXPERIMENTS
    if as_json:
        listed = {name: {"title": e.title, "methods": e.variants} for name, e in table.items()}
        click.echo(json.dumps(listed, indent=2))
        return
    width = max(map(len, table))
    for name, experiment in table.items():
        click.echo(f"{name:{width}}  {experiment.full_title}")
    click.echo("\nRun one with `mixcal-cli reproduce NAME`, and see its cost first with --dry-run.")


def _carry_out(study: "experiments.Study", dry_run: bool, as_json: bool) -> None:
    """Run a study or only list its runs, and print the result. A failed run is exit status 1."""
    from keras_mixcal.experiments import store
    from keras_mixcal.experiments.fit.console import print_data_remarks, print_device

    from .summaries import print_paragraphs, print_table

    plan = study.jobs[0].plan
    total = len({job.identity for job in study.jobs})
    finished = total - len(study.missing(study.jobs))
    chosen = f" Chosen because {plan.recipe_note}" if plan.recipe_note else ""
    click.echo("\n".join([f"{study.jobs[0].setting}{chosen}", *plan.dataset.reading]), err=True)
    print_device()
    print_data_remarks(plan)
    click.echo(f"Runs: {total}, of which {finished} are finished already.", err=True)
    if dry_run:
        _print_estimate(study, as_json)
        return
    results = study.run(verbose=True)
    if as_json:
        contents = [{"folder": str(folder), **result.content()} for folder, result in results]
        is_one = isinstance(study, experiments.Comparison)
        click.echo(json.dumps(contents[0] if is_one else contents, indent=2))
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


def _print_estimate(study: "experiments.Study", as_json: bool) -> None:
    from keras_mixcal.experiments.studies.run_time import estimate_seconds

    from .summaries import print_table

    runs: list[dict[str, Any]] = [
        {"run": job.name, "finished": not is_due, "seconds": seconds or None}
        for job, is_due, seconds in estimate_seconds(study)
    ]
    total = sum(run["seconds"] or 0.0 for run in runs)
    if as_json:
        click.echo(json.dumps({"runs": runs, "seconds": total}, indent=2))
        return
    rows = [[run["run"], _clock(run["seconds"]) if run["seconds"] else "finished"] for run in runs]
    print_table(["run", "estimated time"], rows)
    click.echo(
        f"\nAll of it takes about {_clock(total)}, going by a few timed steps: compiling, "
        "training, evaluation and reports."
    )


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
