"""Lists the suspect labels, near-duplicates and outliers of some data."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.evaluation import are_images
from keras_mixcal.calibration.shift import suspects
from keras_mixcal.data.csv_table import TABLE_ENDINGS, read_table
from keras_mixcal.data.file_tree import is_image
from keras_mixcal.data.grouping import near_copies
from keras_mixcal.data.npz_arrays import array_names
from keras_mixcal.data.predictions.csv_file import content_of
from keras_mixcal.data.predictions.outputs import parse_heading
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.apply import audited_rows
from keras_mixcal.reporting import shift_pages
from keras_mixcal.robustness.results import Progress, no_progress


def audit(
    data: str | Path,
    out: Path | None = None,
    progress: Progress = no_progress,
    *,
    from_logits: bool | None = None,
    class_order: Sequence[str] | None = None,
    label_column: str | None = None,
    run_data: str | Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `mixcal-cli audit` does, and return its JSON. Its files go to `out`, if given.

    `data` is as for `fit`, or a run's folder, or a file of scores. `settings` are for data alone:
    `model`, `image_size`, `class_level` and `bit_depth`, as in `RunSettings`. `run_data` says
    where a run's data is now, if it has moved.
    """
    if out is not None:
        store.folders.check_destination(out)
    reading = {"from_logits": from_logits, "class_order": class_order, "label_column": label_column}
    kind, flags = (
        kind_of(Path(data)),
        {k: v for k, v in (reading | settings | {"run_data": run_data}).items() if v is not None},
    )
    usable = {"run": ("run_data",), "scores": reading, "data": ("label_column", *settings)}[kind]
    for name in flags.keys() - set(usable):
        raise InputError(f"`{name}` has no use for {data}, which is read as {kind}. Leave it out.")
    if kind == "run":
        rows = audited_rows.of_run(
            Path(data), progress, None if run_data is None else str(run_data)
        )
    elif kind == "scores":
        rows = audited_rows.of_scores(Path(data), **flags)
    else:
        rows = audited_rows.of_data(str(data), progress, **flags)

    def about(row: int) -> dict[str, str]:
        return {
            "path": rows.paths[row],
            "part": rows.parts[row],
            "label": rows.class_names[rows.labels[row]],
        }

    doubtful = suspects.suspect_labels(rows.labels[rows.scored], rows.probs)
    beyond = suspects.beyond_expected(rows.labels[rows.scored], rows.probs, rows.clusters)
    copies = (
        [] if rows.images is None else suspects.rows_of_repeated_keys(near_copies([rows.images]))
    )
    has_pictures = rows.images is not None and are_images(rows.images.images[:1])
    apart = (
        [] if rows.features is None else suspects.outliers(rows.features, rows.labels, has_pictures)
    )
    result = {
        "rows": len(rows.labels),
        "checked_labels": len(rows.scored),
        "labels": [
            about(row)
            | {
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
                "label": about(rows.scored[cluster.rows[0]])["label"],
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
        "outliers": [about(row) | {"distance": round(distance, 1)} for row, distance in apart],
        "has_inputs": rows.images is not None,
        "notes": list(rows.notes),
    }
    if out is not None:
        command = provenance.command_line(
            "audit",
            [data],
            flags | {"class_order": list(class_order or ()), "run_data": None, "data": run_data},
        )
        places = {path: row for row, path in enumerate(rows.paths)}
        listed = [*copies, *(rows.scored[cluster.rows] for cluster in rows.clusters)]
        described = {rows.paths[row]: about(row) for group in listed for row in group}

        def picture(path: str) -> np.ndarray | None:
            return (
                rows.images.images[np.array([places[path]])][0]
                if rows.images and has_pictures
                else None
            )

        with store.folders.new(
            out, "audit", {"command": command, "versions": provenance.versions()}
        ):
            shift_pages.write_audit(
                out / store.evidence.REPORT, result, described, picture, command
            )
            store.findings.write_audit(out, result, described)
    return result


def kind_of(path: Path) -> str:
    """Return `"run"` for a finished folder, `"scores"` for a file of them, and else `"data"`."""
    if path.is_dir():
        return "run" if store.evidence.is_finished(path) else "data"
    if path.suffix.lower() == ".npz" and path.is_file():
        return "data" if "x_train" in map(str.lower, array_names(path)) else "scores"
    if path.suffix.lower() not in TABLE_ENDINGS:
        return "data"
    table = read_table(content_of(path), path, bool, "table.")
    rows = [cells for _, cells in itertools.islice(table.rows, 50)]
    has_fractions = any(
        re.fullmatch(r"-?\d*[.,]\d+(e.?\d+)?%?", cell) for row in rows for cell in row
    )
    names_scores = any(parse_heading(heading)[0] in ("logits", "probs") for heading in table.header)
    names_images = any(is_image(cell) for row in rows for cell in row)
    return "scores" if names_scores or (has_fractions and not names_images) else "data"
