"""`metrics.json`, `report.html`, `audit.json` and their tables: what a command has found."""

from collections.abc import Callable, Mapping, Sequence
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
MONITOR, AUDIT, AUDIT_TABLE = "monitor.json", "audit.json", "audit.csv"
_AUDIT_COLUMNS = (
    "finding",
    "path",
    "part",
    "label",
    "suggested",
    "confidence",
    "label_probability",
    "group",
    "distance",
)


def write(folder: Path, entry: Entry, **more_metrics: Any) -> dict[str, Any]:
    """Write the predictions, the table by class, the report and the metrics; return the last."""
    predictions.write(folder, entry.evaluation)
    classes = entry.evaluation.by_class()
    write_csv(folder / CLASSES, list(classes[0]), (row.values() for row in classes))
    write_report(folder / REPORT, entry)
    return json_file.write(folder / METRICS, {**more_metrics, **entry.metrics})


def write_comparison(folder: Path, *entries: Entry) -> dict[str, Any]:
    """Write the table, the report and the metrics of several models; return the last."""
    rows = []
    for entry in entries:
        metrics = entry.metrics
        row = {"run": entry.name, "rows": metrics["test_rows"]}
        row |= {"temperature": metrics["temperature"], **metrics["test"]}
        row |= {f"accuracy: {k}": cell["accuracy"] for k, cell in compared_figures(entry).items()}
        rows.append(row)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(folder / COMPARISON, columns, (map(row.get, columns) for row in rows))
    write_report(folder / REPORT, *entries)
    paired = {"paired": entries[-1].paired} if entries[-1].paired else {}
    runs = {entry.name: entry.metrics for entry in entries}
    return json_file.write(folder / METRICS, {**paired, "runs": runs})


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
    stored = read_metrics(folder)
    evaluation = scoring.score(
        saved.test,
        predictions.read_calibrated(folder, saved.test),
        calibrator,
        validation=saved.validation,
        held_out=model.read_held_out(folder, calibrator["method"] == "temperature"),
        class_names=saved.class_names,
        policy=None if policy is None else policy(saved.class_names),
        **{"groups": stored.get("groups"), **options},
    )
    kept = ["transfer", "leaks", "by", "segments"]
    if calibrator["fitted_on"] == "model":  # which alone has the rows behind its thresholds
        kept.append("operating_points")
    return replace(
        evaluation,
        metrics={**evaluation.metrics, **{key: stored[key] for key in kept if key in stored}},
        mistake_images=predictions.read_mistake_images(folder),
        mistake_texts=predictions.read_array(folder, "mistake_texts"),
    )


def write_audit(
    folder: Path, audit: dict[str, Any], about: Mapping[str, Mapping[str, str]]
) -> None:
    """Write a line for each finding. `about` has each path's part and label."""
    rows = [{"finding": "label", **each} for each in audit["labels"]]
    for group, cluster in enumerate(audit["clusters"], 1):
        shared = {"finding": "cluster", "suggested": cluster["suggested"], "group": group}
        rows += [{**shared, **about[path]} for path in cluster["paths"]]
    for group, paths in enumerate(audit["duplicates"], 1):
        rows += [
            {"finding": "duplicate", "path": path, "group": group, **about[path]} for path in paths
        ]
    rows += [{"finding": "outlier", **each} for each in audit["outliers"]]
    write_csv(folder / AUDIT_TABLE, _AUDIT_COLUMNS, (map(row.get, _AUDIT_COLUMNS) for row in rows))
    json_file.write(folder / AUDIT, audit)
