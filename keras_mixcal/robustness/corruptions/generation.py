"""Corrupts any images."""

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import require_count, require_finite
from keras_mixcal.data.images.cifar_c import KINDS, SEVERITIES
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.robustness.attacks.ball import ValueRange, as_value_range, require_inside
from keras_mixcal.robustness.corruptions import effects
from keras_mixcal.robustness.corruptions.strengths import strengths

_SMALLEST_SIDE = 4
_MOST_CHANNELS = 4
_PIXELS_AT_ONCE = 2**18


def corrupt(
    images: ArrayLike, kind: str, severity: int, *, value_range: ValueRange, seed: int = 0
) -> np.ndarray:
    """Return corrupted copies of images, with their shape, dtype and value range.

    The strength suits the size of the images. The result resembles CIFAR-10-C or ImageNet-C, but is
    neither: do not compare figures on it with published ones.

    Args:
        images: `(rows, height, width)` or `(rows, height, width, channels)`, not standardised.
        kind: One of `CORRUPTIONS`.
        severity: From 1 to 5.
        value_range: The values of black and white, such as (0, 255).
        seed: The same images and seed give the same result.

    Examples:
        >>> grey = np.full((1, 8, 8), 100, "uint8")
        >>> int(corrupt(grey, "brightness", 4, value_range=(0, 255))[0, 0, 0])
        151
    """
    require_known(kind, severity)
    require_count(seed, "seed", lowest=0)
    x = as_images(images, value_range)
    low, high = as_value_range(value_range)
    rng = np.random.default_rng([seed, KINDS.index(kind), severity])
    effect = getattr(effects, kind)
    arguments = strengths(kind, severity, min(x.shape[1:3]))
    result = np.empty_like(x)
    step = max(_PIXELS_AT_ONCE // (x.shape[1] * x.shape[2]), 1)
    for start in range(0, len(x), step):
        part = x[start : start + step]
        unit = ((part.astype(np.float32) - low) / (high - low)).clip(0, 1)
        changed = effect(unit.reshape(*part.shape[:3], -1), rng, **arguments).clip(0, 1)
        values = low + (high - low) * changed.reshape(part.shape)
        result[start : start + step] = values if x.dtype.kind == "f" else values.round()
    return result


def require_known(kind: str, severity: int) -> None:
    """Raise unless the kind and the severity are standard ones."""
    require_among(kind, KINDS, "corruption")
    if not isinstance(severity, int | np.integer) or severity not in SEVERITIES:
        raise InputError(f"A severity is 1, 2, 3, 4 or 5. Received: {severity!r}")


def as_images(images: ArrayLike, value_range: ValueRange) -> np.ndarray:
    """Return an array that can be corrupted, or raise."""
    x = np.asarray(images)
    bounds = low, high = as_value_range(value_range)
    is_shaped = x.ndim == 3 or (x.ndim == 4 and x.shape[3] <= _MOST_CHANNELS)
    is_large_enough = is_shaped and x.size > 0 and min(x.shape[1:3]) >= _SMALLEST_SIDE
    if x.dtype.kind not in "iuf" or not is_large_enough:
        raise InputError(
            "Corruptions need images, (rows, height, width) or with up to four channels last, and "
            f"at least {_SMALLEST_SIDE} pixels a side. Received: {x.dtype}, {x.shape}"
        )
    if x.dtype.kind != "f" and (low < np.iinfo(x.dtype).min or high > np.iinfo(x.dtype).max):
        raise InputError(f"{x.dtype} images cannot hold the value range {bounds}. Narrow it.")
    require_finite(x, "images")
    require_inside(x, bounds)
    return x
