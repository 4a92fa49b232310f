"""`mixcal-cli fit`."""

from pathlib import Path
from typing import Any

import click

from . import options
from .options import one_of
from .startup import library

# Plain tuples keep `--help` from importing Keras. A test holds each equal to the library's table.
METHODS = ("erm", "mixup", "lambda", "one-mixup", "mit-l", "mit-a")
RECIPES = ("paper", "quick", "lambda-paper", "mit-paper")
MODELS = ("small", "resnet18", "preact-resnet18")
AUGMENTATIONS = ("none", "crop", "crop-flip")

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}


@click.command()
@click.argument("data")
@click.option(
    "--method",
    required=True,
    type=one_of(METHODS),
    help="`lambda` is λ-mixup; `mit-a` and `mit-l` are Mixup Inference in Training, through all "
    "stages or at the last layer. The others are baselines.",
)
@click.option(
    "--recipe",
    type=one_of(RECIPES),
    help="`paper` is the method's own, and the default for the papers' data on a GPU. `quick` "
    "suits a CPU, and is the default otherwise.",
)
@click.option("--model", type=one_of(MODELS), help="The network, in place of the recipe's.")
@click.option("--epochs", **_COUNT, help="Stretch the recipe's schedule over this many epochs.")
@click.option("--batch-size", **_COUNT, help="The images in one step.  [default: 128]")
@click.option("--learning-rate", type=float, help="The schedule's highest rate.")
@click.option(
    "--augment",
    type=one_of(AUGMENTATIONS),
    help="The default is crop-flip, but digits and MNIST are not flipped, and SVHN gets none.",
)
@click.option("--alpha", type=float, help="λ is drawn from Beta(α, α).  [default: 1]")
@click.option("--margin", type=float, help="MIT: the least gap between the λs.  [default: 0.5]")
@click.option(
    "--pairing",
    type=one_of(("halves", "permutation")),
    help="MIT: `halves` takes one pass a step; `permutation` is the paper's, and takes two.",
)
@click.option(
    "--calibrator",
    type=one_of(options.CALIBRATORS),
    help=f"{options.CALIBRATOR_HELP}  [default: temperature]",
)
@click.option("--train-size", **_COUNT, help="Train on a stratified subset of this many images.")
@click.option(
    "--validation-size",
    **_COUNT,
    help="The images held out for the calibrator.  [default: a fifth, at most 5,000]",
)
@click.option("--image-size", **_COUNT, help="TFDS: crop to a square and resize to this side.")
@click.option("--seed", default=0, show_default=True, help="For the weights, order and mixing.")
@options.out_option(" [default: the first free runs/DATA-METHOD]")
@options.backend_option
@options.printing_options
def fit(out: Path | None, backend: str | None, as_json: bool, verbose: bool, **flags: Any) -> None:
    """Train on DATA, calibrate, and write the model and its evidence to a folder.

    DATA is `digits` (built in), the name of a TFDS image set such as `cifar10`, or an .npz file
    with x_train, y_train, x_test and y_test.
    """
    mixing = {name: flags.pop(name) for name in ("alpha", "margin", "pairing")}
    mixing = {name: value for name, value in mixing.items() if value is not None}
    with library(backend, verbose):
        from keras_mixcal.experiments import RunSettings, execute_run, plan_run
        from keras_mixcal.experiments.run_folder import check_destination

        from .progress import training_progress
        from .summaries import print_json, print_plan, print_result

        check_destination(out)
        plan = plan_run(RunSettings(**flags, method_options=mixing))
        print_plan(plan)
        with training_progress() as progress:
            result = execute_run(plan, out, callbacks=[progress])
        if as_json:
            print_json(result.metrics, result.folder)
        else:
            print_result(plan, result)
