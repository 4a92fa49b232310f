"""Learns by a `NetworkRecipe`: trains every layer, from the first unfinished epoch."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import calibration, devices
from keras_mixcal.calibration.inputs import NUM_BINS
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.callbacks import CalibrationLogger
from keras_mixcal.data import Dataset, EpochBatches
from keras_mixcal.errors import NonFiniteLossError, ignoring, no_calibration_warnings
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit import processes, speed_choices
from keras_mixcal.experiments.fit.methods import METHODS, adapt_mixer
from keras_mixcal.experiments.fit.plan import Learned, RunPlan, predictions_for
from keras_mixcal.experiments.fit.recipe import NetworkRecipe
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.metrics import ExpectedCalibrationError
from keras_mixcal.serving.finishing import HeldOut
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.training import NonFiniteLossGuard, refresh_batch_norm

TEST_PREFIX = "test_"
DIVERGED_LOSS = 1e4  # in nats; guessing among a million classes has 14


def learn_network(
    plan: RunPlan[NetworkRecipe], folder: Path, callbacks: Sequence[keras.callbacks.Callback]
) -> Learned:
    """Train on all local GPUs, and beside any other processes, which `assist_run`."""
    validation = plan.dataset.validation
    with devices.all_devices():
        model, replicas = compiled_model(plan), devices.replicas()
        with processes.telling_of_failure():
            done, state = store.checkpoint.read(folder, model)
            if not done.epochs:
                store.config.write(folder, plan.config() | speed_choices.speed_settings_of(model))
        processes.agree_on_start(plan.dataset, model, done.epochs, state)
        del state
        try:
            train(plan, model, done, folder, callbacks)
        except NonFiniteLossError as error:
            raise _divergence(plan, folder, done.epochs) from error

    model = final_model(plan, model, replicas)
    reader = LogitsReader(model, validation.inputs[:1], from_logits=True, own_weights=True)
    _, logits, features = reader.read_with_features(validation.batches())
    if have_diverged(validation.labels, logits):
        raise _divergence(plan, folder, done.epochs)
    store.history.write(folder, done.history)
    return Learned(
        plan.dataset,
        reader.model,
        HeldOut(predictions_for(validation, logits), features),
        plan.recipe.calibrator,
        logits_of=lambda rows: reader.read(rows.batches())[1],
        seconds=done.seconds,
        history=done.history,
    )


def _divergence(plan: RunPlan[NetworkRecipe], folder: Path, finished: int) -> NonFiniteLossError:
    rate = plan.recipe.learning_rate
    way_out = f"`learning_rate={min(rate / 10, RECIPES[plan.recipe_name].learning_rate):g}`"
    left = f"Nothing is kept in {folder}"
    if kept := store.checkpoint.epochs_in(folder):
        left = f"{folder} keeps the checkpoint and the history of the {kept} before that"
        way_out = f"another `out` and {way_out}"
    return NonFiniteLossError(
        f"The loss became NaN, infinite or huge by epoch {min(finished + 1, plan.recipe.epochs)}: "
        f"training diverged, at a learning rate of {rate:g}. {left}. To start again, give the same "
        f"command with {way_out}."
    )


def new_network(plan: RunPlan[NetworkRecipe]) -> keras.Model:
    """Return a network that takes the data's raw pixels, and augments and scales them."""
    first = [*plan.recipe.augmentation(plan.dataset, plan.usual_augment), *plan.backbone.resizing()]
    return plan.backbone.network(plan.dataset, first)


def wrapped_model(plan: RunPlan[NetworkRecipe]) -> keras.Model:
    """Return the plan's network, wrapped for its method."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(plan.recipe.precision)
    try:
        network = new_network(plan)
        method, options = METHODS[plan.method_name], dict(plan.method_options)
        if plan.recipe.lambda_per_batch and method.takes_per_sample:
            options["per_sample"] = False
        return method.wrap(network, **options)
    finally:
        keras.config.set_dtype_policy(before)


def compiled_model(plan: RunPlan[NetworkRecipe]) -> keras.Model:
    """Return the `wrapped_model`, seeded and ready for `fit`."""
    keras.utils.set_random_seed(plan.settings.seed)
    model, steps = wrapped_model(plan), plan.recipe.steps_per_epoch(len(plan.dataset.train))
    model.compile(
        optimizer=plan.recipe.make_optimizer(len(plan.dataset.train)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", ExpectedCalibrationError(NUM_BINS, from_logits=True)],
        **speed_choices.compile_options(
            plan.settings.xla, plan.settings.steps_per_execution, steps
        ),
    )
    # Now, because several JAX processes must make their variables at the same point.
    model.optimizer.build(model.trainable_variables)
    return model


def final_model(plan: RunPlan[NetworkRecipe], model: keras.Model, replicas: int) -> keras.Model:
    """Return the trained model as it is calibrated and saved."""
    recipe = plan.recipe
    keras.utils.set_random_seed(plan.settings.seed)  # so that a resumed run augments alike below
    if replicas > 1 or recipe.precision != "float32":
        # A copy on one device and in float32 is fast on any machine.
        with ignoring(UserWarning):  # they were given when the network was first built
            copy = wrapped_model(plan.in_precision("float32"))
        copy.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        copy.network.set_weights(model.network.get_weights())
        model = copy
    if recipe.refresh_batch_norm:
        refresh_batch_norm(model, plan.dataset.train.inputs, batch_size=recipe.batch_size)
    return model


def train(
    plan: RunPlan[NetworkRecipe],
    model: keras.Model,
    done: store.checkpoint.FinishedEpochs,
    folder: Path | None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> None:
    """Train the epochs that `done` lacks. Without a `folder`, nothing is written."""
    dataset, recipe, settings = plan.dataset, plan.recipe, plan.settings
    if done.epochs >= recipe.epochs:
        return
    adapt_mixer(model, dataset.train.batches(), len(dataset.class_names))
    batches = EpochBatches(
        dataset.train,
        recipe.batch_size,
        settings.seed,
        class_weights=recipe.class_weights(dataset),
        replicas=devices.replicas(),
        share=devices.share(),
        one_shape=keras.backend.backend() == "jax",
    )
    # It stands in for `validation_data`, which would pass the same rows through the network again.
    logger = _Validator(
        dataset.validation.inputs,
        dataset.validation.labels,
        objective=recipe.objective,
        every=settings.validate_every or 1,
        groups=dataset.validation.units(),
    )
    logger.measures_first_epoch = not done.epochs
    ours = [batches.callback, NonFiniteLossGuard(), logger]
    if keras.backend.backend() == "torch":
        seed_epoch = functools.partial(_seed_epoch, settings.seed)
        ours.append(keras.callbacks.LambdaCallback(on_epoch_begin=seed_epoch))
    if settings.track_test:
        ours.append(EpochScores(dataset, recipe.objective))
    if folder is not None:
        ours.append(_Checkpointer(folder, done, logger))
    model.fit(
        batches,
        epochs=recipe.epochs,
        initial_epoch=done.epochs,
        shuffle=False,
        callbacks=[*ours, *callbacks],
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

    def _score(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        self.saw_divergence = have_diverged(labels, logits)
        return super()._score(labels, logits)


def _seed_epoch(seed: int, epoch: int, logs: object) -> None:
    """On torch, dropout draws from the global generator, which no checkpoint holds."""
    keras.utils.set_random_seed(int(np.random.RandomState([seed, epoch]).randint(2**31)))


class _Checkpointer(keras.callbacks.Callback):
    """Adds each epoch to `done`, and writes the checkpoint and `history.csv`.

    An epoch that has diverged leaves both files as they were. Training goes on, since it may
    recover. List it after the callbacks that log.
    """

    def __init__(
        self, folder: Path, done: store.checkpoint.FinishedEpochs, validator: _Validator
    ) -> None:
        super().__init__()
        self._folder, self._done, self._validator = folder, done, validator
        self._started = time.perf_counter() - done.seconds

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        done = self._done
        history = {
            key: [*done.history.get(key, [np.nan] * epoch), float(logs.get(key, np.nan))]
            for key in sorted({*done.history, *logs})
        }
        done.epochs, done.history = epoch + 1, history
        done.seconds = time.perf_counter() - self._started
        if self._validator.saw_divergence or logs["loss"] >= DIVERGED_LOSS:
            return
        if all(np.isfinite(variable.numpy()).all() for variable in self.model.optimizer.variables):
            store.checkpoint.write(self._folder, self.model, done)
            store.history.write(self._folder, history)


class EpochScores(keras.callbacks.Callback):
    """Logs `test_accuracy` and the like. Nothing in training reads them."""

    def __init__(self, dataset: Dataset, objective: str) -> None:
        super().__init__()
        self._dataset, self._objective = dataset, objective

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        sample = self._dataset.test.inputs[:1]
        self._reader = LogitsReader(self.model, sample, from_logits=None, own_weights=False)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        validation = self._reader.read(self._dataset.validation.batches())
        labels, logits = self._reader.read(self._dataset.test.batches())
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
