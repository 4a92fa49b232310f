"""`mixcal-cli fit`."""

from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.experiments.fit.methods import METHODS

from . import options
from .options import one_of, training_options
from .startup import command

_METHOD_OPTIONS = dict.fromkeys(name for method in METHODS.values() for name in method.options)


@click.command()
@click.argument("data")
@click.option(
    "--method",
    type=one_of(METHODS),
    metavar="METHOD",
    help="`lambda` is λ-mixup; `mit-a` and `mit-l` are Mixup Inference in Training, through all "
    f"stages or at the last layer. All are: {', '.join(METHODS)}.  [default: mit-a]",
)
@click.option("--alpha", type=float, help="λ is drawn from Beta(α, α).  [default: 1; regmixup: 10]")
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
def fit(out: Path | None, resume: bool, as_json: bool, **flags: Any) -> None:
    """Train on DATA, calibrate, and write the model and its evidence to a folder.

    DATA is a folder of class folders, with or without train, val and test above them; a CSV file
    with the columns path and label; an .npz file with x_train and y_train, as images or as rows of
    features; a TFDS image set such as `cifar10`; Tiny-ImageNet's folder; or `digits`, which is
    built in. For image files, start with no flag at all.
    """
    mixing = {name: flags.pop(name) for name in _METHOD_OPTIONS}
    mixing = {name: value for name, value in mixing.items() if value is not None}
    from keras_mixcal import devices
    from keras_mixcal.experiments import store
    from keras_mixcal.experiments.fit.resuming import plan_of_first_process, plan_to_resume

    from .progress import print_plan, stage_progress, training_progress
    from .summaries import print_json, print_result

    devices.join_processes()
    process, processes = devices.share()
    if processes == 1 and not resume:  # before the data is read, which may take long
        store.folders.check_destination(out)
    settings = experiments.RunSettings(**flags, method_options=mixing)
    with stage_progress() as stages:
        if not resume:
            plan = experiments.plan_run(settings, progress=stages)
        elif processes == 1:
            plan = plan_to_resume(settings, out, progress=stages)
        else:
            plan = plan_of_first_process(settings, out)
    if process:
        experiments.assist_run(plan)
        return
    print_plan(plan)
    with training_progress(plan) as epochs, stage_progress() as stages:
        result = experiments.execute_run(plan, out, [epochs], resume, stages)
    if as_json:
        print_json(result.metrics, result.folder)
    else:
        print_result(plan, result)
