"""`mixcal-cli export`."""

import json
from pathlib import Path

import click

from keras_mixcal.serving.formats import FORMATS

from . import options
from .startup import library, quietly


@click.command()
@click.argument("target", metavar="RUN|FILE.keras", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A new .keras, .onnx or .tflite file, or a new folder for a SavedModel.",
)
@click.option("--format", type=options.one_of(FORMATS), help="[default: by the ending of --out]")
@click.option("--lam", type=float, help="λ-mixup: the λ to fold in.  [default: the model's own]")
@options.backend_option
@options.printing_options
def export(
    target: Path,
    out: Path,
    format: str | None,
    lam: float | None,
    backend: str | None,
    as_json: bool,
    verbose: bool,
) -> None:
    """Write a model that runs where this package is not installed.

    λ and the temperature are folded into the weights. What was written is run and checked against
    the model, and the class names go into FILE.json.
    """
    with library(backend, verbose):
        from keras_mixcal.experiments import export_saved

        with quietly(not verbose):
            described = export_saved(target, out, format, lam)
    if as_json:
        click.echo(json.dumps({"out": str(out), **described}, indent=2))
        return
    check = described["check"]
    click.echo(f"Saved the model as {out}, and its class names as {out}.json")
    click.echo(
        f"On {check['rows']} inputs its probabilities are within {check['difference']:.0e} of "
        "the source's."
    )
    if described["calibrator"] is None:
        click.echo(f"Warning: {target} holds no calibrator, so its confidence is raw.", err=True)
