"""Opens CSV, Parquet and JSON Lines files, DataFrames and lists as tables of text.

Every value becomes the cell that a CSV file would have, so that one reading serves them all.
"""

import datetime
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data import csv_table
from keras_mixcal.data.csv_table import MAX_FILE_BYTES, TABLE_ENDINGS, TOO_LARGE, Table
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.errors import InputError, first_line

PARQUET_ENDINGS = (".parquet", ".pq")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
RECORD_ENDINGS = (*TABLE_ENDINGS, *PARQUET_ENDINGS, *JSON_ENDINGS)
MAX_CELLS = 100_000_000
_GAPS = {"None", "nan", "NaN", "NaT", "<NA>"}
_ROWS_DECODED_AT_ONCE = 1000


def open_records(path: Path, is_key: Callable[[str], bool]) -> Table:
    """Open a file by its ending. In a CSV file, a heading that `is_key` shows the header."""
    ending = path.suffix.lower()
    if ending in PARQUET_ENDINGS:
        return _open_parquet(path)
    if ending in JSON_ENDINGS:
        return _open_json_lines(path)
    return csv_table.open_every_row(path, is_key)


def table_of_frame(frame: Any, name: str = "DataFrame") -> Table:
    """Return the columns of a DataFrame. Its index is no column."""
    if hasattr(frame, "itertuples"):
        rows = frame.itertuples(index=False, name=None)
    else:
        rows = zip(*(frame[heading].to_list() for heading in frame.columns), strict=True)
    return table_of_rows(frame.columns, rows, name)


def table_of_rows(headings: Iterable[Any], rows: Iterable[Iterable[Any]], name: object) -> Table:
    """Return rows of any values as a table. They are numbered from 0."""
    numbered = ((number, list(map(as_cell, row))) for number, row in enumerate(rows))
    return Table(Path(str(name)), list(map(as_cell, headings)), numbered, 0, "Row")


def table_of_mappings(records: Sequence[Mapping[Any, Any]], name: object) -> Table:
    """Return a table with a column for each key. A record that lacks a key has a gap there."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    _require_few_cells(len(records), len(keys), name)
    return table_of_rows(keys, (map(record.get, keys) for record in records), name)


def as_cell(value: Any) -> str:
    """Return a value as trimmed text. A gap is "", and 3.0 is 3, as in a column without gaps."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        # Half of an emoji, as JSON allows it, is no UTF-8.
        return value.encode(errors="replace").decode().replace("\r\n", "\n").strip()
    text = str(value)
    if isinstance(value, float | np.floating):
        text = text.removesuffix(".0")
    elif isinstance(value, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    return "" if text in _GAPS else text


def _require_few_cells(rows: int, columns: int, name: object) -> None:
    csv_table.require_few_rows(rows, name)
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} has {rows * columns:,} cells, and the limit is {MAX_CELLS:,}. {TOO_LARGE}"
        )


def _open_json_lines(path: Path) -> Table:
    """A file may also be one JSON list of such objects."""
    content = csv_table.content_of(path).strip()
    lines = [content] if content.startswith(b"[") else content.splitlines()
    records: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        way_out = 'Write one object on each line, such as {"text": "Hello", "label": "greeting"}.'
        try:
            value = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Line {number} of {path} is no JSON: {error}. {way_out}") from error
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in values):
            raise InputError(f"Line {number} of {path} holds no object. {way_out}")
        records += values
    if not records:
        raise InputError(f"{path} is empty.")
    return table_of_mappings(records, path)


def _open_parquet(path: Path) -> Table:
    """The file's own account of its size is checked before anything is decoded."""
    import pyarrow  # slow to import, and needed only here
    import pyarrow.parquet

    def unreadable(error: Exception) -> InputError:
        return InputError(f"Cannot read {path} as Parquet: {first_line(error)}")

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise unreadable(error) from error
    about = file.metadata
    _require_few_cells(about.num_rows, about.num_columns, path)
    size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
    require_fits_in_memory(size, str(path), TOO_LARGE, MAX_FILE_BYTES)
    # pandas keeps an index that has no name under this heading.
    headings = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]

    def rows() -> Iterator[Iterable[Any]]:
        decoded = 0  # a value that repeats is stored once, so the stated size may be far too low
        try:
            for batch in file.iter_batches(_ROWS_DECODED_AT_ONCE, columns=headings):
                decoded += batch.nbytes
                require_fits_in_memory(decoded, str(path), TOO_LARGE, MAX_FILE_BYTES)
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (OSError, UnicodeError, OverflowError, pyarrow.ArrowException) as error:
            raise unreadable(error) from error

    return table_of_rows(headings, rows(), path)
