"""Estimates how long runs will take, from a short rehearsal of each of their stages."""

import itertools
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_mixcal import calibration
from keras_mixcal.data.preparation import prepared
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.experiments import machine, store
from keras_mixcal.experiments.fit.console import EPOCH_OVERHEAD
from keras_mixcal.experiments.fit.methods import METHODS, adapt_mixer
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.training_loop import compiled_model
from keras_mixcal.experiments.fit.transfer import FrozenBackbone, candidates_of_run, unfrozen_blocks
from keras_mixcal.experiments.studies.study import Job, Study
from keras_mixcal.models.encoder import BATCH_SIZE
from keras_mixcal.reporting import Entry
from keras_mixcal.robustness.rows import fixed_subset

_TIMED_SECONDS = 0.5
_TIMED_EPOCHS = 4
_LARGE_NETWORK = 10**6  # weights
_ROWS_TIMED_OF_A_LARGE_ONE = 32  # a full batch of ResNet-152 takes a minute on a CPU
_COPIES = 4  # of the network: to train, to validate, to calibrate and to save


@dataclass(frozen=True)
class _Costs:
    """Seconds of one network under one method: to build and compile it, and for each row."""

    start: float
    training: float
    prediction: float
    is_large: bool


def estimate_seconds(study: Study) -> list[tuple[Job, bool, float]]:
    """Return each job once, whether its run is due, and the time of that and of its measures.

    A small network is timed under each method. A large one, beside whose layers mixing costs
    little, is timed once, and scaled by each method's passes.
    """
    missing = {job.identity: job for job in study.missing(study.jobs)}
    jobs = list(({job.identity: job for job in study.jobs} | missing).values())
    if not jobs[0].plan.recipe.holds_out:
        features, a_run = _time_a_transfer(jobs[0].plan)
        due = dict.fromkeys(missing, a_run)
        if due:  # the first that is due fills the cache
            due[next(iter(due))] += features
        return [(job, job.identity in due, due.get(job.identity, 0.0)) for job in jobs]
    costs: dict[tuple[str, str], _Costs] = {}

    def timed(plan: RunPlan) -> _Costs:
        key = plan.recipe.model, f"{plan.method_name} {plan.method_options.get('pairing')}"
        if key not in costs:
            costs[key] = _time_a_network(plan)
        return costs[key]

    report = _time_a_report(jobs[0].plan) if missing else 0.0
    estimates = []
    for job in jobs:
        plan = job.plan
        is_due = job.identity in missing
        rows = study.rows_to_predict(job)
        if not (is_due or rows):
            estimates.append((job, False, 0.0))
            continue
        settings, recipe, data = plan.settings, plan.recipe, plan.dataset
        plain = replace(plan, method_name="erm", method_options={})
        cost, passes = timed(plain), METHODS[plan.method_name].passes
        if plan.method_options.get("pairing") == "permutation":
            passes *= 2
        if not cost.is_large:
            cost, passes = timed(plan), 1
        held_out = len(data.validation) + len(data.test)
        predicted = len(data.validation) / (settings.validate_every or 1)
        if settings.track_test:
            predicted += held_out
        an_epoch = passes * len(data.train) * cost.training + predicted * cost.prediction
        seconds = rows * cost.prediction
        if is_due:
            seconds += cost.start + recipe.epochs * (an_epoch + EPOCH_OVERHEAD)
            seconds += held_out * cost.prediction + report
        estimates.append((job, is_due, seconds))
    return estimates


def _time_a_network(plan: RunPlan) -> _Costs:
    started = time.perf_counter()
    model, train, size = compiled_model(plan), plan.dataset.train, plan.recipe.batch_size
    building = time.perf_counter() - started
    adapt_mixer(model, itertools.islice(train.batches(), 1), len(plan.dataset.class_names))
    is_large = model.count_params() > _LARGE_NETWORK
    has_short_batch = 0 < len(train) % size < len(train)
    shapes = 2 if has_short_batch else 1  # each is compiled
    if is_large and not machine.has_gpu():
        size = min(size, _ROWS_TIMED_OF_A_LARGE_ONE)
    x, y = train.inputs[:size], train.labels[:size]
    to_train, training = _first_and_later(lambda: model.train_on_batch(x, y))
    to_predict, prediction = _first_and_later(lambda: model.predict_on_batch(x))
    start = _COPIES * building + shapes * to_train + 2 * to_predict
    return _Costs(start, training / len(y), prediction / len(y), is_large)


def _time_a_transfer(plan: RunPlan) -> tuple[float, float]:
    """Return the time for the features that the cache lacks, and for a run without them."""
    data, recipe, started = plan.dataset, plan.recipe, time.perf_counter()
    few = data.train.take(fixed_subset(data.train.labels, 4 * len(data.class_names)))
    short = replace(
        plan, dataset=replace(data, train=few), recipe=replace(recipe, epochs=_TIMED_EPOCHS)
    )
    frozen = FrozenBackbone.of(short)
    candidates = candidates_of_run(short, frozen.encoder, frozen.features(few))
    tried = candidates.tried(np.arange(len(few)))
    step_ends: list[float] = []

    def on_step(share: float) -> None:
        step_ends.append(time.perf_counter())

    encoder, rows = frozen.encoder, np.arange(len(few))
    if frozen.transformer is None:
        candidates.branch([next(iter(candidates.by_name))], rows, on_step)
        fits = len(candidates.by_name) * recipe.folds
    else:
        blocks = unfrozen_blocks(short, frozen.transformer, candidates, tried)
        blocks.trained(tried.chosen, rows, on_step)
        encoder, fits = frozen.transformer.below, recipe.folds
    start, a_step = time.perf_counter() - started, float(np.median(np.diff(step_ends)))
    steps = fits * recipe.epochs * recipe.steps_per_epoch(len(data.train))
    missing = sum(len(encoder.missing_rows(part)) for part in data.parts)
    x = prepared(few.inputs[:BATCH_SIZE], encoder.preparation)
    _, a_batch = _first_and_later(lambda: encoder.model.predict_on_batch(x))
    return missing / BATCH_SIZE * a_batch, 2 * start + steps * a_step


def _first_and_later(call: Callable[[], object]) -> tuple[float, float]:
    """Return what the first call takes to compile, and the median time of the later ones."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _TIMED_SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    later = float(np.median(times[1:]))
    return max(times[0] - later, 0.0), later


def _time_a_report(plan: RunPlan) -> float:
    data, rng, started = plan.dataset, np.random.default_rng(0), time.perf_counter()
    identity = np.eye(len(data.class_names))
    validation, test = (
        (part.labels, rng.normal(3 * identity[part.labels])) for part in data.parts[1:]
    )
    with no_calibration_warnings(), tempfile.TemporaryDirectory() as folder:
        evaluation = calibration.evaluate_predictions(
            *test, from_logits=True, validation=validation, method=plan.recipe.calibrator
        )
        store.evidence.write(Path(folder), Entry("rehearsal", evaluation))
    return time.perf_counter() - started
