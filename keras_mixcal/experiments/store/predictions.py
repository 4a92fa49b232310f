"""`predictions.npz` and `calibrated.csv`: the held-out rows, before and after calibration."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.top_label import top_of
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.npz_arrays import Archive
from keras_mixcal.data.predictions.npz_file import read_prediction_npz
from keras_mixcal.data.predictions.rows import PredictionFile, Stated
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

NAME = "predictions.npz"
TABLE = "calibrated.csv"


def calibrated_key(rows: Predictions) -> str:
    """Return the name under which `predictions.npz` keeps what calibration made of the rows."""
    return "calibrated_confidence" if isinstance(rows, TopPredictions) else "calibrated_probs"


def write(folder: Path, evaluation: Evaluation) -> None:
    """Write the arrays."""
    arrays: dict[str, Any] = {
        "class_names": np.array(evaluation.class_names),
        calibrated_key(evaluation.test): evaluation.calibrated,
    }
    if evaluation.sets.size:
        arrays["prediction_sets"] = evaluation.sets
    for part, rows in (("val", evaluation.validation), ("test", evaluation.test)):
        if isinstance(rows, TopPredictions):
            arrays |= {f"{part}_predicted": rows.predicted, f"{part}_confidence": rows.outputs}
        elif rows is not None:
            arrays[f"{part}_{'logits' if rows.from_logits else 'probs'}"] = rows.outputs
        if rows is not None:
            arrays[f"{part}_labels"] = rows.labels
            if rows.groups is not None:
                # Each part has numbers of its own, so that no group seems to lie in both.
                ids = np.unique(rows.groups, return_inverse=True)[1]
                arrays[f"{part}_groups"] = ids + (len(evaluation.test) if part == "val" else 0)
    if evaluation.mistake_images is not None:
        arrays["mistake_images"] = evaluation.mistake_images
    if evaluation.mistake_texts is not None:
        arrays["mistake_texts"] = evaluation.mistake_texts
    if evaluation.test.row_names is not None:
        arrays["test_names"] = np.array(evaluation.test.row_names)
    with written_whole(folder / NAME) as partial:
        np.savez(partial, **arrays)


def write_table(folder: Path, evaluation: Evaluation) -> None:
    """Write the test rows for a spreadsheet."""
    names, test = np.array(evaluation.class_names, object), evaluation.test
    predicted, confidence = top_of(evaluation.stages[1])
    header = ["id", "label", "predicted", "confidence"]
    columns = [test.row_names or (), names[test.labels], names[predicted], confidence.tolist()]
    if not isinstance(test, TopPredictions):
        header += ["prediction_set", *(f"prob_{name}" for name in names)]
        columns += [[" | ".join(names[in_set]) for in_set in evaluation.sets]]
        columns += list(evaluation.calibrated.T)
    write_csv(folder / TABLE, header, zip(*columns, strict=True))


def read(folder: Path) -> PredictionFile:
    """Return the raw outputs on the validation and test rows."""
    saved = read_prediction_npz(Stated(folder / NAME, is_stored=True))
    names = read_array(folder, "test_names")
    return replace(
        saved, test=replace(saved.test, row_names=None if names is None else names.tolist())
    )


def read_calibrated(folder: Path, test: Predictions) -> np.ndarray:
    """Return what calibration made of the test rows."""
    calibrated = read_array(folder, key := calibrated_key(test))
    if calibrated is None or calibrated.shape != test.outputs.shape:
        raise InputError(f"{folder / NAME} lacks {key} for its test rows. Pass `data`.")
    return calibrated


def read_mistake_images(target: Path) -> np.ndarray | None:
    """Return the pictures of the most confident mistakes, if the target is a folder with any."""
    return read_array(target, "mistake_images") if (target / NAME).is_file() else None


def read_array(folder: Path, key: str) -> np.ndarray | None:
    """Return one of the arrays, if the folder has it."""
    return Archive(folder / NAME).take_like(key)
