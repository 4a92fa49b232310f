"""A write that finds no room names its file, and leaves nothing of it."""

import contextlib
import errno
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal.experiments import store
from keras_mixcal.files import written_whole
from keras_mixcal.reporting.study_result import StudyResult
from support import mlp, run_cli

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def large_model():
    return keras.Sequential([keras.Input((1000,)), keras.layers.Dense(1000, "softmax")])


def save_arrays(path):
    with written_whole(path) as partial:
        np.savez(partial, x=np.ones(10**6))


ON_TENSORFLOW = [pytest.mark.slow, pytest.mark.tensorflow]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("model.keras", lambda path: store.model.write(path.parent, large_model())),
        ("arrays.npz", save_arrays),
        ("metrics.json", lambda path: store.json_file.write(path, {"x": "x" * 2**22})),
        (
            "study.md",
            lambda path: StudyResult([], [], title="x" * 2**22).write(path.parent, "study"),
        ),
        ("served.keras", lambda path: mixcal.export(large_model(), path)),
        pytest.param("served", lambda p: mixcal.export(large_model(), p), marks=ON_TENSORFLOW),
        pytest.param("m.onnx", lambda p: mixcal.export(large_model(), p), marks=ON_TENSORFLOW),
        pytest.param("m.tflite", lambda p: mixcal.export(large_model(), p), marks=ON_TENSORFLOW),
    ],
)
def test_each_writer_names_its_file(name, write):
    with pytest.raises(OSError, match="File too large") as told, room_for(2**21):
        write(Path(name))
    assert (told.value.errno, told.value.filename) == (errno.EFBIG, name)
    assert not [*Path().glob(f"*{name}*")]


def test_the_program_names_the_file_and_the_way_out(monkeypatch):
    def fill_the_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    mlp("softmax").save("model.keras")
    monkeypatch.setattr("os.fsync", fill_the_disk)
    result = run_cli("export", "model.keras", "--out", "served.keras")
    assert result.exit_code == 1
    assert "Cannot write served.keras: No space left on device. Free some" in result.stderr
