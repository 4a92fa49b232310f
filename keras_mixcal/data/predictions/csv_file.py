"""Reads logits or probabilities, and their labels, from a CSV file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.data import declared_groups, one_hot
from keras_mixcal.data.csv_table import (
    TRUTH,
    Table,
    first_gap,
    heading_key,
    read_table,
)
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.data.part_names import parts_among
from keras_mixcal.data.predictions import prediction_file as words
from keras_mixcal.data.predictions.columns import Columns
from keras_mixcal.data.predictions.confidence import as_graded
from keras_mixcal.data.predictions.meaning import interpret
from keras_mixcal.data.predictions.outputs import (
    NAME_THE_OUTPUTS,
    Outputs,
    choose_outputs,
    parse_heading,
)
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.predictions.rows import Rows, require_single_labels
from keras_mixcal.data.predictions.text_labels import key_of, require_one_truth
from keras_mixcal.errors import InputError

_MOST_OFFERED = 30  # of the unused columns, so many are searched for groups


def read_prediction_csv(
    path: Path,
    from_logits: bool | None = None,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str = "auto",
) -> PredictionFile:
    """Read a table with a label column, the model's outputs, and perhaps a `split` column."""
    table = _table(path, label_column)
    columns = Columns(table)
    lines, label = columns.lines, columns.take_labels(label_column)
    group = columns.take_stated_groups(group_by)
    if label is None and label_column is None:
        label = columns.take_grades()
    if label is None:
        labels, of_labels = _one_hot_labels(columns, label_column, path)
    else:
        labels, of_labels = columns.text(label), f"the column {columns.title(label)}"
    if "" in labels:
        raise InputError(f"Line {lines[labels.index('')]} has no label. Correct or remove the row.")
    distinct = list(dict.fromkeys(labels))
    classes = set(map(heading_key, distinct))
    predicted, split = columns.take_predicted(label_column is not None), columns.take_split()
    row_name, unused_groups = columns.take_row_names(classes), columns.take_groups(classes)
    if group_by == "auto" and unused_groups:
        group = unused_groups.pop(0)
    headings = {at: columns.header[at] for at in columns.free}
    outputs = choose_outputs(headings, columns.sample, distinct, from_logits, class_order)
    others = [at for at in columns.free if at not in outputs.names]

    require_classes_not_ranks(columns, outputs, others)
    _require_no_training_rows(columns, others)

    reading = {"Labels": of_labels}
    for topic, at in (("Split", split), ("Row names", row_name)):
        reading |= {} if at is None else {topic: f"the column {columns.title(at)}"}
    groups = groups_of(columns, group, group_by, labels, path)
    if groups is not None:
        reading["Groups"] = "the folders" if group is None else f"the column {columns.title(group)}"
    elif group_by == "auto":
        unused = {columns.header[at]: columns.text(at) for at in others[:_MOST_OFFERED]}
        if offer := declared_groups.offer(unused, labels):
            reading["Groups"] = f"none. {offer}"
    above = [f"the rows above the header ({table.rows_above})"] * bool(table.rows_above)
    rows = Rows(
        labels,
        finite_numbers(columns, outputs),
        headings=list(map(columns.title, outputs.names)),
        names=list(outputs.names.values()),
        kind=outputs.kind,
        source="their headings",
        is_validation=_is_validation(columns, split),
        place=lambda row: f"Line {lines[row]}",
        blame=lambda label: f"Line {lines[labels.index(label)]} has the label {label[:50]!r}",
        reading=reading,
        left_out=[*map(columns.title, [*others, *unused_groups]), *above],
        predicted=None if predicted is None else columns.text(predicted),
        predicted_heading="" if predicted is None else columns.title(predicted),
        row_names=[f"line {n}" for n in lines] if row_name is None else columns.text(row_name),
        groups=groups,
    )
    require_single_labels(rows, class_order)
    if label is not None and columns.keys[label] in words.GRADE_WORDS:
        rows = as_graded(rows, label_column is not None, class_order)
    content = interpret(rows, from_logits, class_order)
    has_mistakes = any(part and part.mistakes for part in (content.test, content.validation))
    if label is not None and label_column is None and not has_mistakes:
        _require_true_labels(columns, label, others)
    return content


def groups_of(
    columns: Columns, group: int | None, group_by: str, classes: Sequence[str], path: Path
) -> np.ndarray | None:
    """Return the name of each row's group, from the column `group` or from the files' folders."""
    if group is not None:
        return np.array(declared_groups.names_of_cells(columns.text(group)), object)
    if group_by != "folder":
        return None
    places = (at for at, key in enumerate(columns.keys) if re.search("path|file|image|^id$", key))
    paths = next(
        (cells for cells in map(columns.text, places) if re.search(r"[\\/]", "".join(cells))), None
    )
    if paths is None:
        raise declared_groups.absent(group_by, path, "paths with a", columns.header)
    return np.array(declared_groups.names_of_paths(paths, classes, path), object)


def content_of(path: Path) -> bytes:
    """Return the bytes of a table that is within the limits."""
    try:
        require_fits_in_memory(
            path.stat().st_size, str(path), words.TOO_LARGE, words.MAX_FILE_BYTES
        )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    words.require_few_rows(max(content.count(b"\n"), content.count(b"\r")) - 1, path)
    return content


def _table(path: Path, label_column: str | None) -> Table:
    keys = words.LABEL_WORDS if label_column is None else (heading_key(label_column),)
    wanted = (
        f"column named {label_column or 'label'!r}. Name the one with the labels by `label_column`."
    )
    return read_table(
        content_of(path),
        path,
        lambda cell: heading_key(cell) in keys,
        wanted,
        # The labels may be grades, or have a column for each class.
        or_else=lambda cell: parse_heading(cell)[0] is not None,
    )


def _one_hot_labels(
    columns: Columns, label_column: str | None, path: Path
) -> tuple[list[str], str]:
    """Return the labels, and where they stand."""
    if label_column is not None or not (marked := columns.take_one_hot_labels()):
        raise InputError(
            f"{path} has no column named {label_column or 'label'!r} of names or whole numbers. "
            f"Name the one with the labels by `label_column`. "
            f"It has {words.listed(columns.header)}."
        )
    cells = {at: columns.text(at) for at in marked}
    labels = one_hot.labels_of(columns.header, cells, columns.lines, path)
    return labels, f"the one of {words.listed(map(columns.title, marked))} that is true"


def finite_numbers(columns: Columns, outputs: Outputs) -> np.ndarray:
    """Return the outputs, or name the first cell that is no number."""
    numbers = np.stack([columns.numbers(at) for at in outputs.names], axis=1)
    if not np.isfinite(numbers).all():
        row, place = np.argwhere(~np.isfinite(numbers))[0]
        at = list(outputs.names)[place]
        cell = columns.text(at)[row]
        found = f"has {cell[:50]!r}, which is not a finite number," if cell else "has nothing"
        raise InputError(
            f"Line {columns.lines[row]} {found} in the column {columns.title(at)}. Correct or "
            f"remove the row. {'' if outputs.kind else NAME_THE_OUTPUTS}".rstrip()
        )
    return numbers


def _is_validation(columns: Columns, split: int | None) -> np.ndarray:
    cells = ["test"] * len(columns.lines) if split is None else columns.text(split)
    named = {
        cell: "val" if part == "validation" else part
        for cell, part in parts_among(set(cells)).items()
    }
    parts = {cell: words.PART_WORDS.get(cell.casefold()) or named.get(cell) for cell in set(cells)}
    for line, cell in zip(columns.lines, cells, strict=True):
        if parts[cell] not in ("val", "test"):
            raise InputError(
                f"Line {line} has the split {cell!r} in the column {columns.title(split or 0)}, "
                "but a split is `val` or `test`. Leave out the rows that the model was trained on."
            )
    return np.array([parts[cell] == "val" for cell in cells])


def _require_no_training_rows(columns: Columns, others: list[int]) -> None:
    for at in others:
        if re.fullmatch(r"(is|in|for)_?train(ing)?(_.*)?", columns.keys[at]):
            cells = columns.text(at)
            marks = [TRUTH.get(cell.casefold(), False) for cell in cells]
            if any(marks):
                raise InputError(
                    f"Line {columns.lines[marks.index(True)]} is marked {columns.title(at)}. "
                    "Leave out the rows that the model was trained on."
                )
            if TRUTH.keys() & map(str.casefold, cells) and (row := first_gap(cells)) is not None:
                raise InputError(
                    f"Line {columns.lines[row]} is neither true nor false under "
                    f"{columns.title(at)}. Fill it in, or remove the row."
                )


def require_classes_not_ranks(columns: Columns, outputs: Outputs, others: list[int]) -> None:
    """`prob_2` beside `class_2` is for the second likeliest class, if every row falls."""
    ranks = {name for name in outputs.names.values() if name.isdecimal()}
    keys = (columns.keys[at] for at in others)  # pandas calls its index `Unnamed: 0`
    beside = {re.sub(r"\D", "", key) for key in keys if not key.startswith("unnamed")}
    are_falling = not (np.diff(columns.sample(list(outputs.names))) > 0).any()
    if len(outputs.names) > 1 and len(ranks & beside) >= len(outputs.names) - 1 and are_falling:
        raise InputError(
            f"{words.listed(map(columns.title, outputs.names))} seem to be for the likeliest "
            "classes in turn. Keep only the first, as `confidence`, with its class as `predicted`."
        )


def _require_true_labels(columns: Columns, label: int, others: list[int]) -> None:
    """Labels that are all right are likely the predictions, if another column mostly has them."""
    labels = np.array(list(map(key_of, columns.text(label))), object)
    for other in others:
        cells = np.array(list(map(key_of, columns.text(other))), object)
        if 0.5 < np.mean(cells == labels) < 1 and len(set(cells)) > 1:
            require_one_truth({columns.title(at): columns.text(at) for at in (label, other)})
