"""Holds a table's cells by column, so that a reader can give each column its role."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data.cells import as_number
from keras_mixcal.data.csv_table import Table
from keras_mixcal.data.words import TRUTH, heading_key
from keras_mixcal.errors import InputError

_CHUNK = 1000


class Columns:
    """A table, or `most_rows` of it at a time. A column is known by its position, `at`.

    Attributes:
        keys: The `heading_key` of each column.
        lines: The line of each row in the file.
        free: The columns that are not empty, and that no role has taken yet.
    """

    def __init__(self, table: Table, most_rows: int | None = None) -> None:
        self.path = table.path
        self.header = table.header
        self.keys = list(map(heading_key, table.header))
        self._rows = table.rows
        self._unit = table.unit
        self._most_rows = most_rows
        if not self.read_next_rows():
            raise InputError(f"{self.path} has a header, but no rows.")
        self.free = [at for at, heading in enumerate(self.header) if heading or any(self.text(at))]

    def read_next_rows(self) -> bool:
        """Hold the table's next rows in place of these, and return whether there were any."""
        self.lines: list[int] = []
        self._chunks = []  # NumPy's strings take a quarter of the memory of Python's
        wanted = itertools.islice(self._rows, self._most_rows)
        while rows := list(itertools.islice(wanted, _CHUNK)):
            self.lines += [line for line, _ in rows]
            self._chunks.append(np.array([cells for _, cells in rows], np.dtypes.StringDType()))
        return bool(self.lines)

    def text(self, at: int) -> list[str]:
        """Return a column's cells."""
        return [cell for chunk in self._chunks for cell in chunk[:, at].tolist()]

    def numbers(self, at: int) -> np.ndarray:
        """Return a column's numbers, with NaN for any other cell."""
        with contextlib.suppress(ValueError):  # the quick way, for plain numbers
            return np.concatenate([chunk[:, at].astype(np.float64) for chunk in self._chunks])
        return np.array(list(map(as_number, self.text(at))), float)

    def early_rows(self, count: int) -> list[list[str]]:
        """Return the cells of the first rows, of at most a thousand."""
        return list(self._chunks[0][:count].tolist())

    def holds_truths(self, at: int) -> bool:
        """Whether each cell of a column is true, false or missing."""
        return all(cell.casefold() in TRUTH or is_missing(cell) for cell in set(self.text(at)))

    def title(self, at: int) -> str:
        """Return what messages call a column."""
        return repr(self.header[at]) if self.header[at] else f"column {at + 1} (no heading)"

    def place(self, row: int) -> str:
        """Return what messages call one of the rows that are held."""
        return f"{self._unit} {self.lines[row]}"

    def named(self, keys: Iterable[str]) -> list[int]:
        """Return the free columns that have one of the `keys`, in the order of the keys."""
        return [at for key in keys for at in self.free if self.keys[at] == key]

    def take(self, at: int) -> list[str]:
        """Return a free column's cells. The column is then no longer free."""
        self.free.remove(at)
        return self.text(at)

    def take_first(self, candidates: Sequence[int], unique: bool = False) -> int | None:
        """Take the first candidate, if any. If `unique`, no other may have the same heading."""
        if not candidates:
            return None
        first, *others = candidates
        if unique and any(self.keys[at] == self.keys[first] for at in others):
            raise InputError(f"Two columns of {self.path} are named {self.title(first)}. Keep one.")
        self.free.remove(first)
        return first
