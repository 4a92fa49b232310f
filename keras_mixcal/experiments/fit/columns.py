"""Brings columns of any unit to one scale, which no stray value can take over."""

import keras
import numpy as np
from keras import layers

_BULK = 0.95  # the share of a column's distinct values that say how far it spreads
_REACH = 5  # how many times as far a value may lie, which for a normal column is ten deviations


def scaled_columns(x: np.ndarray, width: int) -> tuple[np.ndarray, list[keras.Layer]]:
    """Return standardised rows, as long as those of `width` columns, and the layers that make them.

    A value far beyond the others of its column, such as -9999 for a gap, is held at a bound. The
    columns are brought to that bound first, since `Normalization` ignores a deviation under 1e-7.
    """
    centre = np.median(x, axis=0).astype(np.float32)
    scale = 1 / np.array([_reach(column) for column in (x - centre).T], np.float32)
    bounded = np.clip((x - centre) * scale, -1, 1)
    mean, variance = bounded.mean(axis=0, dtype=float), bounded.var(axis=0, dtype=float)
    variance = np.where(variance > 0, variance, 1) * x.shape[1] / width
    steps = [
        layers.Normalization(
            mean=centre.tolist(), variance=[1.0] * len(centre), dtype="float32", name="centre"
        ),
        layers.Rescaling(scale.tolist(), dtype="float32", name="to_bounds"),
        layers.Activation("hard_tanh", dtype="float32", name="bound"),
        layers.Normalization(
            mean=mean.tolist(), variance=variance.tolist(), dtype="float32", name="standardise"
        ),
    ]
    return ((bounded - mean) / np.sqrt(variance)).astype(np.float32), steps


def _reach(deviations: np.ndarray) -> float:
    """Each value counts once, so that a code for gaps is one stray value however often it comes."""
    distinct = np.unique(np.abs(deviations[deviations != 0]))
    if not len(distinct):
        return 1.0
    return float(np.clip(_REACH * np.quantile(distinct, _BULK, method="lower"), 1e-30, 1e30))
