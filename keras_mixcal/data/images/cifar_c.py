"""Reads CIFAR-10-C and CIFAR-100-C: from their folders of `.npy` files, or through TFDS."""

from pathlib import Path

import numpy as np

from keras_mixcal.data.dataset import Split
from keras_mixcal.data.images.tfds import prepared_builder, read_split
from keras_mixcal.errors import InputError

# The published folders have four more, which are for tuning and belong in no mean.
KINDS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
SEVERITIES = (1, 2, 3, 4, 5)
TFDS_NAME = "cifar10_corrupted"

_TFDS_KINDS = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}
_LAYOUT = (
    "Name the folder that holds labels.npy and a file for each kind, such as gaussian_noise.npy."
)


class NpyFolder:
    """Each kind's file holds the test set five times, mildest first. Files are mapped, not read.

    Attributes:
        kinds: The standard kinds that have a file.
        labels: The labels of one severity.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}. Unpack the archive first. {_LAYOUT}")
        files: dict[str, Path] = {}
        for file in sorted(path.glob("*.[nN][pP][yY]")):
            if files.setdefault(file.stem.lower(), file) != file:
                raise InputError(f"{path} has {file.name} twice, in other letter case. Keep one.")
        self.kinds = tuple(kind for kind in KINDS if kind in files)
        if "labels" not in files or not self.kinds:
            missing = "standard corruption" if "labels" in files else "labels.npy"
            raise InputError(f"{path} has no {missing}. {_LAYOUT}")
        self._images = {kind: _mapped(files[kind]) for kind in self.kinds}
        shape = self._images[self.kinds[0]].shape
        for kind, images in self._images.items():
            if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size:
                raise InputError(
                    f"{files[kind]} must hold 8-bit images. "
                    f"Received: {images.dtype}, {images.shape}"
                )
            if images.shape != shape:
                raise InputError(
                    f"{files[kind]} has shape {images.shape}, and {files[self.kinds[0]].name} "
                    f"{shape}. Keep each data set in its own folder."
                )
        if shape[0] % len(SEVERITIES):
            raise InputError(f"The files in {path} have {shape[0]} rows: not five equal parts.")
        self.labels = _labels_of_one_severity(files["labels"], shape[0] // len(SEVERITIES))

    def read(self, kind: str, severity: int, rows: np.ndarray) -> np.ndarray:
        """Return the given rows of one severity."""
        return np.asarray(self._images[kind][(severity - 1) * len(self.labels) + rows])


def read_from_tfds(kind: str, severity: int) -> Split:
    """Return one part of `cifar10_corrupted`, whose default configuration is only one of them."""
    name = f"{TFDS_NAME}/{_TFDS_KINDS.get(kind, kind)}_{severity}"
    return read_split(prepared_builder(name, f"Reading {name}", "a folder of .npy files"), "test")


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"{path} is cut short, is no .npy file, or holds Python objects, which are never "
            "unpickled. Fetch it again."
        ) from error


def _labels_of_one_severity(path: Path, rows: int) -> np.ndarray:
    labels = _mapped(path)
    if labels.dtype.kind not in "iu" or labels.size not in (rows, rows * len(SEVERITIES)):
        raise InputError(
            f"{path} must hold a class id for each of the {rows * len(SEVERITIES):,} images in a "
            f"file. Received: {labels.dtype}, {labels.shape}"
        )
    by_severity = np.array(labels, np.int64).reshape(-1, rows)
    if (by_severity != by_severity[0]).any():
        raise InputError(
            f"{path} does not repeat after {rows:,} rows. A file must hold the whole test set at "
            "severity 1, then at severity 2, and so on."
        )
    return np.asarray(by_severity[0])
