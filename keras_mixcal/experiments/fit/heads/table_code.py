"""The sets of features of a table, each of which is learned from a fold's own rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from keras_mixcal.data.column_code import Code, learned_code
from keras_mixcal.data.column_rules import NUMBER, WORD
from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH
from keras_mixcal.experiments.fit.heads.projections import (
    FEWEST_TO_SCREEN,
    FindProjection,
    Projection,
    telling_columns,
)
from keras_mixcal.models.columns import coded
from keras_mixcal.tensor_types import Tensor

_FEWEST_UNITS, _MOST_UNITS = 256, 1024
_MOST_VALUES = 40_000_000  # of the code of all rows, which each thread holds a few times
_FLAG_VARIANCE = 0.25


@dataclass(frozen=True, kw_only=True)
class CodedRows(Projection):
    """Takes rows to their `code`, less its `centre` and times `factors`, and projects that."""

    code: Code
    centre: np.ndarray
    factors: np.ndarray

    def of_rows(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        units = self.code(x[rows])
        units -= self.centre
        units *= self.factors
        return units if self.kernel is None else units @ self.kernel

    def applied_to(self, x: Tensor) -> Tensor:
        offsets = -self.centre * self.factors
        scaling = keras.layers.Rescaling(self.factors.tolist(), offsets.tolist(), dtype="float32")
        return super().applied_to(scaling(coded(x, self.code)))


def sets_of_a_table(roles: Sequence[str]) -> dict[str, FindProjection]:
    """Return the sets that suit values of these roles. The last has all that is known of them."""
    sets: dict[str, FindProjection] = {}
    if roles.count(NUMBER) + roles.count(WORD) >= FEWEST_TO_SCREEN:
        sets["telling"] = functools.partial(_telling, roles)
    if NUMBER in roles and WORD not in roles:  # among many words it would differ too little
        sets["straight"] = functools.partial(_coded, roles, False)
    return {**sets, "coded": functools.partial(_coded, roles, True)}


def _coded(
    roles: Sequence[str], is_curved: bool, x: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> CodedRows:
    width = _FEWEST_UNITS
    if is_curved:
        width = int(np.clip(_MOST_VALUES // len(x), _FEWEST_UNITS, _MOST_UNITS))
    learned = x[rows]
    code = learned_code(learned, roles, width, is_curved)
    units = code(learned)
    centre = units.mean(axis=0, dtype=float).astype(np.float32)
    units -= centre
    variances = np.einsum("rc,rc->c", units, units) / len(units)
    # A number counts at least as much as an even truth value. A rare category counts little.
    of_sources = np.bincount(code.sources, variances)[code.sources]
    is_faint = (code.falls == 0) & (of_sources < _FLAG_VARIANCE)
    squares = np.where(is_faint, _FLAG_VARIANCE / np.maximum(of_sources, 0.002), 1)
    squares *= TUNED_WIDTH / max(squares @ variances, 1e-3)
    return CodedRows(code=code, centre=centre, factors=np.sqrt(squares).astype(np.float32))


def _telling(
    roles: Sequence[str], x: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> CodedRows:
    every = _coded(roles, False, x, rows, labels)
    kernel = telling_columns(every.of_rows(x, rows), np.arange(len(rows)), labels).kernel
    return CodedRows(kernel, code=every.code, centre=every.centre, factors=every.factors)
