"""Two logical CPU devices, and two JAX processes on loopback."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from support import pixel_classifier, read_csv, read_json, run_python, write_images

pytestmark = [pytest.mark.slow, pytest.mark.tensorflow, pytest.mark.usefixtures("with_data")]
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


@pytest.fixture
def with_data(in_empty_folder):
    write_images("data", {"a": 20, "b": 20, "c": 20})
    pixel_classifier().save("tiny.keras")


@pytest.mark.parametrize("backend", ["tensorflow", pytest.param("jax", marks=needs_jax)])
def test_two_devices_give_one_devices_figures_and_draw_their_own_lambdas(backend, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    found = json.loads(run_python(Path(__file__).parent / "programs/on_two_devices.py").stdout)
    np.testing.assert_allclose(found["on two"], found["on one"], rtol=1e-3, atol=1e-5)
    first, second = np.sort(np.reshape(found["mixup"], (2, -1)))
    assert not np.allclose(first, second)
    assert len(set(np.round(found["mit"], 5))) == 4  # λ₁ and 1 − λ₂ of each device
    # An overflow on either device skips the step and halves the scale. Without one it is taken.
    assert found["overflow"] == [[0, 2**14], [0, 512], [0, 512], [1, 1024]]
    assert found["checked on"] == [0]
    assert read_json("run/config.json")["devices"] == 2
    assert keras.saving.load_model("run/model.keras").class_names == ["a", "b", "c"]


def fit_in_two_processes(*flags, first="pass"):
    """Each has a folder of its own, as on two machines."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = []
    for index, code in enumerate([first, "pass"]):
        Path(f"machine{index}").mkdir(exist_ok=True)
        team = {"JOB_ADDRESSES": address, "NUM_PROCESSES": "2", "PROCESS_ID": str(index)}
        environment = {f"KERAS_DISTRIBUTION_{key}": value for key, value in team.items()}
        program = f"{code}\nfrom mixcal_cli.program import main; main()"
        command = [sys.executable, "-c", program, "fit", "../data", "--model", "../tiny.keras"]
        processes.append(
            subprocess.Popen(
                [*command, "--method", "lambda", "--epochs", "2", "--out", "run", *flags],
                cwd=f"machine{index}",
                env={**os.environ, **environment, "KERAS_BACKEND": "jax"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
    try:
        errors = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], errors


KEEP_THE_FIRST_EPOCH = """
import shutil
from keras_mixcal.experiments.fit import console
def keep(self, epoch, logs):
    if epoch == 0:
        shutil.copytree("run", "../stopped")
console._ProgressCallback.on_epoch_end = keep
"""


@needs_jax
def test_two_processes_train_one_run_which_the_first_writes_and_resumes():
    statuses, errors = fit_in_two_processes(first=KEEP_THE_FIRST_EPOCH)
    assert statuses == [0, 0], errors
    assert read_json("machine0/run/config.json")["devices"] == 2
    assert [*Path("machine1").iterdir()] == []
    unbroken = read_csv("machine0/run/history.csv")
    Path("machine0/run").rename("unbroken")
    Path("stopped").rename("machine0/run")
    statuses, errors = fit_in_two_processes("--resume")
    assert statuses == [0, 0], errors
    assert read_csv("machine0/run/history.csv") == unbroken
