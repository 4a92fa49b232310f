"""Finds near-equal rows and runs of alike rows in a table, whatever the units of its columns."""

import functools

import numpy as np
import scipy

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.groups.neighbours import nearest_rows
from keras_mixcal.data.groups.search import LookAlikeSearch, components, merged
from keras_mixcal.data.groups.segments import is_smooth, likeliest_runs

_OFTEN = 0.01  # equal training rows for each fresh row
_FEW_PATTERNS, _FEW_EVEN_PATTERNS = 100, 20
_ENOUGH_PAIRS = 20
_FEWEST_ROWS = 20
_WIDTH = 64  # wider tables are projected
_NEIGHBOURS = 64
_FALSE_SHARE = 0.001
_FEW_CLUSTERS = 6  # in each class
_FEW_LEVELS, _MOST_KEYS = 8, 20
_PATH_WIDTH = 3  # in so few columns, a smooth path is the shape of the data, and no drift


def repeats_are_chance(x: np.ndarray) -> bool:
    """Say whether fresh rows would often equal a row of `x`, as in a table of a few categories.

    The chance that two rows are equal is the product, over the columns, of the chance that they
    agree in one where they agreed in those before. Each distinct row counts once, so that copies
    cannot pass for chance.
    """
    distinct, equal = _equal_rows(x)
    rows = len(distinct)
    # Saving every row again repeats all alike, and drawing from a few patterns does not.
    is_even = rows > 0 and np.ptp(np.bincount(equal)) == 0
    if rows < max(2, min(_FEW_EVEN_PATTERNS if is_even else _FEW_PATTERNS, len(x) / 5)):
        # Patterns are made of levels that come again, whereas measurements differ in most rows.
        levels = np.array([len(np.unique(column)) for column in x[distinct].T])
        if np.sum(levels > max(_FEW_LEVELS, rows / 2)) < 2:
            return True
    expected = float(rows)
    alike = np.zeros(rows, int)
    pairs = all_pairs = _pairs(alike)
    for column in x.T:
        values, ids = np.unique(column[distinct], return_inverse=True)
        chance = max(_pairs(ids) / all_pairs, _chance_on_grid(values))
        if pairs >= _ENOUGH_PAIRS:
            alike = np.unique(alike * len(values) + ids, return_inverse=True)[1]
            chance = max(chance, _pairs(alike) / pairs)
            pairs = _pairs(alike)
        expected *= chance
        if expected < _OFTEN:
            return False
    return True


class VectorSearch(LookAlikeSearch):
    """A search among vectors in their file's order. Their neighbours are listed only once."""

    uses_labels = True

    def copies(self, labels: np.ndarray | None = None) -> np.ndarray:
        """Find the rows that are too near for chance.

        A row's nearest rows are its copies if the next one is five times as far, and if points that
        are scattered as densely would seldom leave such a gap. With `labels`, twice as far is
        enough, because a tight class can then be told from a group, and any clear gap is enough if
        the bursts are too many to be the clusters of their classes.
        """
        rows = len(self.sketches)
        equal, neighbours = self._distinct_rows
        if neighbours is None:
            return equal
        near = merged(neighbours.isolated(0.2 if labels is None else 0.5), neighbours.heaps)
        if labels is None:
            near = near[equal]
            is_class = np.bincount(near)[near] > max(rows / 10, 4)
        else:
            classes = np.unique(labels, return_inverse=True)[1]
            bursts = neighbours.isolated(0.9)
            sizes = np.bincount(bursts)
            large = sizes[sizes > 2]
            if len(large) > _FEW_CLUSTERS * (classes.max() + 1) and large.sum() > len(near) / 2:
                near = merged(near, bursts)
            near = near[equal]
            cells = np.unique(near * rows + classes, return_inverse=True)[1]
            is_class = np.bincount(cells)[cells] > np.maximum(np.bincount(classes)[classes] / 2, 2)
        return merged(np.where(np.isin(near, near[is_class]), rows + equal, near))

    def runs(self, labels: np.ndarray) -> np.ndarray:
        return runs_of_rows(self.sketches, labels)

    @functools.cached_property
    def _distinct_rows(self) -> tuple[np.ndarray, "_Neighbours | None"]:
        """Each row's place among the distinct rows, and their neighbours if they are enough."""
        if repeats_are_chance(self.sketches):
            return np.arange(len(self.sketches)), None
        distinct, equal = _equal_rows(self.sketches)
        if len(distinct) < _FEWEST_ROWS:
            return equal, None
        return equal, _Neighbours(_scaled(self.sketches, distinct))


class _Neighbours:
    """The `nearest` rows of each scaled row, and how far `apart` they are, squared."""

    def __init__(self, z: np.ndarray) -> None:
        narrow = _narrow(z)
        self.nearest, self.apart = nearest_rows(narrow, min(_NEIGHBOURS, len(z) // 2), seeds=3)
        self.heaps = _heaps(narrow, self.nearest, self.apart)
        sample = np.sort(z[:: 1 + len(z) // 200], axis=0)
        is_measured = np.mean(sample[1:] != sample[:-1], axis=0) > 0.25
        self.most_dimensions = is_measured.sum() or z.shape[1]
        has_categories_too = is_measured.any() and not is_measured.all()
        self.measured = _narrow(z[:, is_measured]) if has_categories_too else None

    def isolated(self, most_ratio: float) -> np.ndarray:
        """Link each row to the rows before a gap in its list of neighbours.

        Among scattered points in m dimensions, the distance to the j-th neighbour is less than r
        times that to the next with probability r ** (m * j). The outer neighbours tell m.
        """
        rows, count = self.nearest.shape
        gaps = np.diff(np.log(self.apart + 1e-12)) / 2
        sizes = np.arange(1, count)
        outer = np.mean((sizes * gaps)[:, count // 4 :], axis=1, keepdims=True)
        dimensions = np.minimum(1 / (outer + 1e-9), self.most_dimensions)
        if (x := self.measured) is not None:
            # Rows of the same categories stand apart from all others, so the gap must also show in
            # the measured columns.
            wide = np.flatnonzero(gaps.max(axis=1) > -np.log(most_ratio))
            squares = [np.sum((x[wide] - x[other]) ** 2, axis=1) for other in self.nearest[wide].T]
            logs = np.log(np.transpose(squares) + 1e-12) / 2
            inside = np.maximum.accumulate(logs, axis=1)[:, :-1]
            outside = np.minimum.accumulate(logs[:, ::-1], axis=1)[:, -2::-1]
            gaps[wide] = np.minimum(gaps[wide], outside - inside).clip(0)
        chances = np.exp(-dimensions * sizes * gaps) * sizes * (sizes + 1)
        # Out in a tail, a few rows can be far from the rest without being near each other.
        is_wide = self.apart[:, :-1] > most_ratio**2 * np.median(self.apart[:, -1])
        chances[is_wide | (gaps < -np.log(most_ratio))] = 1
        has_gap = scipy.stats.false_discovery_control(chances.min(axis=1).clip(0, 1)) < _FALSE_SHARE
        is_before_gap = np.arange(count) <= chances.argmin(axis=1)[:, None]
        first, place = np.nonzero(has_gap[:, None] & is_before_gap)
        return components(rows, first, self.nearest[first, place])


def runs_of_rows(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that consecutive rows which share an offset share a number.

    What neighbours share because of their class, or of a column that the file is sorted by, does
    not count: fresh rows would have that in common with them too.
    """
    singles = np.arange(len(x))
    if len(x) < _FEWEST_ROWS:
        return singles
    z = _scaled(x, singles)
    classes = np.unique(labels, return_inverse=True)[1]
    strata, sorted_columns = _sorting(z, classes)
    keys, z = z[:, sorted_columns], np.delete(z, sorted_columns, axis=1)
    if sorted_columns and _are_sources(keys, z, classes):
        strata, sorted_columns = classes, []
    z, axes = _whitened(_less_means(z, strata))
    left = _less_trend(z, keys[:, 0], strata) if sorted_columns else z
    # A few runs differ in a few directions, which are lost among many columns.
    if _agreement(left @ axes) > _agreement(left):
        z, left = z @ axes, left @ axes
    products = left[1:] * left[:-1]
    if not _exceed_chance(products):
        return singles
    shared = products.mean(axis=0)
    # Columns differ in what they share only as far as that is more than sampling noise.
    trust = 1 - 1 / max(len(x) * shared.var(), 1)
    runs = likeliest_runs(z, shared.mean() + trust * (shared - shared.mean()))
    return singles if z.shape[1] <= _PATH_WIDTH and is_smooth(z, runs) else runs


def _equal_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct value, and each row's place among those."""
    keys = row_digests(np.ascontiguousarray(x).view(np.uint8))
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
    scaled = np.empty((len(rows), x.shape[1]), np.float32)
    width = 0
    for start in range(0, x.shape[1], _WIDTH):
        part = x[rows, start : start + _WIDTH].T.astype(float, order="C")
        part[~np.isfinite(part)] = 0
        wild = 1 + len(rows) // 200
        ends = np.sort(part)[:, [wild, -1 - wild, 1, -2]].T[..., None]
        low, high = np.where(ends[1] > ends[0], ends[:2], ends[2:])  # a rare category stays
        part = np.clip(part, low - (high - low) / 2, high + (high - low) / 2)[(high > low)[:, 0]]
        part -= part.mean(axis=1, keepdims=True)
        scaled[:, width : width + len(part)] = (part / part.std(axis=1, keepdims=True)).T
        width += len(part)
    return scaled[:, :width]


def _heaps(z: np.ndarray, nearest: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """Link copies that are so many that the gap lies beyond their lists of neighbours."""
    dense = np.flatnonzero(apart[:, -1] < 0.1**2 * z.var(axis=0).sum())
    links = nearest[dense, ::-4]
    heaps = components(len(z), np.repeat(dense, links.shape[1]), links.ravel())
    _, first, sizes = np.unique(heaps, return_index=True, return_counts=True)
    if not len(dense) or min(len(first), z.shape[1]) < 2:  # the search itself cuts one column
        return np.arange(len(z))
    spreads = np.bincount(heaps, np.sum(_less_means(z, heaps) ** 2, axis=1)) / sizes
    is_apart = spreads < 0.02**2 * nearest_rows(z[first], 1, seeds=3)[1][:, 0]
    return np.where(is_apart[heaps], first[heaps], np.arange(len(z)))


def _narrow(z: np.ndarray) -> np.ndarray:
    """Return at most `_WIDTH` columns, in which distances keep about their proportions."""
    if z.shape[1] > _WIDTH:
        z = z @ np.random.default_rng(0).standard_normal((z.shape[1], _WIDTH), np.float32)
    return z.astype(float)


def _sorting(z: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return the classes, split by the categories that the file is sorted by, and all its keys."""
    keys: list[int] = []
    for _ in range(_MOST_KEYS):
        order = np.argsort(strata, kind="stable")
        same = np.diff(strata[order]) == 0
        before, after = order[:-1][same], order[1:][same]
        new, slow = [], []
        for start in range(0, z.shape[1], _WIDTH):
            part = z[:, start : start + _WIDTH]
            steps = part[after] - part[before]
            fewer, more = np.sort([np.sum(steps > 0, axis=0), np.sum(steps < 0, axis=0)], axis=0)
            # A wild cell, or two sorted files in one, makes a few steps the wrong way.
            new += list(start + np.flatnonzero((more > 0) & (fewer <= more // 30)))
            slow += list(start + np.flatnonzero((more > 0) & (more < len(z) / 30)))
        # A few categories that come in stretches, such as sites, are as good as sorted.
        if slow and len(_equal_rows(z[:, slow[:_WIDTH]][:: 1 + len(z) // 2000])[0]) <= _FEW_LEVELS:
            new += slow
        new = [column for column in new if column not in keys]
        if not new:
            break
        for column in new:
            values, ids = np.unique(z[:, column], return_inverse=True)
            if len(values) <= _FEW_LEVELS:
                strata = np.unique(strata * len(values) + ids, return_inverse=True)[1]
            keys.insert(len(keys) if len(values) <= _FEW_LEVELS else 0, int(column))
    return strata, keys


def _are_sources(keys: np.ndarray, z: np.ndarray, classes: np.ndarray) -> bool:
    """Say whether the keys name sources, such as subjects, that each shift most columns.

    An ordinary category moves a few columns, or many in one direction.
    """
    keys = keys[:, [len(np.unique(key)) <= len(z) / 10 for key in keys.T]]
    cells = _equal_rows(np.column_stack([classes, keys]))[1]
    chance = (cells.max() - classes.max()) / (len(z) - cells.max())
    z = z[:, :: 1 + z.shape[1] // _WIDTH]
    z = z[:, _less_means(z, cells).std(axis=0) > 1e-3]
    if not chance or not z.size:
        return False
    inside = _less_means(z, cells)
    offsets = _less_means(z, classes) - inside
    main = np.linalg.eigh(offsets.T @ offsets)[1][:, -1:]
    offsets -= offsets @ main @ main.T
    is_shifted = offsets.var(axis=0) > (0.05 + 2 * chance) * inside.var(axis=0)
    return bool(is_shifted.sum() > max(2, len(is_shifted) / 3))


def _agreement(z: np.ndarray) -> float:
    """Return a sum that is large if neighbours agree, and larger if that is in few columns."""
    return float(np.sum(np.mean(z[1:] * z[:-1], axis=0).clip(0) ** 2))


def _less_trend(z: np.ndarray, key: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Take away a smooth function of the key, and a slope of each stratum's own."""
    rank = scipy.stats.rankdata(key) / len(key)
    curves = _less_means(np.column_stack([key, rank, rank**2, rank**3]), strata)
    z = z - curves @ np.linalg.lstsq(curves, z, rcond=1e-6)[0]
    line = curves[:, :1]
    squares, products = (x - _less_means(x, strata) for x in (line**2, line * z))
    return z - line * products / (squares + 1e-9)


def _exceed_chance(products: np.ndarray) -> bool:
    """Say whether neighbours agree more than shuffled rows would, in all columns or in one."""
    if np.any(products.mean(axis=0) > max(0.6, 3.8 / np.sqrt(len(products)))):
        return True  # the scores below are too cautious for a few dozen rows
    products = np.column_stack([products.sum(axis=1), products])
    scores = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-9)
    return bool(scores[0] > 4 or scores.max() > 5)


def _less_means(z: np.ndarray, strata: np.ndarray) -> np.ndarray:
    means = (sums_by(strata, z) / np.bincount(strata)[:, None]).astype(z.dtype)[strata]
    return np.subtract(z, means, out=means)


def _whitened(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return uncorrelated columns of variance 1 near the given ones, and their main directions."""
    width = min(_WIDTH, len(z) // 4)
    if z.shape[1] > width:
        axes = np.random.default_rng(0).standard_normal((z.shape[1], width), np.float32)
        for _ in range(2):
            axes = np.linalg.qr(z.T @ (z @ axes))[0]
        z = z @ axes
    z = z[:, z.std(axis=0) > 1e-3].astype(float)
    z /= z.std(axis=0)
    z = z[:, np.mean(np.square(z**2), axis=0) < 20]  # a column of rare spikes is flat in stretches
    variances, axes = np.linalg.eigh(z.T @ z / len(z))
    z = z @ (axes / np.sqrt(variances + 0.05) @ axes.T)  # rounding errors stay small
    # Rows count alike, or a stretch of short ones would pass for a run.
    z /= np.sqrt(4 + np.sum(z**2, axis=1, keepdims=True))
    z -= z.mean(axis=0)
    z /= z.std(axis=0)
    spread = (z @ axes).std(axis=0)
    return z, axes[:, spread > 0.5] / spread[spread > 0.5]
