"""Brings columns of any unit to one scale, which no stray value can take over."""

import keras
import numpy as np
from keras import layers

from keras_mixcal.models.backbone import standardiser

# The heads' settings suit this many features. Others are scaled to give a row the same length.
TUNED_WIDTH = 768
_BULK = 0.95  # the share of a column's distinct values that say how far it spreads
_REACH = 5  # how many times as far a value may lie, which for a normal column is ten deviations
_CODES = 5  # so few distinct values, if they lie far out, are codes for gaps
_FAR = 30  # how many times as far out as is typical
_LEAK = 1e-12


def scaled_columns(x: np.ndarray, width: int) -> tuple[np.ndarray, keras.Model]:
    """Return standardised rows, as long as those of `width` columns, and the model that makes them.

    A value far beyond the others of its column, such as -9999 for a gap, is held at a bound. The
    columns are brought to that bound first, since `Normalization` ignores a deviation under 1e-7.
    """
    centre, reach = np.array([_centre_and_reach(column) for column in x.T], np.float32).T
    bounded = np.clip((x - centre) / reach, -1, 1)
    mean, variance = bounded.mean(axis=0, dtype=float), bounded.var(axis=0, dtype=float)
    variance = np.where(variance > 0, variance, 1) * x.shape[1] / width

    columns = keras.Input(x.shape[1:], name="unscaled")
    y = standardiser(centre, np.ones_like(centre), "centre")(columns)
    y = layers.Rescaling((1 / reach).tolist(), dtype="float32", name="to_bounds")(y)
    # Only an infinite value leaks past the bound, and so gets no confident answer.
    leak = layers.Rescaling(_LEAK, dtype="float32", name="leak")(y)
    y = layers.Activation("hard_tanh", dtype="float32", name="bound")(y)
    y = standardiser(mean, variance)(layers.Add(dtype="float32")([y, leak]))
    scaled = ((bounded - mean) / np.sqrt(variance)).astype(np.float32)
    return scaled, keras.Model(columns, y, name="scaling")


def _centre_and_reach(column: np.ndarray) -> tuple[float, float]:
    """A value weighs the root of its count, so that neither a rare nor a common code decides."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1:
        return values[0], 1.0
    weights = np.sqrt(counts)
    centre = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    deviations = np.abs(values - centre)[values != centre]
    weights = weights[values != centre]
    typical = np.quantile(deviations, 0.25, weights=weights, method="inverted_cdf")
    if (is_far := deviations > _FAR * typical).sum() <= _CODES:
        deviations = deviations[~is_far]
    return centre, float(
        np.clip(_REACH * np.quantile(deviations, _BULK, method="lower"), 1e-30, 1e30)
    )
