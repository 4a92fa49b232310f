"""Rows that resemble each other, and so tell less than as many independent ones."""

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import as_array, is_missing
from keras_mixcal.errors import InputError


def group_ids(groups: ArrayLike | None, rows: int) -> np.ndarray | None:
    """Number groups of any type from 0. A row with a missing value is a group of its own.

    Returns None where no two rows share a group.
    """
    if groups is None:
        return None
    values = as_array(groups)
    if values.size != rows:
        raise InputError(
            f"`groups` needs one value for each of the {rows:,} rows. Received: {values.size:,}"
        )
    values = values.ravel() if values.dtype.kind in "iub" else values.ravel().astype(str)
    names, ids = np.unique(values, return_inverse=True)
    if names.dtype.kind == "U":
        is_alone = np.array([is_missing(name) for name in names.tolist()], bool)[ids]
        ids = np.unique(np.where(is_alone, rows + np.arange(rows), ids), return_inverse=True)[1]
    return ids if ids.max(initial=-1) + 1 < rows else None


def groups_among(groups: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    """Return the groups of some rows, numbered anew."""
    return None if groups is None else group_ids(groups[rows], len(groups[rows]))


def count_groups(groups: np.ndarray | None, rows: int) -> int:
    """Return how many groups there are among so many rows."""
    return rows if groups is None else len(np.unique(groups))
