"""Finds the reader for a file of predictions."""

import os
from pathlib import Path

from keras_mixcal.data.prediction_csv import read_prediction_csv
from keras_mixcal.data.prediction_file import PredictionFile, require_few_rows
from keras_mixcal.data.prediction_npz import read_prediction_npz
from keras_mixcal.errors import InputError

_TABLE_ENDINGS = (".csv", ".tsv", ".txt")


def load_predictions(
    path: str | os.PathLike[str],
    *,
    from_logits: bool | None = None,
    label_column: str | None = None,
) -> PredictionFile:
    """Read labels with logits or probabilities from an `.npz` or CSV file.

    Args:
        path: The file.
        from_logits: Whether its outputs are logits. By default its keys, headings or values tell.
        label_column: The heading of a CSV file's labels, if it is not `label` or the like.
    """
    path = Path(path)
    if path.suffix.lower() in _TABLE_ENDINGS:
        return read_prediction_csv(path, from_logits, label_column)
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot read {path}: predictions come as .npz or .csv. Save it as one.")
    if label_column is not None:
        raise InputError("Only a CSV file has a label column. In an .npz, name the array `labels`.")
    content = read_prediction_npz(path, from_logits)
    require_few_rows(len(content.test) + len(content.validation or ()), path)
    return content
