"""One run: train, calibrate, score, and write the folder."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.data import ImageDataset
from keras_mixcal.experiments import run_folder
from keras_mixcal.experiments.methods import METHODS
from keras_mixcal.experiments.run_plan import RunPlan
from keras_mixcal.experiments.scoring import NUM_BINS, score_logits
from keras_mixcal.metrics import ExpectedCalibrationError
from keras_mixcal.serving import CalibratedClassifier, calibrate
from keras_mixcal.training import NonFiniteLossGuard


@dataclass(frozen=True)
class RunResult:
    """A finished run: its folder, its calibrated model and the content of `metrics.json`."""

    folder: Path
    model: CalibratedClassifier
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
    model = METHODS[plan.settings.method].wrap(recipe.make_network(dataset), **plan.method_options)
    model.compile(
        optimizer=recipe.make_optimizer(len(dataset.train)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", ExpectedCalibrationError(NUM_BINS, from_logits=True)],
    )
    config = {**plan.config(), "jit_compile": bool(model.jit_compile)}
    folder = run_folder.claim_folder(out, f"{dataset.name}-{plan.settings.method}", config)

    validation = (dataset.validation.images, dataset.validation.labels)
    history = keras.callbacks.CSVLogger(folder / run_folder.HISTORY)
    started = time.perf_counter()
    model.fit(
        dataset.train.images,
        dataset.train.labels,
        batch_size=recipe.batch_size,
        epochs=recipe.epochs,
        validation_data=validation,
        callbacks=[NonFiniteLossGuard(), history, *callbacks],
        verbose=0,
    )
    seconds = time.perf_counter() - started

    calibrated = calibrate(
        model, *validation, objective=recipe.objective, class_names=dataset.class_names
    )
    calibrated.save(folder / run_folder.MODEL)
    val_logits, test_logits = _save_predictions(calibrated, dataset, folder)
    metrics = {
        "format": run_folder.FORMAT,
        "num_bins": NUM_BINS,
        "temperature": calibrated.temperature,
        "train_seconds": round(seconds, 1),
        "validation_mistakes": int(np.sum(val_logits.argmax(axis=1) != dataset.validation.labels)),
        "test": score_logits(dataset.test.labels, test_logits, calibrated.temperature),
    }
    run_folder.write_json(folder / run_folder.METRICS, metrics)  # last: it marks a finished run
    return RunResult(folder, calibrated, metrics)


def _save_predictions(
    model: CalibratedClassifier, data: ImageDataset, folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Write and return the uncalibrated logits of the validation and test parts."""
    val_logits, test_logits = (
        model.logits_model.predict(split.images, batch_size=128, verbose=0)
        for split in (data.validation, data.test)
    )
    np.savez_compressed(
        folder / run_folder.PREDICTIONS,
        val_logits=val_logits,
        val_labels=data.validation.labels,
        test_logits=test_logits,
        test_labels=data.test.labels,
        class_names=np.array(data.class_names),
    )
    return val_logits, test_logits
