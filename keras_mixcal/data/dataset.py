"""Labelled images in memory."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from keras_mixcal.errors import InputError

MAX_BYTES = 16 * 2**30


@dataclass(frozen=True)
class Split:
    """Images `(rows, height, width, channels)`, uint8 or float32, and class ids `(rows,)`."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        """Return the given rows."""
        return Split(self.images[rows], self.labels[rows])


@dataclass(frozen=True)
class Source:
    """A data set as it was read, with whichever held-out parts it brings."""

    name: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split | None = None
    test: Split | None = None


@dataclass(frozen=True)
class ImageDataset:
    """Three disjoint parts: to train on, to fit the temperature on, and to report on."""

    name: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split
    test: Split

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        _, height, width, channels = self.train.images.shape
        return height, width, channels

    def channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each channel over the training part."""
        # In chunks, because a float64 copy of uint8 images is eight times their size.
        images = self.train.images
        chunks = np.array_split(images, min(len(images), 1 + images.size // 2**24))
        pixels = images.size / images.shape[-1]
        mean = sum(chunk.sum(axis=(0, 1, 2), dtype=np.float64) for chunk in chunks) / pixels
        squares = sum(np.square(chunk - mean).sum(axis=(0, 1, 2)) for chunk in chunks)
        return np.asarray(mean), np.asarray(squares / pixels)

    def fingerprint(self) -> str:
        """Return a SHA-256 over the three parts, which shows whether two runs had the same data."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for split in (self.train, self.validation, self.test):
            digest.update(np.ascontiguousarray(split.images).data)
            digest.update(split.labels.astype("<i8").tobytes())
        return digest.hexdigest()


def require_fits_in_memory(
    num_bytes: int, name: str, way_out: str, limit: int | None = None
) -> None:
    """Refuse data past the limit, by default that for images, before any of it is read."""
    limit = limit or MAX_BYTES
    if num_bytes > limit:
        raise InputError(
            f"{name} takes {num_bytes / 2**30:.1f} GiB in memory, and the limit is "
            f"{limit / 2**30:g} GiB. {way_out}"
        )
