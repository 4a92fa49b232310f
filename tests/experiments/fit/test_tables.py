"""A table's code is learned inside the folds, ends as stock layers, and is watched by column."""

import csv
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_mixcal as mixcal
from keras_mixcal.calibration.shift.known_columns import KnownColumn
from keras_mixcal.data.column_rules import GAP, INDEX, NUMBER, WORD
from keras_mixcal.experiments import PredictionSettings, monitor, store
from keras_mixcal.experiments.fit.heads.table_code import sets_of_a_table
from support import ROOT, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    age, plan = rng.uniform(20, 80, rows).round(1), rng.choice(["Basic", "Plus", "Pro Max"], rows)
    has_left = (abs(age - 50) < 12) ^ (plan == "Plus") ^ (rng.random(rows) < 0.03)
    columns = {
        "id": [f"C{seed}-{n}" for n in range(rows)],
        "age": age,
        "spent": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(8, 1, rows).round(2)),
        "plan": plan,
        "shop": [f"S{n}" for n in rng.integers(60, size=rows)],
        "paperless": rng.choice(["Yes", "No"], rows),
        "refund": np.where(has_left & (rng.random(rows) < 0.5), "paid", ""),
        "left": np.where(has_left, "yes", "no"),
    }
    return pd.DataFrame(columns).assign(country="NL")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    customers(500, 0).to_csv(folder / "customers.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.evidence, "write_report", lambda path, *entries: path.touch())
        settings = {"label_column": "left", "drop_columns": ["id"], "method": "erm", "epochs": 40}
        return mixcal.fit(folder / "customers.csv", folder / "run", verbose=False, **settings)


@pytest.mark.parametrize("name", ["telling", "straight", "coded"])
def test_a_set_of_features_knows_only_its_own_rows_and_has_a_twin_in_keras(name):
    rng = np.random.default_rng(0)
    roles = [NUMBER, GAP] * 16 + [INDEX] + ([] if name == "straight" else [WORD])
    x = (rng.random((200, len(roles))) < 0.2).astype(np.float32)
    x[:, :32:2] = (1.7e9 + 1e6 * rng.normal(size=(200, 16))) * (1 - x[:, 1:32:2])
    x[:, 32] = rng.integers(4, size=200)
    rows, labels, find = np.arange(150), x[:150, 32] > 1, sets_of_a_table(roles)[name]
    changed = x.copy()
    changed[150:, :32:2], changed[150:, 32] = 1e30, 7
    projection = find(changed, rows, labels)
    np.testing.assert_array_equal(
        projection.of_rows(x, rows), find(x, rows, labels).of_rows(x, rows)
    )
    inputs = keras.Input(x.shape[1:])
    twin = keras.Model(inputs, projection.applied_to(inputs))
    expected = projection.of_rows(changed, np.arange(200))
    np.testing.assert_allclose(to_numpy(twin(changed)), expected, atol=1e-3)
    if name != "telling":  # a gap is neither high nor low
        is_first = projection.code.sources == 0
        assert np.abs(expected[:150][x[:150, 1] == 1][:, is_first]).max() < 1e-2


def test_a_run_learns_the_table_and_names_its_leak_first(run):
    new = customers(400, 1)
    answers = run.predict(new)
    assert np.mean(answers.classes == new["left"]) > 0.85
    assert answers.unknown.mean() < 0.05
    assert run.predict(new.assign(age=500)).unknown.all()
    first = run.metrics["verdict"]["findings"][0]
    assert "'refund' gives the label away by where its gaps are" in first["text"]
    words = shlex.split(first["next_step"].partition("without it: ")[2])
    assert words[words.index("--drop-columns") + 1] == "id,refund"


def test_monitor_names_the_columns_that_moved_and_no_others(run, tmp_path):
    def watched(frame, out=None):
        frame.to_csv(tmp_path / "new.csv", index=False)
        return monitor(PredictionSettings(run.folder), [tmp_path / "new.csv"], out)

    new = customers(400, 2)
    assert watched(new)["moved_columns"] == []
    changed = new.assign(spent=new["spent"] * 3, plan=new["plan"].replace("Plus", "<New>"))
    result = watched(changed.assign(shop="S1"), tmp_path / "out")
    moved = {column["name"]: column for column in result["moved_columns"]}
    assert result["drift"]
    assert moved.keys() == {"spent", "plan", "shop"}
    assert moved["spent"]["share"] > moved["spent"]["known_share"] + 0.25
    assert "<bdi>spent</bdi>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")
def test_later_dates_are_no_drift_but_missing_ones_are():
    def orders(first_day, seed):
        days = np.datetime64(first_day) + np.random.default_rng(seed).integers(365, size=400)
        return customers(400, seed)[["age", "plan", "left"]].assign(ordered=days.astype(str))

    def watched(frame):
        frame.to_csv("new.csv", index=False)
        return monitor(PredictionSettings(run.folder), [Path("new.csv")])

    run = mixcal.fit(orders("2023-01-01", 0), "run", label_column="left", method="erm")
    later = orders("2024-01-01", 1)
    result = watched(later)
    assert (result["drift"], result["moved_columns"]) == (False, [])
    later.loc[::3, "ordered"] = ""
    (moved,) = watched(later)["moved_columns"]
    assert (moved["name"], moved["what"], moved["known_share"]) == ("ordered", "gaps", 0)


@pytest.mark.parametrize(("known_rows", "rows"), [(100, 1000), (3000, 30), (1000, 300)])
def test_a_columns_test_keeps_its_level(known_rows, rows):
    rng, shares = np.random.default_rng(0), 0.6 ** np.arange(12)
    p_values = []
    for _ in range(500):
        old, new = (rng.multinomial(n, shares / shares.sum()) / n for n in (known_rows, rows))
        column = KnownColumn("", [""] * 12, None, old, rows=known_rows)
        p_values.append(column.compared(new, rows)["p_value"])
    assert np.mean(np.less(p_values, 0.01)) < 0.025


@pytest.mark.tensorflow
@pytest.mark.usefixtures("in_empty_folder")
def test_the_guides_onnx_example_answers_as_the_run_does(run):
    page = (ROOT / "docs/guide/vectors.md").read_text(encoding="utf-8")
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in c)
    assert len(code.splitlines()) <= 15
    new = customers(50, 3)
    new.loc[:2, "plan"] = ["never seen", " PRO  max", "?"]
    new.iloc[:, ::-1].to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL)
    mixcal.export(run.model, "model.onnx")
    exec(code, names := {})
    np.testing.assert_allclose(
        names["probs"], run.predict(Path("new.csv")).probabilities, atol=1e-4
    )
