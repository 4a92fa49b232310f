"""Finds the reader for what a user calls their data."""

import os
from pathlib import Path

import numpy as np

from keras_mixcal.data.dataset import ImageDataset, Source, Split
from keras_mixcal.data.npz_source import read_npz
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.tfds_source import read_tfds
from keras_mixcal.errors import InputError


def load_dataset(
    data: str | os.PathLike[str],
    *,
    validation_size: int | None = None,
    train_size: int | None = None,
    image_size: int | None = None,
) -> ImageDataset:
    """Read labelled images, and hold out a stratified validation part.

    Args:
        data: `"digits"`, the name of a TFDS image set, or the path of an `.npz` file.
        validation_size: The images to hold out. The default is a fifth, and at most 5,000.
        train_size: Train on this many of the rest, with each class in proportion.
        image_size: For TFDS, crop to a square and resize to this side.

    Example:
        >>> digits = mixcal.data.load_dataset("digits")
        >>> digits.image_shape, len(digits.train), len(digits.validation), len(digits.test)
        ((8, 8, 1), 1151, 287, 359)
    """
    name = os.fspath(data)
    is_npz = name.lower().endswith(".npz")
    if name.lower() != "digits" and not is_npz:
        if Path(name).is_file() or name.startswith((".", "~")) or Path(name).is_absolute():
            raise InputError(
                f"Cannot read {name}. Data is `digits`, a TFDS name such as `cifar10`, or an .npz."
            )
        source = read_tfds(name, image_size)
    elif image_size is not None:
        raise InputError("Only TFDS images are resized. Leave out the image size.")
    else:
        source = read_npz(Path(name)) if is_npz else _read_digits()
    return complete_splits(source, validation_size, train_size)


def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    rows = Split(digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64))
    return Source("digits", tuple(map(str, digits.target_names)), rows)
