"""Gets probabilities for labelled rows from models that have not seen them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.calibration.shift.clusters import (
    Cluster,
    outside,
    probabilities_of,
    suspect_clusters,
)
from keras_mixcal.calibration.shift.suspects import trusted_rows
from keras_mixcal.data import Dataset, Split, load_dataset, load_predictions
from keras_mixcal.data.dataset import PART_NAMES
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.summary import unreadable_files
from keras_mixcal.errors import InputError, advice, no_calibration_warnings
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
        clusters: Those that seem to be labelled wrongly as a whole. Their rows count among the
            `scored` ones.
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
    clusters: Sequence[Cluster] = ()


def of_scores(path: Path, **reading: Any) -> AuditedRows:
    """Read a file of scores, which must come from models that were not trained on their rows."""
    note = "Scores show only suspect labels. For duplicates and outliers, name the data."
    return replace(_of_predictions(load_predictions(path, **reading)), notes=[note])


def of_run(folder: Path, progress: Progress, data: str | None = None) -> AuditedRows:
    """Take the predictions that a folder keeps, and a run's data, which may now be at `data`."""
    store.evidence.read_calibrator(folder)
    saved = _of_predictions(store.predictions.read(folder))
    fitted_on, model_path = store.config.fitted_on(folder), store.model.file_in(folder)
    if fitted_on is None or not model_path.exists():
        if data is not None:
            raise InputError(f"{folder} has only scores, and no data. Leave out `run_data`.")
        return replace(saved, notes=["The folder has only scores, which show only suspect labels."])
    from keras_mixcal.serving.model_file import ModelFile  # the other ways need no Keras

    file = ModelFile(model_path)
    try:
        if data is not None and fitted_on["name"] != data and not Path(data).exists():
            raise InputError(f"There is no {data}.")
        source = data or store.run_data.source_of(folder, fitted_on)
        trained_on = store.run_data.trained_on(file, source)
        dataset = store.run_data.as_split_by_run(
            source, fitted_on, trained_on, load_dataset, folder
        )
    except InputError as error:
        if data is not None:
            raise InputError(f"{data} cannot be read as the run's data. {error}") from error
        note = (
            f"Only labels are checked, because the run's data cannot be read as it was. {error} "
            "If it has moved, name it by `run_data`."
        )
        return replace(saved, notes=[advice(note)])
    rows, paths, parts = _joined(dataset)
    scored, notes = np.arange(len(rows))[-len(saved.labels) :], []
    if len(scored) < len(rows):
        notes.append(
            f"The run was trained on {len(rows) - len(scored):,} of the rows, so only the labels "
            f"of the others are checked. To check them all, audit {source}."
        )
    if dataset.copies_left_out:
        notes.append(f"The run left some copies out. To list them, audit {source}.")
    features, probs = _features(file.model, rows, progress), saved.probs.copy()
    clusters: list[Cluster] = []
    if features is not None:
        own = features[scored], saved.labels, trusted_rows(saved.labels, probs)
        if clusters := suspect_clusters(*own):  # the run's heads have learned their labels
            probs[~outside(clusters, len(probs))] = probabilities_of(clusters, *own, probs.shape[1])
    names = dataset.class_names
    return AuditedRows(
        names, paths, parts, rows.labels, scored, probs, rows, features, notes, clusters
    )


def _features(model: Any, rows: Split, progress: Progress) -> np.ndarray | None:
    """Those of a frozen backbone are in the cache, from when the run was fitted."""
    from keras_mixcal.experiments.fit.frozen_features import feature_vectors
    from keras_mixcal.surgery.features import with_features

    if model.known and model.known.layer:
        return feature_vectors(model.logits_model.get_layer(model.known.layer), rows, progress)
    if (tapped := with_features(model.logits_model)) is None:
        return None
    found = []
    for x, _ in rows.batches(64):
        found.append(tapped.predict_on_batch(x)[1])
        progress("Features", 64 * len(found), len(rows) + -len(rows) % 64)
    return np.concatenate(found)


def of_data(data: str, progress: Progress, **settings: Any) -> AuditedRows:
    """Cross-fit heads on a frozen backbone, as the recipe `transfer` does, on all the parts."""
    from keras_mixcal.experiments.fit.plan import plan_run
    from keras_mixcal.experiments.fit.settings import RunSettings
    from keras_mixcal.experiments.fit.transfer import Transfer

    plan = plan_run(RunSettings(data, recipe="transfer", **settings), keeps_parts_whole=True)
    dataset = plan.dataset
    rows, paths, parts = _joined(dataset)
    _require_enough(len(rows))
    whole = replace(dataset, train=rows, validation=rows.emptied(), test=rows.emptied())
    transfer = Transfer(replace(plan, dataset=grouped(whole, "auto")), progress)
    notes = [*unreadable_files(dataset.unreadable), *dataset.notes]
    names, everything, features = dataset.class_names, np.arange(len(rows)), transfer.features()
    probs, clusters = cross_fitted_twice(transfer, features)
    return AuditedRows(
        names, paths, parts, rows.labels, everything, probs, rows, features, notes, clusters
    )


def cross_fitted_twice(
    transfer: "Transfer", features: np.ndarray
) -> tuple[np.ndarray, list[Cluster]]:
    """Return the probabilities and the suspect clusters.

    Wrong labels mislead the heads, so they learn again without the likeliest of them.
    """

    def probs_of(found: "OutOfFold", rows: Any) -> np.ndarray:
        return calibrated(found.labels, found.logits[found.best(rows)], rows)

    first = transfer.out_of_fold()
    trusted = trusted_rows(first.labels, probs_of(first, slice(None)))
    clusters = suspect_clusters(features, first.labels, trusted)
    # A calibrator's bias could learn a cluster's label too.
    others = outside(clusters, len(trusted))
    return probs_of(transfer.out_of_fold(trusted & others), others), clusters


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


def calibrated(labels: np.ndarray, logits: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    """Return probabilities that can be compared between classes, as fitted on some `rows`."""
    with no_calibration_warnings():
        return CalibratorFitter(None)(labels[rows], logits[rows])(logits)


def _joined(dataset: Dataset) -> tuple[Split, list[str], list[str]]:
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
    return dataset.all_rows(), paths, parts


def _require_enough(rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"An audit needs {FEWEST_ROWS} labelled rows at least, and there are {rows}."
        )
