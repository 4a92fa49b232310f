"""Sorts each column's cells into a few bins, whose shares tell `monitor` that the column moved."""

import zlib

import numpy as np

from keras_mixcal.calibration.shift.known_columns import KnownColumn
from keras_mixcal.data import column_rules as rules
from keras_mixcal.data.column_code import knots
from keras_mixcal.data.column_rules import NUMBER, Category, Column, Date, FreeText, Truth

_QUANTILES = 5
_MOST_BINS = 30
_RARE = 0.01


def known_column(
    column: Column, cells: np.ndarray, values: np.ndarray, groups: np.ndarray
) -> KnownColumn:
    """Describe a column's training cells, of which `values` are the prepared form."""
    edges: list[float] | None = None
    if isinstance(column, Date):  # new rows are always later ones, so only the gaps are watched
        edges, words = [], ["gaps", "dates"]
    elif column.roles[0] == NUMBER:
        edges = knots(values[values[:, 1] == 0, 0], _QUANTILES).tolist()
        words = ["gaps", "values", *(_over(column, edge) for edge in edges)]
    elif (
        isinstance(column, Category)
        and len(column.values) <= _MOST_BINS
        and np.mean(values == 0) < _RARE
    ):
        words = ["other values", *(repr(value) if value else "gaps" for value in column.values)]
    else:
        words = ["gaps", *[""] * _MOST_BINS]
    known = KnownColumn(column.name, words, edges)
    return known.counting(bins_of(known, column, cells, values), groups)


def bins_of(
    known: KnownColumn, column: Column, cells: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the bin of each cell."""
    if known.edges is not None:
        return np.where(values[:, 1], 0, 1 + np.searchsorted(known.edges, values[:, 0]))
    if all(known.words):
        return values[:, 0].astype(int)
    # Values that were common by luck would seem to fall. A hash owes nothing to their counts.
    bins = {cell: _hashed(column, Category.value_in(rules.key_of(cell))) for cell in set(cells)}
    return np.array([bins[cell] for cell in cells], int)


def _hashed(column: Column, key: str) -> int:
    if not key:
        return 0
    pieces = rules.words_in(key) if isinstance(column, FreeText) else [key]
    return 1 + min((zlib.crc32(piece.encode()) for piece in pieces), default=0) % _MOST_BINS


def _over(column: Column, edge: float) -> str:
    return "true" if isinstance(column, Truth) else f"values over {edge:.6g}"
