"""Reads a table from a CSV file as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bs4 import UnicodeDammit

from keras_mixcal.errors import InputError

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-"})


@dataclass(frozen=True)
class Table:
    """A header, and each later row that is not empty with its line. Cells are trimmed.

    Attributes:
        text_columns: Those whose early rows hold words and no number, such as remarks.
    """

    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    text_columns: set[int]


def read_table(
    content: bytes, path: Path, is_key_heading: Callable[[str], bool], wanted: str
) -> Table:
    """Find the header of a file's content, under any title, as the widest early row with a key.

    `wanted` ends the message for a file that has no such row.
    """
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    content = (decoded or "").encode()  # a stream over text would take four bytes a character
    starts = {
        s: list(itertools.islice(_rows(content, s, path), _LINES_SEARCHED)) for s in _SEPARATORS
    }
    headers = [
        (sum(map(bool, cells)), -line, separator, cells)
        for separator, rows in starts.items()
        for line, cells in rows
        if any(map(is_key_heading, cells))
    ]
    if not headers:
        widest = max(
            (cells for rows in starts.values() for _, cells in rows[:3]), key=len, default=[]
        )
        found = f"It starts with: {', '.join(widest)[:200]}." if widest else "It is empty."
        raise InputError(f"{path} has no {wanted} {found}")
    _, minus_line, separator, header = max(headers)
    body = (row for row in _rows(content, separator, path) if row[0] > -minus_line)
    rows = _aligned(body, header, path)
    early = list(itertools.islice(rows, _LINES_SEARCHED))
    columns = enumerate(zip(*(cells for _, cells in early), strict=True))
    text_columns = {i for i, cells in columns if any(cells) and not any(map(_is_number, cells))}
    return Table(header, itertools.chain(early, rows), text_columns)


def heading_key(heading: str) -> str:
    """Return a heading in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def as_number(cell: str) -> float:
    """Read a number that may have a decimal comma or a percent sign; raise ValueError otherwise."""
    text = cell.translate(_SPELLINGS)
    return float(f"{text[:-1].rstrip()}e-2") if text.endswith("%") else float(text)


def _is_number(cell: str) -> bool:
    try:
        as_number(cell)
    except ValueError:
        return False
    return True


def _rows(content: bytes, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # A leading apostrophe is how spreadsheets, and this program, mark a cell as text.
            cells = [cell.strip().removeprefix("'") for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        # Under a wrong separator a whole line is one cell, which may be too long. Not an error.
        if reader.line_num > _LINES_SEARCHED:
            raise InputError(f"Line {reader.line_num} of {path} is not CSV: {error}.") from error


def _aligned(
    rows: Iterator[tuple[int, list[str]]], header: list[str], path: Path
) -> Iterator[tuple[int, list[str]]]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        cells = (cells + [""] * len(header))[: len(header)]
        if cells != header:  # files that were joined repeat it
            yield line, cells
