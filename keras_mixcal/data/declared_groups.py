"""Reads the groups that users declare, such as patients, from columns, arrays and folders.

`group_by` is "auto" for a column or array called `group`, "none", "folder", or another's name.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data import words
from keras_mixcal.data.cells import plain, shared_start
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.npz_arrays import Archive
from keras_mixcal.data.part_names import part_named
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, advice, count_of, some_of

_LIKELY = re.compile(r"patient|subject|person|user|case|lesion|site|session|video|scene|(^|_)id$")
_UNLIKELY = re.compile(r"(.*_)?(k?fold|epoch|seed|width|height|age|ms|count|weight)")
_FEWEST_OFFERED = 5  # one for each fold
_MOST_SEARCHED = 30  # of the unused columns


def group_words(group_by: str) -> Sequence[str]:
    """Return the `heading_key`s under which the groups may stand, the preferred first."""
    return {"auto": words.GROUP, "none": ()}.get(group_by, (heading_key(group_by),))


def require_no_declared_groups(group_by: str, source: object) -> None:
    """Raise if groups are asked of data that has no columns, arrays or folders for them."""
    if group_by not in ("auto", "none"):
        raise InputError(f"{source} has nothing to take groups from. Leave out `group_by`.")


def take_stated_column(columns: Columns, group_by: str) -> int | None:
    """Take the column that `group_by` names, whatever it holds. The three keywords name none."""
    if group_by in ("auto", "none", "folder"):
        return None
    at = columns.take_first(columns.named([heading_key(group_by)]), unique=True)
    if at is None:
        spare = (columns.header[other] for other in columns.free)
        raise _absent(group_by, columns.path, "spare column", spare)
    return at


def take_array(
    archive: Archive, parts: Sequence[str], rows: int, group_by: str, required: bool = True
) -> tuple[np.ndarray | None, str]:
    """Return the groups of the first of `parts` that has an array of them, and that array's name.

    If they are `required`, an array that `group_by` names must be there.
    """
    is_stated = group_by not in ("auto", "none")
    wanted = [archive.naming(group_by)[1]] if is_stated else group_words(group_by)
    if names := [name for part in parts for name in archive.named(part, wanted)]:
        return names_of_array(archive.take(names[0]), rows, names[0]), names[0]
    if is_stated and required:
        unused = (archive.names[name] for name in archive.unused)
        spare = {word for part, word in unused if part in parts} - {"x", "y", "class_names"}
        kind = f"spare {parts[0]} array" if parts[0] else "spare array"
        raise _absent(group_by, archive.path, kind, sorted(spare))
    return None, ""


def groups_of_inputs(path: Path, rows: int, group_by: str | None = None) -> np.ndarray | None:
    """Return the group of each of the `rows` in an `.npz` file's `x`, `x_test` or `x_train`."""
    archive = Archive(path)
    return take_array(archive, [archive.part_of_inputs(), ""], rows, group_by or "auto")[0]


def names_of_cells(cells: Sequence[str]) -> list[str]:
    """Return each typed cell's group, in one letter case and spacing, or "" for a missing one."""
    spaced = {cell: " ".join(unicodedata.normalize("NFKC", cell).split()) for cell in set(cells)}
    names = {cell: _name(text).casefold() for cell, text in spaced.items()}
    return [names[cell] for cell in cells]


def names_of_array(values: np.ndarray, rows: int, key: str) -> np.ndarray:
    """Return each value's group as text, or "" for a missing one."""
    if values.size != rows:
        raise InputError(
            f"{key} must hold one value for each of its {rows:,} rows, and has {values.size:,}. "
            "If it holds no groups, pass `group_by='none'`."
        )
    distinct, places = np.unique(values.ravel().astype(str), return_inverse=True)
    return np.array([_name(text.strip()) for text in distinct.tolist()], object)[places]


def names_of_folders(folders: Sequence[Sequence[str]], deepest: int | None = None) -> list[str]:
    """Name each row's group by its folders, below those that all share, and at most `deepest`."""
    shared = shared_start(filter(None, folders))
    return names_of_cells(["/".join(route[shared:][:deepest]) for route in folders])


def names_of_paths(paths: Sequence[str], classes: Iterable[str], source: object) -> list[str]:
    """Return each file's folder. A class or a part in it tells no two groups apart."""
    skipped = {"", ".", *(name.casefold() for name in set(classes))}
    routes = [re.split(r"[\\/]", path)[:-1] for path in paths]
    # `test_7` may be the seventh test, and so a group.
    telling = {
        name
        for name in set().union(*routes)
        if name.casefold() not in skipped and (not part_named(name) or re.search(r"\d", name))
    }
    folders = [[name for name in route if name in telling] for route in routes]
    if not any(names := names_of_folders(folders)):
        raise InputError(
            f"The paths of {source} have no folders but those of the classes and parts. Give "
            "each group a folder, or name a column by `group_by`."
        )
    return names


def counted(names: Iterable[str]) -> str:
    """Say how many groups there are, and how many rows are in none."""
    names = list(names)
    groups = count_of(len(set(names) - {""}), "group")
    return f"{groups}, and {names.count(''):,} of the rows in none" if "" in names else groups


def offer(columns: Columns, unused: Sequence[int], labels: Sequence[str]) -> str:
    """Return a sentence on the unused columns whose values repeat as groups do, or ""."""
    headings = [
        columns.header[at]
        for at in unused[:_MOST_SEARCHED]
        if columns.header[at]
        and not _UNLIKELY.fullmatch(columns.keys[at])
        and _repeats(columns.text(at), labels)
    ]
    if not headings:
        return ""
    best = max(headings, key=lambda heading: bool(_LIKELY.search(heading_key(heading))))
    return advice(
        f"Values repeat in {some_of(map(repr, headings))}. If the rows that share one belong "
        f"together, as a patient's do, pass `group_by={best!r}`."
    )


def _absent(group_by: str, source: Path, kind: str, available: Iterable[str]) -> InputError:
    choice = "Leave out `group_by`"
    if names := some_of(map(repr, filter(None, available)), 12):
        choice = f"Set `group_by` to one of {names}, or leave it out"
    return InputError(f"{source} has no {kind} {group_by!r} to take the groups from. {choice}.")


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
    return "" if is_missing(text) else plain(text)
