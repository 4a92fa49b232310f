"""One run: learn by its recipe, and then calibrate, score and store what was learned."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.calibration import Calibrator, Evaluation, scoring
from keras_mixcal.data import Dataset, data_frames
from keras_mixcal.data.added_rows import with_labels
from keras_mixcal.data.grouping import single_group_classes
from keras_mixcal.errors import NonFiniteLossError
from keras_mixcal.experiments import next_steps, store
from keras_mixcal.experiments.apply.run import Run
from keras_mixcal.experiments.fit import console, processes, training_loop
from keras_mixcal.experiments.fit.plan import Learned, RunPlan, predictions_for
from keras_mixcal.experiments.fit.planning import plan_run, request_of
from keras_mixcal.experiments.fit.resuming import plan_to_resume, working_folder
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.reporting import Entry
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier, held_out_scores
from keras_mixcal.serving.finishing import finish


def fit(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    labels: Any = None,
    resume: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Train, calibrate and write a run's folder, as `mixcal-cli fit` does.

    This seeds the global random generators. Among several JAX processes, use the command.

    Args:
        data: A name or a path, as the command takes it; a DataFrame with a column of labels, which
            is read as its file would be; or a list of texts.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        labels: One or several files of labels, which add, correct and drop rows. For a list of
            texts, it is the class of each.
        resume: Go on with the run in the folder, if there is one. A finished one is only read.
        verbose: Whether to say on stderr what is trained, and how far it is.
        settings: The command's flags, such as `method="lambda"`, `alpha=0.4` or `epochs=20`.
    """
    is_list = not (isinstance(data, str | os.PathLike) or hasattr(data, "columns"))
    if not is_list:
        settings["labels"] = labels
    asked = RunSettings.from_flags(store.run_data.IN_MEMORY, settings)
    dataset = None
    if isinstance(data, str | os.PathLike):
        asked = replace(asked, data=os.path.expanduser(data))
    elif is_list:
        dataset = data_frames.as_texts(data, labels, request_of(asked))
    elif table := data_frames.as_table_of_files(data):
        asked = replace(asked, data=str(table))
    else:
        dataset = with_labels(data_frames.as_dataset(data, request_of(asked)), asked.labels)
    folder = None if out is None else Path(out).expanduser()
    if not verbose:
        return execute_run(planned(asked, folder, resume, dataset), folder, resume=resume)
    with console.stage_progress("Reading the data"):
        plan = planned(asked, folder, resume, dataset)
    return execute_aloud(plan, folder, resume)


def planned(
    settings: RunSettings, out: Path | None, resume: bool, dataset: Dataset | None = None
) -> RunPlan:
    """Return the plan of a new run, or of the one to go on with."""
    if resume and dataset is None:
        return plan_to_resume(settings, out)
    if not resume and processes.count() == 1:  # before the data is read, which may take long
        store.folders.check_destination(out)
    return plan_run(settings, dataset)


def execute_aloud(plan: RunPlan, out: Path | None, resume: bool) -> Run:
    """Carry out a plan, and say on stderr what is trained and how far it is."""
    console.print_plan(plan)
    work = None if plan.recipe.holds_out else "Fitting"  # epochs have lines of their own
    with console.training_progress(plan) as epochs, console.stage_progress(work):
        return execute_run(plan, out, [epochs], resume)


def execute_run(
    plan: RunPlan,
    out: Path | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    resume: bool = False,
) -> Run:
    """Carry out a plan. This seeds the global random generators.

    Args:
        plan: From `plan_run` or, to go on with a run, from `plan_to_resume`.
        out: A new or empty folder. The default is the first free `runs/<data>-<method>`.
        callbacks: Given to Keras's `fit`, where the recipe trains a whole network.
        resume: Go on with the run in the folder, if there is one. A finished one is only read.
    """
    with contextlib.ExitStack() as held:
        with processes.telling_of_failure():
            folder = held.enter_context(working_folder(out, plan, resume))
        try:
            if processes.truth_of_first(store.evidence.is_finished(folder)):
                run = Run(folder)
            else:
                run = _finished(plan, plan.recipe.learn(plan, folder, callbacks), folder)
        except BaseException as error:
            _name_the_way_on(error, folder)
            raise
        (folder / store.checkpoint.NAME).unlink(missing_ok=True)
    processes.truth_of_first()  # lets the other processes go
    return run


def assist_run(plan: RunPlan) -> None:
    """Train beside the first of several JAX processes, which calls `execute_run` and writes."""
    processes.wait_for_first()
    is_finished = processes.truth_of_first()
    if not is_finished:
        with devices.all_devices():
            model = training_loop.compiled_model(plan)
            processes.wait_for_first()
            done = store.checkpoint.FinishedEpochs(processes.agree_on_start(plan.dataset, model))
            training_loop.train(plan, model, done, folder=None)
    processes.truth_of_first()


def _finished(plan: RunPlan, learned: Learned, folder: Path) -> Run:
    dataset, config = learned.dataset, plan.config()
    trained_on = dataset.train.fingerprints()
    if plan.trained_on is not None:
        trained_on = np.union1d(trained_on, plan.trained_on)
    model, calibrator = finish(
        learned.logits_model,
        learned.held_out,
        dataset.class_names,
        learned.calibrator,
        plan.recipe.objective,
        trained_on=trained_on,
        bit_depth=dataset.bit_depth,
        crop=dataset.crop,
        column_names=dataset.column_names,
        input_kind=dataset.kind.name,
        preparation=learned.preparation,
    )
    store.model.write(folder, model)  # now, so that no fault in the test rows can lose it

    evaluation = _scored(learned, model, calibrator, plan.recipe.objective)
    evaluation = evaluation.with_commands(next_steps.after_fit(config["command"], folder))
    entry = Entry(
        dataset.name if plan.chooses_method else f"{plan.method} on {dataset.name}",
        evaluation,
        learned.history,
        commands=[config["command"]],
        facts={**learned.facts, **store.config.facts_of(config)},
        notes=[*dataset.notes, *plan.warnings],
    )
    store.evidence.write(folder, entry, train_seconds=round(learned.seconds, 1))
    return Run(folder, model, evaluation)


def _scored(
    learned: Learned, model: CalibratedClassifier, calibrator: Calibrator, objective: str
) -> Evaluation:
    """Score the test part or, where the data has none, the cross-fitted training rows."""
    dataset, held_out = learned.dataset, learned.held_out.rows
    if dataset.test:
        rows, validation, fitted_on = dataset.test, held_out, "validation"
        logits = learned.logits_of(rows)
        probs = calibrator(logits)
    else:
        assert learned.cross_fitted is not None
        rows, validation, fitted_on = dataset.train, None, "cross-fit"
        if rows.only_trains is not None:
            rows = rows.take(rows.is_ordinary)
        logits, probs = learned.cross_fitted()
    evaluation = scoring.score(
        predictions_for(rows, logits),
        probs,
        scoring.describe_calibrator(calibrator, fitted_on, held_out, objective),
        validation=validation,
        held_out=held_out_scores(model),
        class_names=dataset.class_names,
        groups={**_about_groups(dataset), **learned.group_figures},
    ).with_images(rows.kind.previews(rows.inputs, dataset.column_names))
    metrics = {**learned.metrics, **evaluation.metrics}
    if dataset.copies_left_out:
        metrics["trained_rows_left_out"] = dataset.copies_left_out
    return replace(evaluation, metrics=metrics)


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


def _name_the_way_on(error: BaseException, folder: Path) -> None:
    """A run that has diverged would do so again, and its error says what to do instead."""
    if isinstance(error, NonFiniteLossError) or store.evidence.is_finished(folder):
        return
    if epochs := store.checkpoint.epochs_in(folder):
        kept = "1 finished epoch" if epochs == 1 else f"{epochs} finished epochs"
        error.add_note(f"{folder} keeps {kept}. To go on, give the same command with `resume`.")
