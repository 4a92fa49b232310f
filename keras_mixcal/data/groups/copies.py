"""Finds the images that are the same picture, saved again."""

import numpy as np

from keras_mixcal.data.groups.links import components
from keras_mixcal.data.groups.neighbours import blocks_of_neighbours

_SIDE, _COLOUR_SIDE = 32, 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def thumbnails(images: np.ndarray) -> np.ndarray:
    """Return a record of about a kilobyte for each image of `(rows, height, width, channels)`."""
    rows, height, width, channels = images.shape
    planes = np.nan_to_num(images.astype(np.float32), posinf=0, neginf=0).transpose(0, 3, 1, 2)
    planes = _shrunk(planes, _SIDE)
    low = planes.min(axis=(1, 2, 3), keepdims=True)
    span = planes.max(axis=(1, 2, 3), keepdims=True) - low
    planes = 255 * ((planes - low) / np.where(span > 0, span, 1))
    grey = np.average(planes, axis=1, weights=_LUMA if channels == 3 else None)
    colour = _shrunk(planes, _COLOUR_SIDE)
    fields = [("grey", "u1", grey.shape[1:]), ("colour", "u1", colour.shape[1:])]
    small = np.empty(rows, [*fields, ("low", "f4"), ("span", "f4")])
    small["grey"], small["colour"] = grey.round(), colour.round()
    small["low"], small["span"] = low.ravel(), span.ravel()
    return small


def copies_among(thumbnails: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that copies of a picture share a number."""
    rows = len(thumbnails)
    if rows < 2:
        return np.arange(rows)
    x = thumbnails["colour"].reshape(rows, -1).astype(np.float32)
    x -= x.mean(axis=1, keepdims=True)
    x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-6
    first, second = [], []
    for seed in range(3):
        for block in blocks_of_neighbours(x, 512, seed):
            a, b = block[np.array(np.nonzero(np.triu(x[block] @ x[block].T > 0.995, 1)))]
            apart = np.abs(thumbnails["grey"][a].astype(np.int16) - thumbnails["grey"][b])
            same = apart.max(axis=(1, 2), initial=0) < 16
            first.append(a[same])
            second.append(b[same])
    return components(rows, np.concatenate(first), np.concatenate(second))


def _shrunk(planes: np.ndarray, side: int) -> np.ndarray:
    """Average the last two axes down to at most `side` cells each."""
    down, across = (_averaging(size, min(side, size)) for size in planes.shape[-2:])
    return down @ planes @ across.T


def _averaging(size: int, cells: int) -> np.ndarray:
    edges = np.linspace(0, size, cells + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(size), 0, 1), axis=0)
    return (covered * cells / size).astype(np.float32)
