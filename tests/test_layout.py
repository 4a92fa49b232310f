"""Imports go one way through the folders, and the wheel leaves none of them out."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "keras_mixcal"
TOP_DOWN = [
    "experiments",
    "callbacks",
    "reporting",
    "robustness",
    "serving",
    "inference",
    "training",
    "models",
    "data",
    "metrics",
    "layers",
    "calibration",
]


def files_with(pattern, folder):
    paths = sorted(folder.rglob("*.py"))
    return [
        p.name for p in paths if re.search(pattern, p.read_text(encoding="utf-8"), re.MULTILINE)
    ]


def test_no_folder_imports_from_one_above_it():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(TOP_DOWN)
    for depth, folder in enumerate(TOP_DOWN[1:], 1):
        above = "|".join(TOP_DOWN[:depth])
        assert files_with(rf"^\s*from keras_mixcal(\.| import )({above})\b", PACKAGE / folder) == []


def test_the_mathematics_is_free_of_keras():
    assert files_with(r"^\s*(import|from) keras\b", PACKAGE / "calibration") == []


def test_private_keras_is_imported_in_one_module():
    assert files_with(r"keras\.src", PACKAGE) == ["keras_internals.py"]


def test_every_folder_is_packaged():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    expected = {"keras_mixcal", "mixcal_cli", *(f"keras_mixcal.{folder}" for folder in TOP_DOWN)}
    assert set(project["tool"]["setuptools"]["packages"]) == expected
