"""The table of readers, which tells what a user's name for their data stands for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mixcal.data.added_rows import with_labels
from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.declared_groups import require_no_declared_groups
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.images.folder import list_folder
from keras_mixcal.data.images.listing import Listing
from keras_mixcal.data.images.npz import read_npz
from keras_mixcal.data.images.table import list_table
from keras_mixcal.data.images.tfds import read_tfds
from keras_mixcal.data.images.tiny_imagenet import is_tiny_imagenet, read_tiny_imagenet
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.data.npz_arrays import holds_vectors
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import complete_splits, for_cross_fitting
from keras_mixcal.data.written_rows import holds_written_rows, read_written
from keras_mixcal.errors import InputError

MAX_SIDE = 4096
# The arguments of `load_dataset` that a run records, to read its data again.
DATA_OPTIONS = (
    *("train_size", "validation_size", "image_size"),
    *("class_level", "bit_depth", "label_column", "drop_columns", "group_by", "labels"),
)
_OPTIONS = {
    "class_level": "a folder of images",
    "label_column": "a table",
    "drop_columns": "a table of texts or other values",
}


@dataclass(frozen=True)
class Reader:
    """One way in which data is stored.

    Attributes:
        claims: Whether a name stands for such data.
        read: Returns the parts that the data brings, and the others empty.
        resizes: Whether the reader brings the images to the size that is asked for.
        reads_files: Whether each row is a file, which can be decoded to any shape.
        options: The fields of a `Request` that only some readers have a use for.
        kind_at: Tells, before any row is read, the kind of the inputs under a name, if it can.
        is_published: Whether its parts are a benchmark's, which stay whole and declare no groups.
    """

    claims: Callable[[str], bool]
    read: Callable[[Request], Dataset]
    resizes: bool = False
    reads_files: bool = False
    options: tuple[str, ...] = ()
    kind_at: Callable[[str], InputKind | None] = lambda name: IMAGES
    is_published: bool = False


def _read_digits(request: Request) -> Dataset:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    rows = Split(digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64))
    names = tuple(map(str, digits.target_names))
    return Dataset("digits", names, rows, rows.emptied(), rows.emptied(), stated_range=(0.0, 16.0))


def _of_files(
    claims: Callable[[str], bool], list_files: Callable[[Request], Listing], option: str
) -> Reader:
    def read(request: Request) -> Dataset:
        return list_files(request).with_labels(request.labels).read(request)

    return Reader(claims, read, resizes=True, reads_files=True, options=(option,))


# The first that claims a name reads it.
READERS = {
    "digits": Reader(lambda name: name.lower() == "digits", _read_digits, is_published=True),
    "tiny-imagenet": Reader(is_tiny_imagenet, read_tiny_imagenet, is_published=True),
    "npz": Reader(
        lambda name: name.lower().endswith(".npz"),
        read_npz,
        kind_at=lambda name: VECTORS if holds_vectors(Path(name)) else IMAGES,
    ),
    "written": Reader(
        holds_written_rows,
        read_written,
        options=("label_column", "drop_columns"),
        kind_at=lambda name: None,
    ),
    "folder": _of_files(os.path.isdir, list_folder, "class_level"),
    "table": _of_files(
        lambda name: name.lower().endswith(TABLE_ENDINGS), list_table, "label_column"
    ),
    "tfds": Reader(lambda name: True, read_tfds, resizes=True, is_published=True),
}


def reader_for(name: str) -> Reader:
    """Return the row of `READERS` that reads this data."""
    return next(reader for reader in READERS.values() if reader.claims(name))


def checked_reader(request: Request) -> Reader:
    """Return the `reader_for` a request, or raise if a setting is wrong for such data."""
    image_size, channels = request.image_size, request.channels
    if channels not in (None, 1, 3) or not all(0 < side <= MAX_SIDE for side in request.size or ()):
        raise InputError(
            f"Images have 1 or 3 channels, and 1 to {MAX_SIDE} pixels a side. "
            f"Received: {image_size=}, {channels=}"
        )
    reader = reader_for(request.name)
    if request.form is not None and reader is not READERS["written"]:
        raise InputError(
            f"The model takes {request.form.kind.name}, and {request.name} is no CSV, Parquet or "
            "JSON Lines file of such."
        )
    for option, purpose in _OPTIONS.items():
        if option not in reader.options and getattr(request, option) is not None:
            raise InputError(f"`{option}` is for {purpose}. Leave it out.")
    if reader.is_published:
        require_no_declared_groups(request.group_by, request.name)
    if request.bit_depth not in (None, *range(8, 17)):
        raise InputError(f"The bit depth is from 8 to 16. Received: {request.bit_depth}")
    if request.size is not None and not reader.resizes:
        raise InputError("Only image files and TFDS images are resized. Leave out the image size.")
    return reader


def read_data(request: Request) -> Dataset:
    """Return the parts that the data brings, and the others empty."""
    reader = checked_reader(request)
    data = replace(reader.read(request), crop=request.crop)
    return data if reader.reads_files else with_labels(data, request.labels)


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
    drop_columns: Sequence[str] | None = None,
    bit_depth: int | None = None,
    trained_on: np.ndarray | None = None,
    cross_fitted: bool = False,
    group_by: str | None = None,
    crop: bool = False,
    keeps_parts_whole: bool = False,
    labels: Sequence[str] | None = None,
) -> Dataset:
    """Read labelled images, vectors, texts or a table, and hold out stratified parts.

    Near-copies, runs of alike vectors and declared groups each stay in one part.

    Args:
        data: `"digits"`, the name of a TFDS image set, or the path of a folder of class folders, a
            CSV file of paths and labels, an `.npz` file or Tiny-ImageNet's folder; or that of a
            CSV, Parquet or JSON Lines file of texts or other columns.
        validation_size: The images to hold out. The default is a fifth, and at most 5,000.
        train_size: Train on this many of the rest, with each class in proportion.
        image_size: For image files and TFDS, resize to a square of this side. Image files also
            take a height and a width.
        channels: For image files, 1 or 3. The default is 1 only if all are grey.
        resized_side: Without `image_size`, the largest side for image files that differ in size or
            have more than 224 pixels a side.
        class_level: For a folder that can be read two ways, how far below it the class folders
            are: 1 for those directly in it.
        label_column: The heading of a table's labels, if it is not `label` or the like.
        drop_columns: The headings of a table's columns that are no inputs.
        bit_depth: How many bits of 16-bit files are in use. By default their largest value tells.
        trained_on: The fingerprints in a model which is to be trained further. Those images are
            kept out of the validation and test parts.
        cross_fitted: Hold nothing out. A validation part joins the training part, and a test part
            stays apart. The parts that the data then lacks are empty.
        group_by: The column or array that declares groups, if it is not `group`; `"folder"` for
            the folders inside each class's; or `"none"`, to keep only exact copies together.
        crop: Keep only the centre of an image of other proportions, and do not squeeze it.
        keeps_parts_whole: Leave copies of training rows in the data's own held-out parts.
        labels: Files as `label` and `audit` write them, which add, correct and drop rows.

    Examples:
        >>> digits = mixcal.data.load_dataset("digits")
        >>> digits.image_shape, len(digits.train), len(digits.validation), len(digits.test)
        ((8, 8, 1), 1151, 287, 359)
    """
    name = os.fspath(data)
    group_by = group_by or "auto"
    pixels = image_size, channels, resized_side, bit_depth, crop
    request = Request(name, *pixels, class_level, label_column, group_by)
    request = replace(request, drop_columns=drop_columns, labels=labels)
    stays_whole = keeps_parts_whole or reader_for(name).is_published
    source = grouped(read_data(request), group_by, stays_whole)
    if cross_fitted:
        return for_cross_fitting(source, train_size)
    return complete_splits(source, validation_size, train_size, trained_on)
