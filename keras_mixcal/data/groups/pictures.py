"""Measures how far two small pictures differ, once their tone and their position are matched.

Values are shares of the range of the data set's pixels.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy

SMALLEST_ALIGNED = 16  # cells on a side
_NOISE = 0.012  # what saving again changes in a flat area
_BLUR = 0.08  # what it changes at an edge, as a share of the edge's height
_MOST_GAIN, _MOST_LIGHT = 1.6, 0.2
_LEAST_MOVE, _MOST_MOVE = 0.003, 0.5  # in half sides
_INNER = 0.8  # turning leaves empty corners beyond this share of the frame
# Blur, stride and steps of the search for a move, from coarse to fine.
_SEARCH = (2.0, 2, 4), (1.0, 2, 3), (0.7, 1, 2)


class Pictures(NamedTuple):
    """Brightness `(rows, height, width)` and a coarser tint `(rows, channels, height, width)`."""

    grey: np.ndarray
    tint: np.ndarray


class Comparison(NamedTuple):
    """What tells, for each pair, a copy from another picture."""

    misfit: np.ndarray  # the worst local difference, in units of what saving again changes
    scatter: np.ndarray  # the root mean square of the differences in brightness
    peak: np.ndarray  # the worst of those over the usual one at the edges
    busy: np.ndarray  # the share of the frame that is not flat
    detail: np.ndarray  # the share of the frame with corners or texture that both pictures show
    is_plausible: np.ndarray  # the light changed little, and an aligned picture did move


def compared(a: Pictures, b: Pictures, align: bool) -> Comparison:
    """Compare each picture of `a` with its partner in `b`, which `align` first lays over it."""
    first, second = a.grey, b.grey
    seen = np.ones(a.grey.shape, bool)
    tint, tint_seen = b.tint, np.ones(b.tint.shape, bool)
    if align:
        moves = _best_moves(first, second)
        second, seen = _moved(second, moves)
        planes = [_moved(plane, moves) for plane in tint.swapaxes(0, 1)]
        tint, tint_seen = (np.stack(by_plane, 1) for by_plane in zip(*planes, strict=True))
    if min(first.shape[1:]) >= SMALLEST_ALIGNED:
        first, second = blurred(first, 0.7), blurred(second, 0.7)
    left, gain, light, is_plausible = _less_tone(first, second, seen)
    if align:
        is_plausible &= np.abs(moves).max(axis=(1, 2)) > _LEAST_MOVE
    # More light cuts off highlights, in one channel after another, which no one curve follows.
    noise = _NOISE + np.minimum(light / 4, _NOISE)[:, None, None]
    edges = np.minimum(_contrast(first), _contrast(second)) * seen
    misfits = np.abs(left) * seen / (noise + _BLUR * edges)
    worst = misfits.max(axis=(1, 2))
    # JPEG keeps colour about half as well as brightness.
    tolerated = 2 * (noise[:, None] + _BLUR * np.minimum(_contrast(a.tint), _contrast(tint)))
    tinted = np.abs(tint - gain[:, None, None, None] * a.tint) * tint_seen / tolerated
    return Comparison(
        misfit=np.maximum(worst, tinted.max(axis=(1, 2, 3))),
        scatter=np.sqrt(_mean(left**2, seen)),
        peak=worst / (_mean(misfits, edges) + 2 * light + 1e-3),
        busy=_mean(edges > 2 * _NOISE, seen),
        detail=_mean(_has_shared_detail(first, left, seen), seen),
        is_plausible=is_plausible,
    )


def blurred(x: np.ndarray, width: float) -> np.ndarray:
    """Return the last two axes under a Gaussian blur."""
    return _blurring(x.shape[-2], width) @ x @ _blurring(x.shape[-1], width)


@functools.cache
def _blurring(size: int, width: float) -> np.ndarray:
    return scipy.ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), width)


def _mean(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sum(x * weights, axis=(1, 2)) / (weights.sum(axis=(1, 2)) + 1e-6)


def _has_shared_detail(picture: np.ndarray, left: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Straight edges and shading do not count, since different things of one make share them."""

    def slopes(x: np.ndarray) -> list[np.ndarray]:
        fine = x - blurred(x, 1.0)
        return [np.diff(fine, axis=axis, append=fine.take([-1], axis)) * seen for axis in (1, 2)]

    down, across = slopes(picture)
    a, b, c = (blurred(x, 0.8) for x in (down**2, across**2, down * across))
    weakest = (a + b) / 2 - np.sqrt((a - b) ** 2 / 4 + c**2)  # the smaller eigenvalue
    lost = blurred(np.square(slopes(left)).sum(axis=0), 0.8)
    return weakest > lost + 0.0005**2


def _best_moves(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the affine maps `(rows, 2, 3)` that lay `second` over `first` (Lucas and Kanade)."""
    rows = len(first)
    moves = np.zeros((rows, 2, 3), np.float32)
    for blur, stride, steps in _SEARCH:
        a, b = blurred(first, blur), blurred(second, blur)
        places = _places(*a.shape[1:])[:, ::stride, ::stride]
        slopes = [np.gradient(a, axis=axis) * (a.shape[axis] / 2) for axis in (1, 2)]
        moving = [slope[:, ::stride, ::stride] * place for slope in slopes for place in places]
        a = a[:, ::stride, ::stride]
        terms = np.stack([*moving, a, np.ones_like(a)], axis=1).reshape(rows, 8, -1)
        for _ in range(steps):
            moved, seen = _moved(b, moves, stride)
            step = _fitted(terms, (moved - a).reshape(rows, -1), seen.reshape(rows, -1), 1e-4)
            gain = np.clip(1 + step[:, 6, None, None], 0.5, 2)
            moves = np.clip(moves - step[:, :6].reshape(-1, 2, 3) / gain, -_MOST_MOVE, _MOST_MOVE)
    return moves


def _places(height: int, width: int) -> np.ndarray:
    """Return each cell's two coordinates, from -1 to 1, and a 1."""
    down, across = ((2 * np.arange(size) + 1) / size - 1 for size in (height, width))
    return np.array(np.broadcast_arrays(down[:, None], across, 1), np.float32)


def _moved(x: np.ndarray, moves: np.ndarray, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the pictures after their moves, and the cells that lie well inside both frames."""
    rows, height, width = x.shape
    places = _places(height, width)[:, ::stride, ::stride]
    to = places[:2] + (moves @ places.reshape(3, -1)).reshape(rows, 2, *places.shape[1:])
    seen = (np.abs(to) < _INNER).all(axis=1) & (np.abs(places[:2]) < _INNER).all(axis=0)
    down = (((to[:, 0] + 1) * height - 1) / 2).clip(0, height - 1.001)
    across = (((to[:, 1] + 1) * width - 1) / 2).clip(0, width - 1.001)
    top, left = np.floor(down), np.floor(across)
    corner = (top * width + left).astype(int) + height * width * np.arange(rows)[:, None, None]
    down, across = down - top, across - left
    upper = x.take(corner) * (1 - across) + x.take(corner + 1) * across
    lower = x.take(corner + width) * (1 - across) + x.take(corner + width + 1) * across
    return upper + down * (lower - upper), seen


def _less_tone(first: np.ndarray, second: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return what tone and focus leave unexplained, the gain, the light, and if both are mild."""
    both = np.reshape([first, second], (2, len(first), -1))
    seen = seen.reshape(len(first), -1)
    weights = seen / np.maximum(seen.sum(axis=1, keepdims=True, dtype=np.float32), 1)
    means = np.vecdot(both, weights)
    both -= means[..., None]
    spreads = np.sqrt(np.vecdot(both**2, weights))
    light = means[1] - means[0]
    gain = (spreads[1] + _NOISE) / (spreads[0] + _NOISE)
    # Highlights may be cut off in the brighter one, so the curve starts from the darker.
    darker = np.where(light[:, None] > 0, both[0], both[1])
    powers = [np.ones_like(darker), darker, 2 * darker**2, 4 * darker**2 * darker]
    # Resizing softens a picture, which takes away a share of its finest detail.
    sharpness = first + second - blurred(first + second, 0.7)
    terms = np.stack([*powers, 2 * sharpness.reshape(darker.shape)], axis=1)
    # The ridge keeps the curve from bending to explain one small object.
    curve = _fitted(terms, both[1] - both[0], seen, 3e-4 * seen.shape[1])
    left = both[1] - both[0] - (curve[:, None] @ terms)[:, 0]
    most_light = np.minimum(_MOST_LIGHT, _NOISE + 3 * spreads.max(axis=0))  # flat greys differ
    is_mild = (np.abs(np.log(gain)) < np.log(_MOST_GAIN)) & (np.abs(light) < most_light)
    return left.reshape(first.shape), gain, np.abs(light), is_mild


def _fitted(terms: np.ndarray, target: np.ndarray, seen: np.ndarray, ridge: float) -> np.ndarray:
    weighted = terms * seen[:, None]
    gram = weighted @ terms.swapaxes(1, 2) + ridge * np.eye(terms.shape[1])
    return np.linalg.solve(gram, weighted @ target[..., None])[..., 0].astype(np.float32)


def _contrast(x: np.ndarray) -> np.ndarray:
    """Return the range of values in the 3 by 3 cells around each."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2, "edge")
    ends = []
    for extreme in np.maximum, np.minimum:
        rows = extreme(extreme(padded[..., :-2, :], padded[..., 1:-1, :]), padded[..., 2:, :])
        ends.append(extreme(extreme(rows[..., :-2], rows[..., 1:-1]), rows[..., 2:]))
    return ends[0] - ends[1]
