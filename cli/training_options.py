"""The flags that `fit`, `compare` and `reproduce` share."""

from typing import Any

import click

from keras_mixcal.experiments.fit.recipes import AUGMENTATIONS, PRECISIONS, RECIPES
from keras_mixcal.models.backbones import BACKBONES

from . import options
from .options import one_of

COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}

training_options = options.together(
    click.option(
        "--recipe",
        type=one_of(("paper", *RECIPES)),
        help="`paper` is the paper's own, and the default for its data on a GPU. `tuned` suits a "
        "CPU, and is the default otherwise; `quick` is a plain SGD baseline; `finetune` is that of "
        "a pretrained model.",
    ),
    click.option(
        "--model",
        metavar="NAME",
        help=f"In place of the recipe's network: {'; '.join(BACKBONES)}.",
    ),
    click.option(
        "--weights",
        metavar="imagenet|none|FILE",
        help="What a network of keras.applications starts from.  [default: imagenet]",
    ),
    options.input_range_option,
    click.option(
        "--class-weight",
        type=one_of(("balanced",)),
        help="Let every class count alike in training. The calibrator gets a bias for each class.",
    ),
    click.option("--epochs", **COUNT, help="Stretch the recipe's schedule over this many epochs."),
    click.option("--batch-size", **COUNT, help="The images in one step.  [default: the recipe's]"),
    click.option("--learning-rate", type=float, help="The schedule's highest rate."),
    click.option(
        "--augment",
        type=one_of(AUGMENTATIONS),
        help="The default is crop-flip, but digits and MNIST are not flipped, and SVHN gets none.",
    ),
    click.option(
        "--refresh-batch-norm",
        is_flag=True,
        default=None,
        help="After training, take its statistics again on unmixed images. This suits MIT.",
    ),
    click.option(
        "--calibrator",
        type=one_of(options.CALIBRATORS),
        help=f"{options.CALIBRATOR_HELP}  [default: temperature]",
    ),
    click.option("--train-size", **COUNT, help="Train on a stratified subset of this many images."),
    click.option(
        "--validation-size",
        **COUNT,
        help="The images held out for the calibrator.  [default: a fifth, at most 5,000]",
    ),
    click.option("--image-size", **COUNT, help="The side of the square that the network gets."),
    options.reading_options,
    click.option(
        "--validate-every", **COUNT, help="The epochs between points of the curves.  [default: 1]"
    ),
    click.option(
        "--precision",
        type=one_of(("auto", *PRECISIONS)),
        help="`auto` trains in half precision where the hardware has it. The saved model is "
        "float32.  [default: auto; quick: float32]",
    ),
    click.option(
        "--xla/--no-xla", default=None, help="Compile the step.  [default: on JAX, and on one GPU]"
    ),
    click.option(
        "--onednn/--no-onednn",
        default=None,
        help="TensorFlow's fast CPU kernels.  [default: TF_ENABLE_ONEDNN_OPTS, or else on]",
    ),
    click.option(
        "--steps-per-execution",
        **COUNT,
        help="The steps in one call of the device.  [default: 16 on one GPU, and else 1]",
    ),
)
