"""Finds the reader for what a user calls their data."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.data.dataset import ImageDataset, Source, Split
from keras_mixcal.data.images.folder import list_folder
from keras_mixcal.data.images.listing import EDITION, Layout
from keras_mixcal.data.images.pixel_cache import ShapeRule
from keras_mixcal.data.images.table import list_table
from keras_mixcal.data.images.tfds import read_tfds
from keras_mixcal.data.images.tiny_imagenet import is_tiny_imagenet, read_tiny_imagenet
from keras_mixcal.data.npz_source import read_npz
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.errors import InputError

MAX_SIDE = 4096
_TABLE_ENDINGS = (".csv", ".tsv", ".txt")


def load_dataset(
    data: str | os.PathLike[str],
    *,
    validation_size: int | None = None,
    train_size: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    resized_side: int = 64,
    class_level: int | None = None,
    label_column: str | None = None,
    bit_depth: int | None = None,
    trained_on: np.ndarray | None = None,
    edition: int = EDITION,
) -> ImageDataset:
    """Read labelled images, and hold out a stratified validation part.

    Args:
        data: `"digits"`, the name of a TFDS image set, or the path of a folder of class folders, a
            CSV file of paths and labels, an `.npz` file or Tiny-ImageNet's folder.
        validation_size: The images to hold out. The default is a fifth, and at most 5,000.
        train_size: Train on this many of the rest, with each class in proportion.
        image_size: For image files and TFDS, crop to a square and resize to this side. Image files
            also take a height and a width.
        channels: For image files, 1 or 3. The default is 1 only if all are grey.
        resized_side: Without `image_size`, the largest side for image files that differ in size or
            have more than 224 pixels a side.
        class_level: For a folder that can be read two ways, how far below it the class folders
            are: 1 for those directly in it.
        label_column: The heading of a table's labels, if it is not `label` or the like.
        bit_depth: How many bits of 16-bit files are in use. By default their largest value tells.
        trained_on: That of a model which is to be trained further. The images that it has seen
            are kept out of the validation and test parts.
        edition: 1 reads and splits files as a run without `data.edition` in its `config.json` did.

    Example:
        >>> digits = mixcal.data.load_dataset("digits")
        >>> digits.image_shape, len(digits.train), len(digits.validation), len(digits.test)
        ((8, 8, 1), 1151, 287, 359)
    """
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    if channels not in (None, 1, 3) or not 0 < min(size or [1]) <= max(size or [1]) <= MAX_SIDE:
        raise InputError(
            f"Images have 1 or 3 channels, and 1 to {MAX_SIDE} pixels a side. "
            f"Received: {image_size=}, {channels=}"
        )
    rule = ShapeRule(size, channels, resized_side, bit_depth)
    source = read_source(os.fspath(data), rule, Layout(class_level, label_column, edition))
    return complete_splits(source, validation_size, train_size, trained_on)


def kind_of(name: str) -> str:
    """Return what DATA is: `"arrays"` of one size, image `"files"`, or a `"tfds"` name."""
    path = Path(name)
    if name.lower() == "digits" or name.lower().endswith(".npz") or is_tiny_imagenet(path):
        return "arrays"
    return "files" if path.is_dir() or path.suffix.lower() in _TABLE_ENDINGS else "tfds"


def value_range_of(name: str, images: np.ndarray) -> tuple[float, float] | None:
    """Return the values of black and white, or None where the data does not tell."""
    if name.lower() == "digits":
        return 0.0, 16.0
    return (0.0, 255.0) if images.dtype == np.uint8 else None


def read_source(name: str, rule: ShapeRule, layout: Layout, to_train_on: bool = True) -> Source:
    """Read a data set with the parts that it brings."""
    kind, path = kind_of(name), Path(name)
    check_layout(name, layout)
    if rule.bit_depth not in (None, *range(8, 17)):
        raise InputError(f"The bit depth is from 8 to 16. Received: {rule.bit_depth}")
    if kind == "files":
        listing = (list_folder if path.is_dir() else list_table)(path, layout)
        if layout.edition > 1:
            return replace(listing.read(rule, to_train_on), splits_by_digest=True)
        source = listing.read(replace(rule, bit_depth=rule.bit_depth or 16), to_train_on)
        as_stored = "The files are read and split by the older rules of the stored runs."
        return replace(source, reading=[*source.reading, as_stored])
    if kind == "tfds":
        if (
            path.is_file()
            or name.startswith((".", "~"))
            or name.endswith("/")
            or path.is_absolute()
        ):
            raise InputError(
                f"Cannot read {name}{'' if path.exists() else ', which does not exist'}. Data is a "
                "folder of class folders, a CSV file of paths and labels, an .npz, `digits`, or a "
                "TFDS name such as `cifar10`."
            )
        side = rule.size[0] if rule.size else None
        return read_tfds("svhn_cropped" if name.lower() == "svhn" else name, side)
    if rule.size is not None:
        raise InputError("Only image files and TFDS images are resized. Leave out the image size.")
    if name.lower() == "digits":
        return _read_digits()
    return (read_tiny_imagenet if path.is_dir() else read_npz)(path)


def check_layout(name: str, layout: Layout) -> None:
    """Raise if a setting is for another kind of data."""
    is_files = kind_of(name) == "files"
    if layout.class_level is not None and not (is_files and Path(name).is_dir()):
        raise InputError("`class_level` is for a folder of images. Leave it out.")
    if layout.label_column is not None and not (is_files and not Path(name).is_dir()):
        raise InputError("`label_column` is for a table of images. Leave it out.")


def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    rows = Split(digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64))
    return Source("digits", tuple(map(str, digits.target_names)), rows)
