"""`labels.csv` and `label.html`: the rows that a person is asked to label."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.label_files import Question, as_table

TABLE, PAGE = "labels.csv", "label.html"


def write(
    folder: Path,
    questions: Sequence[Question],
    class_names: Sequence[str],
    column_names: Sequence[str],
    fit_command: str,
    bit_depth: int | None = None,
) -> str:
    """Write both files, and return the `fit_command` with the table among its labels.

    `column_names` are those of the questions' cells.
    """
    from keras_mixcal.reporting.label_page import write_label_page  # matplotlib is slow to load

    next_command = f"{fit_command} --labels {shlex.quote(str(folder / TABLE))}"
    write_label_page(folder / PAGE, questions, class_names, column_names, next_command, bit_depth)
    write_csv(folder / TABLE, *as_table(questions, column_names))
    return next_command
