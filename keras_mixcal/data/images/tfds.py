"""Reads a labelled image set from TensorFlow Datasets."""

import contextlib
import difflib
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.data.part_names import PARTS, in_words
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError, first_line

SIDE_OF_MIXED_SIZES = 64
# TFDS's own ten, with their growing pauses, take minutes to report that there is no network.
DOWNLOAD_RETRIES = 4


def read_tfds(request: Request) -> Dataset:
    """Read the set from `TFDS_DATA_DIR`, after downloading it there if need be."""
    name = request.name
    if Path(name).is_file() or Path(name).is_absolute() or re.search("^[.~]|/$", name):
        raise InputError(
            f"Cannot read {name}{'' if Path(name).exists() else ', which does not exist'}. Data is "
            "a folder of class folders, a CSV file of paths and labels, an .npz, `digits`, or a "
            "TFDS name such as `cifar10`."
        )
    name = "svhn_cropped" if name.lower() == "svhn" else name
    reading = f"{name!r} is neither `digits` nor an .npz file, and reading it"
    builder = prepared_builder(name, reading, "an .npz file")
    image_key, label_key = _image_and_label_keys(builder.info)
    height, width, channels = builder.info.features[image_key].shape
    if request.size or None in (height, width):
        height = width = request.size[0] if request.size else SIDE_OF_MIXED_SIZES
    shape = (height, width, channels or 3)
    available = builder.info.splits
    parts = [part for part in PARTS if part in available]
    if "train" not in parts:
        raise InputError(
            f"{name} has no `train` split, only {', '.join(available)}. Save the images that you "
            "want to train on as an .npz."
        )
    rows = sum(available[part].num_examples for part in parts)
    require_fits_in_memory(rows * int(np.prod(shape)), name, "Pass a smaller `image_size`.")

    splits = {part: read_split(builder, part, shape, request.crop) for part in parts}
    # Some sets withhold their test labels. Their validation part is then the one to report on.
    held_out = [part for part, split in splits.items() if part != "train" and len(split)]
    names = {"train": "train", **dict(zip(held_out[::-1], ("test", "validation"), strict=False))}
    unused = ", ".join(part for part in available if part not in names)
    by_role = {role: splits[part] for part, role in names.items()}
    train, validation, test = (by_role.get(role, splits["train"].emptied()) for role in PARTS)
    notes = [f"These splits are not used: {unused}."] if unused else []
    told = [f"The feature {label_key!r} is the class. Of the splits, {in_words(names)}."]
    class_names = tuple(builder.info.features[label_key].names)
    return Dataset(builder.name, class_names, train, validation, test, notes=notes, reading=told)


def prepared_builder(name: str, reading: str, otherwise: str) -> Any:
    """Return the builder of a set of labelled images that is ready to read."""
    if not all(map(importlib.util.find_spec, ("tensorflow", "tensorflow_datasets"))):
        raise InputError(
            f"{reading} from TFDS needs TensorFlow. Run "
            f"`pip install tensorflow tensorflow-datasets`, or use {otherwise}."
        )
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import downloader

    known = tfds.list_builders(with_community_datasets=False)
    try:
        builder = tfds.builder(name.lower() if name.lower() in known else name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        if name.split("/")[0].split(":")[0] in known:
            raise InputError(f"TFDS cannot open {name!r}: {first_line(error)}") from error
        close = difflib.get_close_matches(name.lower(), ["digits", *known], n=3)
        raise InputError(
            f"Unknown data set {name!r}. "
            + (f"Did you mean {' or '.join(close)}? " if close else "")
            + "Data is `digits`, a TFDS name such as `cifar10`, or an .npz file."
        ) from error
    _image_and_label_keys(builder.info)  # raises before the download
    retries = downloader.MAX_RETRIES
    downloader.MAX_RETRIES = DOWNLOAD_RETRIES
    try:
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress
            builder.download_and_prepare()
    # Each data set's own code downloads and parses it, and may raise anything.
    except Exception as error:
        raise InputError(
            f"Cannot download and prepare {name}: {_cause_of(error)}. To work offline, prepare "
            "it where there is a network and point TFDS_DATA_DIR at a copy of that directory, "
            f"or use {otherwise}."
        ) from error
    finally:
        downloader.MAX_RETRIES = retries
    return builder


def _image_and_label_keys(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
    keys = [key for key in (*supervised, "image", "label", *features) if key in features]
    images = [key for key in keys if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in keys if isinstance(features[key], tfds.features.ClassLabel)]
    if not images or not labels:
        raise InputError(
            f"{info.name} is not a set of images with one class each: its features are "
            f"{', '.join(features)}. Choose another, such as `cifar10`."
        )
    return images[0], labels[0]


def _cause_of(error: Exception) -> str:
    """A failed request buries its one-line cause under several layers of wrapping."""
    url = getattr(getattr(error, "request", None), "url", None)
    if url is None:
        return first_line(error).rstrip(".")
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    return f"no answer from {url} ({first_line(cause)})"


def read_split(
    builder: Any, part: str, shape: tuple[int, ...] | None = None, crop: bool = False
) -> Split:
    """Return the labelled rows of one split, in their own shape or in the given one."""
    import tensorflow as tf

    image_key, label_key = _image_and_label_keys(builder.info)
    stored = builder.info.features[image_key]
    dtype = np.uint8 if stored.np_dtype == np.uint8 else np.float32
    shape = shape or tuple(stored.shape)

    def read(example: dict[str, Any]) -> tuple[Any, Any]:
        image = example[image_key]
        if shape != tuple(stored.shape):
            if crop:
                side = tf.reduce_min(tf.shape(image)[:2])
                image = tf.image.resize_with_crop_or_pad(image, side, side)
            image = tf.image.resize(image, shape[:2], antialias=True)
            image = tf.broadcast_to(image[..., : shape[2]], shape)
            image = tf.saturate_cast(tf.round(image), tf.uint8) if dtype == np.uint8 else image
        return image, example[label_key]

    capacity = builder.info.splits[part].num_examples
    images = np.empty((capacity, *shape), dtype)
    labels = np.empty(capacity, np.int64)
    labelled = builder.as_dataset(split=part).filter(lambda example: example[label_key] >= 0)
    filled = 0
    for batch, ids in labelled.map(read, tf.data.AUTOTUNE).batch(512).as_numpy_iterator():
        images[filled : filled + len(ids)], labels[filled : filled + len(ids)] = batch, ids
        filled += len(ids)
    return Split(images[:filled], labels[:filled])
