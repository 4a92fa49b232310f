"""Keras loads only where it is needed, and our classes are registered whenever it is loaded."""

import importlib
import pkgutil
import subprocess
import sys

import keras
import pytest

import keras_mixcal as mixcal
from keras_mixcal.experiments import RECIPES
from support import FIXTURES, blobs, mlp, read_json, run_python

FRAMEWORKS = ("keras", "tensorflow", "jax", "torch", "sklearn")
WITHOUT_FRAMEWORKS = f"""
import sys
class Refusal:
    def find_spec(self, name, *where):
        assert name not in {FRAMEWORKS!r}, "it loads " + name
sys.meta_path.insert(0, Refusal())
"""
PROGRAM = "from mixcal_cli.program import main; main(sys.argv[1:], standalone_mode=False)"


def test_the_refusal_stops_a_program_that_needs_keras():
    code = WITHOUT_FRAMEWORKS + "import keras_mixcal; keras_mixcal.MixupTraining"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "it loads keras" in done.stderr


def test_every_commands_help_needs_no_framework():
    each = """
from mixcal_cli.program import main
for command in main.commands:
    main([command, "--help"], standalone_mode=False)
"""
    done = run_python("-c", WITHOUT_FRAMEWORKS + each)
    for row in ("mit-a", "lambda-paper", "preact-resnet18", "isotonic", "litert", "strong"):
        assert row in done.stdout.replace("-\n", "-").replace("  ", "")


def test_calibrate_needs_no_framework(tmp_path):
    line = ["calibrate", FIXTURES / "format-1/scores.csv", "--method", "auto", "--out", tmp_path]
    run_python("-c", WITHOUT_FRAMEWORKS + PROGRAM, *line)
    tried = read_json(tmp_path / "metrics.json")["calibrator"]["cross_validated_nll"]
    assert tuple(tried) == mixcal.calibration.CALIBRATORS
    assert read_json(tmp_path / "config.json")["versions"]["keras"] == keras.version()


def test_the_mathematics_needs_only_numpy_and_scipy():
    code = """
import sys, numpy, scipy.optimize, scipy.stats
before = {name.partition(".")[0] for name in sys.modules}
from keras_mixcal import calibration
calibration.evaluate_predictions([0, 0, 1] * 9, [[2, 0]] * 27, from_logits=True, method="auto")
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    assert set(run_python("-c", code).stdout.split()) == {"keras_mixcal", "lazy_loader"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    ["keras, keras_mixcal", "keras_mixcal, keras", "keras_mixcal.layers, keras"],
)
def test_a_bare_import_in_any_order_registers_every_class(imports, tmp_path):
    for module in pkgutil.walk_packages(mixcal.__path__, "keras_mixcal."):
        importlib.import_module(module.name)
    ours = {name for name in keras.saving.get_custom_objects() if name.startswith("keras_mixcal>")}

    model, path = mixcal.MixupInferenceTraining(mlp()), tmp_path / "checkpoint.keras"
    model.compile(RECIPES["tuned"].make_optimizer(48))
    model.fit(*blobs(), callbacks=[keras.callbacks.ModelCheckpoint(path)], verbose=0)
    assert "keras_mixcal>TriangleSchedule" in str(model.get_compile_config())

    code = f"""
import sys, {imports}
print(*keras.saving.get_custom_objects())
print(type(keras.saving.load_model(sys.argv[1]).optimizer).__name__)
"""
    registered, optimizer = run_python("-c", code, path).stdout.splitlines()
    assert ours - set(registered.split()) == set()
    assert optimizer == type(model.optimizer).__name__
