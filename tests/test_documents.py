"""The examples, the docstrings, and the code in the README and the manual all work."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from support import context_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(mixcal.__path__, "keras_mixcal.")]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_docstring_examples():
    names = {"keras": keras, "mixcal": mixcal, "np": np}
    results = [doctest.testmod(importlib.import_module(m), extraglobs=names) for m in MODULES]
    assert sum(result.attempted for result in results) > 30
    assert sum(result.failed for result in results) == 0


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_learns_its_task(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    accuracies = re.findall(r"accuracy (\d+\.\d)%", capsys.readouterr().out)
    assert min(map(float, accuracies)) > 88


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem == "README" else pytest.mark.slow)
        for page in filter(python_blocks, PAGES)
    ],
)
def test_a_pages_python_runs_and_ends_with_a_calibrated_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(python_blocks(page)), {})
    assert keras.saving.load_model("model.keras").temperature > 0


def command_lines():
    """Those with a [choice] or a METHOD in them are patterns, and not commands."""
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"^mixcal-cli (.+)", text, re.MULTILINE)
    return sorted({line for line in lines if "[" not in line and " M " not in line})


@pytest.mark.parametrize("line", command_lines())
def test_the_program_takes_each_command_line(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scores.csv").touch()
    name, *words = shlex.split(line, comments=True)
    assert context_of(name, words).args == []
