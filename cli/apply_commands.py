"""`mixcal-cli predict` and `mixcal-cli export`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.serving.formats import FORMATS

from . import options
from .startup import BadInput, command, quietly
from .streams import nobody_reads

_SHARE: dict[str, Any] = {
    "type": click.FloatRange(0, 1, min_open=True, max_open=True),
    "metavar": "SHARE",
}


@click.command()
@click.argument("target", metavar="RUN|FILE.keras", type=click.Path(path_type=Path))
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--top-k", type=click.IntRange(1), default=1, metavar="K", help="Give the K likeliest classes."
)
@click.option(
    "--coverage", **_SHARE, help="Add a conformal set, which holds the true class this often."
)
@click.option(
    "--max-error", **_SHARE, help="Abstain when unsure, to keep the answers' error rate below this."
)
@options.class_order_option("The class of each output, for a model that keeps no names.")
@options.bit_depth_option
@options.input_range_option
@click.option(
    "--image-size", type=click.IntRange(1, 4096), metavar="N", help="For a model that takes any."
)
@options.outputs_option("What the model returns, where its last layer does not tell.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE.csv", help="Write a new CSV file."
)
@command
def predict(paths: tuple[Path, ...], out: Path | None, as_json: bool, **flags: Any) -> None:
    """Classify image files, and the images in folders, with calibrated confidence.

    A model of vectors takes .npz files with their rows as `x`. A file that cannot be read is
    named, the others go on, and the exit status is 2.
    """
    if out is not None and (out.exists() or out.suffix.lower() != ".csv"):
        raise BadInput(f"--out must be a new file that ends in .csv. Received: {out}")
    from keras_mixcal.experiments.apply.prediction import image_paths

    from .progress import print_device

    files, unreadable = image_paths(paths), list[str]()
    predictor = experiments.FilePredictor(experiments.PredictionSettings(**flags))
    print_device()
    click.echo(predictor.reading, err=True)
    records = _naming_errors(predictor.predict(files), unreadable)
    kept = list(records) if as_json else None
    if out is not None:
        predictor.write(out, records if kept is None else kept)
        click.echo(f"Saved the answers as {out}", err=as_json)
    if kept is not None:
        click.echo(json.dumps({"predictions": kept}, indent=2))
    for record in records:  # none is left where they were written or kept
        if "error" not in record:
            click.echo(_in_words(record))
        if nobody_reads():
            break
    if unreadable:
        raise BadInput(f"{len(unreadable):,} of the {len(files):,} files cannot be read.")


def _naming_errors(records: Iterable[dict[str, Any]], named: list[str]) -> Iterator[dict[str, Any]]:
    for record in records:
        if "error" in record:
            named.append(record["path"])
            click.echo(f"{record['path']} cannot be read: {record['error']}.", err=True)
        yield record


def _in_words(record: dict[str, Any]) -> str:
    top = ", ".join(f"{entry['class']} {entry['confidence']:.1%}" for entry in record["top"])
    answer = f"abstains ({top})" if record.get("abstain") else top
    members = f"  set: {' | '.join(record['set']) or 'empty'}" if "set" in record else ""
    return f"{record['path']}  {answer}{members}"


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
@command
def export(target: Path, out: Path, format: str | None, lam: float | None, as_json: bool) -> None:
    """Write a model that runs where this package is not installed.

    λ and the temperature are folded into the weights. What was written is run and checked against
    the model, and the class names go into FILE.json.
    """

    with quietly():
        described = experiments.export_saved(target, out, format, lam)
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
