"""Reads numbers and labels as people and spreadsheets type them."""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-"})


def as_number(cell: str) -> float | None:
    """Return a cell's number, which may have a decimal comma or a percent sign, or else None."""
    text = cell.translate(_SPELLINGS).removeprefix("'").replace("_", " ")  # float takes 1_2 for 12
    with contextlib.suppress(ValueError):
        if not text.endswith("%"):
            return float(text)
        return float(Decimal(repr(float(text[:-1]))) / 100)  # the very float of the fraction
    return None


def is_number(cell: str) -> bool:
    """Whether `as_number` reads a cell."""
    return as_number(cell) is not None


def key_of(label: str) -> str:
    """Spell labels alike that differ only in case, spacing, or how a whole number is written."""
    number = as_number(label)
    if number is not None and number.is_integer():
        return str(int(number))
    return " ".join(unicodedata.normalize("NFKC", label).casefold().replace("_", " ").split())


def plain(label: str) -> str:
    """Return a label unchanged, but 3.0 as 3. A column of numbers with a gap is saved as 3.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def shared_start(sequences: Iterable[Sequence[str]]) -> int:
    """Return how many words, or folders, all of the sequences start with."""
    places = zip(*sequences, strict=False)
    return len(list(itertools.takewhile(lambda place: len(set(place)) == 1, places)))
