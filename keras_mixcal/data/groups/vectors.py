"""Finds near-equal rows and runs of alike rows in a table, whatever the units of its columns."""

import numpy as np
import scipy

from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.groups.links import components, merged
from keras_mixcal.data.groups.neighbours import blocks_of_neighbours

_OFTEN = 0.01  # equal training rows for each fresh row
_FEW_PATTERNS = 20
_ENOUGH_PAIRS = 20
_FEWEST_ROWS = 20
_WIDTH = 64  # wider tables are projected
_NEIGHBOURS = 64
_FALSE_SHARE = 0.01
_LONGEST_RUN = 256
_FEW_LEVELS = 8


def repeats_are_chance(x: np.ndarray) -> bool:
    """Say whether fresh rows would often equal a row of `x`, as in a table of a few categories.

    The chance that two rows are equal is the product, over the columns, of the chance that they
    agree in one where they agreed in those before. Each distinct row counts once, so that copies
    cannot pass for chance.
    """
    distinct = _equal_rows(x)[0]
    rows = len(distinct)
    if rows < 2 or rows < min(_FEW_PATTERNS, len(x) / 5):
        return True
    expected, alike, pairs = float(rows), np.zeros(rows, int), rows * (rows - 1) / 2
    for column in x.T:
        values, ids = np.unique(column[distinct], return_inverse=True)
        chance = max(_pairs(ids) / (rows * (rows - 1) / 2), _chance_on_grid(values))
        if pairs >= _ENOUGH_PAIRS:
            alike = np.unique(alike * len(values) + ids, return_inverse=True)[1]
            chance, pairs = max(chance, _pairs(alike) / pairs), _pairs(alike)
        expected *= chance
        if expected < _OFTEN:
            return False
    return True


def near_equal_rows(x: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Number the rows from 0, so that rows which are too near for chance share a number.

    A row's nearest rows are its copies if the next one is five times as far, and if points that
    are scattered as densely would seldom leave such a gap. With `labels`, twice as far is enough,
    because a tight class can then be told from a group.
    """
    if repeats_are_chance(x):
        return np.arange(len(x))
    distinct, equal = _equal_rows(x)
    if len(distinct) < _FEWEST_ROWS:
        return equal
    scaled = _scaled(x, distinct)
    near = _isolated(scaled, 0.2 if labels is None else 0.5)[equal]
    if labels is not None:
        classes = np.unique(labels, return_inverse=True)[1]
        _, cells, sizes = np.unique(
            near * len(x) + classes, return_inverse=True, return_counts=True
        )
        is_class = (sizes[cells] > 2) & (sizes[cells] > np.bincount(classes)[classes] / 2)
        near = np.where(np.isin(near, near[is_class]), len(x) + equal, near)
    return merged(near)


def runs_of_rows(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that consecutive rows which share an offset share a number."""
    rows = len(x)
    if rows < _FEWEST_ROWS:
        return np.arange(rows)
    z = _scaled(x, np.arange(rows))
    classes = np.unique(labels, return_inverse=True)[1]
    z = _whitened(_less_means(z, classes))
    shared = np.mean(z[1:] * z[:-1], axis=0)
    if not len(shared) or shared.sum() * np.sqrt(rows / len(shared)) < 5:
        return np.arange(rows)
    return _likeliest_runs(z, np.full(len(shared), min(shared.mean(), 0.9)), 2.0)


def _equal_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct value, and each row's place among those."""
    keys = row_digests(x)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _pairs(ids: np.ndarray) -> float:
    counts = np.bincount(ids)
    return float(counts @ (counts - 1) / 2)


def _chance_on_grid(values: np.ndarray) -> float:
    """Return how often two counts or rounded numbers are equal, from their step and spread."""
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 3:
        return 0.0
    gaps = np.diff(values)
    steps = gaps / gaps.min()
    if np.quantile(np.abs(steps - steps.round()), 0.75) > 0.01:
        return 0.0
    return float(1 / (2 * scipy.stats.iqr(values) / gaps.min() + 1))


def _scaled(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the columns that vary, with a deviation of 1 and with wild cells pulled in."""
    scaled, width = np.empty((len(rows), x.shape[1]), np.float32), 0
    for start in range(0, x.shape[1], _WIDTH):
        part = np.nan_to_num(x[rows, start : start + _WIDTH].astype(float), posinf=0, neginf=0)
        wild = 1 + len(rows) // 200
        low, high = np.sort(part, axis=0)[[wild, -1 - wild]]
        part = np.clip(part, low - (high - low) / 2, high + (high - low) / 2)[:, high > low]
        scaled[:, width : width + part.shape[1]] = (part - part.mean(axis=0)) / part.std(axis=0)
        width += part.shape[1]
    return scaled[:, :width]


def _isolated(z: np.ndarray, widest: float) -> np.ndarray:
    rows, columns = z.shape
    if columns > _WIDTH:
        z = z @ np.random.default_rng(0).standard_normal((columns, _WIDTH), np.float32)
    count, links = min(_NEIGHBOURS, rows // 2), []
    sizes = np.arange(1, count)
    for seed in range(1 if rows <= 512 else 3):
        chances, nearest, sized = np.ones(rows), np.zeros((rows, count), np.int32), np.zeros(rows)
        for block in blocks_of_neighbours(z, 512, seed):
            part = z[block].astype(float)
            squares = np.sum(part**2, axis=1)
            apart = squares[:, None] + squares - 2 * part @ part.T
            np.fill_diagonal(apart, np.inf)
            order = np.argsort(apart, axis=1)[:, :count]
            logs = np.log(np.maximum(np.take_along_axis(apart, order, axis=1), 1e-12)) / 2
            gaps = np.diff(logs)
            outer = np.mean((sizes * gaps)[:, count // 4 :], axis=1, keepdims=True)
            dimension = np.minimum(1 / np.maximum(outer, 1e-3), columns)
            chance = np.exp(-dimension * sizes * gaps) * sizes * (sizes + 1)
            chance[gaps < -np.log(widest)] = 1
            chances[block], sized[block] = chance.min(axis=1), 1 + chance.argmin(axis=1)
            nearest[block] = block[order]
        found = scipy.stats.false_discovery_control(np.minimum(chances, 1)) < _FALSE_SHARE
        first, place = np.nonzero(found[:, None] & (np.arange(count) < sized[:, None]))
        links.append(components(rows, first, nearest[first, place]))
    return merged(*links)


def _less_means(z: np.ndarray, strata: np.ndarray) -> np.ndarray:
    members = scipy.sparse.csr_array((np.ones(len(z), z.dtype), (strata, np.arange(len(z)))))
    return z - (members @ z / np.bincount(strata)[:, None]).astype(z.dtype)[strata]


def _whitened(z: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh((z.T @ z).astype(float) / len(z))
    kept = np.flatnonzero(variances > 1e-4)[-min(_WIDTH, len(z) // 8) :]
    return z @ (axes[:, kept] / np.sqrt(variances[kept])).astype(z.dtype)


def _likeliest_runs(z: np.ndarray, shared: np.ndarray, cut_cost: float) -> np.ndarray:
    rows, lengths = len(z), np.arange(_LONGEST_RUN, 0, -1)[:, None]
    weights = shared / (2 * (1 - shared) * (1 - shared + lengths * shared))
    costs = cut_cost + np.log1p(lengths * shared / (1 - shared)).sum(axis=1) / 2
    sums = np.vstack([np.zeros(z.shape[1]), np.cumsum(z, axis=0, dtype=float)])
    best, starts = np.zeros(rows + 1), np.zeros(rows + 1, int)
    for end in range(1, rows + 1):
        first = max(end - _LONGEST_RUN, 0)
        gains = np.vecdot((sums[end] - sums[first:end]) ** 2, weights[first - end :])
        scores = best[first:end] + gains - costs[first - end :]
        starts[end], best[end] = first + scores.argmax(), scores.max()
    is_start, end = np.zeros(rows, bool), rows
    while end:
        end = starts[end]
        is_start[end] = True
    return np.cumsum(is_start) - 1
