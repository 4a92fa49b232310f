"""Reads CSV files as spreadsheets save them, and writes them as spreadsheets open them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from keras_mixcal.data.cells import as_number
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.data.words import TRUTH
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

TABLE_ENDINGS = (".csv", ".tsv", ".txt")
# Scoring holds several float64 copies, and draws the rows some hundred times.
MAX_FILE_BYTES = 2**30
MAX_ROWS = 5_000_000
TOO_LARGE = "A random sample of the rows does about as well."

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for a table of one column
_LINES_SEARCHED = 100
_MOST_TITLE_ROWS = 20
_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every platform
_NUMBER_OR_FILE = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?|[^\n]+\.[a-z]{3,4}", re.IGNORECASE)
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
        unit: What messages call a row, before its number.
    """

    path: Path
    header: list[str]
    rows: Iterator[Row]
    rows_above: int
    unit: str = "Line"

    def name_of(self, number: int, source: str) -> str:
        """Return what a row without an id goes by: `new.csv:2` for a line, or else `inputs[0]`."""
        return f"{source}:{number}" if self.unit == "Line" else f"{source}[{number}]"


def open_table(
    path: Path,
    is_key_heading: Callable[[str], bool],
    wanted: str,
    or_else: Callable[[str], bool] | None = None,
) -> Table:
    """Find a file's header, under any title, as the widest early row with a key.

    `wanted` ends the message for a file that has no such row. Later rows that equal the header
    are dropped, as they stand where files were joined. The headings of `or_else` are keys too,
    unless some row surely has one of the others.
    """
    rows, header_line = _find_header(path, is_key_heading, wanted, or_else)
    rows_above, header = next((at, row[1]) for at, row in enumerate(rows) if row[0] == header_line)
    body = (row for row in _aligned(rows, len(header), path) if row[1] != header)
    return Table(path, header, body, rows_above)


def open_every_row(path: Path, is_key: Callable[[str], bool]) -> Table:
    """Open a table of any headings, whose cells may be texts full of separators.

    The separator is the one that gives most rows one width. The header is the first of the widest
    rows, among those with a key if any has one. An empty row between others is a row of gaps, so
    that answers stay in step with the rows.
    """
    content = re.sub(rb"\r\r\n|\r\n?", b"\n", content_of(path))
    content = re.sub(rb"\Asep=.(?=\n)", b"", content)  # a hint for Excel
    early = {
        separator: list(itertools.islice(_rows(content, separator), _LINES_SEARCHED))
        for separator in (*_SEPARATORS, _NO_SEPARATOR)
    }
    if not early[_NO_SEPARATOR]:
        raise InputError(f"{path} is empty.")

    def evenness(separator: str) -> tuple[bool, int, int]:
        rows = [cells for _, cells in early[separator]]
        has_key = any(len(cells) > 1 and any(map(is_key, cells)) for cells in rows[:5])
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
        return has_key and count > len(rows) / 2, count, width

    separator = max(_SEPARATORS, key=evenness)
    first_line = early[_NO_SEPARATOR][0][1][0]
    is_lone_key = is_key(first_line) and not re.search(f"[{_SEPARATORS}]", first_line)
    if not evenness(separator)[1] or (is_lone_key and not evenness(separator)[0]):
        separator = _NO_SEPARATOR

    def merit(row: Row) -> tuple[bool, int, int]:
        line, cells = row
        width = max(at for at, cell in enumerate(cells) if cell)
        # A word that other rows have in the same place is a value, such as the label `review`.
        others = [other for _, other in early[separator] if other != cells]
        has_key = any(
            is_key(cell) and not any(other[at : at + 1] == [cell] for other in others)
            for at, cell in enumerate(cells)
        )
        return has_key and (width > 0 or separator == _NO_SEPARATOR), width, -line

    header_line, header = max(early[separator][:_MOST_TITLE_ROWS], key=merit)

    def body() -> Iterator[Row]:
        empty: list[Row] = []
        for line, cells in _rows(content, separator, path, keeps_empty=True):
            if line <= header_line or (cells == header and len(header) > 1):
                continue
            if any(cells) or len(cells) > 1 or len(header) == 1:  # spaces alone are a blank line
                empty.append((line, cells))
            if any(cells) or cells == [""] * len(header) == [""]:  # the last is a quoted empty text
                yield from empty
                empty.clear()

    return Table(path, header, _aligned(body(), len(header), path), 0)


def read_rows(path: Path, is_key: Callable[[str], bool], wanted: str) -> list[Row]:
    """Return every row of a small table in which a cell `is_key`, all filled up to one length."""
    rows = list(_find_header(path, is_key, wanted, None)[0])
    return list(_aligned(rows, max(len(cells) for _, cells in rows), path))


def require_few_rows(rows: int, path: object) -> None:
    """Raise if a file has more rows than the limit."""
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. {TOO_LARGE}")


def content_of(path: Path) -> bytes:
    """Return a table within the limits as UTF-8. A stream over text takes 4 bytes a character."""
    try:
        require_fits_in_memory(path.stat().st_size, str(path), TOO_LARGE, MAX_FILE_BYTES)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not content:
        return content
    require_few_rows(max(content.count(b"\n"), content.count(b"\r")) - 1, path)
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return (text or "").encode()


def _find_header(
    path: Path, is_key: Callable[[str], bool], wanted: str, or_else: Callable[[str], bool] | None
) -> tuple[Iterator[Row], int]:
    """Return every row under the separator that gives the best header, and that header's line."""
    content = content_of(path)
    early = [
        (separator, line, cells)
        for separator in _SEPARATORS
        for line, cells in itertools.islice(_rows(content, separator), _LINES_SEARCHED)
    ]
    # A row of data may hold a key too, such as the label `Y`, and a heading may be blank.
    is_sure = any(
        is_key(cell) and cell.casefold() not in TRUTH and not _has_fractions(cells)
        for _, _, cells in early
        for cell in cells
    )
    tests = [is_key] if is_sure or or_else is None else [is_key, or_else]
    headers = [row for row in early if any(test(cell) for test in tests for cell in row[2])]
    if not headers:
        widest = max(
            (cells for _, line, cells in early if line < early[0][1] + 3), key=len, default=[]
        )
        start = f"It starts with: {', '.join(widest)[:200]}." if widest else "It is empty."
        raise InputError(f"{path} has no {wanted} {start}")

    def merit(row: tuple[str, int, list[str]]) -> tuple[bool, int, int, str]:
        separator, line, cells = row
        width = max(at for at, cell in enumerate(cells) if cell)
        return not _has_fractions(cells), width, -line, separator

    separator, line, _ = max(headers, key=merit)
    return _rows(content, separator, path), line


def _has_fractions(cells: list[str]) -> bool:
    return any(number is not None and number % 1 > 0 for number in map(as_number, cells))


def _needs_mark(text: str) -> bool:
    """Whether a cell needs an apostrophe before it to stay text. Only such a one is taken off."""
    return not _PLAIN_INTEGER.fullmatch(text) and bool(_REINTERPRETED.fullmatch(text[:200]))


def _rows(
    content: bytes, separator: str, path: Path | None = None, keeps_empty: bool = False
) -> Iterator[Row]:
    """Given the `path`, refuse stray quotes. They show only under the right separator."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines: list[str] = []  # those of the current row, and then "" if it ran past the last

    def remembered() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""):
            lines.append(line)
            yield line
        lines.append("")

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if path is not None and len(lines) > 1 and _swallows_rows(lines, row, separator):
            first = reader.line_num + 1 - sum(map(bool, lines))
            raise InputError(
                f"Line {first} of {path} opens a quote and does not close it, so the lines below "
                'would vanish into one cell. Remove the ", or write the cell as """12 inch".'
            )
        lines.clear()
        cells = [cell.strip() for cell in row]
        cells = [c[1:] if c[:1] == "'" and _needs_mark(c[1:]) else c for c in cells]
        if keeps_empty or any(cells):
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


def _aligned(rows: Iterable[Row], width: int, path: Path) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {width}. "
                "Put quotes around a cell that holds the separator."
            )
        yield line, (cells + [""] * width)[:width]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 with the mark that Excel needs. Users' text stays text, and None is empty."""
    with (
        written_whole(path) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_safe_cell, header))
        writer.writerows(
            [as_safe_cell(c) if isinstance(c, str) else c for c in row] for row in rows
        )


def as_safe_cell(text: str) -> str:
    """Return a text with an apostrophe before it, if a spreadsheet would not leave it as text."""
    return f"'{text}" if _needs_mark(text) else text
