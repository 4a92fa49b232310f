"""`mixcal-cli label`."""

import functools
import json
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.errors import count_of
from keras_mixcal.experiments.labelling.picking import RANDOM_SHARE

from . import options
from .startup import command


@click.command()
@click.argument("run", metavar="RUN", type=options.PATH)
@click.argument("pool", metavar="POOL...", nargs=-1, required=True, type=options.PATH)
@click.option("--count", **options.COUNT, default=100, show_default=True, help="The rows to pick.")
@click.option(
    "--random-share",
    default=RANDOM_SHARE,
    show_default=True,
    help="The share to pick at random. Only those labels make the figures surer.",
)
@options.labels_option
@options.group_by_option
@options.out_option(" [default: the first free runs/labels]")
@command
def label(run: Path, pool: tuple[Path, ...], out: Path | None, as_json: bool, **flags: Any) -> None:
    """Pick the inputs that are most worth labelling, and write a table and a page to do it on.

    POOL has unlabelled inputs, as for `predict`. Most picks are those that the model is
    least sure of, and the others are random. Rows that the run or a file of --labels has are left
    out, with their copies. `fit --labels` takes the result.
    """
    from keras_mixcal.experiments.stage_display import stage_progress

    with stage_progress("Picking"):
        tell = functools.partial(click.echo, err=True)
        result = experiments.label(run, pool, out, tell=tell, **flags)
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    click.echo(
        f"Of {count_of(result['pool'], 'row')}, picked {result['unsure']:,} that the model is "
        f"unsure of, and {result['random']:,} at random."
    )
    if result["left_out"]:
        click.echo(f"Left out as labelled already, or as copies: {result['left_out']:,}.")
    if not result["knows_near_copies"]:
        click.echo("The run's data is not at hand, so only exact copies of it are left out.")
    click.echo(f"\nLabel them on {result['page']}, or in {result['labels']}. Then run:")
    click.echo(f"   {result['next']}")
