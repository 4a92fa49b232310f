import errno
import json
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mixcal.experiments import RunSettings, execute_run, plan_run, store
from support import pixel_classifier, read_json, run_cli, write_images

pytestmark = pytest.mark.usefixtures("undrawn_reports")

FLAGS = ["--method", "mit-a", "--epochs", 4, "--batch-size", 16, "--validate-every", 2]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Data, a model, an unbroken run, and the folder as it was after that run's second epoch."""
    folder = tmp_path_factory.mktemp("resume")
    write_images(folder / "data", {"a": 20, "b": 20, "c": 20})
    pixel_classifier().save(folder / "tiny.keras")

    def copy(epoch, logs):
        if epoch == 1:
            shutil.copytree("unbroken", "stopped")

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        settings = RunSettings(
            "data", "mit-a", model="tiny.keras", epochs=4, batch_size=16, validate_every=2
        )
        execute_run(
            plan_run(settings), Path("unbroken"), [keras.callbacks.LambdaCallback(None, copy)]
        )
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def fit(*more):
    return run_cli("fit", "data", "--model", "tiny.keras", *FLAGS, *more)


def contents(folder):
    return {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.name != ".lock"}


def assert_equals_the_unbroken_run(folder):
    assert contents(folder).keys() == contents("unbroken").keys()
    assert contents(folder)["history.csv"] == contents("unbroken")["history.csv"]
    assert read_json(f"{folder}/metrics.json")["test"] == read_json("unbroken/metrics.json")["test"]
    models = (keras.saving.load_model(f"{run}/model.keras") for run in (folder, "unbroken"))
    for ours, theirs in zip(*(model.get_weights() for model in models), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
def test_thorough_with_strong_augmentation_resumes_and_exports():
    def copy(epoch, logs):
        if epoch == 0:
            shutil.copytree("unbroken", "stopped")

    for folder in ("unbroken", "stopped"):
        shutil.rmtree(folder)
    plan = plan_run(
        RunSettings("data", "lambda", "thorough", epochs=2, batch_size=16, augment="strong")
    )
    execute_run(plan, Path("unbroken"), [keras.callbacks.LambdaCallback(None, copy)])
    execute_run(plan, Path("stopped"), resume=True)
    assert_equals_the_unbroken_run("stopped")
    assert run_cli("export", "stopped", "--out", "plain.keras").exit_code == 0
    assert b"Random" not in zipfile.ZipFile("plain.keras").read("config.json").replace(
        b"RandomNormal", b""
    )


def test_stopped_after_epoch_2_of_4_and_then_by_a_full_disk(monkeypatch):
    shutil.copytree("stopped", "runs/data-mit-a")
    before = contents("runs/data-mit-a")

    def fill_the_disk(path, **arrays):
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_the_disk)
        failed = fit("--resume")
    assert failed.exit_code == 1
    assert "No space left on device" in failed.stderr
    assert "\nruns/data-mit-a keeps 2 finished epochs" in failed.stderr
    assert contents("runs/data-mit-a") == before

    assert "Resuming after epoch 2" in fit("--resume").stderr
    assert_equals_the_unbroken_run("runs/data-mit-a")


def test_a_finished_run_is_only_read():
    before = contents("unbroken")
    result = fit("--resume", "--out", "unbroken", "--json")
    assert json.loads(result.stdout)["test"] == read_json("unbroken/metrics.json")["test"]
    assert contents("unbroken") == before


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        (["--epochs", 5, "--margin", 0.2], None, "margin was 0.5 and is now 0.2; epochs was 4 and"),
        (["--class-weight", "balanced"], None, "class weight was not given and is now balanced"),
        ([], lambda: write_images("data", {"a": 1}, seed=9), "the inputs or labels changed"),
        ([], lambda: write_images("data", {"a": 21}), "rows was 39 train"),
        ([], lambda: pixel_classifier().save("tiny.keras"), "the model's file changed"),
        ([], lambda: Path("stopped/checkpoint.npz").write_bytes(b"PK\3\4"), "is damaged"),
    ],
)
def test_what_changed_is_refused_by_name(flags, change, message):
    if change:
        change()
    before, result = contents("stopped"), fit("--resume", "--out", "stopped", *flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert contents("stopped") == before


def test_a_second_process_is_refused():
    with store.folders.locked(Path("stopped")):
        assert "Another process is working" in fit("--resume", "--out", "stopped").stderr
    assert "by `fit` with --resume" in fit("--out", "stopped").stderr


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_after_a_real_signal(stop):
    # The callback makes the moment certain: the tiny run would otherwise end before the signal.
    program = (
        "import os; from mixcal_cli import program; "
        "from keras_mixcal.experiments.fit import console; "
        "begin = console._ProgressCallback.on_epoch_begin; "
        "console._ProgressCallback.on_epoch_begin = lambda self, epoch, logs=None: "
        f"os.kill(os.getpid(), {int(stop)}) if epoch == 3 else begin(self, epoch); program.main()"
    )
    arguments = ["fit", "data", "--model", "tiny.keras", *FLAGS, "--out", "stopped", "--resume"]
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == (1 if stop == signal.SIGINT else -stop)
    assert ("keeps 3 finished epochs" in done.stderr) == (stop == signal.SIGINT)
    assert "Resuming after epoch 3" in fit("--resume", "--out", "stopped").stderr
    assert_equals_the_unbroken_run("stopped")
