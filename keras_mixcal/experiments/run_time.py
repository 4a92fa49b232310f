"""Estimates how long runs will train, from a few timed steps."""

import time
from collections.abc import Sequence
from dataclasses import replace

from keras_mixcal.experiments import machine
from keras_mixcal.experiments.methods import METHODS
from keras_mixcal.experiments.run_plan import RunPlan
from keras_mixcal.experiments.training_loop import compiled_model

_TIMED_STEPS = 3
_LARGE_NETWORK = 10**6  # weights
_ROWS_TIMED_OF_A_LARGE_ONE = 32  # a full batch of ResNet-152 takes a minute on a CPU
_PREDICTION_COST = 1 / 3  # of training on a row


def estimate_seconds(plans: Sequence[RunPlan]) -> list[float]:
    """Time plain training once for each network, and scale it by each method's passes."""
    seconds_a_row: dict[str, float] = {}
    estimates = []
    for plan in plans:
        settings, recipe, data = plan.settings, plan.recipe, plan.dataset
        if recipe.model not in seconds_a_row:
            seconds_a_row[recipe.model] = _time_a_row(plan)
        passes = METHODS[settings.method].passes
        passes *= 2 if plan.method_options.get("pairing") == "permutation" else 1
        predicted = len(data.validation) / (settings.validate_every or 1)
        predicted += settings.track_test * (len(data.validation) + len(data.test))
        rows = passes * len(data.train) + _PREDICTION_COST * predicted
        estimates.append(recipe.epochs * rows * seconds_a_row[recipe.model])
    return estimates


def _time_a_row(plan: RunPlan) -> float:
    plain = replace(plan, settings=replace(plan.settings, method="erm"), method_options={})
    model, train, size = compiled_model(plain), plan.dataset.train, plan.recipe.batch_size
    if model.count_params() > _LARGE_NETWORK and not machine.has_gpu():
        size = min(size, _ROWS_TIMED_OF_A_LARGE_ONE)
    x, y = train.images[:size], train.labels[:size]
    model.train_on_batch(x, y)  # compiles
    started = time.perf_counter()
    for _ in range(_TIMED_STEPS):
        model.train_on_batch(x, y)
    return (time.perf_counter() - started) / (_TIMED_STEPS * len(y))
