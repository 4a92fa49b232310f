"""Runs on texts and on a table, through every command and the Python interface."""

import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.experiments import store
from keras_mixcal.serving.calibrated_classifier import raw_rows
from support import read_json, run_cli, write_text_encoder

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MARKUP = "<b>x</b>"
QUICK = {"method": "erm", "epochs": 20}


def messages(rows, seed):
    """The words tell the class, but the first row has the wrong one."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    words = [["my", "card", "is", "lost"], ["where", "the", "7", "9"]]
    texts = [f"{' '.join(rng.choice(words[label], 14))} {MARKUP}" for label in labels]
    labels[0] = 1
    return pd.DataFrame({"text": texts, "queue": np.array(["lost", "where"])[labels]})


def customers(rows, seed):
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    spent = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(5 * labels).round(3))
    plans = np.where(rng.random(rows) < 0.1 + 0.8 * labels, MARKUP, "basic")
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D")
    spent[0], plans[0], labels[0] = -1, "basic", 1
    queue = np.array(["lost", "where"])[labels]
    return pd.DataFrame({"spent": spent, "plan": plans, "since": days, "queue": queue})


@pytest.fixture(scope="module", params=[messages, customers])
def fitted(request, tmp_path_factory):
    """A run's folder, new labelled rows, and the estimator's arguments."""
    folder, make = tmp_path_factory.mktemp("written"), request.param
    make(80, 0).assign(**{"a, note": 1}).to_csv(folder / "train.csv", index=False)
    model = {"model": write_text_encoder(folder / "bert", window=32)} if make is messages else {}
    asked = {"label_column": "queue", "drop_columns": "a, note", **model, **QUICK}
    with pytest.MonkeyPatch.context() as patch:  # drawing is slow, and `evaluate` has the same page
        patch.setattr(store.evidence, "write_report", lambda path, *entries: path.touch())
        mixcal.fit(folder / "train.csv", folder / "run", verbose=False, **asked)
    return folder / "run", make(40, 1), model


def printed(*words):
    result = run_cli(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def shows_rows_as_text(page):
    html = Path(page).read_text(encoding="utf-8")
    return MARKUP not in html and "&lt;b&gt;x&lt;/b&gt;" in html


def test_every_way_in_gives_the_same_answers(fitted):
    run, new, _ = fitted
    new[new.columns[::-1]].to_csv("new.csv", index=False)
    records = printed("predict", run, "new.csv")["predictions"]
    assert [record["path"] for record in records] == [f"new.csv:{n + 2}" for n in range(40)]
    assert np.mean([record["class"] for record in records] == new["queue"]) > 0.8
    model = keras.saving.load_model(run / "model.keras")
    by_model = model.decide(new).probabilities
    np.testing.assert_allclose(by_model.max(1), [r["confidence"] for r in records], atol=1e-4)
    np.testing.assert_allclose(mixcal.load(run).predict(new).probabilities, by_model, atol=1e-4)
    np.testing.assert_allclose(model.predict(new), by_model, atol=1e-4)
    right = np.mean(np.array(model.class_names)[by_model.argmax(1)] == new["queue"])
    assert mixcal.evaluate(model, new, new["queue"]).metrics["test"]["calibrated_accuracy"] == right
    again = mixcal.calibrate(model, new, new["queue"], method="temperature")
    assert np.mean(again.decide(new).classes == new["queue"]) > 0.8
    with pytest.raises(InputError, match=f"lacks the column '{new.columns[0]}'"):
        model.decide(new.iloc[:, 1:])


def test_the_recorded_command_finds_the_finished_run(fitted):
    run = fitted[0]
    words = shlex.split(read_json(run / "config.json")["command"])[1:]
    assert words[words.index("--drop-columns") + 1] == '"a, note"'
    assert printed(*words, "--out", run, "--resume") == {
        "run": str(run),
        **read_json(run / "metrics.json"),
    }


def test_new_rows_are_evaluated_monitored_and_shown_as_text(fitted):
    run, new, _ = fitted
    trained = pd.read_csv(run.parent / "train.csv", dtype=str)[:3]
    new.to_csv("new.csv", index=False)
    pd.concat([pd.read_csv("new.csv", dtype=str), trained]).to_parquet("test.parquet")
    asked = "--data", "test.parquet", "--unknown", "new.csv", "--out", "scored"
    metrics = printed("evaluate", run, *asked)
    assert (metrics["test_rows"], metrics["trained_rows_left_out"]) == (40, 3)
    assert metrics["unknown"]["rows"] == 40
    assert printed("monitor", run, "new.csv", "--out", "watched")["rows"] == 40
    assert all(shows_rows_as_text(Path(out, "report.html")) for out in ("scored", "watched"))
    assert "takes texts or a table" in run_cli("evaluate", run, "--attack", "pgd").stderr
    assert "no CSV, Parquet or" in run_cli("evaluate", run, "--data", "digits").stderr


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn_reports")
def test_methods_are_compared_on_a_table_which_takes_no_model():
    customers(40, 0).to_csv("data.csv", index=False)
    flags = ["data.csv", "--label-column", "queue", "--drop-columns", "since,plan", "--epochs", "2"]
    printed("compare", *flags, "--methods", "erm,mixup", "--seeds", "1", "--out", "study")
    commands = [read_json(path)["command"] for path in Path("study").glob("runs/*/config.json")]
    assert ["--drop-columns since,plan" in command for command in commands] == [True, True]
    assert "takes no model" in run_cli("fit", *flags, "--model", "none").stderr


def test_an_audit_names_the_wrong_label(fitted):
    run, _, model = fitted
    of_run = printed("audit", run, "--out", "of-run")
    flags = ["--model", model["model"]] if model else []
    of_data = printed("audit", run.parent / "train.csv", "--label-column", "queue", *flags)
    for found in (of_run, of_data):
        assert "train.csv:2" in [row["path"] for row in found["labels"][:3]]
    assert "<blockquote" in Path("of-run/report.html").read_text(encoding="utf-8")


def test_an_export_takes_the_prepared_rows_and_says_how_to_prepare_them(fitted):
    run, new, _ = fitted
    described = printed("export", run, "--out", "served.keras", "--coverage", "0.9")
    assert all(Path(name).is_file() for name in described["preprocessing"]["files"].values())
    model = mixcal.load(run).model
    rows = raw_rows(model, new)
    probs, sets = keras.saving.load_model("served.keras").predict_on_batch(model.preparation(rows))
    expected = model.decide(new, coverage=0.9)
    np.testing.assert_allclose(probs, expected.probabilities, atol=1e-4)
    np.testing.assert_array_equal(sets, expected.sets)
    assert "Name the run's folder" in run_cli("predict", "served.keras", "new.csv").stderr


def test_the_estimator_takes_texts_and_frames(fitted):
    _, new, model = fitted
    x = list(new["text"]) if model else new.drop(columns="queue")
    y = (new["queue"] == "lost").to_numpy()
    estimator = mixcal.MixcalClassifier(head="linear", folds=2, **model).fit(x, y)
    assert estimator.score(x, y) > 0.85
    np.testing.assert_array_equal(estimator.decide(new).classes, estimator.predict(x))


@pytest.mark.usefixtures("undrawn_reports")
def test_a_list_of_texts_is_fitted_with_its_labels():
    frame, model = messages(30, 0), write_text_encoder("bert", window=32)
    with pytest.raises(InputError, match="each of the 30 texts"):
        mixcal.fit(list(frame["text"]), model=model)
    run = mixcal.fit(list(frame["text"]), labels=frame["queue"], model=model, **QUICK)
    assert list(run.predict(frame["text"][2]).classes) == ["lost"]
