"""The 15 corruptions, and how strong each is by severity and image size.

A blur of three pixels is slight at 224 pixels and ruinous at 32. So each strength is given for both
sizes, and follows the logarithm of the shorter side between them. Smaller images take those of 32.
Above 224, lengths grow in proportion and the rest stays. Apart from the elastic transform, the
figures follow those of CIFAR-10-C and ImageNet-C (Hendrycks and Dietterich, ICLR 2019).
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import fft, ndimage, signal

from keras_mixcal.calibration.inputs import require_count, require_finite
from keras_mixcal.data.images.cifar_c import KINDS, SEVERITIES
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.robustness.attacks.ball import ValueRange, as_value_range, require_inside

SMALL, LARGE = 32, 224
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
    effect = getattr(Effects(rng, severity, min(x.shape[1:3])), kind)
    result = np.empty_like(x)
    step = max(_PIXELS_AT_ONCE // (x.shape[1] * x.shape[2]), 1)
    for start in range(0, len(x), step):
        part = x[start : start + step]
        unit = ((part.astype(np.float32) - low) / (high - low)).clip(0, 1)
        changed = effect(unit.reshape(*part.shape[:3], -1)).clip(0, 1)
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


@dataclass(frozen=True)
class Effects:
    """Each kind is a method, on float32 `(rows, height, width, channels)` from 0 to 1.

    The caller clips the result.

    Examples:
        >>> [Effects(None, 1, side).length([1], [3]) for side in (32, 448)]
        [1.0, 6.0]
    """

    rng: np.random.Generator
    severity: int
    shorter_side: int

    def strength(self, small: Sequence[float], large: Sequence[float]) -> float:
        """Return a strength, given its value for each severity at 32 and at 224 pixels."""
        way = min(max(math.log(self.shorter_side / SMALL) / math.log(LARGE / SMALL), 0.0), 1.0)
        return small[self.severity - 1] ** (1 - way) * large[self.severity - 1] ** way

    def length(self, small: Sequence[float], large: Sequence[float]) -> float:
        """Return a `strength` that is in pixels."""
        return self.strength(small, large) * max(self.shorter_side / LARGE, 1)

    def gaussian_noise(self, x: np.ndarray) -> np.ndarray:
        deviation = self.strength((0.04, 0.06, 0.08, 0.09, 0.1), (0.08, 0.12, 0.18, 0.26, 0.38))
        return x + deviation * self.rng.standard_normal(x.shape, np.float32)

    def shot_noise(self, x: np.ndarray) -> np.ndarray:
        small, large = (500, 250, 100, 75, 50), (60, 25, 12, 5, 3)  # the photons of white
        one_photon = self.strength([1 / n for n in small], [1 / n for n in large])
        return self.rng.poisson(x / one_photon) * one_photon

    def impulse_noise(self, x: np.ndarray) -> np.ndarray:
        share = self.strength((0.01, 0.02, 0.03, 0.05, 0.07), (0.03, 0.06, 0.09, 0.17, 0.27))
        draw = self.rng.random(x.shape, np.float32)
        return np.where(draw < share, draw < share / 2, x)

    def defocus_blur(self, x: np.ndarray) -> np.ndarray:
        radius = self.length((0.3, 0.4, 0.5, 1, 1.5), (3, 4, 6, 8, 10))
        softness = self.length((0.4, 0.5, 0.6, 0.2, 0.1), (0.1, 0.5, 0.5, 0.5, 0.5))
        reach = math.ceil(radius + 3 * softness)
        down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
        disc = (down**2 + right**2 <= radius**2).astype(np.float32)
        return _convolved(x, ndimage.gaussian_filter(disc, softness)[None])

    def glass_blur(self, x: np.ndarray) -> np.ndarray:
        softness = self.length((0.05, 0.25, 0.4, 0.25, 0.4), (0.7, 0.9, 1, 1.1, 1.5))
        reach = self.length((1, 1, 1, 1, 1), (1, 2, 2, 3, 4))
        rounds = self.strength((1, 1, 1, 2, 2), (2, 1, 3, 2, 2))
        rows, down, right = np.ix_(*map(np.arange, x.shape[:3]))
        x = ndimage.gaussian_filter(x, softness, mode="nearest", axes=(1, 2))
        for _ in range(round(rounds)):
            steps = self.rng.uniform(-reach, reach, (2, *x.shape[:3])).round().astype(int)
            from_row = np.clip(down + steps[0], 0, x.shape[1] - 1)
            from_column = np.clip(right + steps[1], 0, x.shape[2] - 1)
            x = x[rows, from_row, from_column]
        return ndimage.gaussian_filter(x, softness, mode="nearest", axes=(1, 2))

    def motion_blur(self, x: np.ndarray) -> np.ndarray:
        length = self.length((1, 1.5, 2, 2.25, 2.5), (3, 5, 8, 12, 15))
        return _streaked(x, length, self.rng.uniform(-45, 45, len(x)))

    def zoom_blur(self, x: np.ndarray) -> np.ndarray:
        most = self.strength((1.05, 1.1, 1.15, 1.2, 1.25), (1.1, 1.15, 1.2, 1.25, 1.3))
        factors = np.linspace(1, most, 12)
        return (x + sum(_zoomed(x, factor) for factor in factors)) / (len(factors) + 1)

    def snow(self, x: np.ndarray) -> np.ndarray:
        mean = self.strength((0.1, 0.1, 0.15, 0.25, 0.3), (0.1, 0.2, 0.55, 0.55, 0.55))
        deviation = self.strength((0.2, 0.2, 0.3, 0.3, 0.3), (0.3, 0.3, 0.3, 0.3, 0.3))
        threshold = self.strength((0.6, 0.5, 0.55, 0.6, 0.65), (0.5, 0.5, 0.9, 0.85, 0.85))
        kept = self.strength((0.95, 0.9, 0.9, 0.85, 0.8), (0.8, 0.7, 0.7, 0.65, 0.55))
        flake = self.length((1, 1, 1.75, 2.25, 1.25), (3, 2, 4, 4.5, 2.5))
        length = self.length((3, 4, 4, 6, 12), (4, 4, 8, 8, 12))
        flakes = self.rng.normal(mean, deviation, (*x.shape[:3], 1)).astype(np.float32)
        flakes = _zoomed(flakes, flake)
        flakes = np.where(flakes < threshold, 0, flakes).clip(0, 1)
        flakes = _streaked(flakes, length, self.rng.uniform(-135, -45, len(x)))
        whitened = np.maximum(x, 1.5 * x.mean(axis=3, keepdims=True) + 0.5)
        return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]

    def frost(self, x: np.ndarray) -> np.ndarray:
        """Adds bright branching veins on a patchy film. A vein is a contour of rough noise."""
        kept = self.strength((1, 1, 0.9, 0.85, 0.75), (1, 0.8, 0.7, 0.65, 0.6))
        added = self.strength((0.2, 0.3, 0.4, 0.4, 0.45), (0.4, 0.6, 0.7, 0.7, 0.75))
        rough = _clouds(self.rng, x.shape[:3], exponent=1.3)
        from_contour = np.abs(rough - rough.mean(axis=(1, 2), keepdims=True))
        veins = np.exp(-2.5 * from_contour / rough.std(axis=(1, 2), keepdims=True))
        film = _clouds(self.rng, x.shape[:3], exponent=2.0)
        ice = (0.25 + 0.4 * film + 0.5 * veins * film).clip(0, 1)
        tint = np.array([0.86, 0.95, 1.0], np.float32) if x.shape[3] == 3 else 0.93
        return kept * x + added * tint * ice[..., None]

    def fog(self, x: np.ndarray) -> np.ndarray:
        amount = self.strength((0.2, 0.5, 0.75, 1, 1.5), (1.5, 2, 2.5, 2.5, 3))
        smoothness = self.strength((3, 3, 2.5, 2, 1.75), (2, 2, 1.7, 1.5, 1.4))
        clouds = _clouds(self.rng, x.shape[:3], exponent=1 + 2 * np.log2(smoothness))
        brightest = x.max(axis=(1, 2, 3), keepdims=True)
        return (x + amount * clouds[..., None]) * brightest / (brightest + amount)

    def brightness(self, x: np.ndarray) -> np.ndarray:
        """Raises the V of HSV, so hue and saturation stay."""
        added = self.strength((0.05, 0.1, 0.15, 0.2, 0.3), (0.1, 0.2, 0.3, 0.4, 0.5))
        value = x.max(axis=3, keepdims=True)
        colour = np.divide(x, value, out=np.ones_like(x), where=value > 0)
        return colour * np.minimum(value + added, 1)

    def contrast(self, x: np.ndarray) -> np.ndarray:
        kept = self.strength((0.75, 0.5, 0.4, 0.3, 0.15), (0.4, 0.3, 0.2, 0.1, 0.05))
        means = x.mean(axis=(1, 2), keepdims=True)
        return means + kept * (x - means)

    def elastic_transform(self, x: np.ndarray) -> np.ndarray:
        shift = self.length((0.4, 0.55, 0.7, 0.85, 1), (1, 1.3, 1.7, 2, 2.4))
        smoothness = self.length((3, 2.5, 2, 1.6, 1.3), (2.2, 2.2, 2.2, 2.2, 2.2))
        noise = self.rng.standard_normal((*x.shape[:3], 2), np.float32)
        field = ndimage.gaussian_filter(noise, smoothness, mode="wrap", axes=(1, 2))
        field *= shift / np.sqrt(np.square(field).mean(axis=(1, 2), keepdims=True))
        places = np.indices(x.shape[:3]).astype(np.float64)
        places[1:] += np.moveaxis(field, 3, 0)
        planes = np.moveaxis(x, 3, 0)
        return np.stack([ndimage.map_coordinates(p, places, None, 1, "reflect") for p in planes], 3)

    def pixelate(self, x: np.ndarray) -> np.ndarray:
        scale = self.strength((0.95, 0.9, 0.85, 0.75, 0.65), (0.6, 0.5, 0.4, 0.3, 0.25))
        coarse = _resized(x, [max(int(side * scale), 1) for side in x.shape[1:3]])
        return _resized(coarse, x.shape[1:3])

    def jpeg_compression(self, x: np.ndarray) -> np.ndarray:
        quality = round(self.strength((80, 65, 58, 50, 40), (25, 18, 15, 10, 7)))

        def compressed(pixels: np.ndarray) -> np.ndarray:
            content = io.BytesIO()
            Image.fromarray(pixels).save(content, "jpeg", quality=quality)
            return np.asarray(Image.open(content))

        pixels = (255 * x).round().astype(np.uint8)
        if x.shape[3] == 3:
            return np.stack([*map(compressed, pixels)]) / np.float32(255)
        planes = [np.stack([*map(compressed, plane)]) for plane in np.moveaxis(pixels, 3, 0)]
        return np.stack(planes, axis=3) / np.float32(255)


def _convolved(x: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Average over square kernels of odd side: one for all images, or one for each."""
    reach = kernels.shape[1] // 2
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
    weights = (kernels / kernels.sum(axis=(1, 2), keepdims=True)).astype(x.dtype)
    return np.asarray(signal.fftconvolve(padded, weights[..., None], "valid", axes=(1, 2)))


def _streaked(x: np.ndarray, length: float, degrees: np.ndarray) -> np.ndarray:
    """Smear each image at its own angle, along a line that fades as a Gaussian of `length`."""
    reach = int(np.ceil(3 * length))
    along = np.arange(reach + 1)
    angles = np.radians(degrees)[:, None]
    down, right = (reach + (along * f(angles)).round().astype(int) for f in (np.sin, np.cos))
    kernels = np.zeros((len(degrees), 2 * reach + 1, 2 * reach + 1), np.float32)
    rows = np.arange(len(degrees))[:, None]
    np.add.at(kernels, (rows, down, right), np.exp(-0.5 * (along / length) ** 2))
    return _convolved(x, kernels)


def _zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge the middle of each image to the whole."""
    return _resized(x, x.shape[1:3], Image.Resampling.BILINEAR, 1 / factor)


def _resized(
    x: np.ndarray, size: Sequence[int], how: int = Image.Resampling.BOX, middle: float = 1.0
) -> np.ndarray:
    """Resize the `middle` share of each side, by default by averaging boxes."""
    # Pillow resizes one image at a time. Resizing an identity matrix gives its weights for all.
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        box = (old * (1 - middle) / 2, 0, old * (1 + middle) / 2, old)
        weights = Image.fromarray(np.eye(old, dtype=np.float32)).resize((new, old), how, box)
        x = np.moveaxis(np.tensordot(x, np.asarray(weights), (axis, 0)), -1, axis)
    return x


def _clouds(rng: np.random.Generator, shape: tuple[int, ...], exponent: float) -> np.ndarray:
    """Return fractal noise, whose amplitude falls with frequency to the power of `exponent`."""
    side = max(shape[1:])
    frequency = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)) * side
    frequency[0, 0] = np.inf
    spectrum = fft.rfft2(rng.standard_normal((shape[0], side, side), np.float32))
    field = fft.irfft2(spectrum / frequency**exponent, (side, side))[:, : shape[1], : shape[2]]
    field -= field.min(axis=(1, 2), keepdims=True)
    return np.asarray(field / field.max(axis=(1, 2), keepdims=True), np.float32)
