"""A command that fails says how to go on, and leaves nothing in the way of that."""

import errno
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal import NonFiniteLossError
from keras_mixcal.experiments import RunSettings, execute_run, plan_run, store
from support import drawn_logits, logits_passer, pixel_classifier, run_cli, write_images

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")


def fit(*more):
    if not Path("d").exists():
        write_images("d", {"a": 20, "b": 20, "c": 20})
        pixel_classifier().save("tiny.keras")
    return run_cli("fit", "d", "--model", "tiny.keras", "--method", "erm", "--out", "run", *more)


def fill_the_disk(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(("rate", "epochs"), [(1e6, 1), (1e6, 8), (1e30, 2)])
def test_a_run_that_diverges_exits_with_1_and_names_a_lower_rate(rate, epochs):
    result = fit("--learning-rate", rate, "--epochs", epochs, "--resume")
    assert (result.exit_code, result.stdout, Path("run").exists()) == (1, "", False)
    assert "diverged" in result.stderr
    assert result.stderr.endswith("with --learning-rate 0.004.\n")


def test_a_run_that_diverges_late_keeps_its_checkpoint_and_its_history():
    fit("--epochs", 0)  # only writes the data
    plan = plan_run(RunSettings("d", "erm", model="tiny.keras", epochs=4))
    callback = keras.callbacks.LambdaCallback()
    callback.on_epoch_begin = lambda epoch, logs: (
        epoch == 2
        and callback.model.set_weights([w * np.nan for w in callback.model.get_weights()])
    )
    with pytest.raises(NonFiniteLossError, match="run keeps the checkpoint"):
        execute_run(plan, Path("run"), [callback])
    assert store.history.read(Path("run"))["epoch"] == [0, 1]
    assert np.isfinite(np.load("run/checkpoint.npz")["weight_0"]).all()


def test_a_run_that_fails_before_its_first_checkpoint_gives_its_folder_back(monkeypatch):
    Path("run").mkdir()
    monkeypatch.setattr(keras.Model, "fit", fill_the_disk)
    result = fit()
    assert (result.exit_code, "--resume" in result.stderr) == (1, False)
    assert list(Path("run").iterdir()) == []


def test_an_evaluation_that_cannot_be_written_can_be_given_again(monkeypatch):
    y, x = drawn_logits(50, 3)
    logits_passer(3).save("three.keras")
    np.savez("d.npz", x_test=x, y_test=y)
    command = ["evaluate", "three.keras", "--data", "d.npz", "--out", "scored"]
    with monkeypatch.context() as patch:
        patch.setattr(store.evidence, "write", fill_the_disk)
        assert run_cli(*command).exit_code == 1
    assert run_cli(*command).exit_code == 0
