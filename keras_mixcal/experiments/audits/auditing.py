"""Lists the suspect labels, near-duplicates and outliers of some data."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.shift import suspects
from keras_mixcal.data import load_predictions
from keras_mixcal.data.csv_table import TABLE_ENDINGS, open_table
from keras_mixcal.data.file_tree import is_image
from keras_mixcal.data.grouping import near_copies
from keras_mixcal.data.npz_arrays import Archive
from keras_mixcal.data.predictions.outputs import parse_heading
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.audits import audited_rows
from keras_mixcal.experiments.audits.audited_rows import AuditedRows

# The settings that have a use, by what is audited.
_SETTINGS = {
    "run": ["run_data"],
    "scores": ["from_logits", "class_order", "label_column"],
    "data": ["label_column", "model", "image_size", "class_level", "bit_depth"],
}


def audit(data: str | Path, out: Path | None = None, **settings: Any) -> dict[str, Any]:
    """Do what `mixcal-cli audit` does, and return its JSON. Its files go to `out`, if given.

    `data` is as for `fit`, or a run's folder, or a file of scores. Data takes the `settings`
    `label_column`, `model`, `image_size`, `class_level` and `bit_depth`, as in `RunSettings`.
    Scores take `from_logits`, `class_order` and `label_column`. For a run, `run_data` says where
    its data is now, if it has moved.
    """
    if out is not None:
        store.folders.check_destination(out)
    source = what_is_at(Path(data))
    for name, value in settings.items():
        if value is not None and name not in _SETTINGS[source]:
            raise InputError(
                f"`{name}` has no use for {data}, which is read as {source}. Leave it out."
            )
    flags = {name: settings[name] for name in _SETTINGS[source] if settings.get(name) is not None}
    moved_to = str(flags.pop("run_data")) if "run_data" in flags else None
    if source == "scores":
        note = "Scores show only suspect labels. For duplicates and outliers, name the data."
        rows = audited_rows.of_predictions(load_predictions(Path(data), **flags), note)
    elif source == "data":
        rows = audited_rows.of_data(str(data), **flags)
    else:
        rows = audited_rows.of_run(Path(data), moved_to)
    copies, pictures = [], None
    if rows.inputs is not None:
        copies = suspects.rows_of_repeated_keys(near_copies([rows.inputs]))
        pictures = rows.inputs.kind.previews(rows.inputs.inputs)
    result = _findings(rows, copies, are_pictures=pictures is not None)
    if out is None:
        return result
    from keras_mixcal.reporting.page import write_page  # matplotlib is slow to load

    flags |= {"class_order": list(flags.get("class_order", ())), "data": moved_to}
    command = provenance.command_line("audit", [data], flags)
    listed = [*copies, *(rows.scored[cluster.rows] for cluster in rows.clusters)]
    described = {rows.paths[row]: rows.about(row) for group in listed for row in group}
    row_of_path = {path: row for row, path in enumerate(rows.paths)}

    def picture(path: str) -> np.ndarray | None:
        return None if pictures is None else pictures[np.array([row_of_path[path]])][0]

    with store.folders.new(out, "audit", {"command": command, "versions": provenance.versions()}):
        content = {"result": result, "about": described, "picture": picture, "command": command}
        write_page("audit.html", out / store.evidence.REPORT, **content)
        store.evidence.write_audit(out, result, described)
    return result


def _findings(rows: AuditedRows, copies: list[np.ndarray], are_pictures: bool) -> dict[str, Any]:
    labels = rows.labels[rows.scored]
    doubtful = suspects.suspect_labels(labels, rows.probs)
    beyond = suspects.beyond_expected(labels, rows.probs, rows.clusters)
    outliers: Iterable[tuple[int, float]] = ()
    if rows.features is not None:
        outliers = suspects.outliers(rows.features, rows.labels, are_pictures)
    return {
        "rows": len(rows.labels),
        "checked_labels": len(rows.scored),
        "labels": [
            {
                **rows.about(row),
                "suggested": rows.class_names[probs.argmax()],
                "confidence": round(float(probs.max()), 6),
                "label_probability": round(float(probs[rows.labels[row]]), 6),
            }
            for row, probs in zip(rows.scored[doubtful], rows.probs[doubtful], strict=True)
        ],
        "expected_suspects": len(doubtful) - beyond,
        "suspects_beyond_expected": beyond,
        "clusters": [
            {
                "label": rows.class_names[labels[cluster.rows[0]]],
                "suggested": rows.class_names[cluster.suggested],
                "paths": [rows.paths[row] for row in rows.scored[cluster.rows]],
            }
            for cluster in rows.clusters
        ],
        "duplicates": [[rows.paths[row] for row in group] for group in copies],
        "duplicates_across_parts": sum(
            len({rows.parts[row] for row in group}) > 1 for group in copies
        ),
        "duplicates_across_classes": sum(len(set(rows.labels[group])) > 1 for group in copies),
        "outliers": [rows.about(row) | {"distance": round(far, 1)} for row, far in outliers],
        "has_inputs": rows.inputs is not None,
        "notes": list(rows.notes),
    }


def what_is_at(path: Path) -> str:
    """Return `"run"` for a finished folder, `"scores"` for a file of them, and else `"data"`."""
    if path.is_dir():
        return "run" if store.evidence.is_finished(path) else "data"
    if path.suffix.lower() == ".npz" and path.is_file():
        return "data" if "x_train" in map(str.lower, Archive(path).names) else "scores"
    if path.suffix.lower() not in TABLE_ENDINGS:
        return "data"
    table = open_table(path, bool, "table.")
    rows = [cells for _, cells in itertools.islice(table.rows, 50)]
    has_fractions = any(
        re.fullmatch(r"-?\d*[.,]\d+(e.?\d+)?%?", cell) for row in rows for cell in row
    )
    names_scores = any(parse_heading(heading)[0] in ("logits", "probs") for heading in table.header)
    names_images = any(is_image(cell) for row in rows for cell in row)
    return "scores" if names_scores or (has_fractions and not names_images) else "data"
