"""Reads the groups that users declare, such as patients, from columns, arrays and folders.

`group_by` is "auto" for a column or array called `group`, "none", "folder", or another's name.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data.csv_table import heading_key
from keras_mixcal.data.npz_arrays import array_names, read_arrays
from keras_mixcal.data.part_names import part_named
from keras_mixcal.errors import InputError, advice, some_of

GROUP_WORDS = ("group", "groups", "group_id")
_LIKELY = re.compile(r"patient|subject|person|user|case|lesion|site|session|video|scene|(^|_)id$")
_UNLIKELY = re.compile(r"(.*_)?(k?fold|epoch|seed|width|height|age|ms|count|weight)")
_FEWEST_OFFERED = 5  # one for each fold
_PART_ENDINGS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def group_words(group_by: str) -> Sequence[str]:
    """Return the `heading_key`s under which the groups may stand, the preferred first."""
    return {"auto": GROUP_WORDS, "none": ()}.get(group_by, (heading_key(group_by),))


def require_no_declared_groups(group_by: str, source: object) -> None:
    """Raise if groups are asked of data that has no columns, arrays or folders for them."""
    if group_by not in ("auto", "none"):
        raise InputError(f"{source} has nothing to take groups from. Leave out `group_by`.")


def absent(group_by: str, source: object, kind: str, available: Iterable[str]) -> InputError:
    """Return the error for a `group_by` that names no `kind`, such as "column", of the source."""
    names = some_of(map(repr, filter(None, available)), 12)
    choice = (
        f"Set `group_by` to one of {names}, or leave it out" if names else "Leave out `group_by`"
    )
    return InputError(f"{source} has no {kind} {group_by!r} to take the groups from. {choice}.")


def names_of_cells(cells: Sequence[str]) -> list[str]:
    """Return each typed cell's group, in one letter case and spacing, or "" for a missing one."""
    plain = {cell: " ".join(unicodedata.normalize("NFKC", cell).split()) for cell in set(cells)}
    names = {cell: _name(text).casefold() for cell, text in plain.items()}
    return [names[cell] for cell in cells]


def names_of_array(values: np.ndarray, rows: int, key: str) -> np.ndarray:
    """Return each value's group as text, or "" for a missing one."""
    if values.size != rows:
        raise InputError(
            f"{key} must hold one value for each of its {rows:,} rows, and has {values.size:,}. "
            "If it holds no groups, pass `group_by='none'`."
        )
    found, places = np.unique(values.ravel().astype(str), return_inverse=True)
    return np.array([_name(text.strip()) for text in found.tolist()], object)[places]


def names_of_folders(folders: Sequence[Sequence[str]], deepest: int | None = None) -> list[str]:
    """Name each row's group by its folders, below those that all share, and at most `deepest`."""
    levels = zip(*filter(None, folders), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return names_of_cells(["/".join(own[shared:][:deepest]) for own in folders])


def names_of_paths(paths: Sequence[str], classes: Iterable[str], source: object) -> list[str]:
    """Return each file's folder. A class or a part in it tells no two groups apart."""
    skipped = {"", ".", *(name.casefold() for name in set(classes))}
    folders = [
        [
            name
            for name in re.split(r"[\\/]", path)[:-1]
            if name.casefold() not in skipped and not _is_part(name)
        ]
        for path in paths
    ]
    if not any(names := names_of_folders(folders)):
        raise InputError(
            f"The paths of {source} have no folders but those of the classes and parts. Give "
            "each group a folder, or name a column by `group_by`."
        )
    return names


def array_keys(group_by: str, part: str) -> list[str]:
    """Return the lower-case names that the groups beside a part's `x_` array may have."""
    words = GROUP_WORDS[:2] if group_by == "auto" else () if group_by == "none" else [group_by]
    keys = [f"{word}_{ending}".lower() for word in words for ending in _PART_ENDINGS[part]]
    return (
        [*keys, group_by.lower()] if part == "train" and group_by not in ("auto", "none") else keys
    )


def other_arrays(path: Path) -> list[str]:
    """Return what `group_by` could call each array that holds no inputs, labels or class names."""
    stems = (re.sub(r"(?i)_(train|val|valid|validation|test)$", "", n) for n in array_names(path))
    return [stem for stem in dict.fromkeys(stems) if stem.lower() not in ("x", "y", "class_names")]


def groups_of_inputs(path: Path, rows: int, group_by: str | None = None) -> np.ndarray | None:
    """Return the group of each of the `rows` in an `.npz` file's `x`, `x_test` or `x_train`."""
    group_by, present = group_by or "auto", {name.lower() for name in array_names(path)}
    if group_by == "none":
        return None
    part = next((p for p in ("test", "train") if f"x_{p}" in present and "x" not in present), "")
    bare = GROUP_WORDS if group_by == "auto" else [group_by.lower()]
    keys = [*(array_keys(group_by, part) if part else ()), *bare]
    if key := next((key for key in keys if key in present), None):
        return names_of_array(read_arrays(path, {key: key}, "Save fewer rows.")[0][key], rows, key)
    if group_by != "auto":
        raise absent(group_by, path, "array", other_arrays(path))
    return None


def counted(names: Iterable[str]) -> str:
    """Say how many groups there are, and how many rows are in none."""
    names = list(names)
    count, without = len(set(names) - {""}), names.count("")
    words = "1 group" if count == 1 else f"{count:,} groups"
    return f"{words}, and {without:,} of the rows in none" if without else words


def offer(columns: Mapping[str, Sequence[str]], labels: Sequence[str]) -> str:
    """Return a sentence on the unused columns whose values repeat as groups do, or ""."""
    found = [name for name, cells in columns.items() if name and _repeats(cells, labels)]
    found = [name for name in found if not _UNLIKELY.fullmatch(heading_key(name))]
    if not found:
        return ""
    best = max(found, key=lambda name: bool(_LIKELY.search(heading_key(name))))
    return advice(
        f"Values repeat in {some_of(map(repr, found))}. If the rows that share one belong "
        f"together, as a patient's do, pass `group_by={best!r}`."
    )


def _repeats(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Measurements are no groups, and nor is what follows from the class."""
    values = set(cells)
    if not _FEWEST_OFFERED <= len(values) <= 0.8 * len(cells):
        return False
    named = {value for value in values if not is_missing(value)}
    if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e.?\d+)?%?", value) for value in named):
        return False
    pairs = [pair for pair in zip(cells, labels, strict=True) if pair[0] in named]
    return len(named) <= 0.8 * len(pairs) and len(set(pairs)) > len({k for _, k in pairs})


def _name(text: str) -> str:
    """A column of numbers with a gap in it is saved as 3.0."""
    return "" if is_missing(text) else re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def _is_part(folder: str) -> bool:
    """`test_7` may be the seventh test, and so a group."""
    return part_named(folder) is not None and not re.search(r"\d", folder)
