"""Calibrates a file of anybody's logits or probabilities."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.calibrators.fitting import require_calibrator
from keras_mixcal.calibration.class_order import require_plausible_order
from keras_mixcal.calibration.inputs import COVERAGE, NUM_BINS
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.scoring import calibrate_and_score
from keras_mixcal.calibration.segments import with_segments
from keras_mixcal.data import load_predictions
from keras_mixcal.data.by_column import segments_of
from keras_mixcal.data.predictions.rows import GRADES, PredictionFile
from keras_mixcal.errors import listed
from keras_mixcal.experiments import next_steps, provenance, store
from keras_mixcal.files import sha256_of
from keras_mixcal.reporting import Entry


def calibrate_file(
    path: Path,
    out: Path | None = None,
    *,
    method: str | None = None,
    objective: str = "nll",
    from_logits: bool | None = None,
    label_column: str | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
    class_order: Sequence[str] | None = None,
    announce: Callable[[str], Any] | None = None,
    group_by: str | None = None,
    by: str | None = None,
) -> Entry:
    """Do what `mixcal-cli calibrate` does. Files go to `out`, a new or empty folder, if given.

    `announce` is given lines on how the file was read. Without a `class_order`, a file is
    refused if another order of its classes is right far more often. The other arguments are those
    of `data.load_predictions` and `calibration.evaluate_predictions`.
    """
    require_calibrator(method, objective)
    if out is not None:
        store.folders.check_destination(out)
    reading: dict[str, Any] = {"from_logits": from_logits, "label_column": label_column}
    reading |= {"class_order": class_order, "group_by": group_by, "by": by}
    content = load_predictions(path, **reading)
    if announce is not None:
        announce(_how_it_was_read(content))
    if class_order is None and content.class_order:
        _require_plausible_order(content, path.name)
    is_graded = isinstance(content.test, TopPredictions) and tuple(content.class_names) == GRADES
    if is_graded and method in ("temperature", None) and objective == "nll":
        method = "temperature-bias"  # an answer is one of many, so a half is no fixed point
    settings: dict[str, Any] = {"method": method, "objective": objective, "coverage": coverage}
    has_named_groups = content.test.groups is not None and group_by not in (None, "auto")
    evaluation = calibrate_and_score(
        content.test,
        content.validation,
        class_names=content.class_names,
        num_bins=num_bins,
        groups={"by": group_by} if has_named_groups else None,
        **settings,
    )
    if by is not None:
        segments = segments_of(content.segments, by, content.test.row_names, content.class_names)
        evaluation = with_segments(evaluation, by, segments)
    flags = {**settings, "num_bins": num_bins, **reading, "class_order": list(class_order or ())}
    parts = {"validation": content.validation, "test": content.test}
    config: dict[str, Any] = {
        "command": provenance.command_line("calibrate", [path], flags),
        "data": {
            "name": path.name,
            "rows": {part: len(rows) for part, rows in parts.items() if rows is not None},
            "sha256": sha256_of(path),
        },
        "reading": dict(content.reading),
        "headings": list(content.headings),
        "versions": provenance.versions(),
    }
    if group_by not in (None, "auto", "none", "folder"):
        config["group_by"] = group_by  # new scores may have that column too
    evaluation = evaluation.with_commands(next_steps.after_calibrate(config["command"], path, out))
    facts = store.config.facts_of(config)
    entry = Entry(
        path.name, evaluation, commands=[config["command"]], facts=facts, notes=content.doubts
    )
    if out is not None:
        with store.folders.new(out, path.stem, config):
            if content.test.row_names is not None:  # it came as a table
                store.predictions.write_table(out, evaluation)
            store.evidence.write(out, entry)
    return entry


def _how_it_was_read(content: PredictionFile) -> str:
    test, validation, names = content.test, content.validation, content.class_names
    if validation is None:
        rows = f"{len(test):,} rows, which are cross-fitted"
    else:
        rows = f"{len(validation):,} validation and {len(test):,} test rows"
    kind = "logits" if test.from_logits else "probabilities"
    if isinstance(test, TopPredictions):
        kind = "top-label confidences"
    details = "".join(f"\n  {topic}: {text}" for topic, text in content.reading.items())
    return f"Read {kind} of {len(names)} classes ({listed(names)}): {rows}.{details}"


def _require_plausible_order(content: PredictionFile, name: str) -> None:
    """Each part is checked alone too, because the two may have been saved in different orders."""
    checks = {name: content.parts}
    if content.validation is not None:
        checks[f"{name}'s validation rows"] = [content.validation]
        checks[f"{name}'s test rows"] = [content.test]
    for where, parts in checks.items():
        labels = np.concatenate([rows.labels for rows in parts])
        scores = np.concatenate([_class_scores(rows) for rows in parts])
        require_plausible_order(labels, scores, content.class_order, where)


def _class_scores(rows: Predictions) -> np.ndarray:
    if isinstance(rows, TopPredictions):
        return (rows.predicted[:, None] == np.arange(rows.num_classes)).view(np.int8)
    return rows.outputs
