"""Lists the suspect labels, near-duplicates and outliers of some data."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.shift import suspects
from keras_mixcal.data import load_predictions, words
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import TABLE_ENDINGS, open_every_row, open_table
from keras_mixcal.data.grouping import near_copies
from keras_mixcal.data.images.table import names_images
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.label_files import MOST_QUESTIONS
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
    "data": [
        *("label_column", "drop_columns", "labels"),
        *("model", "image_size", "class_level", "bit_depth"),
    ],
}
_FRACTION = re.compile(r"-?\d*[.,]\d+(e.?\d+)?%?")
_OUTPUT_WORDS = (*words.SCORE, *words.CONFIDENCE)
_BESIDE_SCORES = (*words.ROW_NAME, *words.PREDICTED, *words.SPLIT, *words.GROUP)


def audit(data: str | Path, out: Path | None = None, **settings: Any) -> dict[str, Any]:
    """Do what `mixcal-cli audit` does, and return its JSON. Its files go to `out`, if given.

    `data` is as for `fit`, or a run's folder, or a file of scores. Data takes the `settings`
    `label_column`, `drop_columns`, `labels`, `model`, `image_size`, `class_level` and `bit_depth`,
    as in `RunSettings`. Scores take `from_logits`, `class_order` and `label_column`. For a run,
    `run_data` says where its data is now, if it has moved.
    """
    if out is not None:
        store.folders.check_destination(out)
    source = what_is_at(Path(data), settings)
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
        if rows.inputs.kind is not TABLES or not rows.inputs.repeats_are_chance:
            copies = suspects.rows_of_repeated_keys(near_copies([rows.inputs]))
        pictures = rows.inputs.kind.previews(rows.inputs.inputs, rows.column_names)
    # A network's features of images and texts differ by their direction.
    is_encoded = pictures is not None and rows.inputs is not None and rows.inputs.kind is not TABLES
    result = _findings(rows, copies, is_encoded)
    if out is None:
        return result
    from keras_mixcal.reporting.page import write_page  # matplotlib is slow to load

    flags |= {"class_order": list(flags.get("class_order", ())), "data": moved_to}
    command = provenance.command_line("audit", [data], flags)
    listed = [*copies, *(rows.scored[cluster.rows] for cluster in rows.clusters)]
    described = {rows.paths[row]: rows.about(row) for group in listed for row in group}
    row_of_path = {path: row for row, path in enumerate(rows.paths)}

    def picture(path: str) -> np.ndarray | str | None:
        return None if pictures is None else pictures[np.array([row_of_path[path]])][0]

    with store.folders.new(out, "audit", {"command": command, "versions": provenance.versions()}):
        result["next"] = _write_questions(out, rows)
        content = {"result": result, "about": described, "picture": picture, "command": command}
        write_page("audit.html", out / store.evidence.REPORT, **content)
        store.evidence.write_audit(out, result, described)
    return result


def _write_questions(out: Path, rows: AuditedRows) -> str | None:
    """Return the command that takes the answers, or None if there is nothing to ask."""
    doubtful = suspects.suspect_labels(rows.labels[rows.scored], rows.probs)
    places = dict.fromkeys(np.concatenate([doubtful, *(c.rows for c in rows.clusters)]))
    questions = [rows.question(at) for at in list(places)[:MOST_QUESTIONS]]
    if not questions:
        return None
    columns = rows.column_names if questions[0].cells else None
    return store.questions.write(out, questions, rows.class_names, columns or (), rows.fit_command)


def _findings(rows: AuditedRows, copies: list[np.ndarray], is_encoded: bool) -> dict[str, Any]:
    labels = rows.labels[rows.scored]
    doubtful = suspects.suspect_labels(labels, rows.probs)
    beyond = suspects.beyond_expected(labels, rows.probs, rows.clusters)
    outliers: Iterable[tuple[int, float]] = ()
    if rows.features is not None:
        outliers = suspects.outliers(rows.features, rows.labels, is_encoded)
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


def what_is_at(path: Path, settings: Mapping[str, Any]) -> str:
    """Return `"run"` for a finished folder, `"scores"` for a file of them, and else `"data"`."""
    if path.is_dir():
        return "run" if store.evidence.is_finished(path) else "data"
    if path.suffix.lower() == ".npz" and path.is_file():
        return "data" if "x_train" in map(str.lower, Archive(path).names) else "scores"
    if path.suffix.lower() not in TABLE_ENDINGS:
        return "data"
    if settings.get("drop_columns") is not None or settings.get("labels"):
        return "data"
    if names_images(path):
        table = open_table(path, bool, "table.")
        names_scores = any(parse_heading(text)[0] in ("logits", "probs") for text in table.header)
        return "scores" if names_scores else "data"
    is_stated = any(settings.get(name) is not None for name in ("from_logits", "class_order"))
    return "scores" if is_stated or _holds_scores(path, settings.get("label_column")) else "data"


def _holds_scores(path: Path, label_column: str | None) -> bool:
    """Whether a table's fractions are a model's outputs, and not measurements."""
    label_keys = words.TRUE_LABEL if label_column is None else [words.heading_key(label_column)]
    table = open_every_row(path, lambda heading: words.heading_key(heading) in label_keys)
    columns = Columns(table, most_rows=1000)
    if any(parse_heading(heading)[0] in ("logits", "probs") for heading in table.header):
        return True
    fractions = [at for at in columns.free if any(map(_FRACTION.fullmatch, columns.text(at)))]
    classes = {key_of(cell) for at in columns.named(label_keys)[:1] for cell in columns.text(at)}
    for at in fractions:
        if key_of(table.header[at]) in classes or columns.keys[at] in _OUTPUT_WORDS:
            return True
    # Under other headings, scores are one for each class, and have no inputs beside them.
    others = {columns.keys[at] for at in columns.free if at not in fractions}
    is_bare = others <= {"", *label_keys, *_BESIDE_SCORES}
    return bool(fractions) and is_bare and len(fractions) in (1, len(classes) or len(fractions))
