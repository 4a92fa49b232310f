"""Reads CSV files as spreadsheets save them, and writes them as spreadsheets open them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from keras_mixcal.errors import InputError

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
TRUTH = {
    **dict.fromkeys(("true", "1", "1.0", "1,0", "yes", "t", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "0", "0.0", "0,0", "no", "f", "n", "falsch", "faux", ""), False),
}

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-"})
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Formulas; and what a spreadsheet would turn into a truth value, a date or another number.
_REINTERPRETED = re.compile(
    rf"\s*[=+\-@'＝＋－＠].*|\s*(true|false)\s*|[\W\d]*\d(e[+-]?\d+|\s*[ap]m)?[\W\d]*|[\W\d]*{_MONTH}\W*\d[\W\d]*|\d+\W*{_MONTH}",
    re.IGNORECASE | re.DOTALL,
)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")


@dataclass(frozen=True)
class Table:
    """A header, and each later row that is not empty with its line. Cells are trimmed.

    Attributes:
        rows_above: How many rows, such as a title, stand above the header.
        line: That of the header.
    """

    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    rows_above: int = 0
    line: int = 1


def read_table(
    content: bytes,
    path: Path,
    is_key_heading: Callable[[str], bool],
    wanted: str,
    may_repeat: bool = True,
    has_header: bool = True,
) -> Table:
    """Find the header of a file's content, under any title, as the widest early row with a key.

    `wanted` ends the message for a file that has no such row. Later rows that equal the header
    are dropped if it `may_repeat`, as it does where files were joined. Unless it `has_header`, a
    row with fractions may be the first.
    """
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    content = (decoded or "").encode()  # a stream over text would take four bytes a character
    starts = {
        s: list(itertools.islice(_rows(content, s, path), _LINES_SEARCHED)) for s in _SEPARATORS
    }
    # A row of data may hold a key too, such as the label `Y`, and a heading may be blank.
    headers = [
        (has_header and not any(map(_is_fraction, cells)), _reach(cells), -line, separator, cells)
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
    *_, minus_line, separator, header = max(headers)
    body = (row for row in _rows(content, separator, path) if row[0] > -minus_line)
    above = sum(line < -minus_line for line, _ in starts[separator])
    rows = (row for row in _aligned(body, header, path) if not may_repeat or row[1] != header)
    return Table(header, rows, above, -minus_line)


def heading_key(heading: str) -> str:
    """Return a heading in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def as_number(cell: str) -> float:
    """Read a number that may have a decimal comma or a percent sign; raise ValueError otherwise."""
    text = cell.translate(_SPELLINGS).removeprefix("'").replace("_", " ")  # float takes 1_2 for 12
    if not text.endswith("%"):
        return float(text)
    return float(Decimal(repr(float(text[:-1]))) / 100)  # the very float that the fraction gives


def _needs_mark(text: str) -> bool:
    """Whether a cell needs an apostrophe before it to stay text. Only such a one is taken off."""
    return not _PLAIN_INTEGER.fullmatch(text) and bool(_REINTERPRETED.fullmatch(text[:200]))


def _reach(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell)


def _is_fraction(cell: str) -> bool:
    return _is_number(cell) and as_number(cell) % 1 > 0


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
            cells = [cell.strip() for cell in row]
            cells = [c[1:] if c[:1] == "'" and _needs_mark(c[1:]) else c for c in cells]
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
        yield line, (cells + [""] * len(header))[: len(header)]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 with the mark that Excel needs. Users' text stays text, and None is empty."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(text: str) -> str:
    return f"'{text}" if _needs_mark(text) else text
