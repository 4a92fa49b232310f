"""`monitor.json`, `audit.json` and `audit.csv`: what is found in data, and not in a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.experiments.store import json_file

MONITOR, AUDIT, AUDIT_TABLE = "monitor.json", "audit.json", "audit.csv"
_COLUMNS = (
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
    write_csv(folder / AUDIT_TABLE, _COLUMNS, (map(row.get, _COLUMNS) for row in rows))
    json_file.write(folder / AUDIT, audit)
