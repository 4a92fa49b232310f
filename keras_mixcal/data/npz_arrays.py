"""Reads named arrays from an `.npz` file, and never unpickles."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids, class_names_or_numbers
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.errors import InputError


def read_arrays(
    path: Path, keys: Mapping[str, str], way_out: str, limit: int | None = None
) -> tuple[dict[str, np.ndarray], str]:
    """Return the arrays that `keys` maps from a lower-case name, and a list of all the names.

    More than `limit` bytes are refused, with `way_out` as the advice, before any is read.
    """
    with _opened(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        members: dict[str, zipfile.ZipInfo] = {}
        for name, entry in entries.items():
            if (key := keys.get(name.lower())) in members:
                raise InputError(f"{path} has two arrays that could be {key}. Keep one.")
            if key is not None:
                members[key] = entry
        size = sum(member.file_size for member in members.values())
        require_fits_in_memory(size, str(path), way_out, limit)
        arrays = {key: _read_array(archive, member) for key, member in members.items()}
    return arrays, ", ".join(entries) or "no arrays"


def array_names(path: Path) -> list[str]:
    """Return the names of a file's arrays, without reading any."""
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def holds_vectors(path: Path) -> bool:
    """Whether `x_train` is rows × features. Only its header is read."""
    with _opened(path) as archive, contextlib.suppress(ValueError):  # the reader names the fault
        for name in (name for name in archive.namelist() if name.lower() == "x_train.npy"):
            with archive.open(name) as stream:
                np.lib.format.read_magic(stream)
                return len(np.lib.format.read_array_header_1_0(stream)[0]) == 2
    return False


def numbered(num_classes: int) -> tuple[str, ...]:
    """Return the names of classes that have none: "0", "1" and so on."""
    return class_names_or_numbers(None, num_classes)


def stated_class_names(arrays: Mapping[str, np.ndarray]) -> tuple[str, ...] | None:
    """Return the file's `class_names`, if it has them."""
    if "class_names" not in arrays:
        return None
    names = tuple(map(str, arrays["class_names"].ravel()))
    if len(set(names)) < len(names):
        raise InputError("class_names has a name twice. Give each class its own.")
    return names


def class_ids(labels: np.ndarray, class_names: Sequence[str], key: str) -> np.ndarray:
    """Return `(rows,)` ids for labels that are ids, one-hot rows or names."""
    if labels.dtype.kind != "U":
        return as_class_ids(labels, len(class_names), key)
    ids, names = {name: index for index, name in enumerate(class_names)}, labels.ravel().tolist()
    for row, label in enumerate(names):
        if label not in ids:
            raise InputError(
                f"{key} has the label {label!r} in row {row}, which is not a known class. "
                "Correct it, or list every class in class_names."
            )
    return np.array([ids[label] for label in names], np.int64)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is not an .npz file, or is cut short. Write it with `numpy.savez`."
        ) from error


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    try:
        with archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"{member.filename.removesuffix('.npy')} is damaged or holds Python objects, which "
            "are never unpickled. Save plain numbers or text, in rows of one size."
        ) from error
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
