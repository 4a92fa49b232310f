"""The flags that several commands share."""

import csv
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.inputs import COVERAGE, NUM_BINS
from keras_mixcal.experiments.fit.recipe import AUGMENTATIONS, PRECISIONS
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.models.backbones import BACKBONES

CALIBRATORS = (*CALIBRATOR_KINDS, "auto")
CALIBRATOR_DEFAULT = "a temperature, with a bias for each class if one needs it"
CALIBRATOR_HELP = "".join(
    f"`{name}` is {kind.words}; " for name, kind in CALIBRATOR_KINDS.items()
) + ("`auto` chooses by cross-validation, never on the test rows.")
Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path)
COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}
_share_option = functools.partial(
    click.option, type=click.FloatRange(0, 1, min_open=True, max_open=True), metavar="SHARE"
)


def one_of(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(tuple(names), case_sensitive=False)


def out_option(otherwise: str) -> Decorator:
    help_text = f"A new or empty folder. {otherwise}"
    return click.option("--out", type=PATH, metavar="DIR", help=help_text)


def outputs_option(help_text: str) -> Decorator:
    return click.option(
        "--outputs",
        "from_logits",
        type=one_of(("logits", "probs")),
        callback=lambda context, option, value: None if value is None else value == "logits",
        help=help_text,
    )


def names_option(flag: str, container: type, help_text: str) -> Decorator:
    def names(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        return None if text is None else container(next(csv.reader([text], skipinitialspace=True)))

    return click.option(flag, metavar="NAME,...", callback=names, help=help_text)


class_order_option = functools.partial(names_option, "--class-order", tuple)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


target_argument = click.argument("target", metavar="RUN|CALIBRATION|FILE.keras", type=PATH)
paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
scoring_options = together(
    click.option(
        "--bins",
        "num_bins",
        type=click.IntRange(1, 1000),
        default=NUM_BINS,
        show_default=True,
        metavar="N",
        help="The bins of the calibration errors.",
    ),
    _share_option(
        "--coverage",
        default=COVERAGE,
        show_default=True,
        help="How often a conformal set should hold the label.",
    ),
)
coverage_option = _share_option(
    "--coverage", help="Add a conformal set, which holds the true class this often."
)
unknown_rate_option = _share_option(
    "--unknown-rate", help="The share of ordinary inputs to flag as unknown.  [default: 0.01]"
)
class_shares_option = click.option(
    "--class-shares",
    metavar="FILE.csv|auto",
    help="Adapt the probabilities to the share of each class; `auto` estimates those.",
)
decision_options = together(
    click.option("--per-class", is_flag=True, help="Let the coverage hold for every class."),
    click.option("--non-empty", is_flag=True, help="Put the likeliest class into an empty set."),
    _share_option(
        "--max-error", help="Abstain when unsure, to keep the answers' error rate below this."
    ),
    _share_option("--assurance", help="Guarantee that error rate, with this probability."),
    _share_option("--min-confidence", help="Abstain below this confidence."),
    click.option(
        "--costs",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE.csv",
        help="Decide by the least expected cost. A row is the true class, a column the decision.",
    ),
)
input_range_option = click.option(
    "--input-range",
    type=(float, float),
    metavar="LOW HIGH",
    help="What the pixels 0 and 255 become, such as `0 1` for a model trained on x / 255.",
)
bit_depth_option = click.option(
    "--bit-depth",
    type=click.IntRange(8, 16),
    metavar="N",
    help="How many bits of 16-bit images are in use.  [default: the model's, or else the data's]",
)
group_by_option = click.option(
    "--group-by",
    metavar="auto|none|folder|COLUMN",
    help="Which rows belong together, as those of one patient do. `auto` takes a column `group`, "
    "or else finds the look-alikes; `folder` takes the folders inside each class's.  "
    "[default: auto]",
)
input_options = together(
    class_order_option("The class of each output, for a model that keeps no names."),
    bit_depth_option,
    input_range_option,
    click.option(
        "--image-size",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="For a model that takes any.",
    ),
    outputs_option("What the model returns, where its last layer does not tell."),
)
reading_options = together(
    click.option(
        "--class-level",
        **COUNT,
        help="For a folder that can be read two ways: how far below it the class folders are.",
    ),
    click.option("--label-column", metavar="NAME", help="A table's labels, if not `label`."),
    bit_depth_option,
)
drop_columns_option = names_option(
    "--drop-columns", list, "The columns of a table that are no inputs."
)
labels_option = click.option(
    "--labels",
    multiple=True,
    callback=lambda context, option, files: list(files) or None,
    metavar="FILE",
    help="A filled-in labels.csv from `label` or `audit`. Repeat it for each, the oldest first.",
)

training_options = together(
    click.option(
        "--recipe",
        type=one_of(("paper", *RECIPES)),
        help="`transfer` trains on a frozen pretrained network. It is the default for image files, "
        "vectors, texts and tables. `paper` is the paper's own, and the default for "
        "its data on a GPU. `tuned` suits a CPU, and is the default otherwise; `thorough` takes "
        "longer for more accuracy; `quick` is a plain SGD baseline; `finetune` is that of a "
        "pretrained model.",
    ),
    click.option(
        "--model",
        metavar="NAME",
        help=f"In place of the recipe's network: {'; '.join(BACKBONES)}.",
    ),
    click.option(
        "--unfreeze", **COUNT, help="transfer: also train the transformer's last N blocks."
    ),
    click.option(
        "--weights",
        metavar="imagenet|none|FILE",
        help="What a network of keras.applications starts from.  [default: imagenet]",
    ),
    input_range_option,
    click.option(
        "--class-weight",
        type=one_of(("balanced",)),
        help="Let every class count alike in training. The calibrator gets a bias for each class.",
    ),
    click.option("--epochs", **COUNT, help="Stretch the recipe's schedule over this many epochs."),
    click.option("--batch-size", **COUNT, help="The rows in one step.  [default: the recipe's]"),
    click.option("--learning-rate", type=float, help="The schedule's highest rate."),
    click.option(
        "--augment",
        type=one_of(AUGMENTATIONS),
        help="The default is crop for your own images and for characters, none for SVHN, and "
        "crop-flip for other published sets. `strong` adds warps, changes of tone, blur and noise.",
    ),
    click.option(
        "--refresh-batch-norm/--no-refresh-batch-norm",
        default=None,
        help="After training, take its statistics again on unmixed images. "
        " [default: for mit-a under `tuned`, from 30 epochs]",
    ),
    click.option(
        "--calibrator",
        type=one_of(CALIBRATORS),
        help=f"{CALIBRATOR_HELP}  [default: {CALIBRATOR_DEFAULT}]",
    ),
    click.option("--train-size", **COUNT, help="Train on a stratified subset of this many rows."),
    click.option(
        "--validation-size",
        **COUNT,
        help="The images held out for the calibrator.  [default: a fifth, at most 5,000]",
    ),
    click.option("--image-size", **COUNT, help="The side of the square that the network gets."),
    reading_options,
    drop_columns_option,
    labels_option,
    group_by_option,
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
