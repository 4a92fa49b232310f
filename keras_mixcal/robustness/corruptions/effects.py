"""The 15 corruptions, each on float32 `(rows, height, width, channels)` from 0 to 1.

Each takes the images, a NumPy generator and its strengths. Lengths are in pixels. The caller clips.
"""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from keras_mixcal.robustness.corruptions import filters


def gaussian_noise(x: np.ndarray, rng: Generator, deviation: float) -> np.ndarray:
    return x + deviation * rng.standard_normal(x.shape, np.float32)


def shot_noise(x: np.ndarray, rng: Generator, one_photon: float) -> np.ndarray:
    return rng.poisson(x / one_photon) * one_photon


def impulse_noise(x: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    draw = rng.random(x.shape, np.float32)
    return np.where(draw < share, draw < share / 2, x)


def defocus_blur(x: np.ndarray, rng: Generator, radius: float, softness: float) -> np.ndarray:
    reach = int(np.ceil(radius + 3 * softness))
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (down**2 + right**2 <= radius**2).astype(np.float32)
    return filters.convolved(x, ndimage.gaussian_filter(disc, softness)[None])


def glass_blur(
    x: np.ndarray, rng: Generator, softness: float, reach: float, rounds: float
) -> np.ndarray:
    rows, down, right = np.ix_(*map(np.arange, x.shape[:3]))
    x = filters.blurred(x, softness)
    for _ in range(round(rounds)):
        steps = rng.uniform(-reach, reach, (2, *x.shape[:3])).round().astype(int)
        from_row = np.clip(down + steps[0], 0, x.shape[1] - 1)
        from_column = np.clip(right + steps[1], 0, x.shape[2] - 1)
        x = x[rows, from_row, from_column]
    return filters.blurred(x, softness)


def motion_blur(x: np.ndarray, rng: Generator, length: float) -> np.ndarray:
    return filters.convolved(x, filters.streak_kernels(length, rng.uniform(-45, 45, len(x))))


def zoom_blur(x: np.ndarray, rng: Generator, most: float) -> np.ndarray:
    factors = np.linspace(1, most, 12)
    return (x + sum(filters.zoomed(x, factor) for factor in factors)) / (len(factors) + 1)


def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    deviation: float,
    threshold: float,
    kept: float,
    flake: float,
    length: float,
) -> np.ndarray:
    flakes = rng.normal(mean, deviation, (*x.shape[:3], 1)).astype(np.float32)
    flakes = filters.zoomed(flakes, flake)
    flakes = np.where(flakes < threshold, 0, flakes).clip(0, 1)
    flakes = filters.convolved(
        flakes, filters.streak_kernels(length, rng.uniform(-135, -45, len(x)))
    )
    whitened = np.maximum(x, 1.5 * x.mean(axis=3, keepdims=True) + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(x: np.ndarray, rng: Generator, kept: float, added: float) -> np.ndarray:
    tint = np.array([0.86, 0.95, 1.0], np.float32) if x.shape[3] == 3 else 0.93
    return kept * x + added * tint * filters.ice(rng, x.shape[:3])[..., None]


def fog(x: np.ndarray, rng: Generator, amount: float, smoothness: float) -> np.ndarray:
    clouds = filters.clouds(rng, x.shape[:3], exponent=1 + 2 * np.log2(smoothness))
    brightest = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + amount * clouds[..., None]) * brightest / (brightest + amount)


def brightness(x: np.ndarray, rng: Generator, added: float) -> np.ndarray:
    """Raises the V of HSV, so hue and saturation stay."""
    value = x.max(axis=3, keepdims=True)
    colour = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return colour * np.minimum(value + added, 1)


def contrast(x: np.ndarray, rng: Generator, kept: float) -> np.ndarray:
    means = x.mean(axis=(1, 2), keepdims=True)
    return means + kept * (x - means)


def elastic_transform(x: np.ndarray, rng: Generator, shift: float, smoothness: float) -> np.ndarray:
    noise = rng.standard_normal((*x.shape[:3], 2), np.float32)
    field = ndimage.gaussian_filter(noise, smoothness, mode="wrap", axes=(1, 2))
    field *= shift / np.sqrt(np.square(field).mean(axis=(1, 2), keepdims=True))
    places = np.indices(x.shape[:3]).astype(np.float64)
    places[1:] += np.moveaxis(field, 3, 0)
    planes = np.moveaxis(x, 3, 0)
    return np.stack([ndimage.map_coordinates(p, places, None, 1, "reflect") for p in planes], 3)


def pixelate(x: np.ndarray, rng: Generator, scale: float) -> np.ndarray:
    coarse = filters.resized(x, [max(int(side * scale), 1) for side in x.shape[1:3]])
    return filters.resized(coarse, x.shape[1:3])


def jpeg_compression(x: np.ndarray, rng: Generator, quality: float) -> np.ndarray:
    def compressed(pixels: np.ndarray) -> np.ndarray:
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "jpeg", quality=round(quality))
        return np.asarray(Image.open(content))

    pixels = (255 * x).round().astype(np.uint8)
    if x.shape[3] == 3:
        return np.stack([*map(compressed, pixels)]) / np.float32(255)
    planes = [np.stack([*map(compressed, plane)]) for plane in np.moveaxis(pixels, 3, 0)]
    return np.stack(planes, axis=3) / np.float32(255)
