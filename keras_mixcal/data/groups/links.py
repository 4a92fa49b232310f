"""Turns links between rows into a number for each row, which the linked rows share."""

import numpy as np
import scipy


def components(rows: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that `first[i]` and `second[i]` share a number for every i."""
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(rows, rows))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def merged(*groupings: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that rows which share a key in any grouping share a number."""
    rows = len(groupings[0])
    leaders = []
    for keys in groupings:
        _, first_rows, ids = np.unique(keys, return_index=True, return_inverse=True)
        leaders.append(first_rows[ids])
    return components(rows, np.tile(np.arange(rows), len(leaders)), np.concatenate(leaders))


def count_distinct(ids: np.ndarray) -> int:
    """Return how many groups a numbering has."""
    return len(np.unique(ids))
