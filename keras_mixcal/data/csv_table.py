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
from keras_mixcal.files import written_whole

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
TRUTH = {
    **dict.fromkeys(("true", "1", "1.0", "1,0", "yes", "t", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "0", "0.0", "0,0", "no", "f", "n", "falsch", "faux", ""), False),
}

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every platform
_NUMBER_OR_FILE = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?|[^\n]+\.[a-z]{3,4}", re.IGNORECASE)
_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-"})
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Formulas; and what a spreadsheet would turn into a truth value, a date or another number.
_REINTERPRETED = re.compile(
    rf"\s*[=+\-@'＝＋－＠].*|\s*(true|false)\s*|[\W\d]*\d(e[+-]?\d+|\s*[ap]m)?[\W\d]*|[\W\d]*{_MONTH}\W*\d[\W\d]*|\d+\W*{_MONTH}",
    re.IGNORECASE | re.DOTALL,
)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")

Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Table:
    """A header, and each later row that is not empty with its line. Cells are trimmed.

    Attributes:
        rows_above: How many rows, such as a title, stand above the header.
    """

    header: list[str]
    rows: Iterator[Row]
    rows_above: int = 0


def read_table(
    content: bytes,
    path: Path,
    is_key_heading: Callable[[str], bool],
    wanted: str,
    or_else: Callable[[str], bool] | None = None,
) -> Table:
    """Find the header of a file's content, under any title, as the widest early row with a key.

    `wanted` ends the message for a file that has no such row. Later rows that equal the header
    are dropped, as they stand where files were joined. The headings of `or_else` are keys too,
    unless some row surely has one of the others.
    """
    content = _as_utf8(content)
    separator, line, header, above = _header(content, path, is_key_heading, wanted, or_else)
    body = (row for row in _rows(content, separator, path) if row[0] > line)
    rows = (row for row in _aligned(body, header, path) if row[1] != header)
    return Table(header, rows, above)


def read_rows(content: bytes, path: Path, is_key: Callable[[str], bool], wanted: str) -> list[Row]:
    """Return every row of a small table in which a cell `is_key`, all filled up to one length."""
    content = _as_utf8(content)
    rows = list(_rows(content, _header(content, path, is_key, wanted)[0], path))
    width = max(len(cells) for _, cells in rows)
    return list(_aligned(iter(rows), [""] * width, path))


def _as_utf8(content: bytes) -> bytes:
    """A stream over text would take four bytes a character."""
    decoded = content and UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return (decoded or "").encode()


def _header(
    content: bytes,
    path: Path,
    is_key_heading: Callable[[str], bool],
    wanted: str,
    or_else: Callable[[str], bool] | None = None,
) -> tuple[str, int, list[str], int]:
    """Return the separator, the header's line and cells, and how many rows stand above it."""
    starts = {
        s: list(itertools.islice(_rows(content, s, path, checked=False), _LINES_SEARCHED))
        for s in _SEPARATORS
    }
    # A row of data may hold a key too, such as the label `Y`, and a heading may be blank.
    is_sure = any(
        is_key_heading(cell) and cell.casefold() not in TRUTH and not any(map(_is_fraction, cells))
        for rows in starts.values()
        for _, cells in rows
        for cell in cells
    )
    tests = [is_key_heading] if is_sure or or_else is None else [is_key_heading, or_else]
    headers = [
        (not any(map(_is_fraction, cells)), _reach(cells), -line, separator, cells)
        for separator, rows in starts.items()
        for line, cells in rows
        if any(test(cell) for test in tests for cell in cells)
    ]
    if not headers:
        widest = max(
            (cells for rows in starts.values() for _, cells in rows[:3]), key=len, default=[]
        )
        found = f"It starts with: {', '.join(widest)[:200]}." if widest else "It is empty."
        raise InputError(f"{path} has no {wanted} {found}")
    *_, minus_line, separator, header = max(headers)
    return separator, -minus_line, header, sum(line < -minus_line for line, _ in starts[separator])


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
    return is_number(cell) and as_number(cell) % 1 > 0


def is_number(cell: str) -> bool:
    """Whether `as_number` reads a cell."""
    try:
        as_number(cell)
    except ValueError:
        return False
    return True


def first_gap(cells: Sequence[str]) -> int | None:
    """Return the first row without a truth value. A blank is false, unless others say false."""
    values = {cell: TRUTH.get(cell.casefold()) for cell in set(cells)}
    if False in (value for cell, value in values.items() if cell):
        values[""] = None
    return next((row for row, cell in enumerate(cells) if values[cell] is None), None)


def _rows(content: bytes, separator: str, path: Path, checked: bool = True) -> Iterator[Row]:
    """Quotes can be `checked` only under the right separator."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines: list[str] = []  # those of the current row, and then "" if it ran past the last

    def remembered() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""):
            lines.append(line)
            yield line
        lines.append("")

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if checked and lines[1:] and _swallows_rows(lines, row, separator):
            first = reader.line_num + 1 - sum(map(bool, lines))
            raise InputError(
                f"Line {first} of {path} opens a quote and does not close it, so the lines below "
                'would vanish into one cell. Remove the ", or write the cell as """12 inch".'
            )
        lines.clear()
        cells = [cell.strip() for cell in row]
        cells = [c[1:] if c[:1] == "'" and _needs_mark(c[1:]) else c for c in cells]
        if any(cells):
            yield reader.line_num, cells


def _swallows_rows(lines: list[str], row: list[str], separator: str) -> bool:
    """Whether a row of several lines comes of a stray quote, and not of a cell with line breaks."""
    trimmed = (re.sub(rf'" +(?=[{separator}\r\n]|$)', '"', line) for line in lines)
    try:
        list(csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # A second stray quote closes the first. Lines between them are then shaped like the whole row.
    shape = _shape(row)
    return any(shape) and sum(_shape(line.split(separator)) == shape for line in lines) > 1


def _shape(cells: list[str]) -> list[bool]:
    """Whether each cell is a number or a file's name."""
    return [bool(_NUMBER_OR_FILE.fullmatch(cell.strip())) for cell in cells]


def _aligned(rows: Iterator[Row], header: list[str], path: Path) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        yield line, (cells + [""] * len(header))[: len(header)]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 with the mark that Excel needs. Users' text stays text, and None is empty."""
    with (
        written_whole(path) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(text: str) -> str:
    return f"'{text}" if _needs_mark(text) else text
