"""Reads the column that figures are given `by`, and cuts the rows into its segments."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mixcal.data.cells import as_number, plain
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.declared_groups import names_of_paths
from keras_mixcal.data.npz_arrays import Archive
from keras_mixcal.data.words import ID, heading_key
from keras_mixcal.errors import InputError, listed

_FEW_VALUES, _MOST_SEGMENTS = 20, 1000


def cells_of(columns: Columns, by: str | None) -> np.ndarray | None:
    """Return the cells of a column, whatever role it has. `folder` need not be one."""
    if by and heading_key(by) in columns.keys:
        return np.array(columns.text(columns.keys.index(heading_key(by))), object)
    if by in (None, "folder"):
        return None
    raise InputError(f"{columns.path} has no column {by!r}, only {listed(columns.header)}.")


def values_of(archive: Archive, part: str, rows: int, by: str | None) -> np.ndarray | None:
    """Return a part's array as text, or else one of no part, if that has a value for each row."""
    spellings = {naming: name for name, naming in archive.names.items()}
    word = archive.naming(by or "")[1]
    name = spellings.get((part, word)) or spellings.get(("", word))
    if by is None or name is None or (values := archive.read(name)).size != rows:
        return None
    archive.unused[:] = [other for other in archive.unused if other != name]
    return values.ravel().astype(str).astype(object)


def segments_of(cells: Any, by: str, paths: Any, classes: Sequence[str]) -> dict[str, list[int]]:
    """Return the rows of each value, by its first spelling. A measurement is cut into fifths."""
    if by == "folder" and paths is not None and (cells is None or not any(cells)):
        with contextlib.suppress(InputError):
            cells = names_of_paths(paths, classes, by)
    if cells is None or not any(cells):
        raise InputError(
            f"The scored rows have no {by!r}. Set `by` to a column, to an .npz file's array with "
            "a value for each of them, or to `folder` for the folders inside each class's."
        )
    names = [" ".join(plain(cell).split()) for cell in cells]
    numbers = np.array(list(map(as_number, names)), float)
    values = np.unique(numbers[np.isfinite(numbers)])
    most = np.clip(len(cells) / 2, _FEW_VALUES, _MOST_SEGMENTS)
    few = _FEW_VALUES if (values % 1).any() else most  # whole numbers that repeat may name sites
    if len(values) > few and not ID.fullmatch(heading_key(by)):
        for fifth in np.array_split(values, 5):
            for row in np.flatnonzero(np.isin(numbers, fifth)).tolist():
                names[row] = f"{fifth[0]:.10g} to {fifth[-1]:.10g}"
    spellings = {"": "(blank)", "nan": "(blank)"}
    segments: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        segments.setdefault(spellings.setdefault(name.casefold(), name), []).append(row)
    if len(segments) > most:
        raise InputError(
            f"{by!r} has {len(segments):,} different values in {len(cells):,} rows, as ids do. Set "
            f"`by` to a column whose values repeat, and that has at most {_MOST_SEGMENTS:,}."
        )
    return segments
