"""`labels.csv`: rows that are put before a person, and the labels that come back."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.data import words
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.kinds.written import places_of
from keras_mixcal.data.label_columns import as_label
from keras_mixcal.data.records import open_records
from keras_mixcal.errors import InputError, some_of

UNSURE, RANDOM, SUSPECT = "unsure", "random", "suspect"
MOST_QUESTIONS = 5000  # on one page
_LIKELIEST = 5
_OWN_COLUMNS = ("path", "group", "labelled", "suggested", "confidence", "chosen", "label", "drop")
_DROPS = {**words.TRUTH, "x": True, "drop": True}


@dataclass(frozen=True)
class Question:
    """One row to label.

    Attributes:
        path: A file, or what else the row goes by.
        chosen: Why it is asked: `UNSURE`, `RANDOM` or `SUSPECT`.
        cells: Its text, or its cells in a table.
        picture: Its pixels, or the path of its image file.
        labelled: The label that a suspect has so far.
        runners_up: The likeliest classes after the `suggested` one.
    """

    path: str
    suggested: str
    confidence: float
    chosen: str
    cells: Sequence[str] = ()
    picture: np.ndarray | str | None = None
    group: str = ""
    labelled: str = ""
    runners_up: Sequence[str] = ()

    @classmethod
    def of(cls, path: str, probs: np.ndarray, class_names: Sequence[str], **more: Any) -> Self:
        """Return the question for a row with these probabilities."""
        suggested, *others = (
            class_names[k] for k in np.argsort(-probs, kind="stable")[:_LIKELIEST]
        )
        return cls(path, suggested, round(float(probs.max()), 4), runners_up=others, **more)


@dataclass(frozen=True)
class Answer:
    """One line that has come back. Its `label` is None if the row is to be dropped.

    Attributes:
        file: Where its `path` leads, if that is a file's.
        cells: As in a `Question`, or None if the line has none.
        where: What a message calls the line.
    """

    path: str
    file: str
    cells: tuple[str, ...] | None
    label: str | None
    chosen: str
    group: str
    labelled: str
    where: str


def as_table(
    questions: Sequence[Question], column_names: Sequence[str]
) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the lines. The last two columns are those to fill in."""
    notes = [name for name in ("group", "labelled") if any(getattr(q, name) for q in questions)]
    notes += ["suggested", "confidence", "chosen"]
    lines = [[q.path, *q.cells, *(getattr(q, name) for name in notes), "", ""] for q in questions]
    return ["path", *map(_heading_of, column_names), *notes, "label", "drop"], lines


def read_answers(path: Path, column_names: Sequence[str]) -> Iterator[Answer]:
    """Yield the lines that have a label or are to be dropped, with their cells of these columns."""
    table = open_records(path, lambda heading: words.heading_key(heading) in ("path", "label"))
    places_of(["path", "label"], table, "of a file of labels")
    columns = Columns(table)
    own = {}
    for name in _OWN_COLUMNS:
        at = columns.take_first(columns.named([name]), unique=True)
        own[name] = [""] * len(columns.lines) if at is None else columns.text(at)
    inputs = []
    if any(words.heading_key(_heading_of(name)) in columns.keys for name in column_names):
        places = places_of(list(map(_heading_of, column_names)), table, "that the data has")
        inputs = [columns.text(at) for at in places]
    own["label"] = list(map(as_label, own["label"]))
    if not any(own["label"] + own["drop"]):
        raise InputError(
            f"No row of {path} has a `label` or a `drop`. Fill it in, or name the file that the "
            "page has saved, which a browser puts among its downloads."
        )
    for row in range(len(columns.lines)):
        line = {name: cells[row] for name, cells in own.items()}
        cells = tuple(column[row] for column in inputs) or None
        answer = _answer(line, cells, path.parent, f"{columns.place(row)} of {path}")
        if answer.label != "":
            yield answer


def _answer(
    line: Mapping[str, str], cells: tuple[str, ...] | None, folder: Path, where: str
) -> Answer:
    chosen, drops = line["chosen"].casefold(), _DROPS.get(line["drop"].casefold())
    if drops is None:
        raise InputError(f"{where} has {line['drop']!r} under `drop`. Write yes, or nothing.")
    if chosen not in ("", UNSURE, RANDOM, SUSPECT):
        allowed = some_of([UNSURE, RANDOM, SUSPECT])
        raise InputError(f"{where} has {chosen!r} under `chosen`, and not one of {allowed}.")
    file = os.path.realpath(folder / line["path"].replace("\0", ""))
    label = None if drops else line["label"]
    return Answer(line["path"], file, cells, label, chosen, line["group"], line["labelled"], where)


def _heading_of(column_name: str) -> str:
    """A table's own column `confidence` must not pass for ours."""
    is_taken = words.heading_key(column_name) in _OWN_COLUMNS
    return f"input {column_name}" if is_taken else column_name
