"""A test set under each corruption and severity, wherever it comes from."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.data.images import cifar_c
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.ball import ValueRange, as_value_range
from keras_mixcal.robustness.corruptions.effects import as_images, corrupt, require_known
from keras_mixcal.robustness.rows import classes_of

CORRUPTIONS = cifar_c.KINDS

OTHER_ORDER = (
    "The corrupted images are not in the order of the test rows, so their groups are unknown. "
    "Intervals under corruption take each image to be independent, and may be too narrow."
)


class CorruptionSet:
    """Base class of corrupted copies of a test set.

    Attributes:
        name: The set's name in a report.
        generated: Whether this package made the images.
        labels: One for each row. Every copy has the rows in this order.
        kinds: Some or all of `CORRUPTIONS`.
        severities: Some or all of 1 to 5.
        value_range: The values of black and white.
    """

    name: str
    generated = False
    labels: np.ndarray
    kinds: tuple[str, ...] = CORRUPTIONS
    severities: Sequence[int] = cifar_c.SEVERITIES
    value_range: ValueRange = (0.0, 255.0)

    def images(self, kind: str, severity: int, rows: ArrayLike | None = None) -> np.ndarray:
        """Return one copy, or the given row numbers of it."""
        require_known(kind, severity)
        if kind not in self.kinds:
            raise InputError(f"{self.name} has no {kind}. Choose from: {', '.join(self.kinds)}.")
        every = np.arange(len(self.labels))
        return self._read(kind, severity, every if rows is None else every[np.asarray(rows)])

    def cells(self) -> list[tuple[str, int]]:
        """Return each kind with each severity."""
        return list(itertools.product(self.kinds, self.severities))

    def pooled(self, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield images with their row numbers: about `size` in all, equally many from each cell."""
        cells = self.cells()
        per_cell = min(-(-size // len(cells)), len(rows))
        dealt = np.resize(np.random.default_rng(0).permutation(rows), (len(cells), per_cell))
        for (kind, severity), cell_rows in zip(cells, dealt, strict=True):
            yield self.images(kind, severity, cell_rows), cell_rows

    def follows_order_of(self, labels: ArrayLike) -> bool:
        """Whether the labels of a test set, or of its first rows, come here in the same order."""
        classes = classes_of(np.asarray(labels))
        return np.array_equal(classes_of(self.labels)[: len(classes)], classes)

    def require_match(self, images: np.ndarray, labels: np.ndarray) -> None:
        """Raise unless this set can be a copy of a test set, whose rows may be in another order."""
        sample = self.images(*self.cells()[0], [0])
        if np.squeeze(sample[0]).shape != np.squeeze(images[0]).shape:
            fault = f"images of shape {sample.shape[1:]}, and the test set {images.shape[1:]}"
        elif len(self.labels) != len(labels):
            fault = f"{len(self.labels):,} images a severity, and the test set {len(labels):,}"
        elif (classes := len(np.unique(self.labels))) != len(np.unique(labels)):
            fault = f"{classes} classes, and the test set {len(np.unique(labels))}"
        elif not np.array_equal(np.sort(self.labels), np.sort(labels)):
            fault = "other numbers of images in its classes than the test set"
        else:
            return
        way_out = "Choose the corrupted copy of this test set, or generate corruptions."
        raise InputError(f"{self.name} has {fault}. {way_out}")

    def _read(self, kind: str, severity: int, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class GeneratedCorruptions(CorruptionSet):
    """Corrupts your own images as they are asked for. Arguments not listed are as for `corrupt`.

    Args:
        labels: Class ids or one-hot rows.
        kinds: The default is all 15.
        severities: The default is all five.
    """

    name = "generated corruptions"
    generated = True

    def __init__(
        self,
        images: ArrayLike,
        labels: ArrayLike,
        *,
        value_range: ValueRange,
        kinds: Sequence[str] = CORRUPTIONS,
        severities: Sequence[int] = cifar_c.SEVERITIES,
        seed: int = 0,
    ) -> None:
        self._clean = as_images(images, value_range)
        self.labels = np.asarray(labels)
        if self.labels.shape[:1] != (len(self._clean),):
            raise InputError(
                f"There are {len(self._clean)} images, and labels of shape {self.labels.shape}. "
                "Give one label for each image."
            )
        self.value_range = as_value_range(value_range)
        self.seed = seed
        self.kinds = tuple(dict.fromkeys(np.ravel(kinds).tolist()))
        self.severities = tuple(dict.fromkeys(np.ravel(severities).tolist()))
        if not self.cells():
            raise InputError("There is no corruption to make. Give a kind and a severity.")
        for cell in self.cells():
            require_known(*cell)

    def _read(self, kind: str, severity: int, rows: np.ndarray) -> np.ndarray:
        clean = self._clean[rows]
        return corrupt(clean, kind, severity, value_range=self.value_range, seed=self.seed)


class _FolderCorruptions(cifar_c.NpyFolder, CorruptionSet):
    _read = cifar_c.NpyFolder.read

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.name = path.resolve().name


class _TfdsCorruptions(CorruptionSet):
    name = cifar_c.TFDS_NAME

    def __init__(self) -> None:
        # TFDS shuffles by row number, and so every configuration alike.
        self.labels = self._order = cifar_c.read_from_tfds(*self.cells()[0]).labels

    def _read(self, kind: str, severity: int, rows: np.ndarray) -> np.ndarray:
        part = cifar_c.read_from_tfds(kind, severity)
        if not np.array_equal(part.labels, self._order):
            raise InputError(f"TFDS has {kind} in another order. Prepare {self.name} anew.")
        return part.inputs[rows]


def load_corruptions(source: str | os.PathLike[str]) -> CorruptionSet:
    """Open a CIFAR-10-C or CIFAR-100-C folder of `.npy` files, or TFDS's `"cifar10_corrupted"`."""
    is_tfds = isinstance(source, str) and source.lower() == cifar_c.TFDS_NAME
    return _TfdsCorruptions() if is_tfds else _FolderCorruptions(Path(source))
