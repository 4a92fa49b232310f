"""Gets probabilities for labelled rows from models that have not seen them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.predictions import TopPredictions, WeightedRows
from keras_mixcal.calibration.shift.suspects import (
    Cluster,
    outside,
    probabilities_of,
    suspect_clusters,
    trusted_rows,
)
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.dataset import PART_NAMES
from keras_mixcal.data.grouping import grouped, with_scenes
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.label_files import SUSPECT, Question
from keras_mixcal.data.predictions.rows import PredictionFile
from keras_mixcal.data.preparation import BATCH_ROWS, through
from keras_mixcal.data.readers import read_data
from keras_mixcal.data.summary import unreadable_files
from keras_mixcal.errors import InputError, advice, no_calibration_warnings
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.experiments.provenance import command_line
from keras_mixcal.progress import report_progress

FEWEST_ROWS = 10


@dataclass(frozen=True)
class AuditedRows:
    """All the rows of some data, of every part.

    Attributes:
        probs: Calibrated, for the rows that are `scored`.
        inputs: The rows themselves, unless there are only their scores.
        clusters: Groups that seem to be labelled wrongly as a whole. Their rows count among the
            `scored` ones.
        fit_command: The `fit` that reads these rows.
    """

    class_names: Sequence[str]
    paths: Sequence[str]
    parts: Sequence[str]
    labels: np.ndarray
    scored: np.ndarray
    probs: np.ndarray
    inputs: Split | None = None
    features: np.ndarray | None = None
    notes: Sequence[str] = ()
    clusters: Sequence[Cluster] = ()
    column_names: Sequence[str] | None = None
    fit_command: str = "mixcal-cli fit DATA"

    def question(self, at: int) -> Question:
        """Return one of the `scored` rows as a suspect, for a person to decide on."""
        row, probs, rows = self.scored[at], self.probs[at], self.inputs
        cells, picture, path = (), None, self.paths[row]
        if rows is not None and isinstance(rows.kind, Written):
            cells = tuple(rows.inputs[row : row + 1].flat)
        elif rows is not None:
            if rows.kind.previews(x := rows.inputs[row : row + 1]) is not None:
                picture = x[0]
            if rows.names is None:  # as `fit` numbers the rows of arrays
                path = f"row {row if rows.places is None else rows.places[row]}"
        shown = {"cells": cells, "picture": picture, "labelled": self.about(row)["label"]}
        return Question.of(path, probs, self.class_names, chosen=SUSPECT, **shown)

    def about(self, row: int) -> dict[str, str]:
        """Return a row's path, part and label."""
        label = self.class_names[self.labels[row]]
        return {"path": self.paths[row], "part": self.parts[row], "label": label}


def of_run(folder: Path, data: str | None = None) -> AuditedRows:
    """Take the predictions that a folder keeps, and a run's data, which may now be at `data`."""
    store.evidence.read_calibrator(folder)
    note = "The folder has only scores, which show only suspect labels."
    saved = of_predictions(store.predictions.read(folder), note)
    fitted_on, model_path = store.config.fitted_on(folder), store.model.file_in(folder)
    if fitted_on is None or not model_path.exists():
        if data is not None:
            raise InputError(f"{folder} has only scores, and no data. Leave out `run_data`.")
        return saved
    from keras_mixcal.serving.model_file import ModelFile  # the other ways need no Keras

    file = ModelFile(model_path)
    try:
        if data is not None and fitted_on["name"] != data and not Path(data).exists():
            raise InputError(f"There is no {data}.")
        source = data or store.run_data.source_of(folder, fitted_on)
        trained_on = store.run_data.trained_on(file, source)
        dataset = store.run_data.as_split_by_run(folder, source, trained_on)
    except InputError as error:
        if data is not None:
            raise InputError(f"{data} cannot be read as the run's data. {error}") from error
        note = (
            f"Only labels are checked, because the run's data cannot be read as it was. {error} "
            "If it has moved, name it by `run_data`."
        )
        return replace(saved, notes=[advice(note)])
    rows = dataset.all_rows()
    notes = []
    if trained := len(rows) - len(saved.labels):
        with_labels = " with the run's files of labels" if fitted_on.get("labels") else ""
        notes.append(
            f"The run was trained on {trained:,} of the rows, so only the labels of the others "
            f"are checked. To check them all, audit {source}{with_labels}."
        )
    if dataset.copies_left_out:
        notes.append(f"The run left some copies out. To list them, audit {source}.")
    features, probs = _features(file.model, rows), saved.probs.copy()
    clusters: list[Cluster] = []
    if features is not None and rows.kind is not TABLES:
        own = features[trained:], saved.labels, trusted_rows(saved.labels, probs)
        if clusters := suspect_clusters(*own):  # the run's heads have learned their labels
            probs[~outside(clusters, len(probs))] = probabilities_of(clusters, *own, probs.shape[1])
    found = _of_dataset(dataset, rows, probs, features=features, notes=notes, clusters=clusters)
    words = shlex.split(store.config.fit_command(folder))
    words[2] = source  # the data may have moved
    return replace(found, fit_command=shlex.join(words))


def _features(model: Any, rows: Split) -> np.ndarray | None:
    """Return a model's features of the rows. An encoder's are in the cache since its run."""
    from keras_mixcal.models.encoder import encoder_in
    from keras_mixcal.serving.backbone_cut import above_backbone
    from keras_mixcal.surgery.head import with_features

    encoder = encoder_in(model)
    network = model.logits_model if encoder is None else above_backbone(model.logits_model)
    if (tapped := with_features(network, model.known.layer if model.known else None)) is None:
        return None
    features = []
    size = 64 if model.preparation is None else BATCH_ROWS
    for x, _ in rows.batches(size):
        if encoder is None:
            features.append(through(tapped.predict_on_batch, x, model.preparation)[1])
        else:
            features.append(tapped.predict_on_batch(encoder.encode(x))[1])
        report_progress("Features", min(size * len(features), len(rows)), len(rows))
    return np.concatenate(features)


def of_data(data: str, **flags: Any) -> AuditedRows:
    """Cross-fit heads on a frozen backbone, as the recipe `transfer` does, on all the parts."""
    from keras_mixcal.experiments.fit import planning, settings  # they load Keras

    asked = settings.RunSettings(data, recipe="transfer", **flags)
    settings.check_settings(asked)
    kind, dataset = planning.kind_and_rows(asked)
    _, backbone, _ = planning.choose_recipe(asked, kind)
    dataset = dataset or read_data(planning.request_for(asked, backbone))
    rows = dataset.all_rows()
    _require_enough(len(rows))
    encoder = backbone.fitted_to(dataset, asked.image_size).encoder(dataset)
    assert encoder is not None
    every_feature = encoder.outputs(rows)[np.arange(len(rows))]
    features = every_feature[:, : encoder.main_width]
    whole = grouped(dataset.with_parts([rows, rows.emptied(), rows.emptied()]), "auto")
    whole = with_scenes(whole, lambda _: features)
    # Wide features would learn the look of a wrongly labelled kind, and so clear it.
    learned = every_feature if encoder.roles else features
    probs, clusters = cross_fitted_twice(whole, learned, encoder.last_layer_width, encoder.roles)
    notes = [*unreadable_files(dataset.unreadable), *dataset.notes]
    found = _of_dataset(dataset, rows, probs, features=features, notes=notes, clusters=clusters)
    return replace(found, fit_command=command_line("fit", [data], flags))


def cross_fitted_twice(
    dataset: Dataset,
    features: np.ndarray,
    main_width: int | None,
    roles: Sequence[str] | None = None,
) -> tuple[np.ndarray, list[Cluster]]:
    """Return the probabilities of the training rows, and the suspect clusters among them.

    Wrong labels mislead the heads, so they learn again without the likeliest of them.
    `main_width` and `roles` are as for `candidates_for`.
    """
    from keras_mixcal.experiments.fit.heads.head import Examples
    from keras_mixcal.experiments.fit.heads.table import candidates_for

    labels, groups = dataset.train.labels, dataset.train.units()
    weights = np.ones(len(labels), np.float32)
    examples = Examples(features, labels, weights, len(dataset.class_names))
    candidates = candidates_for(examples, TRANSFER.adapted(dataset, {}), main_width, roles=roles)

    first = candidates.tried(groups)
    trusted = trusted_rows(labels, calibrated(labels, first.mean(first.chosen)))
    # A table's rows form no clusters by distance, since most of its columns may tell nothing.
    clusters = [] if roles else suspect_clusters(features, labels, trusted)
    # A calibrator's bias could learn a cluster's label too.
    others = outside(clusters, len(trusted))
    second = candidates.only(first.logits, len(first.folds)).cross_fit(groups, trusted & others)
    return calibrated(labels, second.mean(second.shares(others)), others), clusters


def of_predictions(content: PredictionFile, note: str) -> AuditedRows:
    """Take scores, which must come from models that were not trained on their rows."""
    if isinstance(content.test, TopPredictions):
        raise InputError(
            "An audit needs a score for every class, and not only the predicted one's."
        )
    labels = np.concatenate([rows.labels for rows in content.parts])
    _require_enough(len(labels))
    probs = calibrated(labels, np.concatenate([rows.logits for rows in content.parts]))
    part_names = ["validation", "test"] if len(content.parts) > 1 else [""]
    paths, parts = [], []
    for part, rows in zip(part_names, content.parts, strict=True):
        prefix = f"{part} " if part and rows.row_names is None else ""
        paths += [prefix + rows.name_of(row) for row in range(len(rows))]
        parts += [part] * len(rows)
    scored = np.arange(len(labels))
    return AuditedRows(content.class_names, paths, parts, labels, scored, probs, notes=[note])


def calibrated(labels: np.ndarray, logits: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
    """Return probabilities that can be compared between classes, as fitted on some `rows`."""
    with no_calibration_warnings():
        return CalibratorFitter(None)(WeightedRows.of(labels, logits)[rows])(logits)


def _of_dataset(dataset: Dataset, rows: Split, probs: np.ndarray, **more: Any) -> AuditedRows:
    """`rows` are those of all the parts, and `probs` are for the last of them."""
    named = {name: part for name, part in zip(PART_NAMES, dataset.parts, strict=True) if part}
    paths, parts = [], []
    for name, part in named.items():
        numbered = (f"{name} row {row}" for row in range(len(part)))
        paths += list(numbered if part.names is None else map(str, part.names))
        parts += [name if len(named) > 1 else ""] * len(part)
    scored = np.arange(len(rows))[-len(probs) :]
    more["column_names"] = dataset.column_names
    return AuditedRows(dataset.class_names, paths, parts, rows.labels, scored, probs, rows, **more)


def _require_enough(rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"An audit needs {FEWEST_ROWS} labelled rows at least, and there are {rows}."
        )
