"""Lists the images that a CSV file of paths and labels names, with the part of each."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data import by_column, declared_groups, label_columns, part_names, words
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import TABLE_ENDINGS, open_table
from keras_mixcal.data.file_tree import as_text, is_image
from keras_mixcal.data.images.listing import Labelled, Listing
from keras_mixcal.data.part_columns import take_parts
from keras_mixcal.data.request import Request
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, some_of

_BYTES_SEARCHED = 2**16
_ROWS_SEARCHED = 20


def names_images(path: Path) -> bool:
    """Whether a file is a table of image files, as its first rows show. A link is no file."""
    if path.suffix.lower() not in TABLE_ENDINGS:
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_BYTES_SEARCHED).replace(b"\0", b"").decode(errors="replace")
    except OSError:
        return False
    rows = [re.split(r"[,;\t|]", line) for line in start.splitlines()[:_ROWS_SEARCHED]]
    cells = [cell.strip("\"' ") for row in rows for cell in row if "://" not in cell]
    keys = set(map(heading_key, cells))
    files = [cell for cell in cells if not cell.lower().endswith(TABLE_ENDINGS)]
    if not keys.isdisjoint(words.PATH) and any(os.path.isfile(path.parent / c) for c in files):
        return True
    # The files are missing, or their heading is. `list_table` says which.
    has_heading = not keys.isdisjoint(set(words.PATH) - {"id"})
    is_narrow = keys.isdisjoint(words.TEXT) and len(cells) <= 3 * len(rows)
    return (has_heading or is_narrow) and sum(map(is_image, cells)) >= max(len(rows) / 4, 1)


def list_table(request: Request) -> Listing:
    """Read the columns `path`, `label` and perhaps `split` and `group`."""
    path, label_column = request.path, request.label_column
    label_keys = words.LABEL if label_column is None else [heading_key(label_column)]
    wanted = (
        f"header with the columns `path` and `{label_column or 'label'}`. Add one, or name "
        "the labels' column by `label_column`."
    )
    table = open_table(
        path,
        lambda heading: heading_key(heading) in label_keys,
        wanted,
        or_else=lambda heading: heading_key(heading) in words.PATH,  # each class may have a column
    )
    columns = Columns(table)
    no_header = InputError(f"{path} has no {wanted} It has: {', '.join(table.header)[:200]}.")
    if (path_at := columns.take_first(columns.named(words.PATH), unique=True)) is None:
        raise no_header
    paths = columns.text(path_at)
    candidates = columns.named(label_keys)
    if classes := _one_hot_columns(columns, candidates, request):
        labels, of_labels = label_columns.take_one_hot_labels(columns, classes)
        notes = []
    elif (label_at := label_columns.take_label_column(columns, candidates)) is not None:
        labels, of_labels = columns.text(label_at), columns.title(label_at)
        pairs = zip(paths, labels, strict=True)
        of_folders = {
            label for cell, label in pairs if f"/{label}/" in "/" + cell.replace("\\", "/")
        }
        notes = label_columns.check_labels(columns, labels, of_folders)
    else:
        raise no_header
    groups, of_groups = _take_groups(columns, paths, labels, request.group_by)
    parts, of_parts = take_parts(columns)
    if not of_parts:
        parts, of_parts = _parts_by_folder(paths, labels)

    files: dict[str, tuple[int, Labelled]] = {}
    segments = by_column.cells_of(columns, request.by)
    columns.take_first(columns.named([heading_key(request.by)] if request.by else []))
    for row, (line, cell, label, part, group) in enumerate(
        zip(columns.lines, paths, labels, parts, groups, strict=True)
    ):
        where = f"Line {line} of {path}"
        if not (cell and label):
            lacking = "label" if cell else "path"
            raise InputError(f"{where} has no {lacking}. Fill it in, or remove the line.")
        name = os.path.normpath(cell.replace("\\", "/"))
        file = Labelled(
            _file(path.parent, name, where),
            as_text(name),
            label_columns.as_label(label),
            part,
            group,
            "" if segments is None else segments[row],
        )
        first_line, first = files.setdefault(file.path, (line, file))
        if (first.label.casefold(), first.part) != (file.label.casefold(), file.part):
            raise InputError(
                f"{where} gives {file.name} another label or split than line {first_line}. "
                "Keep one of the two."
            )
    if repeats := len(paths) - len(files):
        notes.insert(0, f"Left out, because they repeat an earlier one: {repeats:,} lines.")
    if unused := [at for at in columns.free if any(columns.text(at))]:
        notes.append(f"These columns are not used: {some_of(map(columns.title, unused), 12)}.")
    if request.group_by == "auto" and not any(groups):
        notes += filter(None, [declared_groups.offer(columns, unused, labels)])
    of_files = f"The column {columns.title(path_at)} is the file, and {of_labels} the class."
    reading = [of_files, *of_parts, *of_groups]
    return Listing([file for _, file in files.values()], notes, reading)


def _one_hot_columns(columns: Columns, candidates: list[int], request: Request) -> list[int]:
    """Return the columns that each mark a class, unless one of the `candidates` has the labels."""
    if request.label_column is not None or any(columns.keys[at] != "y" for at in candidates):
        return []
    group_keys = [*words.GROUP, *declared_groups.group_words(request.group_by)]
    classes = label_columns.class_columns(columns, group_keys)
    if not candidates:
        return classes if len(classes) > 1 else []
    # Among the letters of an alphabet, `y` is a class.
    is_letter = candidates[0] in classes and len(classes) > 2
    return classes if is_letter and label_columns.is_one_hot(columns, classes) else []


def _take_groups(
    columns: Columns, paths: Sequence[str], labels: Sequence[str], group_by: str
) -> tuple[list[str], list[str]]:
    """Return each row's group, and a sentence on the groups if there are any."""
    if group_by == "auto":
        at = columns.take_first(columns.named(words.GROUP), unique=True)
    else:
        at = declared_groups.take_stated_column(columns, group_by)
    if at is not None:
        groups = declared_groups.names_of_cells(columns.text(at))
        shared = f"the column {columns.title(at)}"
    elif group_by == "folder":
        groups = declared_groups.names_of_paths(paths, labels, columns.path)
        shared = "a folder"
    else:
        return [""] * len(paths), []
    return groups, [f"Rows that share {shared} stay together: {declared_groups.counted(groups)}."]


def _parts_by_folder(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return each row's part and a sentence, if each path has a part, as `test/cat/1.png` does."""
    routes = [re.split(r"[\\/]", path)[:-1] for path in paths]
    shared = set(routes[0]).intersection(*routes)
    parts = part_names.parts_among(set().union(*routes) - shared - set(labels))
    by_row = [{parts[name] for name in route if name in parts} for route in routes]
    if any(len(named) != 1 for named in by_row) or not {"train"} < set(parts.values()):
        return ["train"] * len(paths), []
    shown = {f"{name}/": part for name, part in parts.items()}
    return [named.pop() for named in by_row], [f"In the paths, {part_names.in_words(shown)}."]


def _file(folder: Path, name: str, where: str) -> str:
    # macOS stores accents as marks of their own, and a spreadsheet types them joined.
    for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        if os.path.isfile(path := os.path.join(folder, spelling)):
            return path
    raise InputError(
        f"{where} names {name}, and there is no file {folder / name}. Paths start at the table's "
        "folder, or are absolute."
    )
