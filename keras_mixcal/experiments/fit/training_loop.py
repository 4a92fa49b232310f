"""Trains a run's model from its first unfinished epoch, in one process or several."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import calibration, devices
from keras_mixcal.calibration.inputs import NUM_BINS
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.callbacks import CalibrationLogger
from keras_mixcal.data import Dataset, EpochBatches, Split
from keras_mixcal.errors import InputError, ignoring, no_calibration_warnings
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit import speed_choices
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.metrics import ExpectedCalibrationError
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.training import MixupTraining, NonFiniteLossGuard, refresh_batch_norm
from keras_mixcal.training.batches import labelled_batches

REFUSED = -1  # in place of the first epoch, where the first process cannot start
TEST_PREFIX = "test_"
DIVERGED_LOSS = 1e4  # in nats; guessing among a million classes has 14


def wrapped_model(plan: RunPlan) -> keras.Model:
    """Return the plan's network, wrapped for its method."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(plan.recipe.precision)
    try:
        network = plan.recipe.make_network(plan.dataset)
        method, options = METHODS[plan.settings.method_name], dict(plan.method_options)
        if plan.recipe.lambda_per_batch and method.takes_per_sample:
            options["per_sample"] = False
        return method.wrap(network, **options)
    finally:
        keras.config.set_dtype_policy(before)


def compiled_model(plan: RunPlan) -> keras.Model:
    """Return the `wrapped_model`, seeded and ready for `fit`."""
    keras.utils.set_random_seed(plan.settings.seed)
    model = wrapped_model(plan)
    model.compile(
        optimizer=plan.recipe.make_optimizer(len(plan.dataset.train)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", ExpectedCalibrationError(NUM_BINS, from_logits=True)],
        **speed_choices.compile_options(plan.settings.xla, plan.settings.steps_per_execution),
    )
    return model


def final_model(plan: RunPlan, model: keras.Model, replicas: int) -> keras.Model:
    """Return the trained model as it is calibrated and saved."""
    recipe = plan.recipe
    keras.utils.set_random_seed(plan.settings.seed)  # so that a resumed run augments alike below
    if replicas > 1 or recipe.precision != "float32":
        model = _portable_copy(plan, model)
    if recipe.refresh_batch_norm:
        refresh_batch_norm(model, plan.dataset.train.inputs, batch_size=recipe.batch_size)
    return model


def _portable_copy(plan: RunPlan, model: keras.Model) -> keras.Model:
    """On one device and in float32, which is fast on any machine."""
    with ignoring(UserWarning):  # they were given when the network was first built
        copy = wrapped_model(plan.in_precision("float32"))
    copy.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    copy.network.set_weights(model.network.get_weights())
    return copy


def agree_on_start(
    plan: RunPlan, model: keras.Model, first_epoch: int, state: list[np.ndarray] | None = None
) -> int:
    """Give every process the first one's epoch and `state`. Only that one reads the folder."""
    variables = store.checkpoint.state_of(model).values()
    if devices.share()[1] > 1:
        own = np.frombuffer(bytes.fromhex(plan.dataset.fingerprint()), np.int32)
        first_epoch, fingerprint = devices.from_first_process((np.int32(first_epoch), own))
        if first_epoch == REFUSED:
            return REFUSED
        if not np.array_equal(fingerprint, own):
            raise InputError("This process has other data than the first. Give all the same.")
        state = devices.from_first_process(state or [variable.numpy() for variable in variables])
    if state is not None:
        # JAX waits here for all processes, so none may assign on its own.
        for variable, value in zip(variables, state, strict=True):
            variable.assign(value)
    return int(first_epoch)


def adapt_mixer(model: keras.Model, batches: Iterable[Any], num_classes: int) -> None:
    """Give the batches to a mixer that needs their means. No other reads them."""
    if isinstance(model, MixupTraining) and getattr(model.mixer, "needs_adapt", False):
        model.mixer.adapt_to_batches(batches, num_classes)


def train(
    plan: RunPlan,
    model: keras.Model,
    progress: store.checkpoint.FinishedEpochs,
    folder: Path | None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> None:
    """Train the epochs that `progress` lacks. Without a `folder`, nothing is written."""
    dataset, recipe, settings = plan.dataset, plan.recipe, plan.settings
    if progress.epochs >= recipe.epochs:
        return
    adapt_mixer(model, dataset.train.batches(), len(dataset.class_names))
    batches = EpochBatches(
        dataset.train,
        recipe.batch_size,
        settings.seed,
        class_weights=recipe.class_weights(dataset),
        replicas=devices.replicas(),
        share=devices.share(),
    )
    # It stands in for `validation_data`, which would pass the same rows through the network again.
    logger = _Validator(
        dataset.validation.inputs,
        dataset.validation.labels,
        objective=recipe.objective,
        every=settings.validate_every or 1,
        groups=dataset.validation.units(),
    )
    logger.measures_first_epoch = not progress.epochs
    own = [
        batches.callback,
        *([_GlobalSeeder(settings.seed)] if keras.backend.backend() == "torch" else []),
        NonFiniteLossGuard(),
        logger,
        *([EpochScores(dataset, recipe.objective)] if settings.track_test else []),
        *([_Checkpointer(folder, progress, logger)] if folder else []),
    ]
    model.fit(
        batches,
        epochs=recipe.epochs,
        initial_epoch=progress.epochs,
        shuffle=False,
        callbacks=[*own, *callbacks],
        verbose=0,
    )


def have_diverged(labels: np.ndarray, logits: np.ndarray) -> bool:
    """Weights can blow up and stay finite, or do so in a step whose loss nobody sees."""
    with np.errstate(all="ignore"):
        loss = np.mean(logits.max(axis=1) - of_label(labels, logits), dtype=np.float64)
    return not (np.isfinite(logits).all() and loss < DIVERGED_LOSS)


class _Validator(CalibrationLogger):
    """Also tells whether the logits that it has just measured are those of a diverged model."""

    saw_divergence = False

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self.saw_divergence = False

    def measure(self) -> dict[str, float]:
        self.saw_divergence = True  # logits that are not finite are never scored
        return super().measure()

    def _score(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        self.saw_divergence = have_diverged(labels, logits)
        return super()._score(labels, logits)


class _GlobalSeeder(keras.callbacks.Callback):
    """On torch, dropout draws from the global generator, which no checkpoint holds."""

    async_safe = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        keras.utils.set_random_seed(int(np.random.RandomState([self._seed, epoch]).randint(2**31)))


class _Checkpointer(keras.callbacks.Callback):
    """Adds each epoch to `progress`, and writes the checkpoint and `history.csv`.

    An epoch that has diverged leaves both files as they were. Training goes on, since it may
    recover. List it after the callbacks that log.
    """

    async_safe = True

    def __init__(
        self, folder: Path, progress: store.checkpoint.FinishedEpochs, validator: _Validator
    ) -> None:
        super().__init__()
        self._folder, self._progress, self._validator = folder, progress, validator

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._started = time.perf_counter() - self._progress.seconds

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        before = self._progress
        history = {
            key: [*before.history.get(key, [np.nan] * epoch), float(logs.get(key, np.nan))]
            for key in sorted({*before.history, *logs})
        }
        now = store.checkpoint.FinishedEpochs(
            epoch + 1, time.perf_counter() - self._started, history
        )
        is_sound = self._is_sound(logs)
        if is_sound:
            store.checkpoint.write(self._folder, self.model, now)
        vars(self._progress).update(vars(now))
        if is_sound:
            store.history.write(self._folder, history)

    def _is_sound(self, logs: dict[str, Any]) -> bool:
        if self._validator.saw_divergence or logs["loss"] >= DIVERGED_LOSS:
            return False
        return all(np.isfinite(each.numpy()).all() for each in self.model.optimizer.variables)


class EpochScores(keras.callbacks.Callback):
    """Logs `test_accuracy` and the like. Nothing in training reads them."""

    async_safe = True

    def __init__(self, dataset: Dataset, objective: str) -> None:
        super().__init__()
        self._dataset, self._objective = dataset, objective

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        sample = self._dataset.test.inputs[:1]
        self._reader = LogitsReader(self.model, sample, from_logits=None, own_weights=False)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        validation, (labels, logits) = map(
            self._read, (self._dataset.validation, self._dataset.test)
        )
        with no_calibration_warnings():
            temperature = calibration.fit_temperature(*validation, self._objective)
            optimal = calibration.fit_temperature(labels, logits, "ece")
        raw, calibrated, best = (calibration.softmax(logits, t) for t in (1, temperature, optimal))
        errors = [calibration.ece(labels, probs) for probs in (raw, calibrated, best)]
        figures = {
            "accuracy": calibration.accuracy(labels, raw),
            "ece": errors[0],
            "ece_mass": calibration.ece(labels, raw, binning="mass"),
            "calibrated_ece": errors[1],
            "optimal_ece": min(errors),
        }
        logs.update({TEST_PREFIX + key: value for key, value in figures.items()})

    def _read(self, rows: Split) -> tuple[Any, Any]:
        return self._reader.read(labelled_batches(rows.inputs, rows.labels, 128))
