"""Cuts many vectors into small blocks of near ones, so that only those need comparing."""

from collections.abc import Iterator

import numpy as np

_SAMPLED = 256


def blocks_of_neighbours(x: np.ndarray, size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows of blocks of at most `size` vectors, each row once.

    The rows are halved again and again across a direction in which they spread widely. Two near
    vectors seldom fall apart, and under several seeds hardly ever.
    """
    rng, waiting = np.random.default_rng(seed), [np.arange(len(x))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= size:
            yield rows
            continue
        sample = x[rng.choice(rows, _SAMPLED)]
        direction = rng.standard_normal(_SAMPLED).astype(x.dtype) @ (sample - sample.mean(axis=0))
        waiting += np.array_split(rows[np.argsort(x[rows] @ direction, kind="stable")], 2)
