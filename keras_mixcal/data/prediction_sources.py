"""Finds the reader for a file of predictions."""

import os
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data.prediction_csv import read_prediction_csv
from keras_mixcal.data.prediction_file import PredictionFile
from keras_mixcal.data.prediction_npz import read_prediction_npz
from keras_mixcal.errors import InputError, warn

_TABLE_ENDINGS = (".csv", ".tsv", ".txt")


def load_predictions(
    path: str | os.PathLike[str],
    *,
    from_logits: bool | None = None,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
) -> PredictionFile:
    """Read labels with logits or probabilities from an `.npz` or CSV file.

    A file that can be read two ways is refused. The result's `reading` says how it was read, and
    what was left out. Each of its `doubts` is also given as a `CalibrationWarning`.

    Args:
        path: The file.
        from_logits: Whether its outputs are logits. By default its keys, headings or values tell.
        label_column: The column or array of the true labels, if it is not `label` or the like.
        class_order: The class of each output column, as the labels spell it.
    """
    path = Path(path)
    if path.suffix.lower() not in (*_TABLE_ENDINGS, ".npz"):
        raise InputError(f"Cannot read {path}: predictions come as .npz or .csv. Save it as one.")
    read = read_prediction_npz if path.suffix.lower() == ".npz" else read_prediction_csv
    order = None if class_order is None else [str(name) for name in class_order]
    content = read(path, from_logits, label_column=label_column, class_order=order)
    for doubt in content.doubts:
        warn(doubt)
    return content
