"""Nothing that a release promised is gone. `fixtures/surface.py` describes the list."""

import copy
import runpy
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from support import main

pytestmark = pytest.mark.usefixtures("undrawn_reports")

FIXTURES = Path(__file__).parent / "fixtures"
surface = SimpleNamespace(**runpy.run_path(str(FIXTURES / "surface.py")))
RELEASES = [surface.read(path) for path in sorted(FIXTURES.glob("release-*.txt"))]


def broken_names(release):
    promised = {owner: items for owner, items in release.items() if not owner.startswith("output")}
    return surface.breaks(promised, {owner: surface.items_of(owner) for owner in promised})


def broken_outputs(releases, lines):
    labels, present, broken = [["output", label] for label in lines], surface.outputs_of(lines), []
    for release in releases:
        promised = {owner: items for owner, items in release.items() if owner.split()[:2] in labels}
        assert promised
        broken += surface.breaks(promised, present)
    return broken


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_parameter_config_key_command_flag_and_choice_is_still_there(release):
    assert broken_names(release) == []


@pytest.mark.tensorflow  # `versions` names the backend in a key
@pytest.mark.parametrize(
    "lines",
    [pytest.param(surface.QUICK, id="quick"), pytest.param(surface.SLOW, marks=pytest.mark.slow)],
)
def test_every_file_key_column_and_exit_status_is_still_there(lines):
    assert broken_outputs(RELEASES, lines) == []


def about(word):
    return {owner: items for owner, items in RELEASES[0].items() if word in owner}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda labels, logits, new=0, *, newer=0: 0, []),
        (lambda labels, logits=None: 0, []),
        (lambda labels: 0, ["lacks 1:logits"]),
        (lambda y, logits: 0, ["lacks 0:labels", "requires y"]),
        (lambda logits, labels: 0, ["lacks 0:labels", "lacks 1:logits"]),
        (lambda labels, *, logits: 0, ["lacks 1:logits"]),
        (lambda labels, /, logits: 0, ["lacks 0:labels"]),
        (lambda labels, logits, new: 0, ["requires new"]),
    ],
)
def test_a_changed_parameter_is_noticed_and_an_added_one_is_not(monkeypatch, changed, expected):
    owner = "python keras_mixcal.export()"
    monkeypatch.setattr(mixcal, "export", lambda labels, logits: 0)
    promised = {owner: surface.items_of(owner)}
    monkeypatch.setattr(mixcal, "export", changed)
    assert broken_names(promised) == [f"{owner} {words}" for words in expected]


def with_flag(patch, command, name, **changes):
    params = main.commands[command].params
    (flag,) = (copy.copy(p) for p in params if p.name == name)
    for attribute, value in changes.items():
        setattr(flag, attribute, value)
    others = [p for p in params if p.name != name]
    patch.setattr(main.commands[command], "params", [*others, flag])


# What is taken away, a word in the lines that promise it, and what the test then says.
REMOVALS = [
    (lambda p: p.setattr(mixcal.layers, "CutMix", None), "layers.CutMix", "CutMix() is gone"),
    (lambda p: p.setattr(mixcal.data, "__all__", []), "keras_mixcal.data", "lacks load_dataset"),
    (lambda p: p.delattr(mixcal.CalibratedClassifier, "predict_sets"), "Calib", "predict_sets"),
    (lambda p: p.delattr(mixcal.CalibratedClassifier, "temperature"), "Calib", "lacks temperature"),
    (
        lambda p: p.delitem(keras.saving.get_custom_objects(), "keras_mixcal>MixUpSC"),
        ">MixUpSC",
        "MixUpSC is gone",
    ),
    (lambda p: p.delattr(mixcal.layers.MixUp, "get_config"), ">MixUpTO", "lacks per_sample"),
    (lambda p: p.delitem(main.commands, "export"), "flags", "export is gone"),
    (lambda p: with_flag(p, "fit", "seed", opts=["--random"]), "flags", "fit lacks --seed/1"),
    (lambda p: with_flag(p, "fit", "seed", required=True), "flags", "fit requires --seed"),
    (lambda p: with_flag(p, "fit", "pairing", type=None), "flags", "lacks --pairing=halves"),
]


@pytest.mark.parametrize(("remove", "word", "said"), REMOVALS, ids=[row[2] for row in REMOVALS])
def test_each_kind_of_removal_is_noticed(monkeypatch, remove, word, said):
    remove(monkeypatch)
    assert any(said in line for line in broken_names(about(word)))


@pytest.mark.tensorflow
def test_a_lost_key_column_array_or_file_is_noticed(monkeypatch):
    def damaging(*arguments):
        result = surface.run_cli(*arguments)
        for name, word in (("metrics.json", b"aurc"), ("classes.csv", b"recall")):
            Path("new", name).write_bytes(Path("new", name).read_bytes().replace(word, b"x"))
        arrays = dict(np.load("new/predictions.npz"))
        np.savez("new/predictions.npz", **{k: v for k, v in arrays.items() if k != "val_labels"})
        Path("new/report.html").unlink()
        return SimpleNamespace(exit_code=1, stdout=result.stdout.replace('"conformal"', '"x"'))

    monkeypatch.setitem(surface.outputs_of.__globals__, "run_cli", damaging)
    said = broken_outputs(RELEASES[:1], {"calibrate": surface.QUICK["calibrate"]})
    assert {line.removeprefix("output calibrate ") for line in said} >= {
        *("lacks exit 0", "lacks report.html", "stdout lacks conformal"),
        *("metrics.json.test lacks aurc", "classes.csv lacks recall"),
        "predictions.npz lacks val_labels",
    }
