"""Reads logits or probabilities, and their labels, from a CSV file."""

import contextlib
import math
import operator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import prediction_file as words
from keras_mixcal.data.csv_table import Table, as_number, heading_key, read_table
from keras_mixcal.data.dataset import require_fits_in_memory
from keras_mixcal.data.prediction_columns import LABEL_HEADINGS, Columns, find_columns
from keras_mixcal.data.prediction_file import PredictionFile
from keras_mixcal.data.text_labels import match_labels
from keras_mixcal.errors import InputError

_NAME_THE_OUTPUTS = "If it is not a class, name the others like `logit_cat` or `prob_cat`."


@dataclass(frozen=True)
class _Body:
    lines: list[int]
    outputs: np.ndarray
    text: dict[int | None, list[str]]  # the label, split and name columns


def read_prediction_csv(
    path: Path, from_logits: bool | None = None, label_column: str | None = None
) -> PredictionFile:
    """Read a table with a label column, a column for each class, and perhaps a `split` column."""
    label_headings = LABEL_HEADINGS if label_column is None else (heading_key(label_column),)
    wanted = (
        f"column named {label_column or 'label'!r}. Name the one with the labels by --label-column."
    )
    try:
        require_fits_in_memory(
            path.stat().st_size, str(path), words.TOO_LARGE, words.MAX_FILE_BYTES
        )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    words.require_few_rows(max(content.count(b"\n"), content.count(b"\r")) - 1, path)
    table = read_table(content, path, lambda cell: heading_key(cell) in label_headings, wanted)
    columns = find_columns(table, label_headings)
    body = _read_body(table, columns)
    if from_logits is None:
        from_logits = columns.from_logits
    if from_logits is None:
        from_logits = _look_like_logits(body.outputs, columns.class_names)
    outputs = _checked_outputs(body, from_logits)
    labels, class_names = match_labels(body.text[columns.label], columns.class_names, body.lines)

    row_names = np.array(
        body.text.get(columns.row_name) or [f"line {n}" for n in body.lines], object
    )
    parts = _parts(body.text.get(columns.split), body.lines)
    *validation, test = (
        Predictions(labels[rows], outputs[rows], from_logits, row_names[rows].tolist())
        for rows in (parts == "val", parts == "test")
        if rows.any()
    )
    return PredictionFile(test, next(iter(validation), None), class_names)


def _read_body(table: Table, columns: Columns) -> _Body:
    kept = [i for i in (columns.label, columns.split, columns.row_name) if i is not None]
    text: dict[int | None, list[str]] = {index: [] for index in kept}
    lines, outputs, output_cells = [], [], operator.itemgetter(*columns.outputs)
    for line, cells in table.rows:
        numbers = None
        with contextlib.suppress(ValueError):  # the quick way, for plain numbers
            numbers = np.array(output_cells(cells), np.float64, ndmin=1)
        if numbers is None or not np.isfinite(numbers).all():
            numbers = np.array([_number(table, columns, cells, i, line) for i in columns.outputs])
        lines.append(line)
        outputs.append(numbers)
        for index in kept:
            text[index].append(cells[index])
    if not lines:
        raise InputError("There are no rows under the header.")
    return _Body(lines, np.array(outputs), text)


def _number(table: Table, columns: Columns, cells: list[str], index: int, line: int) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := as_number(cells[index])):
            return number
    found = (
        f"has {cells[index][:50]!r}, which is not a finite number,"
        if cells[index]
        else "has nothing"
    )
    raise InputError(
        f"Line {line} {found} in the column {table.header[index]!r}. Correct or remove the row. "
        f"{_NAME_THE_OUTPUTS if columns.from_logits is None else ''}".rstrip()
    )


def _look_like_logits(outputs: np.ndarray, class_names: list[str]) -> bool:
    """Go by most rows, so that one faulty probability is refused and does not make logits."""
    if np.mean(((outputs >= 0) & (outputs <= 1)).all(axis=1)) > 0.5:
        return False
    if outputs.min() >= 0 and np.mean(np.abs(outputs.sum(axis=1) - 100) <= 2) > 0.5:
        raise InputError("The rows sum to 100. Divide them by 100, or give each a percent sign.")
    # One stray column, such as a row number, would otherwise pass for a class.
    whole = (outputs % 1 == 0).all(axis=0)
    sums_without = outputs.sum(axis=1, keepdims=True) - outputs
    stray = (whole & ~whole.all()) | (np.abs(sums_without - 1) <= 0.02).all(axis=0)
    if stray.any():
        raise InputError(
            f"The column {class_names[stray.argmax()]!r} is unlike the others. {_NAME_THE_OUTPUTS}"
        )
    return True


def _checked_outputs(body: _Body, from_logits: bool) -> np.ndarray:
    outputs = body.outputs
    if from_logits:
        return inputs.as_logits(outputs)
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    if fault := inputs.find_non_distribution(outputs):
        row, cause = fault
        raise InputError(
            f"Line {body.lines[row]} {cause}, but probabilities lie in [0, 1] and sum to 1. Check "
            "that no class's column is missing. If these are logits, pass --outputs logits."
        )
    return outputs


def _parts(cells: list[str] | None, lines: list[int]) -> np.ndarray:
    if cells is None:
        return np.full(len(lines), "test")
    for line, cell in zip(lines, cells, strict=True):
        if cell.casefold() not in words.PART_WORDS:
            raise InputError(
                f"Line {line} has the split {cell!r}, but a split is `val` or `test`. Leave out "
                "the rows that the model was trained on."
            )
    return np.array([words.PART_WORDS[cell.casefold()] for cell in cells])
