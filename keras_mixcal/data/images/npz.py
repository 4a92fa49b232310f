"""Reads images and labels from an `.npz` file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.inputs import as_float32_columns, require_finite
from keras_mixcal.calibration.label_text import require_one_class_each
from keras_mixcal.data import declared_groups
from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.npz_arrays import (
    array_names,
    class_ids,
    numbered,
    read_arrays,
    stated_class_names,
)
from keras_mixcal.errors import InputError, advice, some_of

_PARTS = ("train", "val", "test")
_KEYS = {
    "class_names": "class_names",
    **{f"{kind}_{part}": f"{kind}_{part}" for kind in "xy" for part in _PARTS},
    **{f"{kind}_{word}": f"{kind}_val" for kind in "xy" for word in ("valid", "validation")},
}


def read_npz(path: Path, group_by: str = "auto") -> Dataset:
    """Read `x_train` and `y_train`, and any `x_test`, `x_val`, their labels and `class_names`."""
    arrays, notes = _read_parts(path, _PARTS, "train", group_by)
    if "group_train" not in arrays and {"group_val", "group_test"} & arrays.keys():
        raise InputError(
            f"{path} has groups, but none for x_train. Add them, or pass `group_by='none'`."
        )
    class_names = _class_names(arrays)
    splits = {part: _split(arrays, part, class_names) for part in _PARTS if f"x_{part}" in arrays}
    shape, dtype = splits["train"].inputs.shape[1:], splits["train"].inputs.dtype
    for part, split in splits.items():
        if split.inputs.shape[1:] != shape:
            raise InputError(
                f"The images of x_{part} are {split.inputs.shape[1:]}, and those of x_train "
                f"{shape}. Save them in one size."
            )
        if split.inputs.dtype != dtype:
            raise InputError(
                f"Only one of x_train and x_{part} holds 8-bit pixels, so their scales may "
                "differ. Save both in one type."
            )
    train, validation, test = (splits.get(part, splits["train"].emptied()) for part in _PARTS)
    data = Dataset(path.stem, class_names, train, validation, test, notes=notes)
    return _with_groups(data, arrays, group_by)


def read_held_out_npz(path: Path, with_train: bool, group_by: str = "auto") -> Dataset | None:
    """Read `x_test` as numbers of any shape, with unchecked labels; None if it is not there."""
    if not {"x_test", "y_test"} & {name.lower() for name in array_names(path)}:
        return None
    arrays, notes = _read_parts(path, _PARTS[not with_train :], "test", group_by)
    for key in {"x_test", "x_val"} & arrays.keys():
        if (x := arrays[key]).dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
            raise InputError(f"{key} must hold rows of numbers. Received: {x.dtype}, {x.shape}")
    nothing = Split(arrays["x_test"][:0], np.arange(0))
    train, validation, test = (
        Split(arrays[f"x_{p}"], np.atleast_1d(arrays[f"y_{p}"])) if f"x_{p}" in arrays else nothing
        for p in _PARTS
    )
    names = stated_class_names(arrays) or ()
    data = Dataset(path.stem, names, train, validation, test, notes=notes)
    return _with_groups(data, arrays, group_by)


def _with_groups(data: Dataset, arrays: dict[str, np.ndarray], group_by: str) -> Dataset:
    """If one part has groups, the rows of the others are in none."""
    if not any(f"group_{part}" in arrays for part in _PARTS):
        return data
    word, parts, names = "group" if group_by == "auto" else group_by, [], list[str]()
    for part, rows in zip(_PARTS, data.parts, strict=True):
        values = arrays.get(f"group_{part}", np.full(len(rows.inputs), ""))
        groups = declared_groups.names_of_array(values, len(rows.inputs), f"{word}_{part}")
        parts.append(replace(rows, groups=groups))
        names += groups.tolist()
    if not any(names):
        return data
    reading = [f"Rows that share their {word!r} stay together: {declared_groups.counted(names)}."]
    return replace(data, train=parts[0], validation=parts[1], test=parts[2], reading=reading)


def _read_parts(
    path: Path, parts: Sequence[str], needed: str, group_by: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return `class_names` and the `x_`, `y_` and `group_` of `parts`, and notes on the rest."""
    known = {
        name: f"group_{part}"
        for part in _PARTS
        for name in declared_groups.array_keys(group_by, part)
    } | _KEYS
    keys = {
        name: key
        for name, key in known.items()
        if key == "class_names" or key.partition("_")[2] in parts
    }
    arrays, listing = read_arrays(path, keys, "Save fewer or smaller images, as uint8.")
    present = {part for part in parts if part == needed or {f"x_{part}", f"y_{part}"} & set(arrays)}
    missing = sorted({f"{kind}_{part}" for kind in "xy" for part in present} - set(arrays))
    if missing:
        raise InputError(
            f"{path} lacks {' and '.join(missing)}; it has {listing}. Save "
            "it with `numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)`."
        )
    arrays = {
        key: arrays[key] for key in arrays if key.removeprefix("group_") not in {*parts} - present
    }
    has_groups = any(key.startswith("group_") for key in arrays)
    if not has_groups and group_by not in ("auto", "none"):
        others = [name for name in declared_groups.other_arrays(path) if name != group_by]
        raise declared_groups.absent(group_by, f"{path}, beside x_{needed},", "array", others)
    if not (unknown := [name for name in array_names(path) if name.lower() not in known]):
        return arrays, []
    note = f"These arrays are not used: {some_of(unknown, 12)}."
    note += " The parts are x_train, x_val and x_test."
    stems = [name.rpartition("_")[0] for name in unknown if name.lower().endswith(f"_{needed}")]
    if stems and group_by == "auto" and not has_groups:
        note += advice(f" If one holds groups, such as patients, name it: `group_by={stems[0]!r}`.")
    return arrays, [note]


def labelled_part(x: np.ndarray, y: np.ndarray, part: str, class_names: Sequence[str]) -> Split:
    """Return a part's inputs with checked class ids."""
    labels = class_ids(y, class_names, f"y_{part}")
    if len(x) != len(labels):
        raise InputError(
            f"x_{part} has {len(x)} images, but y_{part} has {len(labels)} labels. "
            "Give one label for each image."
        )
    return Split(x, labels)


def _class_names(arrays: dict[str, np.ndarray]) -> tuple[str, ...]:
    labels = arrays["y_train"]
    if (stated := stated_class_names(arrays)) is not None:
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


def _split(arrays: dict[str, np.ndarray], part: str, class_names: tuple[str, ...]) -> Split:
    images = _images(arrays[f"x_{part}"], f"x_{part}")
    return labelled_part(images, arrays[f"y_{part}"], part, class_names)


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
