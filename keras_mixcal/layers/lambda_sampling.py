"""Draws mixing weights from Beta(α, α).

`keras.random.beta` does not compile under XLA on TensorFlow, and is wrong there for small α. These
samplers look uniform draws up in tables of quantiles, which costs the same for every α and margin.
"""

import functools

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_mixcal.calibration.inputs import require_below_one, require_positive
from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import MIN_GAP
from keras_mixcal.tensor_types import Tensor

QUANTILES = 4096
PAIR_QUANTILES = (256, 128)


class LambdaSampler:
    """Draws λ from Beta(α, α), folded to [0.5, 1] on request. At α = 0, λ is always 1."""

    def __init__(self, alpha: float, fold: bool) -> None:
        require_positive(alpha, "alpha", or_zero=True)
        self._quantiles = np.ones(QUANTILES + 1)
        if alpha > 0:
            levels = np.linspace(0.5 if fold else 0.0, 1.0, QUANTILES + 1)
            self._quantiles = special.betaincinv(alpha, alpha, levels).clip(levels[0], 1.0)

    def __call__(self, count: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        """Return `(count,)` float32 draws."""
        position = keras.random.uniform((count,), dtype="float32", seed=seed) * QUANTILES
        return _look_up(ops.convert_to_tensor(self._quantiles, "float32"), position)


class LambdaPairSampler:
    """Draws λ₁ in [0.5, 1] and λ₂ in [0, 0.5] from folded Beta(α, α), given λ₁ − λ₂ ≥ margin."""

    def __init__(self, alpha: float, margin: float) -> None:
        require_positive(alpha, "alpha", or_zero=True)
        require_below_one(margin, "margin")
        self._margin = max(margin, MIN_GAP)
        self._first, self._second = pair_quantiles(float(alpha), float(self._margin))

    def __call__(self, count: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
        """Return λ₁ and λ₂, each `(count,)` and float32."""
        rows, columns = PAIR_QUANTILES
        uniform = keras.random.uniform((2, count), dtype="float32", seed=seed)
        row = ops.clip(uniform[0] * rows - 0.5, 0, rows - 1)
        column = ops.clip(uniform[1] * columns - 0.5, 0, columns - 1)
        first = _look_up(ops.convert_to_tensor(self._first, "float32"), row)

        seconds = ops.convert_to_tensor(self._second.ravel(), "float32")
        upper_row = ops.minimum(ops.floor(row), rows - 2)
        upper = _look_up(seconds, upper_row * columns + column)
        lower = _look_up(seconds, (upper_row + 1) * columns + column)
        second = upper + (row - upper_row) * (lower - upper)
        # Pairs between valid pairs are valid; this only removes rounding.
        return first, ops.maximum(ops.minimum(second, first - self._margin), 0.0)


def folded_mean(alpha: float) -> float:
    """Return the mean of Beta(α, α) folded to [0.5, 1]."""
    require_positive(alpha, "alpha", or_zero=True)
    return float(1 - special.betainc(alpha + 1, alpha, 0.5)) if alpha else 1.0


@functools.lru_cache(maxsize=16)
def pair_quantiles(alpha: float, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles of λ₁, `(rows,)`, and of λ₂ given each of them, `(rows, columns)`."""
    rows, columns = PAIR_QUANTILES
    if alpha == 0:
        return np.ones(rows), np.zeros((rows, columns))

    def cdf(lam: np.ndarray) -> np.ndarray:
        return special.betainc(alpha, alpha, lam.clip(0, 0.5))

    # Beta(α, α) is symmetric, and its lower tail keeps its precision where the upper rounds to 1.
    edges = np.linspace(max(0.5, margin), 1, 2 * QUANTILES + 1)
    mass = -np.diff(cdf(1 - edges)) * cdf((edges[:-1] + edges[1:]) / 2 - margin)
    if not mass.sum() > 1e-280:
        raise InputError(
            "Next to no pair of λs is this far apart at this α. Lower one of the two. "
            f"Received: alpha={alpha}, margin={margin}"
        )
    first = np.interp(_midpoints(rows), np.append(0, np.cumsum(mass)) / mass.sum(), edges)
    levels = np.outer(cdf(first - margin), _midpoints(columns))
    return first, special.betaincinv(alpha, alpha, levels).clip(0, 0.5)


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _look_up(table: Tensor, position: Tensor) -> Tensor:
    """Read a table at fractional positions, linearly."""
    index = ops.minimum(ops.floor(position), table.shape[0] - 2)
    below = ops.take(table, ops.cast(index, "int32"), axis=0)
    above = ops.take(table, ops.cast(index, "int32") + 1, axis=0)
    return below + (position - index) * (above - below)
