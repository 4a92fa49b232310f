"""Picks the rows whose labels teach a model most, and a random share that keeps it honest."""

import numpy as np

from keras_mixcal.errors import ignoring

RANDOM_SHARE = 0.2
_SET_ASIDE_ONE_IN = 5
_CANDIDATES_FOR_EACH = 3


def pick(
    margins: np.ndarray,
    features: np.ndarray,
    lots: np.ndarray,
    count: int,
    random_share: float = RANDOM_SHARE,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are picked for being hard, and those that are picked at random.

    A fifth of the lots is set aside for the random picks. Otherwise each round would take hard
    rows out of the pool, and later random picks would be easier than new inputs are.

    Args:
        margins: The gap between each row's two highest probabilities.
        features: `(rows, width)`, in which rows that are alike lie close together.
        lots: A random whole number for each row, which is the same in every round.
        count: How many rows to pick in all, if there are so many.
        random_share: The share of those to pick at random, as far as the rows set aside last.
    """
    is_set_aside = lots % _SET_ASIDE_ONE_IN == 0
    set_aside, others = np.flatnonzero(is_set_aside), np.flatnonzero(~is_set_aside)
    wanted = max(round(count * random_share), count - len(others))
    random = set_aside[np.argsort(lots[set_aside], kind="stable")][:wanted]
    count = min(count - len(random), len(others))
    candidates = others[np.argsort(margins[others], kind="stable")][: _CANDIDATES_FOR_EACH * count]
    return candidates[_first_of_each_cluster(features[candidates], count)], random


def _first_of_each_cluster(features: np.ndarray, count: int) -> np.ndarray:
    """The least sure rows are often much alike, and one of them teaches as much as all."""
    if len(features) <= count:
        return np.arange(len(features))
    from sklearn.cluster import KMeans  # slow to import, and needed only here
    from sklearn.exceptions import ConvergenceWarning

    with ignoring(ConvergenceWarning):  # equal rows make fewer clusters
        clusters = KMeans(count, n_init=1, random_state=0).fit_predict(features)
    is_later = np.ones(len(features), bool)
    is_later[np.unique(clusters, return_index=True)[1]] = False
    return np.argsort(is_later, kind="stable")[:count]
