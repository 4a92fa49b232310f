"""Joins copies, runs and scenes into the groups of look-alikes, for every kind of input."""

import numpy as np
import scipy

from keras_mixcal.data.groups.scenes import find_scenes


class LookAlikeSearch:
    """A search among the sketches of some rows. This one finds only equal sketches.

    Each method numbers the rows from 0, so that those which belong together share a number.

    Attributes:
        uses_labels: Whether labels or the order of the rows can show more than the `copies`.
    """

    uses_labels = False

    def __init__(self, sketches: np.ndarray) -> None:
        self.sketches = sketches

    def copies(self, labels: np.ndarray | None = None) -> np.ndarray:
        """Find the rows that were saved more than once. With `labels`, looser bursts may count."""
        return merged(self.sketches)

    def runs(self, labels: np.ndarray) -> np.ndarray:
        """Find the consecutive rows that share a source."""
        return np.arange(len(labels))

    def groups(
        self, labels: np.ndarray, features: np.ndarray | None = None, *, are_guesses: bool = False
    ) -> tuple[np.ndarray, str]:
        """Return the groups, and whether they are `"scenes"`, `"runs"`, `"copies"` or `"none"`.

        Args:
            labels: The class of each row.
            features: A pretrained network's features, to find scenes by.
            are_guesses: Whether the labels are only a model's predictions.
        """
        runs = self.runs(labels)
        # Where the order shows the bursts, the looser search by distance would only join some.
        has_runs = count_distinct(runs) < len(labels) / 2
        copies = self.copies(None if has_runs or are_guesses else labels)
        ids = merged(copies, runs)
        if features is not None:
            return merged(ids, find_scenes(features, labels).ids), "scenes"
        if count_distinct(ids) < count_distinct(copies):
            return ids, "runs"
        return ids, "copies" if count_distinct(copies) < len(labels) else "none"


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
