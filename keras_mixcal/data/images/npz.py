"""Reads images and labels from an `.npz` file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids, as_float32_columns, require_finite
from keras_mixcal.calibration.label_text import require_one_class_each
from keras_mixcal.data.by_column import values_of
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.declared_groups import counted, take_array
from keras_mixcal.data.npz_arrays import Archive, numbered
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError, advice, some_of

_PARTS = ("train", "val", "test")


def read_npz(request: Request) -> Dataset:
    """Read `x_train` and `y_train`, and any `x_test`, `x_val`, their labels and `class_names`."""
    archive = Archive(request.path)
    arrays = _take_parts(archive, "train")
    class_names = _class_names(archive.take_class_names(), arrays["train"][1])
    splits = {
        part: labelled_part(_images(x, f"x_{part}"), y, part, class_names)
        for part, (x, y) in arrays.items()
    }
    train = splits["train"].inputs
    for part, split in splits.items():
        if split.inputs.shape[1:] != train.shape[1:]:
            raise InputError(
                f"The images of x_{part} are {split.inputs.shape[1:]}, and those of x_train "
                f"{train.shape[1:]}. Save them in one size."
            )
        if split.inputs.dtype != train.dtype:
            raise InputError(
                f"Only one of x_train and x_{part} holds 8-bit pixels, so their scales may "
                "differ. Save both in one type."
            )
    return _dataset(archive, splits, class_names, "train", request)


def read_held_out_npz(request: Request, with_train: bool) -> Dataset | None:
    """Read `x_test` as numbers of any shape, with unchecked labels; None if it is not there."""
    archive = Archive(request.path)
    if not archive.named("test", ["x", "y"]):
        return None
    if not with_train:
        archive.unused = [name for name in archive.unused if archive.names[name][0] != "train"]
    splits = {}
    for part, (x, y) in _take_parts(archive, "test").items():
        if part != "train" and (x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0):
            raise InputError(f"x_{part} must hold rows of numbers. Received: {x.dtype}, {x.shape}")
        splits[part] = Split(x, np.atleast_1d(y))
    return _dataset(archive, splits, archive.take_class_names() or (), "test", request)


def labelled_part(x: np.ndarray, y: np.ndarray, part: str, class_names: Sequence[str]) -> Split:
    """Return a part's inputs with checked class ids. `y` holds ids, one-hot rows or names."""
    if y.dtype.kind == "U":
        ids = {name: index for index, name in enumerate(class_names)}
        labels = np.array([ids.get(name, -1) for name in y.ravel().tolist()], np.int64)
        if (labels < 0).any():
            row = labels.argmin()
            raise InputError(
                f"y_{part} has the label {str(y.flat[row])!r} in row {row}, which is not a known "
                "class. Correct it, or list every class in class_names."
            )
    else:
        labels = as_class_ids(y, len(class_names), f"y_{part}")
    if len(x) != len(labels):
        raise InputError(
            f"x_{part} has {len(x)} images, but y_{part} has {len(labels)} labels. "
            "Give one label for each image."
        )
    return Split(x, labels)


def _take_parts(archive: Archive, needed: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return `x` and `y` of each part that the file has, and of the `needed` one."""
    arrays = {}
    for part in _PARTS:
        x, y = archive.take_like(f"x_{part}"), archive.take_like(f"y_{part}")
        if x is not None and y is not None:
            arrays[part] = x, y
        elif x is not None or y is not None or part == needed:
            raise InputError(
                f"{archive.path} lacks {'x' if x is None else 'y'}_{part}; it has "
                f"{archive.listing()}. Save it with "
                "`numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)`."
            )
    return arrays


def _dataset(
    archive: Archive,
    splits: dict[str, Split],
    classes: tuple[str, ...],
    main: str,
    request: Request,
) -> Dataset:
    """Give the parts their groups, which the `main` one must have if the user names them."""
    group_by = request.group_by
    declared: dict[str, np.ndarray] = {}
    for part, split in splits.items():
        # An array that the user names may lack the ending of the training part.
        endings = [part, ""] if part == "train" and group_by != "auto" else [part]
        required = part == main and not declared
        names, _ = take_array(archive, endings, len(split.inputs), group_by, required)
        if names is not None:
            declared[part] = names
        splits[part] = replace(split, segments=values_of(archive, part, len(split), request.by))
    if declared and main == "train" and main not in declared:
        raise InputError(
            f"{archive.path} has groups, but none for x_train. Add them, or pass `group_by='none'`."
        )
    nothing = Split(splits[main].inputs[:0], np.arange(0))
    parts = {part: splits.get(part, nothing) for part in _PARTS}
    groups = {part: np.full(len(parts[part].inputs), "", object) for part in _PARTS} | declared
    reading, notes = [], []
    if any(every := np.concatenate(list(groups.values()))):
        parts = {part: replace(parts[part], groups=groups[part]) for part in _PARTS}
        word = "group" if group_by == "auto" else group_by
        reading.append(f"Rows that share their {word!r} stay together: {counted(every)}.")
    if archive.unused:
        note = f"These arrays are not used: {some_of(archive.unused, 12)}."
        note += " The parts are x_train, x_val and x_test."
        stems = [word for part, word in map(archive.naming, archive.unused) if part == main]
        if stems and group_by == "auto" and not declared:
            hint = f" If one holds groups, such as patients, name it: `group_by={stems[0]!r}`."
            note += advice(hint)
        notes.append(note)
    train, validation, test = parts.values()
    return Dataset(archive.path.stem, classes, train, validation, test, {}, notes, reading)


def _class_names(stated: tuple[str, ...] | None, labels: np.ndarray) -> tuple[str, ...]:
    if stated is not None:
        names = stated
    elif labels.dtype.kind == "U":
        names = tuple(map(str, np.unique(labels)))
        require_one_class_each(
            names, lambda label: f"y_train has {label!r} in row {np.argmax(labels == label)}"
        )
    elif labels.ndim == 2 and labels.shape[1] > 1:
        names = numbered(labels.shape[1])
    else:
        # Counted, not taken from the largest: a stray 99, or labels from 1, are then out of range.
        names = numbered(len(np.unique(labels)))
    if len(names) < 2:
        raise InputError(f"A classifier needs two classes or more, and y_train has {len(names)}.")
    return names


def _images(array: np.ndarray, key: str) -> np.ndarray:
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3, 4) or array.size == 0:
        raise InputError(
            f"{key} must hold numbers: (rows, features), (rows, height, width) or (rows, height, "
            "width, channels). Reshape it or, for other data, wrap your own model in Python. "
            f"Received: {array.dtype} of shape {array.shape}"
        )
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4:
        raise InputError(
            f"{key} has shape {array.shape}, which looks like channels first. "
            f"Save `{key}.transpose(0, 2, 3, 1)`."
        )
    if array.ndim == 4 and array.dtype.kind != "f" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8, copy=False)
    if key == "x_train" and array.ndim == 2:
        array = as_float32_columns(array, key)
    images = array.astype(np.float32, copy=False)
    require_finite(images, key)
    return images
