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
    raise InputError(f"{columns.path} has no column {by!r} for `by`: {listed(columns.header)}.")


def values_of(archive: Archive, part: str, rows: int, by: str | None) -> np.ndarray | None:
    """Return a part's array as text, or else one of no part, if that has a value for each row."""
    spellings = {naming: name for name, naming in archive.names.items()}
    word = archive.naming(by or "")[1]
    name = spellings.get((part, word)) or spellings.get(("", word))
    if by is None or name is None or (values := archive.read(name)).size != rows:
        return None
    archive.unused[:] = [other for other in archive.unused if other != name]
    return values.ravel().astype(str).astype(object)


def segments_of(cells: Any, by: str, paths: Any, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the rows of each value, by its first spelling. A measurement is cut into fifths."""
    if by == "folder" and paths is not None and (cells is None or not any(cells)):
        with contextlib.suppress(InputError):
            cells = names_of_paths(paths, classes, by)
    if cells is None or not any(cells):
        raise InputError(
            f"The scored rows have no {by!r}. Set `by` to a column, to an .npz file's array with "
            "a value for each of them, or to `folder` for the folders inside each class's."
        )
    spelled = [" ".join(plain(cell).split()) for cell in cells]
    spelled = ["(blank)" if cell.casefold() in ("", "nan") else cell for cell in spelled]
    folded = np.array([cell.casefold() for cell in spelled], object)
    keys, first, ids = np.unique(folded, return_index=True, return_inverse=True)
    numbers = np.array(list(map(as_number, keys)), float)
    names = np.array(spelled, object)[first]
    is_number = np.isfinite(numbers)
    most = np.clip(len(cells) / 2, _FEW_VALUES, _MOST_SEGMENTS)
    is_measured = is_number.sum() > _FEW_VALUES and not ID.fullmatch(heading_key(by))
    if is_measured and (len(keys) > most or (numbers[is_number] % 1).any()):
        cuts = np.quantile(numbers[ids][is_number[ids]], [0.2, 0.4, 0.6, 0.8])
        fifths = np.where(is_number, np.searchsorted(cuts, numbers), -1)
        for fifth in np.unique(fifths[is_number]):
            within = numbers[fifths == fifth]
            names[fifths == fifth] = f"{within.min():.10g} to {within.max():.10g}"
    ordered = dict.fromkeys(names[np.argsort(numbers, kind="stable")])
    if len(ordered) > most:
        raise InputError(
            f"{by!r} has {len(keys):,} different values in {len(cells):,} rows, as ids do. Set "
            f"`by` to a column whose values repeat, and that has at most {_MOST_SEGMENTS:,}."
        )
    return {name: np.flatnonzero((names == name)[ids]) for name in ordered}
