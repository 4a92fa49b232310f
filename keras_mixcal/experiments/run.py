"""One run: train, calibrate, score, and write the folder."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_mixcal.calibration import Evaluation, fit_calibrator, scoring
from keras_mixcal.calibration.figures import NUM_BINS
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.callbacks import CalibrationLogger
from keras_mixcal.data import Split
from keras_mixcal.experiments import run_folder
from keras_mixcal.experiments.epoch_scores import EpochScores
from keras_mixcal.experiments.evidence import write_evidence
from keras_mixcal.experiments.methods import METHODS
from keras_mixcal.experiments.provenance import facts_of
from keras_mixcal.experiments.run_plan import RunPlan
from keras_mixcal.metrics import ExpectedCalibrationError
from keras_mixcal.reporting import Entry
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.post_hoc import attach_calibrator
from keras_mixcal.training import NonFiniteLossGuard
from keras_mixcal.training.batches import labelled_batches

_PREDICTION_BATCH = 128


@dataclass(frozen=True)
class RunResult:
    """A finished run: its folder, its calibrated model, and its evaluation and `metrics.json`."""

    folder: Path
    model: CalibratedClassifier
    evaluation: Evaluation
    metrics: dict[str, Any]


def execute_run(
    plan: RunPlan, out: Path | None = None, callbacks: Sequence[keras.callbacks.Callback] = ()
) -> RunResult:
    """Carry out a plan. This seeds Python's, NumPy's and the backend's global generators.

    Args:
        plan: From `plan_run`.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        callbacks: Also given to `fit`.
    """
    dataset, recipe = plan.dataset, plan.recipe
    keras.utils.set_random_seed(plan.settings.seed)
    model = compiled_model(plan)
    config = {**plan.config(), "jit_compile": bool(model.jit_compile)}
    folder = run_folder.claim_folder(out, f"{dataset.name}-{plan.settings.method}", config)

    # It stands in for `validation_data`, which would pass the same rows through the network again.
    logger = CalibrationLogger(
        dataset.validation.images,
        dataset.validation.labels,
        objective=recipe.objective,
        every=plan.settings.validate_every or 1,
    )
    started = time.perf_counter()
    history = model.fit(
        dataset.train.images,
        dataset.train.labels,
        batch_size=recipe.batch_size,
        epochs=recipe.epochs,
        callbacks=[
            NonFiniteLossGuard(),
            logger,
            *([EpochScores(dataset, recipe.objective)] if plan.settings.track_test else []),
            keras.callbacks.CSVLogger(folder / run_folder.HISTORY),
            *callbacks,
        ],
        verbose=0,
    )
    seconds = time.perf_counter() - started

    calibrated, evaluation = _calibrate_save_and_score(model, plan, folder / run_folder.MODEL)
    name = f"{plan.settings.method} on {dataset.name}"
    entry = Entry(name, evaluation, history.history, [config["command"]], facts_of(config))
    metrics = write_evidence(folder, entry, train_seconds=round(seconds, 1))
    return RunResult(folder, calibrated, evaluation, metrics)


def compiled_model(plan: RunPlan) -> keras.Model:
    """Return the plan's network, wrapped for its method and ready for `fit`."""
    dataset, recipe, before = plan.dataset, plan.recipe, keras.config.dtype_policy()
    keras.config.set_dtype_policy(recipe.precision)
    try:
        network = recipe.make_network(dataset)
        model = METHODS[plan.settings.method].wrap(network, **plan.method_options)
    finally:
        keras.config.set_dtype_policy(before)
    model.compile(
        optimizer=recipe.make_optimizer(len(dataset.train)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", ExpectedCalibrationError(NUM_BINS, from_logits=True)],
    )
    return model


def _calibrate_save_and_score(
    model: keras.Model, plan: RunPlan, path: Path
) -> tuple[CalibratedClassifier, Evaluation]:
    """The model is saved before the test rows are touched, so no fault there can lose it."""
    dataset, recipe = plan.dataset, plan.recipe
    reader = LogitsReader(model, dataset.validation.images[:1], from_logits=None, own_weights=True)

    def predict(rows: Split) -> Predictions:
        batches = labelled_batches(rows.images, rows.labels, _PREDICTION_BATCH)
        return Predictions.of(*reader.read(batches))

    validation = predict(dataset.validation)
    calibrator = fit_calibrator(
        validation.labels, validation.logits, recipe.calibrator, objective=recipe.objective
    )
    calibrated = attach_calibrator(reader.model, calibrator, validation, dataset.class_names)
    calibrated.save(path)

    test = predict(dataset.test)
    record = scoring.describe_calibrator(calibrator, "validation", validation, recipe.objective)
    evaluation = scoring.score(
        test,
        calibrator(test.logits),
        record,
        validation=validation,
        class_names=dataset.class_names,
    )
    return calibrated, evaluation.with_images(dataset.test.images)
