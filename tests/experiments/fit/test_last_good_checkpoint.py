"""An epoch that has diverged never replaces the checkpoint or the history."""

import contextlib
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal import NonFiniteLossError
from keras_mixcal.experiments import RunSettings, plan_run, store
from keras_mixcal.experiments.fit import training_loop
from support import pixel_classifier, write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")


class Spoiler(keras.callbacks.Callback):
    """Scales the weights after the last step of the third epoch, so that no loss shows it."""

    async_safe = True

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 1:
            self.good = self.model.get_weights()
        if epoch == 2:
            self.model.set_weights([-self.factor * weight for weight in self.model.get_weights()])


@pytest.mark.filterwarnings("ignore:tiny.keras")
@pytest.mark.parametrize("factor", [1e9, pytest.param(np.nan, marks=pytest.mark.slow)])
def test_the_last_good_epoch_stays_on_disk(factor, monkeypatch):
    write_images("d", {"a": 20, "b": 20, "c": 20})
    pixel_classifier().save("tiny.keras")
    plan = plan_run(RunSettings("d", "erm", model="tiny.keras", epochs=4))
    model, spoiler = training_loop.compiled_model(plan), Spoiler(factor)
    fit = model.fit
    monkeypatch.setattr(
        type(model),
        "fit",
        lambda _, x, callbacks, **k: fit(x, callbacks=[spoiler, *callbacks], **k),
    )
    with contextlib.suppress(NonFiniteLossError):
        training_loop.train(plan, model, store.checkpoint.FinishedEpochs(), Path())

    progress, state = store.checkpoint.read(Path(), model)
    assert (progress.epochs, store.history.read(Path())["epoch"]) == (2, [0, 1])
    for kept, good in zip(state, spoiler.good, strict=False):
        np.testing.assert_array_equal(kept, good)
