"""Learns by a `NetworkRecipe`: trains every layer, from the folder's checkpoint if it has one."""

from collections.abc import Sequence
from pathlib import Path

import keras

from keras_mixcal import devices
from keras_mixcal.errors import NonFiniteLossError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit import processes, speed_choices, training_loop
from keras_mixcal.experiments.fit.learned import Learned, predictions_for
from keras_mixcal.experiments.fit.network_recipe import NetworkRecipe
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.serving.finishing import HeldOut
from keras_mixcal.serving.logits_reader import LogitsReader


def learn_network(
    plan: RunPlan[NetworkRecipe], folder: Path, callbacks: Sequence[keras.callbacks.Callback]
) -> Learned:
    """Train on all local GPUs, and beside any other processes, which `train_beside_first`."""
    validation = plan.dataset.validation
    with devices.all_devices():
        model, replicas = training_loop.compiled_model(plan), devices.replicas()
        with processes.telling_of_failure():
            done, state = store.checkpoint.read(folder, model)
            if not done.epochs:
                store.config.write(folder, plan.config() | speed_choices.speed_settings_of(model))
        processes.agree_on_start(plan.dataset, model, done.epochs, state)
        del state
        try:
            training_loop.train(plan, model, done, folder, callbacks)
        except NonFiniteLossError as error:
            raise _divergence(plan, folder, done.epochs) from error

    model = training_loop.final_model(plan, model, replicas)
    reader = LogitsReader(model, validation.inputs[:1], from_logits=True, own_weights=True)
    _, logits, features = reader.read_with_features(validation.batches())
    if training_loop.have_diverged(validation.labels, logits):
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


def train_beside_first(plan: RunPlan[NetworkRecipe]) -> None:
    """Do what `learn_network` does, in a process that sees no folder."""
    with devices.all_devices():
        model = training_loop.compiled_model(plan)
        processes.wait_for_first()
        done = store.checkpoint.FinishedEpochs(processes.agree_on_start(plan.dataset, model))
        training_loop.train(plan, model, done, folder=None)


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
