"""`mixcal-cli evaluate`."""

from pathlib import Path
from typing import Any

import click

from . import options
from .robustness_options import robustness_options
from .startup import library


@click.command()
@click.argument(
    "targets", metavar="RUN...|FILE.keras", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--data",
    metavar="DATA",
    help="Run the models on this: data as for `fit`, or an .npz with x_test and y_test.",
)
@options.reading_options
@options.class_order_option("The class of each output, for a model that keeps no names.")
@options.input_range_option
@options.outputs_option("What the model returns, where its last layer does not tell.")
@robustness_options
@options.scoring_options
@options.out_option(" [default: the first free runs/evaluation]")
@options.backend_option
@options.printing_options
def evaluate(
    out: Path | None, backend: str | None, as_json: bool, verbose: bool, **flags: Any
) -> None:
    """Report on a run or any .keras classifier, or compare several.

    A RUN is a folder that `fit` or `calibrate` wrote. Without --data, the predictions that it keeps
    are scored. A .keras file needs --data. One that holds no calibrator is scored with a
    temperature, to show how well it could be calibrated.

    --attack, --corruptions and --inference run the model. A run of `fit` then needs no --data.
    """
    with library(backend, verbose):
        from keras_mixcal.experiments import EvaluationSettings, evaluate_saved

        from . import summaries
        from .plan_summary import print_device
        from .progress import stage_progress

        settings = EvaluationSettings(**flags)
        if settings.runs_models:
            print_device()
        with stage_progress() as progress:
            result = evaluate_saved(
                settings,
                out,
                lambda name: progress.say(f"Scoring {name}"),
                progress,
                lambda sentence: progress.say(f"  {sentence}"),
            )
        if as_json:
            for note in dict.fromkeys(note for entry in result.entries for note in entry.notes):
                click.echo(f"Note: {note}", err=True)
            summaries.print_json(result.metrics, result.folder)
            return
        if result.entries[1:]:
            summaries.print_comparison(result.entries)
        else:
            summaries.print_evaluation(result.entries[0])
        click.echo()
        summaries.print_model_path(result.folder)
        summaries.print_report_path(result.folder)
