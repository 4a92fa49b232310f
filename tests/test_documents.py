"""The examples, the docstrings, and the code in the README and the manual all work."""

import doctest
import importlib
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from support import context_of, read_json

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDE = [ROOT / "docs/index.md", *sorted(ROOT.glob("docs/guide/*.md"))]
# Its code needs an export, and tests/models/test_text_encoders.py gives it one.
TEXTS_PAGE = ROOT / "docs/guide/texts.md"
MODULES = [module.name for module in pkgutil.walk_packages(mixcal.__path__, "keras_mixcal.")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.tensorflow
@pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")
def test_the_readmes_first_commands_work_one_after_the_other(tmp_path):
    """The install needs a network, so a script stands in for what it puts into the environment."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    program = tmp_path / "program"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m mixcal_cli "$@"\n')
    program.chmod(0o755)
    commands, installs = re.subn(
        r"^pip install .*",
        "cp program .venv/bin/mixcal-cli",
        blocks(ROOT / "README.md", "sh")[0],
        flags=re.MULTILINE,
    )
    assert installs == 1
    commands = commands.replace("python3 -m venv", '"$PYTHON" -m venv --without-pip')
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(f for f in folders if not shutil.which("mixcal-cli", path=f))
    done = subprocess.run(
        ["/bin/sh", "-ec", commands],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "PYTHON": sys.executable},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "runs/digits/metrics.json")["test"]["accuracy"] > 0.9
    assert all((tmp_path / "runs" / run / "report.html").exists() for run in ("digits", "scores"))


@pytest.mark.parametrize("page", GUIDE, ids=lambda page: page.stem)
def test_each_command_of_the_guide_shows_its_output(page):
    text = page.read_text(encoding="utf-8")
    commands = [block for block in blocks(page, "sh") if "mixcal-cli" in block]
    for command in commands:
        assert len(command.splitlines()) == 1
        assert re.search(re.escape(command) + r"```\n\n```text\n[^`]*\w", text), command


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


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page != TEXTS_PAGE],
    ids=lambda page: page.stem,
)
def test_a_pages_python_runs_and_ends_with_a_calibrated_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    saved = min(Path().rglob("model.keras"))  # the page's own, or else that of its run
    assert keras.saving.load_model(saved).temperature > 0


def command_lines():
    """Those with a [choice] or a METHOD in them are patterns, and not commands."""
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"^mixcal-cli (.+)", text, re.MULTILINE)
    return sorted({line for line in lines if "[" not in line and " M " not in line})


@pytest.mark.parametrize("line", command_lines())
def test_the_program_takes_each_command_line(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("scores.csv", "costs.csv"):
        Path(name).touch()
    name, *words = shlex.split(line, comments=True)
    assert context_of(name, words).args == []
