"""The program suits its precision and its compilation to the device, and takes overrides."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal import models
from keras_mixcal.experiments import RunSettings, execute_run, machine, plan_run
from keras_mixcal.experiments.fit import speed_choices
from keras_mixcal.keras_internals import sublayers
from support import XLA, pixel_classifier, read_json, run_cli, run_python

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")
TINY = ["--epochs", 2, "--train-size", 40, "--batch-size", 8]


@pytest.fixture
def device(monkeypatch, tmp_path):
    def pretend(cpu_flags="", gpu_generation=None):
        (tmp_path / "cpuinfo").write_text(f"model name\t: Chip\nflags\t\t: fpu {cpu_flags} avx2\n")
        monkeypatch.setattr(machine, "CPUINFO", tmp_path / "cpuinfo")
        monkeypatch.setattr(machine, "has_gpu", lambda: gpu_generation is not None)
        monkeypatch.setattr(machine, "compute_capability", lambda: gpu_generation)

    return pretend


@pytest.fixture
def _quick_network(monkeypatch):
    def network(shape, classes, preprocessing):
        layers = [keras.layers.Flatten(), keras.layers.Dense(classes)]
        return keras.Sequential([keras.Input(shape), *preprocessing, *layers])

    monkeypatch.setitem(models.NETWORKS, "compact", network)


def precision_of(**settings):
    settings = {"recipe": "mit-paper", **settings}
    return plan_run(RunSettings("digits", "erm", **settings)).recipe.precision


@pytest.mark.parametrize(
    ("generation", "expected"),
    [(9, "mixed_bfloat16"), (8, "mixed_bfloat16"), (7, "mixed_float16"), (6, "float32")],
)
def test_a_gpu_gets_the_half_precision_that_it_has(device, generation, expected):
    device("avx512_bf16", generation)
    assert precision_of() == expected


@pytest.mark.parametrize("flag", ["avx512_bf16", "amx_bf16", "avx512f"])
def test_a_cpu_gets_bfloat16_only_with_the_hardware_and_its_kernels(device, flag, monkeypatch):
    device(flag)
    backend = keras.backend.backend()
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    assert (precision_of() == "mixed_bfloat16") == ("bf16" in flag and backend != "jax")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    assert (precision_of() == "mixed_bfloat16") == ("bf16" in flag and backend == "torch")


def test_quick_short_runs_files_and_a_given_precision_are_left_alone(device):
    device(gpu_generation=9)
    pixel_classifier(10).save("own.keras")
    assert precision_of(recipe="quick", epochs=350) == "float32"
    assert precision_of(recipe="quick", epochs=350, precision="auto") == "mixed_bfloat16"
    assert precision_of(epochs=20) == "float32"
    assert precision_of(model="own.keras") == "float32"
    assert precision_of(precision="mixed_float16") == "mixed_float16"


def test_steps_are_bundled_on_a_gpu_only(device):
    device()
    assert speed_choices.compile_options(None, None)["steps_per_execution"] == 1
    device(gpu_generation=9)
    assert speed_choices.compile_options(None, None)["steps_per_execution"] == (16 if XLA else 1)


@pytest.mark.parametrize(("steps", "bundle"), [(352, 16), (90, 15), (40, 20), (9, 9), (353, 16)])
def test_a_bundle_leaves_no_step_over_where_a_divisor_is_near(device, steps, bundle):
    device(gpu_generation=9)
    options = speed_choices.compile_options(None, None, steps)
    assert options["steps_per_execution"] == (bundle if XLA else 1)


@pytest.mark.usefixtures("_quick_network")
@pytest.mark.slow
def test_overrides_are_recorded_and_change_no_result():
    fit = ["fit", "digits", "--method", "mit-l", *TINY, "--out"]
    overridden = run_cli(*fit, "other", "--xla", "--steps-per-execution", 3)
    if not XLA:
        assert (overridden.exit_code, "On torch" in overridden.stderr) == (2, True)
        return
    run_cli(*fit, "bundled", "--steps-per-execution", 3)
    run_cli(*fit, "plain")
    plain, other = (read_json(f"{run}/config.json") for run in ("plain", "other"))
    assert (other["jit_compile"], other["steps_per_execution"]) == (True, 3)
    on_jax = keras.backend.backend() == "jax"
    assert (plain["jit_compile"], plain["steps_per_execution"]) == (on_jax, 1)
    # Five steps an epoch, so the last bundle is short.
    logits = (np.load(f"{run}/predictions.npz")["test_logits"] for run in ("plain", "bundled"))
    np.testing.assert_allclose(*logits, atol=1e-4)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_onednn_is_switched_before_tensorflow_loads():
    flags = ["--method", "erm", *TINY, "--no-onednn", "--verbose", "--out", "run"]
    done = run_python("-m", "mixcal_cli", "fit", "digits", *flags)
    assert "oneDNN custom operations are on" not in done.stderr
    assert read_json("run/config.json")["onednn"] is False


@pytest.mark.usefixtures("_quick_network")
@pytest.mark.slow
def test_a_run_keeps_its_precision_on_another_device_and_saves_float32(monkeypatch):
    def keep_a_copy(epoch, logs):
        if epoch == 0:
            shutil.copytree("study/runs/first", "stopped")

    monkeypatch.setattr(speed_choices, "choose_precision", lambda images: "mixed_bfloat16")
    settings = RunSettings("digits", "erm", epochs=2, train_size=40, batch_size=8, precision="auto")
    copying = keras.callbacks.LambdaCallback(on_epoch_end=keep_a_copy)
    first = execute_run(plan_run(settings), Path("study/runs/first"), [copying])
    saved = keras.saving.load_model(first.folder / "model.keras")
    assert {layer.compute_dtype for layer in sublayers(saved)} == {"float32"}

    monkeypatch.setattr(speed_choices, "choose_precision", lambda images: "float32")
    flags = ["digits", *TINY, "--precision", "auto"]
    resumed = run_cli("fit", *flags, "--method", "erm", "--out", "stopped", "--resume")
    assert "Resuming after epoch 1" in resumed.stderr
    assert read_json("stopped/metrics.json")["test"] == first.metrics["test"]
    Path("study/study.json").write_text('{"format": 1}')
    compared = run_cli("compare", *flags, "--methods", "erm", "--seeds", 1, "--out", "study")
    assert "of which 1 are finished already" in compared.stderr
