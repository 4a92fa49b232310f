"""What the effects are made of: blurs, resizing and random weather, on whole batches."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import fft, ndimage, signal


def blurred(x: np.ndarray, deviation: float) -> np.ndarray:
    """Apply a Gaussian blur."""
    return np.asarray(ndimage.gaussian_filter(x, deviation, mode="nearest", axes=(1, 2)))


def convolved(x: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Average over square kernels of odd side: one for all images, or one for each."""
    reach = kernels.shape[1] // 2
    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
    weights = (kernels / kernels.sum(axis=(1, 2), keepdims=True)).astype(x.dtype)
    return np.asarray(signal.fftconvolve(padded, weights[..., None], "valid", axes=(1, 2)))


def streak_kernels(length: float, degrees: np.ndarray) -> np.ndarray:
    """Return for each angle a line from the centre, which fades as a Gaussian of `length`."""
    reach = int(np.ceil(3 * length))
    along = np.arange(reach + 1)
    angles = np.radians(degrees)[:, None]
    down, right = (reach + (along * f(angles)).round().astype(int) for f in (np.sin, np.cos))
    kernels = np.zeros((len(degrees), 2 * reach + 1, 2 * reach + 1), np.float32)
    rows = np.arange(len(degrees))[:, None]
    np.add.at(kernels, (rows, down, right), np.exp(-0.5 * (along / length) ** 2))
    return kernels


def zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge the middle of each image to the whole."""
    return _resampled(x, x.shape[1:3], Image.Resampling.BILINEAR, 1 / factor)


def resized(x: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize by averaging boxes."""
    return _resampled(x, size, Image.Resampling.BOX, 1.0)


def _resampled(
    x: np.ndarray, size: Sequence[int], how: Image.Resampling, middle: float
) -> np.ndarray:
    """Pillow resizes one image at a time. Resizing an identity matrix gives its weights for all."""
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        box = (old * (1 - middle) / 2, 0, old * (1 + middle) / 2, old)
        weights = Image.fromarray(np.eye(old, dtype=np.float32)).resize((new, old), how, box)
        x = np.moveaxis(np.tensordot(x, np.asarray(weights), (axis, 0)), -1, axis)
    return x


def clouds(rng: np.random.Generator, shape: tuple[int, ...], exponent: float) -> np.ndarray:
    """Return fractal noise, whose amplitude falls with frequency to the power of `exponent`."""
    side = max(shape[1:])
    frequency = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)) * side
    frequency[0, 0] = np.inf
    spectrum = fft.rfft2(rng.standard_normal((shape[0], side, side), np.float32))
    field = fft.irfft2(spectrum / frequency**exponent, (side, side))[:, : shape[1], : shape[2]]
    field -= field.min(axis=(1, 2), keepdims=True)
    return np.asarray(field / field.max(axis=(1, 2), keepdims=True), np.float32)


def ice(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return bright branching veins on a patchy film. A vein is a contour of rough noise."""
    rough = clouds(rng, shape, exponent=1.3)
    from_contour = np.abs(rough - rough.mean(axis=(1, 2), keepdims=True))
    veins = np.exp(-2.5 * from_contour / rough.std(axis=(1, 2), keepdims=True))
    film = clouds(rng, shape, exponent=2.0)
    return np.asarray(0.25 + 0.4 * film + 0.5 * veins * film, np.float32).clip(0, 1)
