"""Finds the reader for what a user calls their data."""

import os
from pathlib import Path

import numpy as np

from keras_mixcal.data.dataset import ImageDataset, Source, Split
from keras_mixcal.data.npz_source import read_npz
from keras_mixcal.data.prediction_csv import read_prediction_csv
from keras_mixcal.data.prediction_file import PredictionFile, require_few_rows
from keras_mixcal.data.prediction_npz import read_prediction_npz
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.tfds_source import read_tfds
from keras_mixcal.data.tiny_imagenet import is_tiny_imagenet, read_tiny_imagenet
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
        data: `"digits"`, the name of a TFDS image set, or the path of an `.npz` file or of
            Tiny-ImageNet's folder.
        validation_size: The images to hold out. The default is a fifth, and at most 5,000.
        train_size: Train on this many of the rest, with each class in proportion.
        image_size: For TFDS, crop to a square and resize to this side.

    Example:
        >>> digits = mixcal.data.load_dataset("digits")
        >>> digits.image_shape, len(digits.train), len(digits.validation), len(digits.test)
        ((8, 8, 1), 1151, 287, 359)
    """
    return complete_splits(read_source(os.fspath(data), image_size), validation_size, train_size)


def load_predictions(
    path: str | os.PathLike[str],
    *,
    from_logits: bool | None = None,
    label_column: str | None = None,
) -> PredictionFile:
    """Read labels with logits or probabilities from an `.npz` or CSV file.

    Args:
        path: The file.
        from_logits: Whether its outputs are logits. By default its keys, headings or values tell.
        label_column: The heading of a CSV file's labels, if it is not `label` or the like.
    """
    path = Path(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_prediction_csv(path, from_logits, label_column)
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot read {path}: predictions come as .npz or .csv. Save it as one.")
    if label_column is not None:
        raise InputError("Only a CSV file has a label column. In an .npz, name the array `labels`.")
    content = read_prediction_npz(path, from_logits)
    require_few_rows(len(content.test) + len(content.validation or ()), path)
    return content


def is_built_in_or_file(name: str) -> bool:
    """Whether DATA is `digits`, an `.npz` or Tiny-ImageNet's folder, and so not a TFDS name."""
    return name.lower() == "digits" or name.lower().endswith(".npz") or is_tiny_imagenet(Path(name))


def value_range_of(name: str, images: np.ndarray) -> tuple[float, float] | None:
    """Return the values of black and white, or None where the data does not tell."""
    if name.lower() == "digits":
        return 0.0, 16.0
    return (0.0, 255.0) if images.dtype == np.uint8 else None


def read_source(name: str, image_size: int | None) -> Source:
    """Read a data set with the parts that it brings."""
    if not is_built_in_or_file(name):
        if Path(name).is_file() or name.startswith((".", "~")) or Path(name).is_absolute():
            raise InputError(
                f"Cannot read {name}. Data is `digits`, a TFDS name such as `cifar10`, an .npz, or "
                "the folder of Tiny-ImageNet that holds wnids.txt."
            )
        return read_tfds("svhn_cropped" if name.lower() == "svhn" else name, image_size)
    if image_size is not None:
        raise InputError("Only TFDS images are resized. Leave out the image size.")
    if name.lower() == "digits":
        return _read_digits()
    return (read_tiny_imagenet if Path(name).is_dir() else read_npz)(Path(name))


def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    rows = Split(digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64))
    return Source("digits", tuple(map(str, digits.target_names)), rows)
