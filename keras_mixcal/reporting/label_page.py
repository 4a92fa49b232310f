"""Writes the page on which rows are labelled by keyboard."""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_mixcal.data.csv_table import as_safe_cell
from keras_mixcal.data.image_files import Unreadable, decode, header_of, read_each
from keras_mixcal.data.label_files import Question, as_table
from keras_mixcal.reporting.charts import data_url
from keras_mixcal.reporting.page import write_page
from keras_mixcal.reporting.plots import as_pixels

_LONGEST_SIDE = 512
_SHOWN = ("path", "cells", "labelled", "suggested", "confidence", "runners_up")


def write_label_page(
    path: Path,
    questions: Sequence[Question],
    class_names: Sequence[str],
    column_names: Sequence[str],
    next_command: str,
    bit_depth: int | None = None,
) -> None:
    """Write one file that holds its pictures, and so can be sent to whoever labels."""
    header, lines = as_table(questions, column_names)
    urls = read_each(lambda q: _picture_url(q.picture, bit_depth), questions, "Drawing the page")
    items = [
        {
            **{name: getattr(question, name) for name in _SHOWN},
            "picture": None if isinstance(url, Unreadable) else url,
            "line": _cells(line[:-2]),
        }
        for question, line, url in zip(questions, lines, urls, strict=True)
    ]
    sheet = {
        # Pages that are opened from files share one storage in some browsers.
        "key": hashlib.sha256(json.dumps(lines).encode()).hexdigest(),
        "header": _cells(header),
        "columns": list(column_names),
        "classes": [[name, as_safe_cell(name)] for name in class_names],
        "items": items,
    }
    write_page("label.html", path, sheet=sheet, next_command=next_command)


def _cells(values: Sequence[Any]) -> list[str]:
    return [as_safe_cell(value) if isinstance(value, str) else str(value) for value in values]


def _picture_url(source: np.ndarray | str | None, bit_depth: int | None) -> str | None:
    """A file keeps its proportions, which the model's input may not."""
    if source is None:
        return None
    if isinstance(source, str):
        size = np.array(header_of(source).shape[:2])
        height, width = np.ceil(size * min(_LONGEST_SIDE / size.max(), 1)).astype(int)
        pixels = decode(source, (height, width, 3), bit_depth)
    else:
        pixels = as_pixels(source[None])[0]
    form = "jpeg" if max(pixels.shape) > 128 else "png"  # a small picture is shown enlarged
    Image.fromarray(pixels).save(content := io.BytesIO(), form, quality=85)
    return data_url(f"image/{form}", content)
