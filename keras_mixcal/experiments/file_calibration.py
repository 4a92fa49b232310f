"""Calibrates a file of anybody's logits or probabilities."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.conformal import COVERAGE
from keras_mixcal.calibration.figures import NUM_BINS
from keras_mixcal.calibration.fitting import require_calibrator
from keras_mixcal.calibration.scoring import calibrate_and_score
from keras_mixcal.data import load_predictions
from keras_mixcal.experiments import machine, provenance, run_folder
from keras_mixcal.experiments.evidence import write_evidence
from keras_mixcal.reporting import Entry
from keras_mixcal.reporting.spreadsheet import write_csv


def calibrate_file(
    path: Path,
    out: Path | None = None,
    *,
    method: str = "temperature",
    objective: str = "nll",
    from_logits: bool | None = None,
    label_column: str | None = None,
    num_bins: int = NUM_BINS,
    coverage: float = COVERAGE,
) -> Entry:
    """Do what `mixcal-cli calibrate` does. Files go to `out`, a new or empty folder, if given.

    The other arguments are those of `data.load_predictions` and `calibration.evaluate_predictions`.
    """
    require_calibrator(method, objective)
    if out is not None:
        run_folder.check_destination(out)
    content = load_predictions(path, from_logits=from_logits, label_column=label_column)
    settings: dict[str, Any] = {"method": method, "objective": objective, "coverage": coverage}
    evaluation = calibrate_and_score(
        content.test,
        content.validation,
        class_names=content.class_names,
        num_bins=num_bins,
        **settings,
    )
    flags = {
        **settings,
        "bins": num_bins,
        "outputs": provenance.outputs_flag(from_logits),
        "label_column": label_column,
    }
    parts = {"validation": content.validation, "test": content.test}
    config: dict[str, Any] = {
        "command": provenance.command_line("calibrate", [path], flags),
        "data": {
            "name": path.name,
            "rows": {part: len(rows) for part, rows in parts.items() if rows is not None},
            "sha256": provenance.sha256_of(path),
        },
        "versions": machine.versions(),
    }
    entry = Entry(
        path.name, evaluation, commands=[config["command"]], facts=provenance.facts_of(config)
    )
    if out is not None:
        run_folder.claim_folder(out, path.stem, config)
        if content.test.row_names is not None:  # it came as a table
            _write_rows(out / run_folder.CALIBRATED_ROWS, evaluation)
        write_evidence(out, entry)
    return entry


def _write_rows(path: Path, evaluation: Evaluation) -> None:
    names, test = np.array(evaluation.class_names, object), evaluation.test
    header = ["id", "label", "predicted", "confidence", "prediction_set"]
    columns = zip(
        test.row_names or (), test.labels, evaluation.calibrated, evaluation.sets, strict=True
    )
    rows = (
        [
            row,
            names[label],
            names[probs.argmax()],
            probs.max(),
            " | ".join(names[in_set]),
            *probs.tolist(),
        ]
        for row, label, probs, in_set in columns
    )
    write_csv(path, [*header, *(f"prob_{name}" for name in names)], rows)
