"""The inputs that an attack may choose from."""

import math
from dataclasses import dataclass

import numpy as np
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Tensor

_RANGE_SLACK = 1e-6  # of the range; a rescaling in float32 may overshoot by this much
_TINY = 1e-30

ValueRange = tuple[float, float]
Bounds = ValueRange | None  # None for inputs that have none


@dataclass(frozen=True)
class Ball:
    """All points within `eps` of each row of `centre`, and inside the value range."""

    centre: Tensor
    eps: Tensor
    norm: str
    value_range: Bounds

    def project(self, point: Tensor) -> Tensor:
        """Bring a point back into the ball."""
        offset = point - self.centre
        if self.norm == "linf":
            offset = ops.minimum(ops.maximum(offset, -self.eps), self.eps)
        else:
            offset = offset * ops.minimum(self.eps / _length(offset), 1.0)
        point = self.centre + offset
        return point if self.value_range is None else ops.clip(point, *self.value_range)

    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the step of length 1 that gains most along a gradient."""
        if self.norm == "linf":
            return ops.sign(gradient)
        # The squares of a nearly saturated model's gradient would round to zero.
        largest = ops.max(ops.abs(gradient), axis=_row_axes(gradient), keepdims=True)
        scaled = gradient / ops.maximum(largest, _TINY)
        return scaled / _length(scaled)


def select_rows(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Take each row from `chosen` where its `(rows,)` condition holds."""
    return ops.where(by_row(condition, chosen), chosen, otherwise)


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """Give `(rows,)` values the rank of `like`."""
    return ops.reshape(values, (-1,) + (1,) * (len(like.shape) - 1))


def any_in_row(flags: Tensor) -> Tensor:
    """Return `(rows,)`: whether any flag of the row is set."""
    return ops.any(flags, axis=_row_axes(flags))


def as_value_range(value_range: object) -> ValueRange:
    """Return two rising finite numbers, or raise."""
    try:
        low, high = map(float, value_range)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(
            "The value range must be the lowest and the highest value that an input can have, "
            f"such as (0, 255) or (0, 1). Received: value_range={value_range!r}"
        )
    return low, high


def require_inside(x: np.ndarray, value_range: Bounds) -> None:
    """Raise if data lies outside its stated range, where clipping alone would change it."""
    if value_range is None:
        return
    low, high = value_range
    slack = _RANGE_SLACK * (high - low)
    if not low - slack <= x.min() <= x.max() <= high + slack:
        raise InputError(
            f"The inputs run from {x.min():g} to {x.max():g}, outside the value range {low:g} to "
            f"{high:g}. Give the range in the units of the model's input."
        )


def nan_outside(x: Tensor, value_range: Bounds) -> Tensor:
    """Return NaN for each row outside the range, and else 0. Compiled code cannot raise."""
    if value_range is None:
        return 0.0
    low, high = value_range
    outside = ops.abs(x - ops.clip(x, low, high)) > _RANGE_SLACK * (high - low)
    return ops.where(any_in_row(outside), float("nan"), 0.0)


def _row_axes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(tensor.shape)))


def _length(tensor: Tensor) -> Tensor:
    squares = ops.sum(ops.square(tensor), axis=_row_axes(tensor), keepdims=True)
    return ops.sqrt(ops.maximum(squares, _TINY))
