"""`mixcal-cli calibrate` and `mixcal-cli evaluate`."""

import functools
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.robustness.attacks import ATTACKS

from . import options
from .options import one_of
from .startup import command

_by_option = click.option(
    "--by", metavar="COLUMN|folder", help="Add figures for each value of a column, such as a site."
)


def _number(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else float(Fraction(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is no number. Write such as 8, 0.03 or 8/255."
        ) from None


def _words(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [word for text in texts for word in text.split(",")]


def _numbers(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[float | None] | None:
    return [_number(context, option, word) for word in _words(context, option, texts)] or None


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--method",
    "--calibrator",
    type=one_of(options.CALIBRATORS),
    help=f"{options.CALIBRATOR_HELP}  [default: {options.CALIBRATOR_DEFAULT}]",
)
@click.option(
    "--objective",
    type=one_of(("nll", "ece")),
    default="nll",
    show_default=True,
    help="What a plain temperature minimises.",
)
@options.outputs_option("What the file holds, where its keys, headings or values mislead.")
@click.option(
    "--label-column", metavar="NAME", help="The true labels' column or array, if not `label`."
)
@options.class_order_option(
    "The class of each output column, as the labels spell it. It overrides the headings, and is "
    "not checked against the figures."
)
@options.group_by_option
@_by_option
@options.scoring_options
@options.out_option("It gets the report, the metrics and the calibrated probabilities.")
@functools.partial(command, needs_keras=False)
def calibrate(file: Path, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Measure and mend the calibration of logits or probabilities from any framework.

    \b
    FILE is one of:
      .npz  with val_logits, val_labels, test_logits and test_labels, or just
            logits and labels; `probs` in place of `logits` for probabilities
      .csv  with a `label` column, a column for each class such as `logit_cat`
            or `prob_cat`, and perhaps a `split` column of `val` and `test`;
            or with just `label`, `predicted` and `confidence`, or `correct`
            and `confidence`

    The calibrator is fitted on the validation rows and scored on the test rows. One set of rows is
    cross-fitted, so that no row is scored by a calibrator that has seen it. `predict`
    applies the folder of --out to new scores.
    """

    from keras_mixcal.experiments import store

    from . import summaries

    entry = experiments.calibrate_file(
        file, out, announce=functools.partial(click.echo, err=True), **flags
    )
    if as_json:
        summaries.print_json({"format": store.json_file.FORMAT, **entry.evaluation.metrics}, out)
        return
    summaries.print_evaluation(entry)
    if out is None:
        click.echo("\nPass --out DIR for the report and the calibrated probabilities.")
        return
    rows = out / store.predictions.TABLE
    key = store.predictions.calibrated_key(entry.evaluation.test)
    place = rows if rows.exists() else f"{key} in {out / store.predictions.NAME}"
    click.echo(f"\nSaved the calibrated probabilities as {place}")
    summaries.print_paths(out)


@click.command()
@click.argument("targets", metavar="RUN...|FILE.keras", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--data",
    metavar="DATA",
    help="Run the models on this: data as for `fit`, or an .npz with x_test and y_test.",
)
@options.reading_options
@options.group_by_option
@_by_option
@options.class_order_option("The class of each output, for a model that keeps no names.")
@options.input_range_option
@options.outputs_option("What the model returns, where its last layer does not tell.")
@click.option(
    "--attack",
    type=one_of(ATTACKS),
    help="`pgd` is the λ-mixup paper's. `strong` adds APGD and Square: trust that one.",
)
@click.option(
    "--eps",
    multiple=True,
    callback=_numbers,
    metavar="E,...",
    help="In the units of the model's input, such as `1,8` or `8/255`.  "
    "[default: 4, 6 and 8 of 255 across the value range]",
)
@click.option("--norm", type=one_of(("linf", "l2")), help="The norm of ε.  [default: linf]")
@click.option("--steps", **options.COUNT, help="Of PGD.  [default: 10]")
@click.option(
    "--step-size",
    callback=_number,
    metavar="SIZE",
    help="Of PGD.  [default: 2 of 255, but at most ε / 2 and at least 2.5 ε / steps]",
)
@click.option("--restarts", **options.COUNT, help="Of PGD.  [default: 1]")
@click.option(
    "--queries",
    type=click.IntRange(0, 10**6),
    metavar="N",
    help="Of Square.  [default: 5000 in `strong`; else 1000, for the check that 0 leaves out]",
)
@click.option(
    "--corruptions",
    is_flag=False,
    flag_value="generated",
    metavar="[DIR]",
    help="Generate 15 kinds at 5 severities; or read a CIFAR-10-C or CIFAR-100-C folder, or "
    "`cifar10_corrupted` from TFDS.",
)
@click.option(
    "--value-range",
    type=(float, float),
    metavar="LOW HIGH",
    help="The lowest and highest value of data that is not 8-bit; `-inf inf` for no bounds.",
)
@click.option(
    "--inference",
    multiple=True,
    callback=_words,
    metavar="HOW,...",
    help="Predict by mixup inference, `mi` or `mi-o`; or, for λ-mixup, as `lam=0.8` or "
    "`lambda-ensemble:6`. Each gets its own calibrator.",
)
@click.option(
    "--limit",
    type=click.IntRange(2),
    metavar="N",
    help="Attack, corrupt and sweep λ on a fixed N test rows.  [default: all]  "
    "Of --unknown, take N rows.  [default: 2000]",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="S",
    help="For attacks and generated corruptions.  [default: 0]",
)
@options.scoring_options
@options.decision_options
@click.option(
    "--unknown", metavar="DATA", help="Inputs of other kinds: see how many of them are flagged."
)
@options.unknown_rate_option
@options.out_option(" [default: the first free runs/evaluation]")
@command
def evaluate(out: Path | None, as_json: bool, **flags: Any) -> None:
    """Report on a run or any .keras classifier, or compare several.

    A RUN is a folder that `fit` or `calibrate` wrote. Without --data, the predictions that it keeps
    are scored. A .keras file needs --data. One that holds no calibrator is scored with the
    default one, to show how well it could be calibrated. Given OLD and NEW, it says which to ship.

    --attack, --corruptions and --inference run the model. A run of `fit` then needs no --data.
    With the flags of `predict` for sets, abstention and costs, it reports what they would do.
    """

    from keras_mixcal.experiments.fit.console import print_device
    from keras_mixcal.experiments.stage_display import stage_progress

    from . import summaries

    settings = experiments.EvaluationSettings(**flags)
    if settings.runs_models:
        print_device()
    with stage_progress("Evaluating") as say:
        result = experiments.evaluate_saved(settings, out, say)
    if as_json:
        for note in dict.fromkeys(note for entry in result.entries for note in entry.notes):
            click.echo(f"Note: {note}", err=True)
        summaries.print_json(result.metrics, result.folder)
        return
    if len(result.entries) > 1:
        summaries.print_comparison(result.entries)
    else:
        summaries.print_evaluation(result.entries[0])
    click.echo()
    summaries.print_paths(result.folder)
