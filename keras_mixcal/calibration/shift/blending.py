"""Keeps single rows out of a description, which holds only what several groups have in common."""

import numpy as np
import scipy

FEWEST_GROUPS = 3
# Three groups of unequal sizes count as a little under three. Two never count as more than two.
_ENOUGH = FEWEST_GROUPS - 0.5
_WILD_SHARE = 0.01


def sums_by(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of each id from 0 up."""
    rows = len(ids)
    return scipy.sparse.csr_array((np.ones(rows, values.dtype), (ids, np.arange(rows)))) @ values


def with_equal_rows(x: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the groups from 0, with each repeated row in the group where it first occurs."""
    firsts: dict[bytes, int] = {}
    first = np.array([firsts.setdefault(row.tobytes(), at) for at, row in enumerate(x)])
    return np.unique(first if groups is None else groups[first], return_inverse=True)[1]


def without_wild_cells(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pull in the cells that lie far beyond all but a few groups' values in their column.

    One such cell would set the column's scale, and the covariances with it would spell its row.
    """
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    lowest = np.sort(np.minimum.reduceat(x[order], starts), axis=0)
    highest = np.sort(np.maximum.reduceat(x[order], starts), axis=0)[::-1]
    few = min(FEWEST_GROUPS - 1, (len(starts) - 1) // 3)
    many = max(few, int(_WILD_SHARE * len(starts)))
    is_rare = lowest[many] == highest[many]  # as is the column of a rare category
    low, high = (np.where(is_rare, ends[few], ends[many]) for ends in (lowest, highest))
    is_wild = (x < low - 2 * (high - low)) | (x > high + 2 * (high - low))
    return np.where(is_wild, np.clip(x, low, high), x)


def blended_classes(x: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """Number the classes from 0, after each that has too few groups has joined its nearest.

    To leave such a class out would not hide it: the mean of all rows, less the other classes'
    means, would give it back. Returns None if even all classes together have too few groups.
    """
    ids = np.unique(labels, return_inverse=True)[1]
    while True:
        sizes = np.bincount(ids)
        cells = scipy.sparse.csr_array((np.ones(len(ids)), (ids, groups)))
        thin = np.flatnonzero(sizes**2 < _ENOUGH * (cells * cells).sum(axis=1))
        if not len(thin):
            return ids
        if len(sizes) == 1:
            return None
        means = sums_by(ids, x) / sizes[:, None].astype(x.dtype)
        apart = np.sum(means**2, axis=1) - 2 * means[thin] @ means.T
        apart[np.arange(len(thin)), thin] = np.inf
        links = scipy.sparse.coo_array(
            (np.ones(len(thin)), (thin, apart.argmin(axis=1))), (len(sizes),) * 2
        )
        ids = scipy.sparse.csgraph.connected_components(links, directed=False)[1][ids]


def common_directions(along: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return which directions may be kept, given the rows' places along them, narrowest first.

    A direction that one group dominates points at that group. And as many directions as there are
    groups would span them all, so at most half as many are kept.
    """
    squares = sums_by(groups, along**2)
    common = np.flatnonzero(squares.max(axis=0) <= squares.sum(axis=0) / 2)
    return common[-(len(squares) // 2) :]
