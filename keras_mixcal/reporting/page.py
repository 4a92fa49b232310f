"""Writes the HTML report."""

import os
from pathlib import Path
from typing import Any

import jinja2

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.findings import RATE
from keras_mixcal.calibration.verdict import MEANING
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole
from keras_mixcal.reporting import (
    charts,
    choice_text,
    metrics_text,
    opening_text,
    robustness_text,
    shift_text,
    tables,
)
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.version import __version__


def write_report(path: str | os.PathLike[str], *entries: Evaluation | Entry) -> None:
    """Write one HTML file that needs no network and no script, and reads on a phone.

    Args:
        path: Where. A file that is there is replaced.
        entries: One evaluation, or several to show side by side. An `Entry` adds a name, training
            curves, findings on robustness and how to repeat it.
    """
    if not entries or not all(isinstance(entry, Evaluation | Entry) for entry in entries):
        raise InputError("A report needs a path, then results of `mixcal.evaluate` or entries.")
    named = []
    for number, entry in enumerate(entries, 1):
        name = f"Model {number}" if len(entries) > 1 else "Model"
        named.append(entry if isinstance(entry, Entry) else Entry(name, entry))
    if len({entry.name for entry in named}) < len(named):
        raise InputError("Two entries have one name. Give each its own.")
    template = "comparison.html" if len(named) > 1 else "single.html"
    write_page(template, Path(path), entries=named)


def write_page(template: str, path: Path, **content: Any) -> None:
    """Write one of the pages, whole or not at all."""
    with written_whole(path) as partial:
        partial.write_text(render(template, **content), encoding="utf-8")


def render(template: str, **content: Any) -> str:
    """Return a template's HTML. It may call the modules that give its words, rows and plots."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_mixcal.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    texts = choice_text, metrics_text, opening_text, robustness_text, shift_text
    for module in (charts, tables, *texts):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals |= {"version": __version__, "meaning": MEANING, "rate": RATE}
    environment.filters |= {"percent": tables.percent, "thousands": "{:,}".format}
    environment.filters["unbroken"] = lambda sentence: sentence.replace(" = ", "\xa0=\xa0")
    return environment.get_template(template).render(content)
