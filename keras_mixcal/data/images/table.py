"""Lists the images that a CSV file of paths and labels names."""

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data.csv_table import heading_key, read_table
from keras_mixcal.data.images.file_tree import MAX_FILES, as_text, require_few_files
from keras_mixcal.data.images.listing import Labelled, Layout, Listing
from keras_mixcal.data.images.part_columns import Columns, parts_by_folder, read_parts
from keras_mixcal.errors import InputError, some_of

MAX_BYTES = 2**30
# In order of preference, where a table has several.
_PATH = (
    *("path", "filepath", "file_path", "image_path", "img_path", "paths", "filepaths"),
    *("file", "filename", "file_name", "image_name", "image", "img", "image_id", "id"),
)
_LABEL = (
    *("label", "labels", "class", "class_name", "category", "target", "y"),
    *("true_label", "true_class", "ground_truth", "truth", "y_true", "actual"),
)
_FIRST_EDITION_LABEL = _LABEL[:7]


def list_table(path: Path, layout: Layout) -> Listing:
    """Read the columns `path`, `label` and perhaps `split`. Paths start at the file's folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, which is the limit.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    words: Sequence[str] = _FIRST_EDITION_LABEL if layout.edition == 1 else _LABEL
    words = words if layout.label_column is None else (heading_key(layout.label_column),)
    wanted = (
        f"header with the columns `path` and `{layout.label_column or 'label'}`. Add one, or name "
        "the labels' column by `label_column`."
    )
    table = read_table(content, path, lambda heading: heading_key(heading) in words, wanted)
    header, rows = table.header, list(itertools.islice(table.rows, MAX_FILES + 1))
    require_few_files(len(rows), path)
    paths, labels = (_named(header, known, path) for known in (_PATH, words))
    if not (paths and labels):
        raise InputError(f"{path} has no {wanted} It has: {', '.join(header)[:200]}.")
    if not rows:
        raise InputError(f"{path} has a header, but no rows.")
    lines = [line for line, _ in rows]
    columns: Columns = dict(enumerate(zip(*(cells for _, cells in rows), strict=True)))
    if layout.edition > 1:
        _require_agreement({header[at]: columns[at] for at in labels}, path)
    names, texts = columns.pop(paths[0]), columns.pop(labels[0])
    parts, of_parts = read_parts(header, columns, lines, path, layout.edition)
    of_folders = None if of_parts or layout.edition == 1 else parts_by_folder(names, texts)
    parts = of_folders[0] if of_folders else parts

    files: dict[str, tuple[int, Labelled]] = {}
    for line, cell, label, part in zip(lines, names, texts, parts, strict=True):
        where = f"Line {line} of {path}"
        if not (cell and label):
            lacking = "label" if cell else "path"
            raise InputError(f"{where} has no {lacking}. Fill it in, or remove the line.")
        name = os.path.normpath(cell.replace("\\", "/"))
        file = Labelled(_found(path.parent, name, where), as_text(name), _label(label), part)
        first_line, first = files.setdefault(file.path, (line, file))
        if (first.label.casefold(), first.part) != (file.label.casefold(), file.part):
            raise InputError(
                f"{where} gives {file.name} another label or split than line {first_line}. "
                "Keep one of the two."
            )
    repeats = len(lines) - len(files)
    notes = [f"Left out, because they repeat an earlier one: {repeats:,} lines."] if repeats else []
    if unused := [repr(header[at]) for at in columns if at not in of_parts and any(columns[at])]:
        notes.append(f"These columns are not used: {some_of(unused, 12)}.")
    reading = [
        f"The column {header[paths[0]]!r} is the file, and {header[labels[0]]!r} the class.",
        *(f"In the column {header[at]!r}, {meaning}." for at, meaning in of_parts.items()),
        *(of_folders or ())[1:],
    ]
    return Listing(path, [file for _, file in files.values()], notes, reading)


def _named(header: list[str], words: Sequence[str], path: Path) -> list[int]:
    """Return the columns that have one of these headings, the preferred first."""
    keys = list(map(heading_key, header))
    present = [word for word in words if word in keys]
    if present and keys.count(present[0]) > 1:
        raise InputError(f"{path} has two columns called {present[0]}. Remove or rename one.")
    return list(map(keys.index, present))


def _require_agreement(labels: dict[str, Sequence[str]], path: Path) -> None:
    """A class's number beside its name is no doubt: both group the rows alike."""
    spelled = {name: [_label(c).casefold() for c in cells] for name, cells in labels.items()}
    (name, cells), *others = spelled.items()
    for other, theirs in others:
        if any(theirs) and not len({*cells}) == len({*theirs}) == len(
            {*zip(cells, theirs, strict=True)}
        ):
            raise InputError(
                f"The class could be the column {name!r} or {other!r} of {path}, which disagree. "
                "Name the right one by `label_column`."
            )


def _label(cell: str) -> str:
    """A spreadsheet may save the class 3 as 3.0, and a space as a no-break one."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(as_text(cell).split()))


def _found(folder: Path, name: str, where: str) -> str:
    # macOS stores accents as marks of their own, and a spreadsheet types them joined.
    for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        if os.path.isfile(path := os.path.join(folder, spelling)):
            return path
    raise InputError(
        f"{where} names {name}, and there is no file {folder / name}. Paths start at the table's "
        "folder, or are absolute."
    )
