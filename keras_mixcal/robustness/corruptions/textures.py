"""Random weather, as `(rows, height, width)` from 0 to 1."""

import numpy as np
from scipy import fft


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
