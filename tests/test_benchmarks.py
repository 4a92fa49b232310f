"""The GPU script runs on a CPU, at a tiny size. No test here judges a time."""

import importlib.util
import json
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

from support import read_csv, read_json, run_python, write_images, write_transformer

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
pytestmark = pytest.mark.slow
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def figures_of(out, *arguments):
    run_python(BENCHMARKS / "gpu.py", *arguments, "--out", out)
    return read_json(out / "figures.json")


def test_training_writes_figures_that_its_logits_bear_out(tmp_path):
    data, out = write_images(tmp_path / "data", dict.fromkeys("abc", 60)), tmp_path / "out"
    colours = [keras.layers.Rescaling(1 / 32, -2.5), keras.layers.GlobalAveragePooling2D()]
    top = [keras.layers.Dense(16, "tanh"), keras.layers.Dense(3)]
    keras.Sequential([keras.Input((8, 8, 3)), *colours, *top]).save(tmp_path / "tiny.keras")
    tiny = ["--model", tmp_path / "tiny.keras", "--batch-size", 16, "--learning-rate", 0.05]
    figures = figures_of(out, "train", "mit-a", data, *tiny, "--most-epochs", 4)
    assert {path.name for path in out.iterdir()} == {"figures.json", "logits.npz"}
    saved = np.load(out / "logits.npz")
    accuracy = np.mean(saved["test_logits"].argmax(axis=1) == saved["test_labels"])
    assert figures["metrics"]["test"]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.5
    assert "--epochs 4" in figures["config"]["command"]


def test_the_papers_schedule_goes_on_from_call_to_call(tmp_path):
    data, out = write_images(tmp_path / "data", dict.fromkeys("ab", 20)), tmp_path / "out"
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2)]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save(tmp_path / "tiny.keras")
    call = ["papers", data, "--work", tmp_path / "work", "--model", tmp_path / "tiny.keras"]
    call += ["--methods", "erm", "--epochs", 3, "--batch-size", 2, "--turns", 1]
    write_transformer(tmp_path / "dino")
    call += ["--cifar10", data, "--photos", data, "--backbone", tmp_path / "dino"]
    assert figures_of(out, *call, "--seconds", 0)["methods"] == {}
    first_epoch = read_csv(tmp_path / "work/erm/history.csv")
    figures = figures_of(out, *call)
    history = read_csv(tmp_path / "work/erm/history.csv")
    assert (figures["done"], len(history), history[:1]) == (False, 3, first_epoch)
    found, saved = figures["methods"]["erm"], np.load(out / "erm.npz")
    accuracy = np.mean(saved["test_logits"].argmax(axis=1) == saved["test_labels"])
    assert found["metrics"]["test"]["accuracy"] == pytest.approx(accuracy)
    assert [each["eps"] for each in found["attacks"]["by_eps"]] == [4, 6, 8]

    for part in ("five_minutes", "step_cost", "transfer"):
        assert not figures["done"]
        before, figures = figures, figures_of(out, *call)
        assert figures.keys() - before.keys() == {part}
    assert (figures["done"], figures["methods"]["erm"]) == (True, found)
    assert "--epochs 3" in figures["five_minutes"]["config"]["command"]
    assert (out / "five_minutes.npz").exists()
    stock, ours = (figures["step_cost"]["steps"][name] for name in ("stock", "erm"))
    assert ours["time"]["median"] == ours["step_seconds"][0] / stock["step_seconds"][0]
    assert ours["memory"] == ours["peak_bytes"] / stock["peak_bytes"]
    assert figures["transfer"]["config"]["recipe"]["name"] == "transfer"


@pytest.mark.tensorflow
def test_the_variant_that_joins_both_methods_learns():
    sizes = ["--epochs", 4, "--train-size", 1000, "--validation-size", 300]
    script = BENCHMARKS / "method_variants.py"
    figures = json.loads(run_python(script, "digits", "--variants", "conditioned", *sizes).stdout)
    assert figures["last"]["accuracy"] > 0.8
    assert figures["unmixed statistics"] != figures["last"]


@needs_torch
@pytest.mark.parametrize("tuned", [False, True])
def test_the_pytorch_program_is_mit_on_resnet18(tuned):
    """Through linear stages, decoupling undoes every mix."""
    import torch

    program = runpy.run_path(str(BENCHMARKS / "pytorch_mit.py"))["PyTorchMit"](4, tuned)
    assert sum(weight.numel() for weight in program.stages.parameters()) == 11_173_962
    assert program.seconds_for(1) > 0
    program.stages = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.Linear(6, 3))
    x, y = torch.randn(4, 5), torch.tensor([0, 1, 2, 1])
    expected = torch.nn.functional.cross_entropy(program.stages(x), y)
    assert program.loss(x, y).item() == pytest.approx(expected.item(), abs=1e-5)
