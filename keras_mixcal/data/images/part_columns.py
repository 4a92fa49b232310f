"""Finds the columns of a table of images that say which part each row is in."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data import part_names
from keras_mixcal.data.csv_table import TRUTH, heading_key
from keras_mixcal.data.part_names import SPLIT_HEADINGS, part_named, parts_among
from keras_mixcal.errors import InputError, some_of

Columns = dict[int, Sequence[str]]  # the cells under each heading, by its position


def read_parts(
    header: list[str], columns: Columns, lines: list[int], path: Path, edition: int
) -> tuple[list[str], dict[int, str]]:
    """Return each row's part, and what was made of the columns that tell it."""
    named = [at for word in SPLIT_HEADINGS for at in columns if heading_key(header[at]) == word][:1]
    if edition > 1:  # under any other heading, it is known by its cells
        named += [at for at in columns if at not in named and _holds_parts(columns[at])]
    readings, meanings = [], {}
    for at in named:
        among = parts_among if edition > 1 else part_names.plain_parts_among
        parts = among(set(columns[at]))
        for line, cell in zip(lines, columns[at], strict=True):
            if cell not in parts:
                raise InputError(
                    f"Line {line} of {path} has the split {cell!r}. Write train, val or test, or "
                    f"rename the column {header[at]!r} if it holds something else."
                )
        readings.append([parts[cell] for cell in columns[at]])
        meanings[at] = part_names.in_words({repr(cell): part for cell, part in parts.items()})
    if edition > 1 and not named:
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
        header[at]: (at, [TRUTH[cell.casefold()] for cell in cells])
        for at, cells in columns.items()
        if re.match(r"(is|in|for)_?[a-z]", heading_key(header[at]))
        and all(cell.casefold() in TRUTH for cell in set(cells))
    }
    marks = parts_among(name for name, (_, cells) in truths.items() if any(cells) != all(cells))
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
