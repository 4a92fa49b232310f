"""Finds the reader for a file of predictions."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.predictions.csv_file import read_prediction_csv
from keras_mixcal.data.predictions.npz_file import read_prediction_npz
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.errors import InputError, warn

_READERS: dict[str, Callable[..., PredictionFile]] = {".npz": read_prediction_npz}
_READERS |= dict.fromkeys(TABLE_ENDINGS, read_prediction_csv)


def load_predictions(
    path: str | os.PathLike[str],
    *,
    from_logits: bool | None = None,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str | None = None,
) -> PredictionFile:
    """Read labels with logits or probabilities from an `.npz` or CSV file.

    A file that can be read two ways is refused. The result's `reading` says how it was read, and
    what was left out. Each of its `doubts` is also given as a `CalibrationWarning`.

    Args:
        path: The file.
        from_logits: Whether its outputs are logits. By default its keys, headings or values tell.
        label_column: The column or array of the true labels, if it is not `label` or the like.
        class_order: The class of each output column, as the labels spell it.
        group_by: The column or array that tells which rows belong together, as a patient's do, if
            it is not `group`; `"folder"` for the folders of a table's paths; or `"none"`.
    """
    path = Path(path)
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot read {path}: predictions come as .npz or .csv. Save it as one.")
    order = None if class_order is None else [str(name) for name in class_order]
    content = read(
        path, from_logits, label_column=label_column, class_order=order, group_by=group_by or "auto"
    )
    if content.by_position and len(content.class_order) == 2:
        _require_forward_ranks(content, path)
    for doubt in content.doubts:
        warn(doubt)
    return content


def _require_forward_ranks(content: PredictionFile, path: Path) -> None:
    """Where only their order ties two headings to labels, a few rows are enough to doubt it."""
    parts = [rows for rows in (content.validation, content.test) if rows is not None]
    labels = np.concatenate([rows.labels for rows in parts])
    scores = np.concatenate([rows.outputs for rows in parts])
    right, for_one = np.mean(scores.argmax(axis=1) == labels), scores[:, 1] - scores[:, 0]
    ones, zeros, order = for_one[labels == 1], for_one[labels == 0], content.class_order
    if right < 0.5 and ones.size and zeros.size and ones.mean() < zeros.mean():
        raise InputError(
            f"The headings of {path} do not say which label is which. Taken as {','.join(order)}, "
            f"{right:.1%} of the rows are right; taken as {','.join(order[::-1])}, {1 - right:.1%} "
            "are. Pass `class_order` with the true order, whichever it is."
        )
