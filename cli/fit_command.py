"""`mixcal-cli fit`."""

from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.experiments.fit.methods import METHODS

from . import options
from .options import one_of, training_options
from .startup import command


@click.command()
@click.argument("data")
@click.option(
    "--method",
    type=one_of(METHODS),
    metavar="METHOD",
    help="`lambda` is λ-mixup; `mit-a` and `mit-l` are Mixup Inference in Training, through all "
    f"stages or at the last layer. All are: {', '.join(METHODS)}.  [default: from scratch, by "
    "the amount of data; on frozen features, chosen out of fold; otherwise mit-a]",
)
@click.option(
    "--alpha",
    type=float,
    help="λ is drawn from Beta(α, α).  [default: 1; lambda in a short run: 0.2; regmixup: 10]",
)
@click.option("--margin", type=float, help="MIT: the least gap between the λs.  [default: 0.5]")
@click.option(
    "--pairing",
    type=one_of(("halves", "permutation")),
    help="MIT: `halves` takes one pass a step; `permutation` is the paper's, and takes two.",
)
@click.option("--mixer", type=one_of(("mixup", "cutmix")), help="lambda: how rows are mixed.")
@click.option("--eta", type=float, help="regmixup: the weight of the mixup loss.  [default: 1]")
@click.option("--smoothing", type=float, help="label-smoothing: the share.  [default: 0.1]")
@training_options
@click.option("--seed", default=0, show_default=True, help="For the weights, order and mixing.")
@click.option(
    "--track-test",
    is_flag=True,
    help="Also log test figures each epoch, as the papers do. They select nothing.",
)
@options.out_option(" [default: the first free runs/DATA-METHOD]")
@click.option(
    "--resume", is_flag=True, help="Go on from the folder's last whole epoch, if it has a run."
)
@command
def fit(data: str, out: Path | None, resume: bool, as_json: bool, **flags: Any) -> None:
    """Train on DATA, calibrate, and write the model and its evidence to a folder.

    DATA is a folder of class folders, with or without train, val and test above them; a CSV file
    with the columns path and label; a CSV, Parquet or JSON Lines file of texts or other columns,
    or a folder with one for train and one for test; an .npz file with x_train and y_train, as
    images or as rows of features; a TFDS image set such as `cifar10`; Tiny-ImageNet's folder; or
    `digits`, which is built in. Start with no flag at all.
    """
    from keras_mixcal import devices
    from keras_mixcal.experiments.fit import console, processes, run

    from .summaries import print_json, print_result

    devices.join_processes()
    settings = experiments.RunSettings.from_flags(data, flags)
    with console.stage_progress("Reading the data"):
        plan = run.planned(settings, out, resume)
    if not processes.is_first():
        experiments.assist_run(plan)
        return
    result = run.execute_aloud(plan, out, resume)
    if as_json:
        print_json(result.metrics, result.folder)
    else:
        print_result(plan, result)
