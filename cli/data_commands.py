"""`mixcal-cli monitor` and `mixcal-cli audit`."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from keras_mixcal import experiments
from keras_mixcal.errors import InputError

from . import options
from .apply_commands import is_for_a_model
from .startup import command

DRIFTED = 3
_LISTED = 10


@click.command()
@options.target_argument
@options.paths_argument
@click.option(
    "--fail-on-drift", is_flag=True, help=f"Exit with status {DRIFTED} if there is drift."
)
@options.unknown_rate_option
@options.group_by_option
@options.input_options
@options.out_option("It gets a page, and the JSON.")
@functools.partial(command, needs_keras=is_for_a_model)
def monitor(
    paths: tuple[Path, ...],
    out: Path | None,
    fail_on_drift: bool,
    group_by: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Say whether new inputs have drifted from a model's known data. They need no labels.

    It also gives the share of unknown inputs, the accuracy to expect, and the class shares. The
    inputs are as for `predict`, or logs of `serve`. `--group-by folder` takes each file's folder.
    """
    from keras_mixcal.experiments.stage_display import stage_progress
    from keras_mixcal.reporting.shift_text import monitor_sentences

    settings = experiments.PredictionSettings(**flags)
    tell = functools.partial(click.echo, err=True)
    with stage_progress("Monitoring"):
        result = experiments.monitor(settings, paths, out, tell, group_by=group_by)
    _print(result, monitor_sentences(result), out, as_json)
    if fail_on_drift and result["drift"]:
        raise SystemExit(DRIFTED)


def _needs_a_network(flags: dict[str, Any]) -> bool:
    from keras_mixcal.experiments.audits.auditing import what_is_at

    try:
        kind = what_is_at(path := Path(flags["data"]), flags)
    except InputError:  # the command says it
        return False
    return kind == "data" or (kind == "run" and is_for_a_model({"target": path}))


@click.command()
@click.argument("data", metavar="DATA|RUN|SCORES")
@click.option("--data", "run_data", metavar="DATA", help="For a RUN: where its data has moved to.")
@click.option("--model", metavar="NAME", help="For DATA: the frozen backbone, as for `fit`.")
@click.option("--image-size", **options.COUNT, help="For DATA: the side that the backbone gets.")
@options.reading_options
@options.drop_columns_option
@options.labels_option
@options.outputs_option("For SCORES: what the file holds, where its headings or values mislead.")
@options.class_order_option("For SCORES: the class of each output column, as the labels spell it.")
@options.out_option("It gets a table, a report, and a page to review the suspects on.")
@functools.partial(command, needs_keras=_needs_a_network)
def audit(data: str, out: Path | None, as_json: bool, **flags: Any) -> None:
    """List suspect labels, near-duplicates and outliers. None of your files is changed.

    DATA is as for `fit`, and is cross-fitted on a frozen backbone. A RUN brings its own held-out
    predictions. SCORES is a file as for `calibrate`, from models that had not seen their rows.
    """
    from keras_mixcal.experiments.stage_display import stage_progress
    from keras_mixcal.reporting.shift_text import audit_sentences

    with stage_progress("Auditing"):
        result = experiments.audit(data, out, **flags)
    lists = {
        "Suspect labels": [
            "{path}  labelled {label}, likelier {suggested} ({confidence:.0%})".format(**row)
            for row in result["labels"]
        ],
        "Suspect clusters": [
            f"{cluster['paths'][0]} and {len(cluster['paths']) - 1} more  "
            f"labelled {cluster['label']}, likelier {cluster['suggested']}"
            for cluster in result["clusters"]
        ],
        "Near-duplicates": ["  =  ".join(paths[:4]) for paths in result["duplicates"]],
        "Outliers": ["{path}  labelled {label}".format(**row) for row in result["outliers"]],
    }
    paragraphs = list(audit_sentences(result))
    for title, lines in lists.items():
        shown = [*lines[:_LISTED], "…"] if len(lines) > _LISTED else lines
        if shown:
            paragraphs.append("\n  ".join([f"{title}:", *shown]))
    if result.get("next"):
        page = f"Review the suspects on {out}/label.html, or in labels.csv beside it."
        paragraphs.append(f"{page} Then run:\n   {result['next']}")
    _print(result, paragraphs, out, as_json)


def _print(
    result: dict[str, Any], paragraphs: Iterable[str], out: Path | None, as_json: bool
) -> None:
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    from .summaries import print_paragraphs, print_paths

    print_paragraphs(paragraphs)
    click.echo()
    if out is None:
        click.echo("Pass --out DIR for a page.")
    else:
        print_paths(out)
