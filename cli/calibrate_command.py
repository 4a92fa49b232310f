"""`mixcal-cli calibrate`."""

from pathlib import Path
from typing import Any

import click

from . import options
from .startup import messages


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--method",
    "--calibrator",
    "method",
    type=options.one_of(options.CALIBRATORS),
    default="temperature",
    show_default=True,
    help=options.CALIBRATOR_HELP,
)
@click.option(
    "--objective",
    type=options.one_of(("nll", "ece")),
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
@options.scoring_options
@options.out_option("It gets the report, the metrics and the calibrated probabilities.")
@options.printing_options
def calibrate(file: Path, out: Path | None, as_json: bool, verbose: bool, **flags: Any) -> None:
    """Measure and mend the calibration of logits or probabilities from any framework.

    \b
    FILE is one of:
      .npz  with val_logits, val_labels, test_logits and test_labels, or just
            logits and labels; `probs` in place of `logits` for probabilities
      .csv  with a `label` column, a column for each class such as `logit_cat`
            or `prob_cat`, and perhaps a `split` column of `val` and `test`;
            or with just `label`, `predicted` and `confidence`

    The calibrator is fitted on the validation rows and scored on the test rows. One set of rows is
    cross-fitted, so that no row is scored by a calibrator that has seen it.
    """
    with messages(verbose):
        from keras_mixcal.experiments import calibrate_file, store

        from . import summaries

        entry = calibrate_file(file, out, announce=lambda line: click.echo(line, err=True), **flags)
        if as_json:
            summaries.print_json(
                {"format": store.json_file.FORMAT, **entry.evaluation.metrics}, out
            )
            return
        summaries.print_evaluation(entry)
        if out is None:
            click.echo("\nPass --out DIR for the report and the calibrated probabilities.")
            return
        rows = out / store.predictions.TABLE
        key = store.predictions.calibrated_key(entry.evaluation.test)
        place = rows if rows.exists() else f"{key} in {out / store.predictions.NAME}"
        click.echo(f"\nSaved the calibrated probabilities as {place}")
        summaries.print_report_path(out)
