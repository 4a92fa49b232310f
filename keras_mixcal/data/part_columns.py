"""Takes each row's part from a table's column of splits, or from marks such as `is_valid`."""

from collections.abc import Collection

from keras_mixcal.data import words
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.part_names import PARTS, in_words, part_marked_by, part_named, parts_among
from keras_mixcal.errors import InputError, some_of


def take_parts(columns: Columns) -> tuple[list[str], list[str]]:
    """Return each row's part, and a sentence on each column that tells it. The default is train."""
    splits = columns.named(words.SPLIT)[:1]
    # Under any other heading, a split is known by its cells.
    splits += [at for at in columns.free if at not in splits and _holds_parts(columns.text(at))]
    if not splits:
        return _take_marked_parts(columns)
    way_out = "Write train, val or test, or rename the column if it holds something else."
    readings, sentences = [], []
    for at in splits:
        parts = parts_of_cells(columns, at, PARTS, way_out)
        readings.append([parts[cell] for cell in columns.take(at)])
        meaning = in_words({repr(cell): part for cell, part in parts.items()})
        sentences.append(f"In the column {columns.title(at)}, {meaning}.")
    if any(reading != readings[0] for reading in readings):
        raise InputError(
            f"The columns {some_of(map(columns.title, splits))} of {columns.path} give different "
            "splits. Remove all but one."
        )
    return readings[0], sentences


def parts_of_cells(
    columns: Columns, at: int, allowed: Collection[str], way_out: str
) -> dict[str, str]:
    """Return the part that each cell of a split stands for, which must be an `allowed` one."""
    cells = columns.text(at)
    parts = parts_among(set(cells))
    parts |= {cell: part for cell in set(cells) if (part := words.PARTS.get(cell.casefold()))}
    for row, cell in enumerate(cells):
        if parts.get(cell) not in allowed:
            raise InputError(
                f"{columns.place(row)} has the split {cell!r} in the column {columns.title(at)} of "
                f"{columns.path}. {way_out}"
            )
    return parts


def truths_of(columns: Columns, at: int) -> list[bool]:
    """Return whether each row is true in a column. Any other cell counts as false."""
    return [words.TRUTH.get(cell.casefold(), False) for cell in columns.text(at)]


def require_truths(columns: Columns, at: int) -> None:
    """Raise at the first cell without a truth value. A blank is false, unless others say false."""
    cells = columns.text(at)
    truths = {cell: words.TRUTH.get(cell.casefold()) for cell in set(cells)}
    if any(truth is False for cell, truth in truths.items() if cell):
        truths[""] = None
    for row, cell in enumerate(cells):
        if truths[cell] is None:
            raise InputError(
                f"{columns.place(row)} is neither true nor false under {columns.title(at)} in "
                f"{columns.path}. Fill it in, or remove the row."
            )


def _holds_parts(cells: list[str]) -> bool:
    """A path such as `train/1.png` speaks of a part too, but no other row has it."""
    names = {cell.casefold() for cell in cells} - {""}
    if len(names) >= 10:
        return False
    parts = set(map(part_named, names)) - {None}
    return len(parts) > 1 and ("train" in parts or names <= words.PLAIN_PARTS.keys())


def _take_marked_parts(columns: Columns) -> tuple[list[str], list[str]]:
    """A row that no column marks is in the first part that has no column."""
    candidates = [at for at in columns.free if part_marked_by(columns.header[at])]
    truths = {at: truths_of(columns, at) for at in candidates if columns.holds_truths(at)}
    marks = {columns.header[at]: at for at in truths if len(set(truths[at])) == 2}
    marked = {marks[heading]: part for heading, part in parts_among(marks).items()}
    for at in marked:
        require_truths(columns, at)
        columns.free.remove(at)
    rest = [part for part in ("train", "test", "validation") if part not in marked.values()][:1]
    parts = []
    for row in range(len(columns.lines)):
        claimed = {part for at, part in marked.items() if truths[at][row]} or set(rest)
        if len(claimed) != 1:
            raise InputError(
                f"{columns.place(row)} of {columns.path} must be true in one of "
                f"{some_of(map(columns.title, marked))}."
            )
        parts.append(claimed.pop())
    otherwise = {"any other row": rest[0]} if set(rest) & set(parts) else {}
    return parts, [
        f"In the column {columns.title(at)}, {in_words({'true': part, **otherwise})}."
        for at, part in marked.items()
    ]
