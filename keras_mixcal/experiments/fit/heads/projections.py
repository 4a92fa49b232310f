"""The linear maps that bring a set of features down to what a head can learn from quickly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH
from keras_mixcal.experiments.fit.heads.dense import Dense
from keras_mixcal.models.backbone import standardiser
from keras_mixcal.tensor_types import Tensor

_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 512, 768
_SAMPLED_ROWS = 2000
FEWEST_TO_SCREEN, _MOST_TELLING = 16, 256
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Projection:
    """Standardises as many of the first columns as the kernel has rows, and multiplies by it.

    Without a kernel it leaves the rows as they are.
    """

    kernel: np.ndarray | None = None
    mean: np.ndarray | None = None
    deviation: np.ndarray | None = None

    def of_rows(self, x: Any, rows: np.ndarray) -> np.ndarray:
        """Return the projection of some rows."""
        if self.kernel is None:
            return x[rows]
        parts = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = x[rows[start : start + _ROWS_AT_ONCE], : len(self.kernel)]
            if self.mean is not None:
                part = (part - self.mean) / self.deviation
            parts.append(part @ self.kernel)
        return np.concatenate(parts)

    def applied_to(self, x: Tensor) -> Tensor:
        """Return the same projection from new Keras layers."""
        if self.kernel is None:
            return x
        if len(self.kernel) < x.shape[1]:
            x = x[:, : len(self.kernel)]
        if self.mean is not None and self.deviation is not None:
            x = standardiser(self.mean, np.square(self.deviation), name=None)(x)
        return Dense(self.kernel, np.zeros(self.kernel.shape[1], np.float32)).applied_to(x)


# Finds a projection from all the features, the rows to learn from, and those rows' labels.
FindProjection = Callable[[Any, np.ndarray, np.ndarray], Projection]


def every_column(x: Any, rows: np.ndarray, labels: np.ndarray) -> Projection:
    """Leave the rows as they are."""
    return Projection()


def widest_directions(width: int, x: Any, rows: np.ndarray, labels: np.ndarray) -> Projection:
    """Keep the principal directions of the first `width` columns; more of them for more rows."""
    rng = np.random.default_rng(0)
    sample = x[np.sort(rng.permutation(rows)[:_SAMPLED_ROWS]), :width]
    mean = sample.mean(axis=0, dtype=float).astype(np.float32)
    sample -= mean
    deviation = np.sqrt(np.einsum("rc,rc->c", sample, sample) / len(sample))
    deviation = np.where(deviation > 1e-6 * np.maximum(np.abs(mean), 1), deviation, np.float32(1))
    sample /= deviation

    count = int(np.clip(len(rows) // 4, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
    is_wide = width > len(sample)
    squares, axes = np.linalg.eigh(sample @ sample.T if is_wide else sample.T @ sample)
    kept = np.flatnonzero(squares > 1e-5 * squares[-1])[-count:]
    if not len(kept):  # every row is the same
        return Projection(np.zeros((width, 1), np.float32))
    axes = sample.T @ (axes[:, kept] / np.sqrt(squares[kept])) if is_wide else axes[:, kept]
    # Adam overfits along narrow axes, and an axis can point at one row. Of this turned basis, only
    # the span depends on the rows.
    left, _, right = np.linalg.svd(axes.T @ (rng.random(axes.shape, np.float32) - 0.5))
    scale = float(np.sqrt(TUNED_WIDTH * len(sample) / squares[kept].sum()))
    return Projection(axes @ (scale * left @ right), mean, deviation)


def telling_columns(x: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> Projection:
    """Keep the standardised columns whose class means differ by more than noise.

    A column's weight is 1 − 2 / F, where F is that of an analysis of variance.
    """
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centred = x[rows]
    centred -= centred.mean(axis=0)
    total = np.einsum("rc,rc->c", centred, centred, dtype=float)
    between = (1 / counts) @ sums_by(classes, centred) ** 2
    noise = np.maximum(total - between, 0) / max(len(rows) - len(counts), 1)
    weights = 1 - 2 * noise * (len(counts) - 1) / np.maximum(between, 1e-30)
    weights[total < 1e-6 * total.max()] = 0
    kept = np.sort(np.argsort(-weights, kind="stable")[:_MOST_TELLING])
    kept = kept[weights[kept] > 0]
    kernel = np.zeros((x.shape[1], max(len(kept), 1)), np.float32)
    if len(kept):
        length = np.sqrt(weights[kept] ** 2 @ total[kept] / len(rows))
        kernel[kept, np.arange(len(kept))] = weights[kept] * TUNED_WIDTH**0.5 / max(length, 1e-6)
    return Projection(kernel)
