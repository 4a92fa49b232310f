"""`mixcal-cli compare` and `mixcal-cli reproduce`."""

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
        type=click.Path(path_type=Path),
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

    from .study_summaries import carry_out

    named = [text for text in methods.split(",") if text.strip()]
    settings = experiments.RunSettings(method="erm", **flags)
    carry_out(experiments.Comparison(settings, named, seeds, out), dry_run, as_json)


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

    from .study_summaries import carry_out, print_experiments

    if not names:
        print_experiments(as_json)
        return
    asked = experiments.ReproductionSettings(
        names, **{name: flags.pop(name) for name in _OWN_FLAGS}
    )
    with stage_progress():
        work = experiments.Reproduction(experiments.RunSettings(method="erm", **flags), asked, out)
        carry_out(work, dry_run, as_json)
