"""`history.csv`: what was logged in each epoch."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

NAME = "history.csv"


def write(folder: Path, history: dict[str, list[float]]) -> None:
    """Write or replace the file, with a row for each epoch."""
    rows: Sequence[Sequence[float]] = list(zip(*history.values(), strict=True))
    with (
        written_whole(folder / NAME) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([["epoch", *history], *([n, *r] for n, r in enumerate(rows))])


def read(folder: Path) -> Mapping[str, list[float]]:
    """Return each column by its heading, or nothing if the folder has no history."""
    path = folder / NAME
    if not path.exists():
        return {}
    try:
        with path.open(encoding="utf-8", newline="") as file:
            columns = zip(*csv.reader(file), strict=True)
            return {
                key: [math.nan if v == "NA" else float(v) for v in values]
                for key, *values in columns
            }
    except ValueError as error:
        raise InputError(f"{path} is not as the run wrote it. Restore or remove it.") from error
