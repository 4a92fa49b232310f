"""The table of readers, which tells what a user's name for their data stands for."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.declared_groups import require_no_declared_groups
from keras_mixcal.data.grouping import grouped, grouped_as_declared
from keras_mixcal.data.images.folder import list_folder
from keras_mixcal.data.images.listing import EDITION, Layout, Listing
from keras_mixcal.data.images.npz import read_npz
from keras_mixcal.data.images.pixel_cache import ShapeRule
from keras_mixcal.data.images.table import list_table
from keras_mixcal.data.images.tfds import read_tfds
from keras_mixcal.data.images.tiny_imagenet import is_tiny_imagenet, read_tiny_imagenet
from keras_mixcal.data.npz_arrays import holds_vectors
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.stored_split import DataChangedError, StoredSplit
from keras_mixcal.errors import InputError

MAX_SIDE = 4096
# The arguments of `load_dataset` that a run records, to read its data again.
DATA_OPTIONS = (
    *("train_size", "validation_size", "image_size"),
    *("class_level", "bit_depth", "label_column", "group_by"),
)


@dataclass(frozen=True)
class Request:
    """What to read and how. Data that is not `to_train_on` may have any classes and parts."""

    name: str
    rule: ShapeRule = field(default_factory=ShapeRule)
    layout: Layout = field(default_factory=Layout)
    to_train_on: bool = True


@dataclass(frozen=True)
class Reader:
    """One kind of data.

    Attributes:
        claims: Whether a name is of this kind.
        read: Returns the parts that the data brings, and the others empty.
        resizes: Whether it brings the images to the size that is asked for.
        reads_files: Whether each row is a file, which can be decoded to any shape.
        option: The field of `Layout` that only it has a use for.
        holds_vectors: Whether the rows at a path are vectors, and not images.
        is_published: Whether its parts are a benchmark's, which stay whole and declare no groups.
    """

    claims: Callable[[str], bool]
    read: Callable[[Request], Dataset]
    resizes: bool = False
    reads_files: bool = False
    option: str | None = None
    holds_vectors: Callable[[Path], bool] = lambda path: False
    is_published: bool = False


def _read_digits(request: Request) -> Dataset:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    digits = load_digits()
    rows = Split(digits.images[..., None].astype(np.uint8), digits.target.astype(np.int64))
    names = tuple(map(str, digits.target_names))
    return Dataset("digits", names, rows, rows.emptied(), rows.emptied(), stated_range=(0.0, 16.0))


def _of_files(
    claims: Callable[[str], bool], list_files: Callable[[Path, Layout], Listing], option: str
) -> Reader:
    def read(request: Request) -> Dataset:
        listing, rule = list_files(Path(request.name), request.layout), request.rule
        if request.layout.edition > 1:
            return listing.read(rule, request.to_train_on)
        found = listing.read(replace(rule, bit_depth=rule.bit_depth or 16), request.to_train_on)
        as_stored = "The files are read and split by the older rules of the stored runs."
        return replace(found, reading=[*found.reading, as_stored])

    return Reader(claims, read, resizes=True, reads_files=True, option=option)


# The first that claims a name reads it.
READERS = {
    "digits": Reader(lambda name: name.lower() == "digits", _read_digits, is_published=True),
    "tiny-imagenet": Reader(
        lambda name: is_tiny_imagenet(Path(name)),
        lambda asked: read_tiny_imagenet(Path(asked.name)),
        is_published=True,
    ),
    "npz": Reader(
        lambda name: name.lower().endswith(".npz"),
        lambda asked: read_npz(Path(asked.name), asked.layout.group_by),
        holds_vectors=holds_vectors,
    ),
    "folder": _of_files(os.path.isdir, list_folder, "class_level"),
    "table": _of_files(
        lambda name: name.lower().endswith(TABLE_ENDINGS), list_table, "label_column"
    ),
    "tfds": Reader(
        lambda name: True,
        lambda asked: read_tfds(
            asked.name, asked.rule.size and asked.rule.size[0], asked.rule.crop
        ),
        resizes=True,
        is_published=True,
    ),
}


def reader_for(name: str) -> Reader:
    """Return the row of `READERS` that reads this data."""
    return next(reader for reader in READERS.values() if reader.claims(name))


def checked_reader(request: Request) -> Reader:
    """Return the `reader_for` a request, or raise if a setting is for another kind of data."""
    reader = reader_for(request.name)
    for kind, other in READERS.items():
        if other is not reader and getattr(request.layout, other.option or "", None) is not None:
            raise InputError(f"`{other.option}` is for a {kind} of images. Leave it out.")
    if reader.is_published:
        require_no_declared_groups(request.layout.group_by, request.name)
    if request.rule.bit_depth not in (None, *range(8, 17)):
        raise InputError(f"The bit depth is from 8 to 16. Received: {request.rule.bit_depth}")
    if request.rule.size is not None and not reader.resizes:
        raise InputError("Only image files and TFDS images are resized. Leave out the image size.")
    return reader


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
    cross_fitted: bool = False,
    group_by: str | None = None,
    crop: bool = False,
    keeps_parts_whole: bool = False,
    before_split: Callable[[Dataset], Dataset] | None = None,
    stored: StoredSplit | None = None,
) -> Dataset:
    """Read labelled images or vectors, and hold out stratified parts.

    Near-copies, runs of alike vectors and declared groups each stay in one part.

    Args:
        data: `"digits"`, the name of a TFDS image set, or the path of a folder of class folders, a
            CSV file of paths and labels, an `.npz` file or Tiny-ImageNet's folder.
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
        bit_depth: How many bits of 16-bit files are in use. By default their largest value tells.
        trained_on: That of a model which is to be trained further. The images that it has seen
            are kept out of the validation and test parts.
        edition: 1 reads and splits files as a run without `data.edition` in its `config.json` did.
        cross_fitted: Hold nothing out. A validation part joins the training part, and a test part
            stays apart. The parts that the data then lacks are empty.
        group_by: The column or array that declares groups, if it is not `group`; `"folder"` for
            the folders inside each class's; or `"none"`, to keep only exact copies together.
        crop: Keep only the centre of an image of other proportions, and do not squeeze it.
        keeps_parts_whole: Leave copies of training rows in the data's own held-out parts.
        before_split: Is given the grouped data, to join more rows before any are held out.
        stored: The split of a stored run, to follow. Raises unless this is still its data.

    Examples:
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
    if stored is not None:
        if stored.cross_fitted != cross_fitted:
            raise DataChangedError
        edition, crop = stored.edition, stored.crop
    layout = Layout(class_level, label_column, edition, group_by or "auto")
    request = Request(
        os.fspath(data), ShapeRule(size, channels, resized_side, bit_depth, crop), layout
    )
    reader = checked_reader(request)
    brought = replace(reader.read(request), crop=crop)
    if stored is None:
        brought = grouped(brought, layout.group_by, keeps_parts_whole or reader.is_published)
        if before_split is not None:
            brought = before_split(brought)
        return complete_splits(
            brought, validation_size, train_size, trained_on, edition, cross_fitted
        )
    if stored.places is None:
        brought = grouped_as_declared(brought, layout.group_by)
        dataset = complete_splits(
            brought, validation_size, train_size, trained_on, edition, cross_fitted
        )
    else:
        dataset = stored.dealt(brought)
    if dataset.fingerprint() != stored.sha256:
        raise DataChangedError
    return dataset
