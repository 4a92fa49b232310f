"""One run: train, calibrate, score, and write the folder."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.calibration import Evaluation, fit_calibrator, scoring
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Split
from keras_mixcal.errors import InputError, NonFiniteLossError
from keras_mixcal.experiments import model_file
from keras_mixcal.experiments.fit import speed_choices, training_loop
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.experiments.fit.resuming import plan_to_resume, working_folder
from keras_mixcal.experiments.provenance import facts_of
from keras_mixcal.experiments.store import checkpoint, run_folder
from keras_mixcal.experiments.store.evidence import rescore_folder, write_evidence
from keras_mixcal.files import written_whole
from keras_mixcal.reporting import Entry
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.post_hoc import attach_calibrator

_DIVERGED_LOSS = 1e4  # in nats; guessing among a million classes has 14


@dataclass(frozen=True)
class RunResult:
    """A finished run: its folder, its calibrated model, and its evaluation and `metrics.json`."""

    folder: Path
    model: CalibratedClassifier
    evaluation: Evaluation
    metrics: dict[str, Any]


def execute_run(
    plan: RunPlan,
    out: Path | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    resume: bool = False,
) -> RunResult:
    """Carry out a plan on all local GPUs. This seeds the global random generators.

    Args:
        plan: From `plan_run`.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        callbacks: Also given to `fit`.
        resume: Go on with the run in the folder, if there is one. A finished one is only read.
    """
    if resume and devices.share()[1] == 1:  # other processes cannot see the folder
        plan = plan_to_resume(plan.settings, out, plan)
    with contextlib.ExitStack() as held:
        with devices.all_devices():
            model, replicas = training_loop.compiled_model(plan), devices.replicas()
            config = {**plan.config(), **speed_choices.record_of(model)}
            try:
                folder = held.enter_context(working_folder(out, plan.label, config, resume))
                finished = (folder / run_folder.METRICS).exists()
                done = checkpoint.Progress(plan.recipe.epochs), None
                progress, state = done if finished else checkpoint.read(folder, model)
            except Exception:
                training_loop.agree_on_start(plan, model, training_loop.REFUSED)
                raise
            held.enter_context(_naming_the_way_on(plan, folder, progress))
            training_loop.agree_on_start(plan, model, progress.epochs, state)
            del state
            training_loop.train(plan, model, progress, folder, callbacks)
        if not finished:
            model = training_loop.final_model(plan, model, replicas)
        result = _reopened(folder) if finished else _finish(plan, model, folder, config, progress)
        (folder / run_folder.CHECKPOINT).unlink(missing_ok=True)
    devices.from_first_process(np.zeros(()))  # lets the other processes go
    return result


def assist_run(plan: RunPlan) -> None:
    """Train beside the first of several JAX processes, which calls `execute_run` and writes."""
    with devices.all_devices():
        model = training_loop.compiled_model(plan)
        first_epoch = training_loop.agree_on_start(plan, model, 0)
        if first_epoch == training_loop.REFUSED:
            raise InputError("The first process could not start the run, and says why.")
        training_loop.train(plan, model, checkpoint.Progress(first_epoch), folder=None)
    devices.from_first_process(np.zeros(()))


@contextlib.contextmanager
def _naming_the_way_on(
    plan: RunPlan, folder: Path, progress: checkpoint.Progress
) -> Iterator[None]:
    try:
        yield
    except NonFiniteLossError as error:
        rate, epoch = plan.recipe.learning_rate, min(progress.epochs + 1, plan.recipe.epochs)
        lower = min(rate / 10, RECIPES[plan.recipe_name].learning_rate)
        raise NonFiniteLossError(
            f"The loss became NaN, infinite or huge by epoch {epoch}: training diverged, at a "
            f"learning rate of {rate:g}. Nothing is kept in {folder}. To start again, give the "
            f"same command with --learning-rate {lower:g}."
        ) from error
    except BaseException as error:
        if progress.epochs and not (folder / run_folder.METRICS).exists():
            error.add_note(
                f"{folder} keeps {progress.epochs} finished epoch{'s' * (progress.epochs != 1)}. "
                "To go on, give the same command with --resume."
            )
        raise


def _has_diverged(labels: np.ndarray, logits: np.ndarray) -> bool:
    """Weights can blow up and stay finite, or do so in a step whose loss nobody sees."""
    with np.errstate(all="ignore"):
        losses = logits.max(axis=1) - logits[np.arange(len(labels)), labels]
        return not (np.isfinite(logits).all() and losses.mean(dtype=np.float64) < _DIVERGED_LOSS)


def _reopened(folder: Path) -> RunResult:
    model = model_file.load_classifier(folder / run_folder.MODEL)
    metrics = run_folder.read_json(folder, run_folder.METRICS)
    return RunResult(folder, model, rescore_folder(folder), metrics)


def _finish(
    plan: RunPlan,
    model: keras.Model,
    folder: Path,
    config: dict[str, Any],
    progress: checkpoint.Progress,
) -> RunResult:
    checkpoint.write_history(folder, progress.history)
    calibrated, evaluation = _calibrate_save_and_score(model, plan, folder / run_folder.MODEL)
    name = f"{plan.settings.method} on {plan.dataset.name}"
    facts, notes = facts_of(config), [*plan.dataset.notes, *plan.warnings]
    entry = Entry(name, evaluation, progress.history, [config["command"]], facts, notes)
    metrics = write_evidence(folder, entry, train_seconds=round(progress.seconds, 1))
    return RunResult(folder, calibrated, evaluation, metrics)


def _calibrate_save_and_score(
    model: keras.Model, plan: RunPlan, path: Path
) -> tuple[CalibratedClassifier, Evaluation]:
    """The model is saved before the test rows are touched, so no fault there can lose it."""
    dataset, recipe = plan.dataset, plan.recipe
    reader = LogitsReader(model, dataset.validation.images[:1], from_logits=True, own_weights=True)

    def predict(rows: Split) -> Predictions:
        names = None if rows.names is None else rows.names.tolist()
        labels, logits = reader.read(rows.batches())
        if rows is dataset.validation and _has_diverged(labels, logits):
            raise NonFiniteLossError
        return replace(Predictions.of(labels, logits), row_names=names)

    validation = predict(dataset.validation)
    calibrator = fit_calibrator(
        validation.labels, validation.logits, recipe.calibrator, objective=recipe.objective
    )
    own = dataset.train.fingerprints()
    calibrated = attach_calibrator(
        reader.model,
        calibrator,
        validation,
        dataset.class_names,
        trained_on=own if plan.trained_on is None else np.union1d(own, plan.trained_on),
        bit_depth=dataset.bit_depth,
    )
    with written_whole(path) as partial:
        calibrated.save(partial)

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
