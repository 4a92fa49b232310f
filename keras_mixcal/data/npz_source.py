"""Reads images and labels from an `.npz` file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids, require_finite
from keras_mixcal.data.dataset import Source, Split, require_fits_in_memory
from keras_mixcal.errors import InputError

_PARTS = ("train", "val", "test")
_KEYS = {"class_names", *(f"{kind}_{part}" for kind in "xy" for part in _PARTS)}
_SYNONYMS = {f"{kind}_{word}": f"{kind}_val" for kind in "xy" for word in ("valid", "validation")}


def read_npz(path: Path) -> Source:
    """Read `x_train` and `y_train`, and any `x_test`, `x_val`, their labels and `class_names`."""
    arrays = _read_arrays(path)
    class_names = _class_names(arrays)
    splits = {part: _split(arrays, part, class_names) for part in _PARTS if f"x_{part}" in arrays}
    shape, dtype = splits["train"].images.shape[1:], splits["train"].images.dtype
    for part, split in splits.items():
        if split.images.shape[1:] != shape:
            raise InputError(
                f"The images of x_{part} are {split.images.shape[1:]}, and those of x_train "
                f"{shape}. Save them in one size."
            )
        if split.images.dtype != dtype:
            raise InputError(
                f"Only one of x_train and x_{part} holds 8-bit pixels, so their scales may "
                "differ. Save both in one type."
            )
    return Source(path.stem, class_names, splits["train"], splits.get("val"), splits.get("test"))


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive.infolist(), path)
            size = sum(member.file_size for member in members.values())
            require_fits_in_memory(size, str(path), "Save fewer or smaller images, as uint8.")
            return {key: _read_array(archive, member) for key, member in members.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is not an .npz file, or is cut short. Write it with `numpy.savez`."
        ) from error


def _members(entries: list[zipfile.ZipInfo], path: Path) -> dict[str, zipfile.ZipInfo]:
    names = [entry.filename.removesuffix(".npy") for entry in entries]
    members: dict[str, zipfile.ZipInfo] = {}
    for name, entry in zip(names, entries, strict=True):
        key = _SYNONYMS.get(name.lower(), name.lower())
        if key in members:
            raise InputError(f"{path} has two arrays that could be {key}. Keep one.")
        if key in _KEYS:
            members[key] = entry
    parts = {"train"} | {key[2:] for key in members if key != "class_names"}
    missing = sorted({f"{kind}_{part}" for kind in "xy" for part in parts} - set(members))
    if missing:
        raise InputError(
            f"{path} lacks {' and '.join(missing)}; it has {', '.join(names) or 'no arrays'}. Save "
            "it with `numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)`."
        )
    return members


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    try:
        with archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"{member.filename.removesuffix('.npy')} is damaged or holds Python objects, which "
            "are never unpickled. Save plain numbers or text, and images of one size."
        ) from error
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _class_names(arrays: dict[str, np.ndarray]) -> tuple[str, ...]:
    labels = arrays["y_train"]
    if "class_names" in arrays:
        names = tuple(map(str, arrays["class_names"].ravel()))
        if len(set(names)) < len(names):
            raise InputError("class_names has a name twice. Give each class its own.")
    elif labels.dtype.kind == "U":
        names = tuple(map(str, np.unique(labels)))
    elif labels.ndim == 2 and labels.shape[1] > 1:
        names = tuple(map(str, range(labels.shape[1])))
    else:
        # Counted, not taken from the largest: a stray 99, or labels from 1, are then out of range.
        names = tuple(map(str, range(len(np.unique(labels)))))
    if len(names) < 2:
        raise InputError(f"A classifier needs two classes or more, and y_train has {len(names)}.")
    return names


def _split(arrays: dict[str, np.ndarray], part: str, class_names: tuple[str, ...]) -> Split:
    images = _images(arrays[f"x_{part}"], f"x_{part}")
    labels = arrays[f"y_{part}"]
    if labels.dtype.kind == "U":
        labels = _ids_of_names(labels.ravel(), class_names, f"y_{part}")
    labels = as_class_ids(labels, len(class_names), f"y_{part}")
    if len(images) != len(labels):
        raise InputError(
            f"x_{part} has {len(images)} images, but y_{part} has {len(labels)} labels. "
            "Give one label for each image."
        )
    return Split(images, labels)


def _ids_of_names(labels: np.ndarray, class_names: tuple[str, ...], key: str) -> np.ndarray:
    ids = {name: index for index, name in enumerate(class_names)}
    for row, label in enumerate(labels.tolist()):
        if label not in ids:
            raise InputError(
                f"{key} has the label {label!r} in row {row}, which is not a known class. "
                "Correct it, or list every class in class_names."
            )
    return np.array([ids[label] for label in labels.tolist()], np.int64)


def _images(array: np.ndarray, key: str) -> np.ndarray:
    if array.dtype.kind not in "biuf" or array.ndim not in (3, 4) or array.size == 0:
        raise InputError(
            f"{key} must hold images as numbers, (rows, height, width) or (rows, height, width, "
            "channels). Reshape it or, for other data, wrap your own model in Python. "
            f"Received: {array.dtype} of shape {array.shape}"
        )
    if array.ndim == 3:
        array = array[..., None]
    elif array.shape[1] in (1, 3) and array.shape[3] > 4:
        raise InputError(
            f"{key} has shape {array.shape}, which looks like channels first. "
            f"Save `{key}.transpose(0, 2, 3, 1)`."
        )
    if array.dtype.kind != "f" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8, copy=False)
    images = array.astype(np.float32, copy=False)
    require_finite(images, key)
    return images
