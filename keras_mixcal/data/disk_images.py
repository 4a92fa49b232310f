"""Images that stay in a file until some of them are asked for."""

import copy
import math
import threading
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np


class DiskImages:
    """Rows of 8-bit pixels in a file. `images[rows]` reads those rows into an array.

    The file is read and not mapped, because mapped pages count as the process's memory.
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, path: Path, image_shape: tuple[int, int, int]) -> None:
        self._image_shape = image_shape
        self._rows = np.arange(path.stat().st_size // math.prod(image_shape))
        # Kept open, so that the pixels outlive a newer cache that replaces the file.
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self._lock, self._file.close)  # all subsets share the lock

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._image_shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        places = self._rows[rows]
        images = np.empty((places.size, *self._image_shape), np.uint8)
        with self._lock:
            for image, place in zip(images, places.ravel(), strict=True):
                self._file.seek(int(place) * image.nbytes)
                if self._file.readinto(image.data) != image.nbytes:
                    raise OSError(f"{self._file.name} was cut short. Remove it, and run again.")
        return images.reshape(*places.shape, *self._image_shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def subset(self, rows: np.ndarray) -> Self:
        """Return the given rows, still unread."""
        part = copy.copy(self)
        part._rows = self._rows[rows]
        return part

    def joined(self, other: Self) -> Self:
        """Return these rows, and then others of the same file."""
        both = copy.copy(self)
        both._rows = np.append(self._rows, other._rows)
        return both
