"""One run: train, calibrate, score, and write the folder."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.calibration import Evaluation, scoring
from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.grouping import single_group_classes
from keras_mixcal.errors import InputError, NonFiniteLossError
from keras_mixcal.experiments import next_steps, store
from keras_mixcal.experiments.fit import speed_choices, training_loop
from keras_mixcal.experiments.fit.cross_fitting import OutOfFold
from keras_mixcal.experiments.fit.heads import outputs_of
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.experiments.fit.resuming import plan_to_resume, working_folder
from keras_mixcal.experiments.fit.transfer import Transfer, chained
from keras_mixcal.reporting import Entry
from keras_mixcal.robustness.results import Progress, no_progress
from keras_mixcal.serving import CalibratedClassifier
from keras_mixcal.serving.calibrated_classifier import held_out_scores
from keras_mixcal.serving.finishing import describe_known_data, with_calibrator
from keras_mixcal.serving.logits_reader import LogitsReader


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
    progress: Progress = no_progress,
) -> RunResult:
    """Carry out a plan on all local GPUs. This seeds the global random generators.

    Args:
        plan: From `plan_run`.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        callbacks: Also given to `fit`.
        resume: Go on with the run in the folder, if there is one. A finished one is only read.
        progress: Under the recipe `transfer`, which calls no `fit`, is told of each stage: its
            name, how much is done, and of how much.
    """
    if resume and devices.share()[1] == 1:  # other processes cannot see the folder
        plan = plan_to_resume(plan.settings, out, plan, progress)
    dataset, recipe = plan.dataset, plan.recipe
    if recipe.folds:
        return _execute_transfer(plan, out, resume, progress)
    with contextlib.ExitStack() as held:
        with devices.all_devices():
            model, replicas = training_loop.compiled_model(plan), devices.replicas()
            config = {**plan.config(), **speed_choices.speed_settings_of(model)}
            folder, done = held.enter_context(_started(plan, model, config, out, resume))
            training_loop.train(plan, model, done, folder, callbacks)
        if store.evidence.is_finished(folder):
            return _reopened(folder)

        model = training_loop.final_model(plan, model, replicas)
        reader = LogitsReader(model, dataset.validation.inputs[:1], True, own_weights=True)
        _, logits, features = reader.read_with_features(dataset.validation.batches())
        validation = _unless_diverged(dataset.validation, logits)
        store.history.write(folder, done.history)
        calibrator = CalibratorFitter(plan.calibrator, recipe.objective)(
            validation.labels, validation.logits, groups=validation.groups
        )
        own = dataset.train.fingerprints()
        calibrated = with_calibrator(
            reader.model,
            calibrator,
            validation,
            dataset.class_names,
            trained_on=own if plan.trained_on is None else np.union1d(own, plan.trained_on),
            bit_depth=dataset.bit_depth,
            crop=dataset.crop,
        )
        describe_known_data(calibrated, validation, features)
        store.model.write(folder, calibrated)  # now, so that no fault in the test rows can lose it

        test = _named(dataset.test, reader.read(dataset.test.batches())[1])
        evaluation = scoring.score(
            test,
            calibrator(test.logits),
            scoring.describe_calibrator(calibrator, "validation", validation, recipe.objective),
            validation=validation,
            held_out=held_out_scores(calibrated),
            class_names=dataset.class_names,
            groups=_about_groups(dataset),
        ).with_images(dataset.test.inputs)

        entry = _entry(plan, config, evaluation, done.history, folder)
        metrics = store.evidence.write(folder, entry, train_seconds=round(done.seconds, 1))
        return RunResult(folder, calibrated, entry.evaluation, metrics)


def _execute_transfer(
    plan: RunPlan, out: Path | None, resume: bool, progress: Progress
) -> RunResult:
    """A run that is resumed starts again, from the features in the cache."""
    config, started = plan.config(), time.perf_counter()
    if devices.share()[1] > 1:
        raise InputError("The recipe transfer runs in one process. Start only one.")
    with working_folder(out, plan, config, resume) as folder:
        if store.evidence.is_finished(folder):
            return _reopened(folder)
        transfer = Transfer(plan, progress)
        dataset = transfer.dataset
        store.rows.write(folder, dataset, transfer.folds)
        out_of_fold = transfer.out_of_fold()
        head, calibrator = out_of_fold.choice()
        by_row = transfer.among_look_alikes(head)
        top = transfer.candidates.on_all_rows(head, progress)
        seconds = time.perf_counter() - started

        held_out = _named(dataset.train, out_of_fold.logits[head])
        calibrated = with_calibrator(
            chained(transfer.frozen, top, "logits_model"),
            calibrator,
            held_out,
            dataset.class_names,
            trained_on=dataset.train.fingerprints(),
            bit_depth=dataset.bit_depth,
            crop=dataset.crop,
        )
        familiar, folds = _with_every_class_learned(held_out, out_of_fold, by_row)
        options = {"folds": folds, "layer": transfer.frozen.name}
        describe_known_data(calibrated, familiar, transfer.features(), **options)
        store.model.write(folder, calibrated)

        if scored := dataset.test:
            logits = outputs_of(
                keras.Sequential(top), transfer.outputs(scored), np.arange(len(scored))
            )
            probs, validation = calibrator(logits), held_out
        else:
            scored, (logits, probs), validation = dataset.train, out_of_fold.scored(), None
        groups = _about_groups(dataset)
        if by_row is not None:
            groups["accuracy_among_look_alikes"] = by_row.accuracy(head)
        if by_row is not None and dataset.test:
            groups["accuracy_on_new_groups"] = out_of_fold.accuracy(head)
        source = "validation" if validation else "cross-fit"
        evaluation = scoring.score(
            _named(scored, logits),
            probs,
            scoring.describe_calibrator(calibrator, source, held_out, "nll"),
            validation=validation,
            held_out=held_out_scores(calibrated),
            class_names=dataset.class_names,
            groups=groups,
        ).with_images(scored.inputs)

        chosen = {
            "head": head,
            "out_of_fold_nll": out_of_fold.losses(),
            "folds": len(out_of_fold.folds),
        }
        entry = _entry(plan, config, evaluation, {}, folder)
        entry = replace(entry, facts={"Model": transfer.in_words(chosen), **entry.facts})
        metrics = store.evidence.write(
            folder, entry, train_seconds=round(seconds, 1), transfer=chosen
        )
        return RunResult(folder, calibrated, entry.evaluation, metrics)


def _with_every_class_learned(
    held_out: Predictions, by_group: OutOfFold, by_row: OutOfFold | None
) -> tuple[Predictions, Sequence[np.ndarray]]:
    """Return the rows and folds that describe the known data.

    The shipped head knows a class of one group, so such rows must not pass for strangers.
    """
    unlearned = by_group.unlearned
    if by_row is None or held_out.groups is None or not unlearned.any():
        return held_out, by_group.folds
    (logits,) = by_row.logits.values()
    rows = replace(
        held_out,
        outputs=np.where(unlearned[:, None], logits, held_out.outputs),
        groups=np.where(unlearned, len(held_out) + np.arange(len(held_out)), held_out.groups),
    )
    pairs = zip(by_row.folds, by_group.folds, strict=False)
    return rows, [np.where(unlearned, *pair) for pair in pairs]


def _entry(
    plan: RunPlan,
    config: dict[str, Any],
    evaluation: Evaluation,
    history: dict[str, list[float]],
    folder: Path,
) -> Entry:
    if left_out := plan.dataset.copies_left_out:
        metrics = {**evaluation.metrics, "trained_rows_left_out": left_out}
        evaluation = replace(evaluation, metrics=metrics)
    evaluation = evaluation.with_commands(next_steps.after_fit(config["command"], folder))
    name = f"{plan.settings.method_name} on {plan.dataset.name}"
    facts, notes = store.config.facts_of(config), [*plan.dataset.notes, *plan.warnings]
    return Entry(name, evaluation, history, [config["command"]], facts, notes)


def _about_groups(dataset: Dataset) -> dict[str, Any]:
    assert dataset.grouping is not None
    if dataset.grouping.by == "none":
        return {"by": "none"}
    is_whole = sum(map(len, dataset.parts)) + dataset.copies_left_out == dataset.rows_read
    return {
        "by": dataset.grouping.by,
        "single_scene_classes": single_group_classes(dataset),
        "distinct_pictures": dataset.grouping.distinct_pictures if is_whole else None,
    }


def _reopened(folder: Path) -> RunResult:
    evaluation, metrics = store.evidence.rescore(folder), store.evidence.read_metrics(folder)
    commands = next_steps.after_fit(store.config.read(folder)["command"], folder)
    evaluation = evaluation.with_commands(commands)
    return RunResult(folder, store.model.read(folder), evaluation, metrics)


def assist_run(plan: RunPlan) -> None:
    """Train beside the first of several JAX processes, which calls `execute_run` and writes."""
    if plan.recipe.folds:
        raise InputError("The recipe transfer runs in one process. Start only one.")
    with devices.all_devices():
        model = training_loop.compiled_model(plan)
        first_epoch = training_loop.agree_on_start(plan, model, 0)
        if first_epoch == training_loop.REFUSED:
            raise InputError("The first process could not start the run, and says why.")
        training_loop.train(plan, model, store.checkpoint.FinishedEpochs(first_epoch), folder=None)
    devices.from_first_process(np.zeros(()))


@contextlib.contextmanager
def _started(
    plan: RunPlan, model: keras.Model, config: dict[str, Any], out: Path | None, resume: bool
) -> Iterator[tuple[Path, store.checkpoint.FinishedEpochs]]:
    """Yield the run's folder and its finished epochs, whose state the model then has."""
    with contextlib.ExitStack() as held:
        try:
            folder = held.enter_context(working_folder(out, plan, config, resume))
            if store.evidence.is_finished(folder):
                progress, state = store.checkpoint.FinishedEpochs(plan.recipe.epochs), None
            else:
                progress, state = store.checkpoint.read(folder, model)
        except Exception:
            training_loop.agree_on_start(plan, model, training_loop.REFUSED)
            raise
        with _naming_the_way_on(plan, folder, progress):
            training_loop.agree_on_start(plan, model, progress.epochs, state)
            del state
            yield folder, progress
            (folder / store.checkpoint.NAME).unlink(missing_ok=True)
    devices.from_first_process(np.zeros(()))  # lets the other processes go


@contextlib.contextmanager
def _naming_the_way_on(
    plan: RunPlan, folder: Path, progress: store.checkpoint.FinishedEpochs
) -> Iterator[None]:
    try:
        yield
    except NonFiniteLossError as error:
        rate, epoch = plan.recipe.learning_rate, min(progress.epochs + 1, plan.recipe.epochs)
        lower = min(rate / 10, RECIPES[plan.recipe_name].learning_rate)
        kept = len(store.history.read(folder).get("epoch", ()))
        left, elsewhere = f"Nothing is kept in {folder}", ""
        if kept:
            left = f"{folder} keeps the checkpoint and the history of the {kept} before that"
            elsewhere = "another `out` and "
        raise NonFiniteLossError(
            f"The loss became NaN, infinite or huge by epoch {epoch}: training diverged, at a "
            f"learning rate of {rate:g}. {left}. To start again, give the same command with "
            f"{elsewhere}`learning_rate={lower:g}`."
        ) from error
    except BaseException as error:
        if progress.epochs and not store.evidence.is_finished(folder):
            error.add_note(
                f"{folder} keeps {progress.epochs} finished epoch{'s' * (progress.epochs != 1)}. "
                "To go on, give the same command with `resume`."
            )
        raise


def _unless_diverged(rows: Split, logits: np.ndarray) -> Predictions:
    """Weights can blow up and stay finite, or do so in a step whose loss nobody sees."""
    if training_loop.have_diverged(rows.labels, logits):
        raise NonFiniteLossError
    return _named(rows, logits)


def _named(rows: Split, logits: np.ndarray) -> Predictions:
    names = None if rows.names is None else rows.names.tolist()
    return replace(Predictions.of(rows.labels, logits, groups=rows.units()), row_names=names)
