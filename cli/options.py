"""The flags that several commands share."""

import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from keras_mixcal.calibration.calibrators.calibrator import KINDS
from keras_mixcal.calibration.decisions.sets import COVERAGE
from keras_mixcal.calibration.figures import NUM_BINS

from .startup import BACKENDS

CALIBRATORS = (*KINDS, "auto")
CALIBRATOR_HELP = "".join(f"`{name}` is {kind.words}; " for name, kind in KINDS.items()) + (
    "`auto` chooses by cross-validation, never on the test rows."
)


Command = Callable[..., Any]


def one_of(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(tuple(names), case_sensitive=False)


def out_option(otherwise: str) -> Callable[[Command], Command]:
    return click.option(
        "--out",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help=f"A new or empty folder. {otherwise}",
    )


def outputs_option(help_text: str) -> Callable[[Command], Command]:
    return click.option(
        "--outputs",
        "from_logits",
        type=one_of(("logits", "probs")),
        callback=lambda context, option, value: None if value is None else value == "logits",
        help=help_text,
    )


def class_order_option(help_text: str) -> Callable[[Command], Command]:
    def names(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        return None if text is None else tuple(next(csv.reader([text], skipinitialspace=True)))

    return click.option("--class-order", metavar="NAME,...", callback=names, help=help_text)


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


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
    click.option(
        "--coverage",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        default=COVERAGE,
        show_default=True,
        metavar="SHARE",
        help="How often a conformal set should hold the label.",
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
reading_options = together(
    click.option(
        "--class-level",
        type=click.IntRange(min=1),
        metavar="N",
        help="For a folder that can be read two ways: how far below it the class folders are.",
    ),
    click.option("--label-column", metavar="NAME", help="A table's labels, if not `label`."),
    bit_depth_option,
)
backend_option = click.option(
    "--backend",
    type=one_of(BACKENDS),
    envvar="KERAS_BACKEND",
    help="The default is KERAS_BACKEND, or else the first of these that is installed.",
)
printing_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--verbose", is_flag=True, help="Show the backend's logs, and tracebacks."),
)
