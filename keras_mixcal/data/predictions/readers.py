"""Finds the reader for a file of predictions."""

import os
from collections.abc import Sequence
from pathlib import Path

from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.predictions.csv_file import read_prediction_csv
from keras_mixcal.data.predictions.npz_file import read_prediction_npz
from keras_mixcal.data.predictions.rows import PredictionFile, Stated
from keras_mixcal.errors import InputError, warn


def load_predictions(
    path: str | os.PathLike[str],
    *,
    from_logits: bool | None = None,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str | None = None,
    by: str | None = None,
) -> PredictionFile:
    """Read labels with logits or probabilities from an `.npz` or CSV file.

    A file that can be read two ways is refused. The result's `reading` says how it was read, and
    what was left out. Each of its `doubts` is also given as a `CalibrationWarning`.

    Args:
        from_logits: Whether its outputs are logits. By default its keys, headings or values tell.
        label_column: The column or array of the true labels, if it is not `label` or the like.
        class_order: The class of each output column, as the labels spell it.
        group_by: The column or array that tells which rows belong together, as a patient's do, if
            it is not `group`; `"folder"` for the folders of a table's paths; or `"none"`.
        by: A column or array to keep as the `segments`. It is never taken for an output.
    """
    path = Path(path)
    if path.suffix.lower() not in (".npz", *TABLE_ENDINGS):
        raise InputError(f"Cannot read {path}: predictions come as .npz or .csv. Save it as one.")
    order = None if class_order is None else [str(name) for name in class_order]
    read = read_prediction_npz if path.suffix.lower() == ".npz" else read_prediction_csv
    content = read(Stated(path, from_logits, order, group_by or "auto", label_column, by=by))
    for doubt in content.doubts:
        warn(doubt)
    return content
