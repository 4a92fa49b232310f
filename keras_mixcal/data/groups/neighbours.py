"""Cuts many vectors into small blocks of near ones, so that only those need comparing."""

from collections.abc import Iterator

import numpy as np

_SAMPLED = 256
_BLOCK = 512


def blocks_of_neighbours(x: np.ndarray, size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows of blocks of at most `size` vectors, each row once.

    The rows are halved again and again across a direction in which they spread widely. Two near
    vectors seldom fall apart, and under several seeds hardly ever.
    """
    rng = np.random.default_rng(seed)
    waiting = [np.arange(len(x))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= size:
            yield rows
            continue
        sample = x[rng.choice(rows, _SAMPLED)]
        direction = rng.standard_normal(_SAMPLED).astype(x.dtype) @ (sample - sample.mean(axis=0))
        waiting += np.array_split(rows[np.argsort(x[rows] @ direction, kind="stable")], 2)


def nearest_rows(x: np.ndarray, count: int, seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about the `count` nearest other rows of each, and their squared distances, in order.

    Each seed searches other blocks. Up to 512 rows share one block, so their answer is exact.
    `count` must be less than 256, and less than the rows.
    """
    nearest, apart = np.zeros((len(x), count), np.int32), np.full((len(x), count), np.inf, x.dtype)
    block_of = np.empty(len(x), int)
    for seed in range(seeds if len(x) > _BLOCK else 1):
        block_of[:] = -1
        for number, rows in enumerate(blocks_of_neighbours(x, _BLOCK, seed)):
            block_of[rows] = number
            part = x[rows]
            squares = np.vecdot(part, part)
            inside = squares[:, None] + squares - 2 * (part @ part.T)
            np.fill_diagonal(inside, np.inf)
            best = np.argpartition(inside, count - 1, axis=1)[:, :count]
            outside = np.where(block_of[nearest[rows]] == number, np.inf, apart[rows])
            both = np.hstack([outside, np.take_along_axis(inside, best, axis=1)])
            order = np.argsort(both, axis=1)[:, :count]
            nearest[rows] = np.take_along_axis(np.hstack([nearest[rows], rows[best]]), order, 1)
            apart[rows] = np.take_along_axis(both, order, axis=1)
    return nearest, apart.clip(0)
