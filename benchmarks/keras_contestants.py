"""What `training_speed.py` times of Keras and of this project, on random 32×32 images."""

import importlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_mixcal as mixcal
from keras_mixcal.data import Dataset, EpochBatches, Split
from keras_mixcal.experiments import (
    METHODS,
    RECIPES,
    RunPlan,
    RunSettings,
    machine,
    plan_run,
    store,
)
from keras_mixcal.experiments.fit import speed_choices
from keras_mixcal.experiments.fit.training_loop import compiled_model, train, wrapped_model

_BURST_SECONDS = 1.0
_SECONDS_BETWEEN_BURSTS = 3.0


def random_rows(count: int) -> Split:
    rng = np.random.default_rng(0)
    return Split(rng.integers(0, 256, (count, 32, 32, 3), np.uint8), np.arange(count) % 10)


def plan_of(
    batch_size: int, rows: int, recipe: str = "quick", method: str = "mit-a", **settings: Any
) -> RunPlan:
    """Plan `mixcal-cli fit --precision auto`, long enough for half precision."""
    held_out = random_rows(max(rows // 9, 10))
    data = Dataset("random", tuple("0123456789"), random_rows(rows), held_out, held_out)
    settings |= {"batch_size": batch_size, "precision": "auto", "epochs": speed_choices.SHORT_RUN}
    return plan_run(RunSettings("random.npz", method, recipe, **settings), data)


class EpochClock(keras.callbacks.Callback):
    """Times each epoch from its first step, which leaves out the start of the data pipeline."""

    async_safe = True

    def on_train_begin(self, logs: Any = None) -> None:
        self.seconds: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not batch:
            self.started = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds.append(time.perf_counter() - self.started)


class Steps:
    """Times `fit` of a compiled model."""

    def __init__(self, model: keras.Model, batch_size: int, precision: str) -> None:
        self.model, self.precision, self.batch = model, precision, random_rows(batch_size)
        if model.steps_per_execution > 1:  # a bundle of steps is compiled apart from a single one
            self.seconds_for(model.steps_per_execution + 1)

    def seconds_for(self, steps: int) -> float:
        size, clock = len(self.batch), EpochClock()
        batches = EpochBatches(self.batch.take(np.arange(steps * size) % size), size)
        self.model.fit(batches, shuffle=False, callbacks=[clock], verbose=0)
        return clock.seconds[0]

    def facts(self) -> dict[str, Any]:
        chosen = speed_choices.speed_settings_of(self.model)
        return {**machine.describe_machine(), "precision": self.precision, **chosen}

    def device_peak(self) -> int | None:
        if not machine.has_gpu():
            return None
        backend = importlib.import_module(keras.backend.backend())
        if backend.__name__ == "tensorflow":
            return backend.config.experimental.get_memory_info("GPU:0")["peak"]
        if backend.__name__ == "jax":
            return backend.local_devices()[0].memory_stats()["peak_bytes_in_use"]
        return backend.cuda.max_memory_allocated()


class LibrarySteps(Steps):
    """ResNet-18 under stock `model.fit`, or wrapped for a method. All are compiled alike."""

    def __init__(self, batch_size: int, method: str) -> None:
        precision = speed_choices.choose_precision(speed_choices.SHORT_RUN)
        keras.config.set_dtype_policy(precision)
        scaling = keras.layers.Rescaling(1 / 64, -2, dtype="float32")
        model = mixcal.models.resnet18((32, 32, 3), 10, [scaling])
        if method != "stock":
            model = METHODS[method].wrap(model, **METHODS[method].options)
        model.compile(
            keras.optimizers.SGD(0.001, 0.9),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
            **speed_choices.compile_options(None, None),
        )
        super().__init__(model, batch_size, precision)


class ProgramSteps(Steps):
    """The program's own model for MIT-A on ResNet-18, with its augmentation and metrics."""

    def __init__(self, batch_size: int) -> None:
        plan = plan_of(batch_size, batch_size, model="resnet18")
        super().__init__(compiled_model(plan), batch_size, plan.recipe.precision)


class RecipeSteps(Steps):
    """The program's own model under a recipe, in float32 or the device's precision."""

    def __init__(
        self, batch_size: int, recipe: str, in_float32: bool = False, **settings: Any
    ) -> None:
        plan = plan_of(batch_size, batch_size, recipe, **settings)
        if in_float32:
            plan = plan.in_precision("float32")
        super().__init__(compiled_model(plan), batch_size, plan.recipe.precision)
        self.epochs = RECIPES[recipe].epochs

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "epochs": self.epochs}


class WholeEpoch:
    """One epoch of the program, against the same steps without augmentation and metrics."""

    def __init__(self, batch_size: int, rows: int) -> None:
        # The small network's cheap steps leave the most to overhead.
        network = "resnet18" if machine.has_gpu() else "small"
        self.plan = plan_of(batch_size, rows, model=network, validate_every=100)
        recipe = self.plan.recipe
        bare = wrapped_model(replace(self.plan, recipe=replace(recipe, augment="none")))
        options = speed_choices.compile_options(None, None)
        bare.compile(recipe.make_optimizer(rows), metrics=[], **options)
        self.bare = Steps(bare, batch_size, recipe.precision)
        self.whole = Steps(compiled_model(self.plan), batch_size, recipe.precision)

    def measure(self) -> dict[str, Any]:
        plan, held_out = self.plan, self.plan.dataset.validation
        steps = plan.recipe.steps_per_epoch(len(plan.dataset.train))
        # A short last batch is compiled too.
        warm_up = EpochBatches(plan.dataset.train, plan.recipe.batch_size)
        for batch in (warm_up[0], warm_up[steps - 1]):
            self.whole.model.fit(
                EpochBatches(Split(*batch), len(batch[1])), shuffle=False, verbose=0
            )
        self.bare.seconds_for(1)
        burst = min(max(round(4 * _BURST_SECONDS / self.bare.seconds_for(4)), 1), steps)
        turns = _BareStepsInTurns(self.bare, burst, epochs=5 if machine.has_gpu() else 1)
        with tempfile.TemporaryDirectory() as folder:
            train(
                plan,
                self.whole.model,
                store.checkpoint.FinishedEpochs(epochs=1),
                Path(folder),
                [turns],
            )
        logger = mixcal.callbacks.CalibrationLogger(held_out.images, held_out.labels)
        logger.set_model(self.whole.model)
        logger.prepare()
        logger.measure()
        started = time.perf_counter()
        logger.measure()
        validation = time.perf_counter() - started
        bare = np.mean(turns.bare_step_seconds) * len(plan.dataset.train) / plan.recipe.batch_size
        whole = np.mean(turns.epoch_seconds)
        return {
            "network": plan.recipe.model,
            "rows": len(plan.dataset.train),
            "seconds": whole,
            "over_bare": whole / bare,
            "with_validation": (whole + validation) / bare,
            "facts": self.whole.facts(),
        }


class _BareStepsInTurns(keras.callbacks.Callback):
    """Breaks into the epoch for bare steps, whose time it takes out of the epoch's."""

    def __init__(self, bare: Steps, burst: int, epochs: int) -> None:
        super().__init__()
        self.bare, self.burst, self.epochs = bare, burst, epochs
        self.epoch_seconds: list[float] = []
        self.bare_step_seconds: list[float] = []
        # A GPU's epoch is short enough for a turn, and a break would empty its queue.
        self.async_safe = machine.has_gpu()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.spent, self.resumed = 0.0, time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self.async_safe and time.perf_counter() - self.resumed > _SECONDS_BETWEEN_BURSTS:
            self.take_a_turn()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.take_a_turn()
        self.epoch_seconds.append(self.spent)
        self.model.stop_training = len(self.epoch_seconds) >= self.epochs

    def take_a_turn(self) -> None:
        self.spent += time.perf_counter() - self.resumed
        self.bare_step_seconds.append(self.bare.seconds_for(self.burst) / self.burst)
        self.resumed = time.perf_counter()
