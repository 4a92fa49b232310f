"""Lists the images that a CSV file of paths and labels names."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data.csv_table import heading_key, read_table
from keras_mixcal.data.listing import PARTS, Labelled, Listing, as_text, require_few_files
from keras_mixcal.errors import InputError

MAX_BYTES = 2**30
# In order of preference, where a table has several.
_PATH = (
    *("path", "filepath", "file_path", "image_path", "img_path", "paths", "filepaths"),
    *("file", "filename", "file_name", "image_name", "image", "img", "image_id", "id"),
)
_LABEL = ("label", "labels", "class", "class_name", "category", "target", "y")
_SPLIT = ("split", "set", "subset", "part", "partition")


def list_table(path: Path) -> Listing:
    """Read the columns `path`, `label` and perhaps `split`. Paths start at the file's folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, which is the limit.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    wanted = "header with the columns `path` and `label`. Add one."
    table = read_table(content, path, lambda heading: heading_key(heading) in _LABEL, wanted)
    paths, labels, splits = (
        _column(table.header, words, path) for words in (_PATH, _LABEL, _SPLIT)
    )
    if paths is None or labels is None:
        raise InputError(f"{path} has no {wanted} It has: {', '.join(table.header)[:200]}.")

    files: dict[str, tuple[int, Labelled]] = {}
    repeats = 0
    for line, cells in table.rows:
        require_few_files(len(files), path)
        where = f"Line {line} of {path}"
        if not (cells[paths] and cells[labels]):
            lacking = "label" if cells[paths] else "path"
            raise InputError(f"{where} has no {lacking}. Fill it in, or remove the line.")
        part = "train" if splits is None else PARTS.get(cells[splits].casefold())
        if part is None:
            raise InputError(
                f"{where} has the split {cells[splits or 0]!r}. Write train, val or test."
            )
        name = os.path.normpath(cells[paths].replace("\\", "/"))
        file = Labelled(
            _found(path.parent, name, where), as_text(name), _label(cells[labels]), part
        )
        first_line, first = files.setdefault(file.path, (line, file))
        if (first.label.casefold(), first.part) != (file.label.casefold(), file.part):
            raise InputError(
                f"{where} gives {file.name} another label or split than line {first_line}. "
                "Keep one of the two."
            )
        repeats += first_line != line
    if not files:
        raise InputError(f"{path} has a header, but no rows.")
    notes = [f"Left out, because they repeat an earlier one: {repeats:,} lines."] if repeats else []
    return Listing(path, [file for _, file in files.values()], notes)


def _column(header: list[str], words: Sequence[str], path: Path) -> int | None:
    keys = list(map(heading_key, header))
    word = next((word for word in words if word in keys), None)
    if word is not None and keys.count(word) > 1:
        raise InputError(f"{path} has two columns called {word}. Remove or rename one.")
    return None if word is None else keys.index(word)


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
