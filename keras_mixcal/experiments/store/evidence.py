"""`metrics.json`, `report.html` and the two tables: the figures of one model, or of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_mixcal.calibration import Evaluation, scoring
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import json_file, model, predictions
from keras_mixcal.reporting import Entry, write_report
from keras_mixcal.reporting.robustness_text import compared_figures
from keras_mixcal.robustness.results import KINDS_OF_FINDINGS, Findings

METRICS = "metrics.json"  # written last, because it marks a finished folder
REPORT = "report.html"
CLASSES = "classes.csv"
COMPARISON = "comparison.csv"


def write(folder: Path, entry: Entry, **more_metrics: Any) -> dict[str, Any]:
    """Write the predictions, the table by class, the report and the metrics; return the last."""
    predictions.write(folder, entry.evaluation)
    classes = entry.evaluation.by_class()
    write_csv(folder / CLASSES, list(classes[0]), (row.values() for row in classes))
    write_report(folder / REPORT, entry)
    return json_file.write(folder / METRICS, {**more_metrics, **entry.metrics})


def write_comparison(folder: Path, *entries: Entry) -> dict[str, Any]:
    """Write the table, the report and the metrics of several models; return the last."""
    runs = {entry.name: entry.metrics for entry in entries}
    rows = [
        {
            "run": name,
            "rows": metrics["test_rows"],
            "temperature": metrics["temperature"],
            **metrics["test"],
            **{
                f"accuracy: {key}": cell["accuracy"]
                for key, cell in compared_figures(entry).items()
            },
        }
        for entry, (name, metrics) in zip(entries, runs.items(), strict=True)
    ]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(folder / COMPARISON, columns, (map(row.get, columns) for row in rows))
    write_report(folder / REPORT, *entries)
    return json_file.write(folder / METRICS, {"runs": runs})


def is_finished(folder: Path) -> bool:
    """Whether the command that wrote a folder has ended well."""
    return (folder / METRICS).exists()


def read_metrics(folder: Path) -> dict[str, Any]:
    """Return the figures, or raise unless the folder is finished."""
    return json_file.read(folder / METRICS)


def read_findings(folder: Path) -> list[Findings]:
    """Return what an earlier evaluation found on robustness, without its pictures."""
    metrics = read_metrics(folder)
    return [Findings(kind, metrics[kind]) for kind in KINDS_OF_FINDINGS if kind in metrics]


def read_calibrator(folder: Path) -> dict[str, Any]:
    """Return what the metrics say of the calibrator."""
    if (calibrator := read_metrics(folder).get("calibrator")) is None:
        raise InputError(f"{folder} does not hold the evidence of one model. Name a run's folder.")
    return dict(calibrator)


def rescore(
    folder: Path, policy: Callable[[Sequence[str]], Policy] | None = None, **options: Any
) -> Evaluation:
    """Score the predictions that a folder keeps, with the calibration that they were given.

    `policy` makes the decisions to try from the names of the classes.
    """
    calibrator, saved = read_calibrator(folder), predictions.read(folder)
    evaluation = scoring.score(
        saved.test,
        predictions.read_calibrated(folder, saved.test),
        calibrator,
        validation=saved.validation,
        held_out=model.read_held_out(folder, calibrator["method"] == "temperature"),
        class_names=saved.class_names,
        policy=None if policy is None else policy(saved.class_names),
        **{"groups": read_metrics(folder).get("groups"), **options},
    )
    return replace(evaluation, mistake_images=predictions.read_mistake_images(folder))
