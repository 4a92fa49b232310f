"""Lists the images that a CSV file of paths and labels names, with the part of each."""

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.calibration.label_text import is_missing, require_one_class_each
from keras_mixcal.data import declared_groups, one_hot, part_names
from keras_mixcal.data.csv_table import TRUTH, first_gap, heading_key, read_table
from keras_mixcal.data.file_tree import MAX_FILES, as_text, require_few_files
from keras_mixcal.data.images.listing import Labelled, Layout, Listing
from keras_mixcal.data.part_names import SPLIT_HEADINGS, part_named, parts_among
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
Columns = dict[int, Sequence[str]]  # the cells under each heading, by its position


def list_table(path: Path, layout: Layout) -> Listing:
    """Read the columns `path`, `label` and perhaps `split` and `group`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, which is the limit.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    words = _LABEL if layout.label_column is None else (heading_key(layout.label_column),)
    wanted = (
        f"header with the columns `path` and `{layout.label_column or 'label'}`. Add one, or name "
        "the labels' column by `label_column`."
    )
    table = read_table(
        content,
        path,
        lambda heading: heading_key(heading) in words,
        wanted,
        or_else=lambda heading: heading_key(heading) in _PATH,  # each class may have a column
    )
    header, rows = table.header, list(itertools.islice(table.rows, MAX_FILES + 1))
    require_few_files(len(rows), path)
    paths, labels = (_named(header, known, path) for known in (_PATH, words))
    no_header = InputError(f"{path} has no {wanted} It has: {', '.join(header)[:200]}.")
    if not paths:
        raise no_header
    if not rows:
        raise InputError(f"{path} has a header, but no rows.")
    lines = [line for line, _ in rows]
    columns: Columns = dict(enumerate(zip(*(cells for _, cells in rows), strict=True)))
    if marked := _one_hot_columns(header, columns, labels, layout):
        texts = one_hot.labels_of(header, {at: columns.pop(at) for at in marked}, lines, path)
        of_labels = f"the one of {some_of((repr(header[at]) for at in marked), 12)} that is true"
    elif labels:
        _require_agreement({header[at]: columns[at] for at in labels}, path)
        texts, of_labels = list(columns.pop(labels[0])), repr(header[labels[0]])
    else:
        raise no_header
    names = columns.pop(paths[0])
    doubts = [] if marked else _check_labels(names, texts, lines, path)
    groups, of_groups = _take_groups(header, columns, names, texts, path, layout)
    parts, of_parts = read_parts(header, columns, lines, path)
    of_folders = None if of_parts else parts_by_folder(names, texts)
    parts = of_folders[0] if of_folders else parts

    files: dict[str, tuple[int, Labelled]] = {}
    for line, cell, label, part, group in zip(lines, names, texts, parts, groups, strict=True):
        where = f"Line {line} of {path}"
        if not (cell and label):
            lacking = "label" if cell else "path"
            raise InputError(f"{where} has no {lacking}. Fill it in, or remove the line.")
        name = os.path.normpath(cell.replace("\\", "/"))
        file = Labelled(_found(path.parent, name, where), as_text(name), _label(label), part, group)
        first_line, first = files.setdefault(file.path, (line, file))
        if (first.label.casefold(), first.part) != (file.label.casefold(), file.part):
            raise InputError(
                f"{where} gives {file.name} another label or split than line {first_line}. "
                "Keep one of the two."
            )
    repeats = len(lines) - len(files)
    notes = [f"Left out, because they repeat an earlier one: {repeats:,} lines."] if repeats else []
    notes += doubts
    if unused := {header[at]: c for at, c in columns.items() if at not in of_parts and any(c)}:
        notes.append(f"These columns are not used: {some_of(map(repr, unused), 12)}.")
    if layout.group_by == "auto" and not any(groups):
        notes += filter(None, [declared_groups.offer(unused, texts)])
    reading = [
        f"The column {header[paths[0]]!r} is the file, and {of_labels} the class.",
        *(f"In the column {header[at]!r}, {meaning}." for at, meaning in of_parts.items()),
        *(of_folders or ())[1:],
        *of_groups,
    ]
    return Listing(path, [file for _, file in files.values()], notes, reading)


def _one_hot_columns(
    header: list[str], columns: Columns, labels: list[int], layout: Layout
) -> list[int]:
    """Return the columns that each mark a class, if no column holds the labels."""
    if layout.label_column is not None or [heading_key(header[at]) for at in labels] not in (
        [],
        ["y"],
    ):
        return []
    groups = {*declared_groups.GROUP_WORDS, *declared_groups.group_words(layout.group_by)}
    marked = [
        at
        for at, cells in columns.items()
        if heading_key(header[at]) not in groups and one_hot.marks_a_class(header[at], cells)
    ]
    if not labels:
        return marked if marked[1:] else []
    # Among the letters of an alphabet, `y` is a class.
    is_class = (
        labels[0] in marked and marked[2:] and one_hot.is_one_hot([columns[at] for at in marked])
    )
    return marked if is_class else []


def _check_labels(
    paths: Sequence[str], labels: list[str], lines: list[int], path: Path
) -> list[str]:
    """Refuse what is no class, and return a note on what may be none. A folder proves a class."""
    pairs = zip(paths, labels, strict=True)
    proven = {label for cell, label in pairs if f"/{label}/" in "/" + cell.replace("\\", "/")}

    def blame(label: str) -> str:
        return f"Line {lines[labels.index(label)]} of {path} has the label {label[:50]!r}"

    require_one_class_each(filter(None, labels), blame, proven)
    distinct = set(labels)
    for label in sorted(distinct - proven):
        plain = unicodedata.normalize("NFKC", label).rstrip(".\0")
        if plain in distinct and len(plain) > 2 and _label(plain) != _label(label):
            raise InputError(f"{blame(label)}, beside {plain!r}. Spell them alike, or rename one.")
    return [
        f"The label {label!r} is taken for a class. If it marks rows without one, remove them."
        for label in sorted(distinct - proven)
        if is_missing(label)
    ]


def _take_groups(
    header: list[str],
    columns: Columns,
    paths: Sequence[str],
    labels: Sequence[str],
    path: Path,
    layout: Layout,
) -> tuple[list[str], list[str]]:
    """Return each row's group and a sentence on them, and take their column from `columns`."""
    group_by = layout.group_by
    found = [
        at for at in _named(header, declared_groups.group_words(group_by), path) if at in columns
    ]
    if group_by == "folder":
        groups, shared = declared_groups.names_of_paths(paths, labels, path), "a folder"
    elif found:
        groups = declared_groups.names_of_cells(list(map(as_text, columns.pop(found[0]))))
        shared = f"the column {header[found[0]]!r}"
    elif group_by in ("auto", "none"):
        return [""] * len(paths), []
    else:
        raise declared_groups.absent(group_by, path, "spare column", (header[at] for at in columns))
    return groups, [f"Rows that share {shared} stay together: {declared_groups.counted(groups)}."]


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


def read_parts(
    header: list[str], columns: Columns, lines: list[int], path: Path
) -> tuple[list[str], dict[int, str]]:
    """Return each row's part, and what was made of the columns that tell it."""
    named = [at for word in SPLIT_HEADINGS for at in columns if heading_key(header[at]) == word][:1]
    # Under any other heading, a column of parts is known by its cells.
    named += [at for at in columns if at not in named and _holds_parts(columns[at])]
    readings, meanings = [], {}
    for at in named:
        parts = parts_among(set(columns[at]))
        for line, cell in zip(lines, columns[at], strict=True):
            if cell not in parts:
                raise InputError(
                    f"Line {line} of {path} has the split {cell!r}. Write train, val or test, or "
                    f"rename the column {header[at]!r} if it holds something else."
                )
        readings.append([parts[cell] for cell in columns[at]])
        meanings[at] = part_names.in_words({repr(cell): part for cell, part in parts.items()})
    if not named:
        return _marked_parts(header, columns, lines, path)
    if any(reading != readings[0] for reading in readings):
        raise InputError(
            f"The columns {some_of(repr(header[at]) for at in named)} of {path} give different "
            "splits. Remove all but one."
        )
    return readings[0] if readings else ["train"] * len(lines), meanings


def _holds_parts(cells: Sequence[str]) -> bool:
    """A path such as `train/1.png` speaks of a part too, but no other row has it."""
    found = {cell.casefold() for cell in cells} - {""}
    parts = set(map(part_named, found)) if len(found) < 10 else set()
    return len(parts - {None}) > 1 and ("train" in parts or found <= part_names.PLAIN_NAMES.keys())


def parts_by_folder(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[str], str] | None:
    """Return each row's part and a sentence, if each path has one, as `test/cat/1.png` does."""
    folders = [re.split(r"[\\/]", path)[:-1] for path in paths]
    shared = set(folders[0]).intersection(*folders)
    parts = parts_among({name for own in folders for name in own} - shared - set(labels))
    by_row = [{parts[name] for name in own if name in parts} for own in folders]
    if any(len(own) != 1 for own in by_row) or not {"train"} < set(parts.values()):
        return None
    shown = {f"{name}/": part for name, part in parts.items()}
    return [own.pop() for own in by_row], f"In the paths, {part_names.in_words(shown)}."


def _marked_parts(
    header: list[str], columns: Columns, lines: list[int], path: Path
) -> tuple[list[str], dict[int, str]]:
    """Read columns of true and false, such as `is_valid` or `is_training_image`."""
    truths = {
        header[at]: (at, [TRUTH.get(cell.casefold(), False) for cell in cells])
        for at, cells in columns.items()
        if re.match(r"(is|in|for)_?[a-z]", heading_key(header[at]))
        and all(cell.casefold() in TRUTH or is_missing(cell) for cell in set(cells))
    }
    marks = parts_among(name for name, (_, cells) in truths.items() if any(cells) != all(cells))
    for name in marks:
        if (row := first_gap(columns[truths[name][0]])) is not None:
            raise InputError(
                f"Line {lines[row]} of {path} is neither true nor false under {name!r}. Fill it in."
            )
    rest = next(
        (part for part in ("train", "test", "validation") if part not in marks.values()), ""
    )
    parts = []
    for row, line in enumerate(lines):
        own = {part for name, part in marks.items() if truths[name][1][row]} or {rest}
        if len(own) > 1 or own == {""}:
            raise InputError(
                f"Line {line} of {path} must be true in one of {some_of(map(repr, marks))}."
            )
        parts.append(own.pop())
    otherwise = {"any other row": rest} if rest in parts else {}
    return parts, {
        truths[name][0]: part_names.in_words({"true": part, **otherwise})
        for name, part in marks.items()
    }
