"""A file that names our classes opens in a new process, after `import keras_mixcal` alone."""

import importlib
import pkgutil

import keras
import pytest

import keras_mixcal as mixcal
from keras_mixcal.experiments.fit.recipes import RECIPES
from support import blobs, mlp, run_python

LOAD = """
import sys, keras, keras_mixcal
print(*keras.saving.get_custom_objects())
print(type(keras.saving.load_model(sys.argv[1]).optimizer).__name__)
"""


@pytest.mark.slow
def test_the_bare_import_registers_every_class_and_opens_a_checkpoint_of_tuned(tmp_path):
    for module in pkgutil.walk_packages(mixcal.__path__, "keras_mixcal."):
        importlib.import_module(module.name)
    ours = {name for name in keras.saving.get_custom_objects() if name.startswith("keras_mixcal>")}
    model, path = mixcal.MixupInferenceTraining(mlp()), tmp_path / "checkpoint.keras"
    model.compile(RECIPES["tuned"].make_optimizer(48))
    model.fit(*blobs(), callbacks=[keras.callbacks.ModelCheckpoint(path)], verbose=0)
    assert "keras_mixcal>TriangleSchedule" in str(model.get_compile_config())
    registered, optimizer = run_python("-c", LOAD, path).stdout.splitlines()
    assert ours - set(registered.split()) == set()
    assert optimizer == type(model.optimizer).__name__
