"""Writes an evaluation into a folder, and reads it back. All three commands share these files."""

import csv
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration import Evaluation, scoring
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.data.npz_arrays import read_arrays
from keras_mixcal.data.predictions.npz_file import read_prediction_npz
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import run_folder
from keras_mixcal.reporting import Entry, write_report
from keras_mixcal.reporting.spreadsheet import write_csv
from keras_mixcal.robustness.results import KINDS_OF_FINDINGS, Findings


def write_evidence(folder: Path, entry: Entry, **more_metrics: Any) -> dict[str, Any]:
    """Write the predictions, the table by class, the report and the metrics; return the last."""
    evaluation = entry.evaluation
    _save_predictions(folder / run_folder.PREDICTIONS, evaluation)
    classes = evaluation.by_class()
    write_csv(folder / run_folder.CLASSES, list(classes[0]), (row.values() for row in classes))
    write_report(folder / run_folder.REPORT, entry)
    metrics = {"format": run_folder.FORMAT, **more_metrics, **entry.metrics}
    # Last, because it marks a finished folder.
    run_folder.write_json(folder / run_folder.METRICS, metrics, replace=True)
    return metrics


def rescore_folder(folder: Path, **options: Any) -> Evaluation:
    """Score the predictions that a folder keeps, with the calibration that they were given."""
    calibrator = run_folder.read_json(folder, run_folder.METRICS).get("calibrator")
    path = folder / run_folder.PREDICTIONS
    if calibrator is None:
        raise InputError(f"{folder} does not hold the evidence of one model. Name a run's folder.")
    saved = read_prediction_npz(path, limit=None)
    calibrated = calibrated_key(saved.test)
    keys = {key: key for key in (calibrated, "mistake_images", "test_names")}
    own, _ = read_arrays(path, keys, "Evaluate fewer rows.")
    if np.shape(own.get(calibrated, ())) != saved.test.outputs.shape:
        raise InputError(f"{path} lacks {calibrated} for its test rows. Pass --data.")
    names = own["test_names"].tolist() if "test_names" in own else None
    evaluation = scoring.score(
        replace(saved.test, row_names=names),
        own[calibrated],
        calibrator,
        validation=saved.validation,
        class_names=saved.class_names,
        **options,
    )
    return replace(evaluation, mistake_images=own.get("mistake_images"))


def read_findings(folder: Path) -> list[Findings]:
    """Return what an earlier evaluation found on robustness, without its pictures."""
    metrics = run_folder.read_json(folder, run_folder.METRICS)
    return [Findings(kind, metrics[kind]) for kind in KINDS_OF_FINDINGS if kind in metrics]


def read_history(folder: Path) -> Mapping[str, list[float]]:
    """Return each column of a run's `history.csv`, or nothing if the folder has none."""
    path = folder / run_folder.HISTORY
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


def calibrated_key(rows: Predictions) -> str:
    """Return the name under which `predictions.npz` keeps what calibration made of the rows."""
    return "calibrated_confidence" if isinstance(rows, TopPredictions) else "calibrated_probs"


def _save_predictions(path: Path, evaluation: Evaluation) -> None:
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
    if evaluation.mistake_images is not None:
        arrays["mistake_images"] = evaluation.mistake_images
    if evaluation.test.row_names is not None:
        arrays["test_names"] = np.array(evaluation.test.row_names)
    np.savez(path, **arrays)
