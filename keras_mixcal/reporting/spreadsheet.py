"""Writes CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_mixcal.data.csv_table import needs_mark


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 with the mark that Excel needs. None is an empty cell."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(text: str) -> str:
    return f"'{text}" if needs_mark(text) else text
