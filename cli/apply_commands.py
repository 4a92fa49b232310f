"""`mixcal-cli predict`, `mixcal-cli serve` and `mixcal-cli export`."""

import functools
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.errors import count_of, spelling
from keras_mixcal.serving.formats import FORMATS

from . import options
from .startup import BadInput, command, quietly
from .streams import nobody_reads

_top_k = click.option("--top-k", **options.COUNT, default=1, help="Give the N likeliest classes.")
_policy_options = options.together(
    options.coverage_option,
    options.decision_options,
    options.unknown_rate_option,
    options.class_shares_option,
)


def is_for_a_model(flags: dict[str, Any]) -> bool:
    """Whether the target needs Keras."""
    from keras_mixcal.experiments import store

    return not store.calibration.is_one(flags["target"])


@click.command()
@options.target_argument
@options.paths_argument
@_top_k
@_policy_options
@options.input_options
@click.option("--out", type=options.PATH, metavar="FILE.csv", help="Write a new CSV file.")
@functools.partial(command, needs_keras=is_for_a_model)
def predict(paths: tuple[Path, ...], out: Path | None, as_json: bool, **flags: Any) -> None:
    """Classify images, texts or the rows of a table, with calibrated confidence.

    Images come as files and folders, vectors as `x` in an .npz file, and texts and tables as CSV,
    Parquet or JSON Lines. An input that cannot be read is named, the others go on, and the exit
    status is 2. A CALIBRATION, which is a folder that `calibrate` wrote, takes .csv or .npz files
    of new scores.
    """
    if out is not None and (out.exists() or out.suffix.lower() != ".csv"):
        raise BadInput(f"--out must be a new file that ends in .csv. Received: {out}")
    from keras_mixcal.experiments.apply.run import open_predictor
    from keras_mixcal.experiments.stage_display import stage_progress

    unreadable: list[str] = []
    with stage_progress("Predicting"):
        predictor = open_predictor(experiments.PredictionSettings(**flags))
        files = predictor.files_in(paths)
        if is_for_a_model(flags):
            from keras_mixcal.experiments.fit.console import print_device

            print_device()
        click.echo(predictor.reading, err=True)
        records = _naming_errors(predictor.predict(files), unreadable)
        listed = list(records) if as_json else None
        if out is not None:
            predictor.write(out, records if listed is None else listed)
        for record in records:  # none is left where they were written or listed
            if "error" not in record:
                click.echo(_in_words(record))
            if nobody_reads():
                break
    if out is not None:
        click.echo(f"Saved the answers as {out}", err=as_json)
    if listed is not None:
        click.echo(json.dumps({"predictions": listed}, indent=2))
    if unreadable:
        count = f"{len(unreadable):,} of the {len(files):,} files"
        if predictor.preparation is not None:
            count = count_of(len(unreadable), predictor.kind.row_word)
        raise BadInput(f"{count} cannot be read.")


def _naming_errors(records: Iterable[dict[str, Any]], named: list[str]) -> Iterator[dict[str, Any]]:
    for record in records:
        if "error" in record:
            named.append(record["path"])
            click.echo(f"{record['path']} cannot be read: {record['error']}.", err=True)
        yield record


def _in_words(record: dict[str, Any]) -> str:
    top = ", ".join(f"{entry['class']} {entry['confidence']:.1%}" for entry in record["top"])
    line = f"{record['path']}  "
    if record.get("abstain"):
        line += f"abstains ({top})"
    elif "decision" in record:
        line += f"decides {record['decision']} ({top})"
    else:
        line += top
    if "set" in record:
        line += f"  set: {' | '.join(record['set']) or 'empty'}"
    if record.get("unknown"):
        line += f"  unknown (familiarity {record['familiarity']:.2g})"
    return line


@click.command()
@options.target_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--log", type=options.PATH, metavar="FILE", help="Append what `monitor` needs.")
@_top_k
@_policy_options
@options.input_options
@functools.partial(command, needs_keras=is_for_a_model)
def serve(host: str, port: int, log: Path | None, as_json: bool, **flags: Any) -> None:
    """Answer as `predict --json` does, at POST /predict. It asks for no password.

    A request uploads files, or is the JSON {"inputs": [...]}. GET /health names the classes.
    """
    try:
        from keras_mixcal.experiments.apply import server
    except ImportError as error:
        raise BadInput(f"{error}. Install the extra `serve`: keras-mixcal[serve].") from error
    with server.listener_on(host, port) as listener:
        answerer = server.Answerer(experiments.PredictionSettings(**flags), log)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        click.echo(json.dumps({"url": url}) if as_json else f"Serving on {url}. Ctrl-C stops it.")
        spelling.set(str)  # flags are spelled by click's context, which the server's threads lack
        warnings.showwarning = lambda text, *_: click.echo(f"Warning: {text}", err=True)
        warnings.filterwarnings("always", module="keras_mixcal")  # or each one's text is kept
        server.server_of(answerer).run([listener])


@click.command()
@options.target_argument
@click.option(
    "--out",
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="A new .keras, .onnx or .tflite file, or a new folder for a SavedModel.",
)
@click.option("--format", type=options.one_of(FORMATS), help="[default: by the ending of --out]")
@click.option("--lam", type=float, help="λ-mixup: the λ to fold in.  [default: the model's own]")
@_policy_options
@options.input_range_option
@command
def export(target: Path, out: Path, as_json: bool, **flags: Any) -> None:
    """Write a model that runs where this package is not installed.

    λ and the temperature are folded into the weights. What was written is run and checked against
    the model, and FILE.json has the class names and says how to prepare an input. The flags of
    `predict` add its answers as outputs. A CALIBRATION becomes a small model that takes scores.
    """
    with quietly():
        described = experiments.export_saved(target, out, **flags)
    if as_json:
        click.echo(json.dumps({"out": str(out), **described}, indent=2))
        return
    check = described["check"]
    click.echo(f"Saved the model as {out}, and its class names as {out}.json")
    if "input_kind" in described:
        files = "".join(f", with {name}" for name in described["preprocessing"]["files"].values())
        click.echo(f"That file also says how to prepare {described['input_kind']}{files}.")
    click.echo(
        f"On {check['rows']} inputs its probabilities are within {check['difference']:.0e} of "
        "the source's."
    )
    outputs = [output["name"] for output in described["outputs"]]
    if len(outputs) > 1:
        click.echo(f"Its outputs are {', '.join(outputs)}.")
    if described["calibrator"] is None:
        click.echo(f"Warning: {target} holds no calibrator, so its confidence is raw.", err=True)
