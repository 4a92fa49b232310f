"""Writes CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Formulas; and what a spreadsheet would turn into a truth value, a date or another number.
_REINTERPRETED = re.compile(
    rf"\s*[=+\-@'＝＋－＠].*|\s*(true|false)\s*|[\W\d]*\d(e[+-]?\d+|\s*[ap]m)?[\W\d]*|[\W\d]*{_MONTH}\W*\d[\W\d]*|\d+\W*{_MONTH}",
    re.IGNORECASE | re.DOTALL,
)
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 with the mark that Excel needs. None is an empty cell."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(text: str) -> str:
    safe = _PLAIN_INTEGER.fullmatch(text) or not _REINTERPRETED.fullmatch(text[:200])
    return text if safe else f"'{text}"
