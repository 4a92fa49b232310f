"""Gets probabilities for labelled rows from models that have not seen them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.calibration.calibrators.fitting import Fitting
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.shift.suspects import trusted_rows
from keras_mixcal.data import ImageDataset, Split, load_dataset, load_predictions
from keras_mixcal.data.dataset import PART_NAMES
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.summary import unreadable_files
from keras_mixcal.errors import InputError, no_calibration_warnings
from keras_mixcal.experiments import store
from keras_mixcal.robustness.results import Progress

if TYPE_CHECKING:
    from keras_mixcal.experiments.fit.cross_fitting import OutOfFold
    from keras_mixcal.experiments.fit.transfer import Transfer

FEWEST_ROWS = 10


@dataclass(frozen=True)
class AuditedRows:
    """All the rows of some data, of every part.

    Attributes:
        probs: Calibrated, for the rows that are `scored`.
        images: The rows themselves, unless there are only their scores.
    """

    class_names: Sequence[str]
    paths: Sequence[str]
    parts: Sequence[str]
    labels: np.ndarray
    scored: np.ndarray
    probs: np.ndarray
    images: Split | None = None
    features: np.ndarray | None = None
    notes: Sequence[str] = ()


def of_scores(path: Path, **reading: Any) -> AuditedRows:
    """Read a file of scores, which must come from models that were not trained on their rows."""
    note = "Scores show only suspect labels. For duplicates and outliers, name the data."
    return replace(_of_predictions(load_predictions(path, **reading)), notes=[note])


def of_run(folder: Path, progress: Progress) -> AuditedRows:
    """Take the predictions that a folder keeps and, if it is still there, a run's data."""
    store.evidence.read_calibrator(folder)
    saved = _of_predictions(store.predictions.read(folder))
    if (fitted_on := store.config.fitted_on(folder)) is None or not (
        folder / store.model.NAME
    ).exists():
        return replace(saved, notes=["The folder has only scores, which show only suspect labels."])
    from keras_mixcal.serving.model_file import ModelFile  # the other ways need no Keras
    from keras_mixcal.surgery.features import with_features

    file, source = ModelFile(folder / store.model.NAME), fitted_on["source"]
    try:
        trained_on = store.run_data.trained_on(file, source)
        dataset = store.run_data.as_split_by_run(source, fitted_on, trained_on, load_dataset)
    except InputError as error:
        note = f"Only labels are checked, because {source} cannot be read as the run did: {error}"
        return replace(saved, notes=[note])
    rows, paths, parts = _joined(dataset)
    scored, notes = np.arange(len(rows))[-len(saved.labels) :], []
    if len(scored) < len(rows):
        notes.append(
            f"The run was trained on {len(rows) - len(scored):,} of the rows, so only the labels "
            f"of the others are checked. To check them all, audit {source}."
        )
    features, known = None, file.model.known
    if tapped := with_features(file.model.logits_model, known and known.layer):
        found = []
        for x, _ in rows.batches(64):
            found.append(tapped.predict_on_batch(x)[1])
            progress("Features", 64 * len(found), len(rows) + -len(rows) % 64)
        features = np.concatenate(found)
    return AuditedRows(
        dataset.class_names, paths, parts, rows.labels, scored, saved.probs, rows, features, notes
    )


def of_data(data: str, progress: Progress, **settings: Any) -> AuditedRows:
    """Cross-fit heads on a frozen backbone, as the recipe `transfer` does, on all the parts."""
    from keras_mixcal.experiments.fit.plan import plan_run
    from keras_mixcal.experiments.fit.settings import RunSettings
    from keras_mixcal.experiments.fit.transfer import Transfer

    plan = plan_run(RunSettings(data, recipe="transfer", **settings))
    dataset = plan.dataset
    rows, paths, parts = _joined(dataset)
    _require_enough(len(rows))
    whole = replace(dataset, train=rows, validation=rows.emptied(), test=rows.emptied())
    transfer = Transfer(replace(plan, dataset=whole), progress)
    notes = [*unreadable_files(dataset.unreadable), *dataset.notes]
    everything = np.arange(len(rows))
    return AuditedRows(
        dataset.class_names,
        paths,
        parts,
        rows.labels,
        everything,
        cross_fitted_twice(transfer),
        rows,
        transfer.features(),
        notes,
    )


def cross_fitted_twice(transfer: "Transfer") -> np.ndarray:
    """Wrong labels mislead the heads, so they learn again without the likeliest of them."""

    def probs_of(found: "OutOfFold") -> np.ndarray:
        return calibrated(found.labels, found.logits[found.best()])

    first = transfer.out_of_fold()
    return probs_of(transfer.out_of_fold(trusted_rows(first.labels, probs_of(first))))


def _of_predictions(content: PredictionFile) -> AuditedRows:
    if isinstance(content.test, TopPredictions):
        raise InputError(
            "An audit needs a score for every class, and not only the predicted one's."
        )
    named: dict[str, Predictions | None] = {"validation": content.validation, "test": content.test}
    found = {part: rows for part, rows in named.items() if rows is not None}
    labels = np.concatenate([rows.labels for rows in found.values()])
    _require_enough(len(labels))
    probs = calibrated(labels, np.concatenate([rows.logits for rows in found.values()]))
    paths = [
        f"{part} {rows.name_of(row)}"
        if rows.row_names is None and len(found) > 1
        else rows.name_of(row)
        for part, rows in found.items()
        for row in range(len(rows))
    ]
    parts = [
        part if len(found) > 1 else "" for part, rows in found.items() for _ in range(len(rows))
    ]
    return AuditedRows(content.class_names, paths, parts, labels, np.arange(len(labels)), probs)


def calibrated(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return probabilities that can be compared between rows and classes."""
    with no_calibration_warnings():
        return Fitting(None)(labels, logits)(logits)


def _joined(dataset: ImageDataset) -> tuple[Split, list[str], list[str]]:
    """Return the rows of all parts, what each is called, and its part."""
    found = {name: part for name, part in zip(PART_NAMES, dataset.parts, strict=True) if part}
    paths = [
        f"{name} row {row}" if part.names is None else str(part.names[row])
        for name, part in found.items()
        for row in range(len(part))
    ]
    parts = [
        name if len(found) > 1 else "" for name, part in found.items() for _ in range(len(part))
    ]
    return functools.reduce(Split.joined, found.values()), paths, parts


def _require_enough(rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"An audit needs {FEWEST_ROWS} labelled rows at least, and there are {rows}."
        )
