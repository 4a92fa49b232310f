"""`--by` gives figures and a status for each segment, from every kind of file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_mixcal as mixcal
from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.top_label import Stage, Top
from keras_mixcal.data import Split
from keras_mixcal.data.by_column import segments_of
from support import drawn_logits, logits_passer, pixel_classifier, run_cli, write_images

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]
undrawn = pytest.mark.usefixtures("undrawn_reports")


def as_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def found(metrics):
    return {part["name"]: (part["rows"], part["accuracy"]) for part in metrics["segments"]}


def expected(values, correct):
    return {
        str(value): (np.sum(values == value), correct[values == value].mean())
        for value in set(values)
    }


def write_scores(rows=300, **columns):
    y, logits = drawn_logits(rows, 3, overconfidence=1)
    scores = pd.DataFrame(logits, columns=["s0", "s1", "s2"])  # such headings mark no outputs
    pd.DataFrame({"label": y, **scores, **columns}).to_csv("scores.csv", index=False)
    return logits.argmax(axis=1) == y


def test_the_one_site_that_is_off_is_named_in_the_terminal_and_on_the_page():
    y, logits = drawn_logits(3000, 3, overconfidence=1)
    sites = np.repeat(["north", "<b>south</b>", "east"], [2400, 300, 300])
    y[2400:2550] = np.arange(150) % 3
    parts = {"val_logits": logits[:2400], "val_labels": y[:2400], "test_site": sites}
    np.savez("scores.npz", test_logits=logits, test_labels=y, **parts)
    said = run_cli("calibrate", "scores.npz", "--by", "site", "--out", "out").stdout
    run, page = mixcal.load("out"), Path("out/report.html").read_text("utf-8")
    assert found(run.metrics) == expected(sites, logits.argmax(axis=1) == y)
    worst, *others = run.evaluation.metrics["segments"]
    assert (worst["name"], worst["status"]) == ("<b>south</b>", "miscalibrated")
    assert {part["name"]: part["status"] for part in others} == {
        "north": "calibrated",
        "east": "inconclusive",
    }
    assert worst["reason"].startswith("over-confident by")
    assert "<b>south</b>" in said
    assert "&lt;b&gt;south&lt;/b&gt;" in page


def test_a_column_of_numbers_is_no_score_and_changes_no_other_figure():
    write_scores()
    plain = as_json("calibrate", "scores.csv")
    cameras = np.arange(300) % 3 - 1.5
    correct = write_scores(Camera=cameras)
    metrics = as_json("calibrate", "scores.csv", "--by", "camera")
    assert found(metrics) == expected(cameras, correct)
    for key in ("test", "intervals", "groups", "operating_points"):
        assert metrics[key] == plain[key]


def test_a_column_keeps_its_other_role_and_the_class_gets_no_status():
    groups = np.arange(300) // 30
    correct = write_scores(group=groups, split=np.where(groups < 4, "val", "test"))
    metrics = as_json("calibrate", "scores.csv", "--by", "group")
    assert found(metrics) == expected(groups[120:], correct[120:])
    assert metrics["groups"]["count"] == 6
    write_scores(1500)
    by_class = as_json("calibrate", "scores.csv", "--by", "label")["segments"]
    assert [part["status"] for part in by_class] == ["inconclusive"] * 3


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("stie", "has no column 'stie', only label, prob_a, prob_b, site, id, note"),
        ("id", "60 different values in 60 rows"),
        ("note", "The scored rows have no 'note'"),
        ("folder", "The scored rows have no 'folder'"),
        ("prob_a", "holds the model's output"),
    ],
)
def test_a_column_that_gives_no_segments_is_refused(by, message):
    probs = np.linspace(0.1, 0.9, 60)
    columns = {"label": [*"ab"] * 30, "prob_a": probs, "prob_b": 1 - probs, "site": "x"}
    pd.DataFrame({**columns, "id": range(60), "note": ""}).to_csv("scores.csv", index=False)
    result = run_cli("calibrate", "scores.csv", "--by", by, "--out", "out")
    assert (result.exit_code, Path("out").exists()) == (2, False)
    assert message in result.stderr


def test_spellings_are_one_segment_and_so_are_blanks_and_a_measurement_is_cut_into_ranges():
    def cut(cells):
        return segments_of(list(map(str, cells)), "column", None, ())

    cells = ["North", "north ", "", "NA", "nan", "3", "3.0"]
    assert cut(cells) == {"North": [0, 1], "(blank)": [2, 4], "NA": [3], "3": [5, 6]}
    ranges = cut([*np.arange(50) + 0.5, ""])
    assert [len(rows) for rows in ranges.values()] == [10] * 5 + [1]
    assert ranges["10.5 to 19.5"] == list(range(10, 20))
    assert len(cut(np.arange(400) % 50)) == 50  # these may be the numbers of sites


@undrawn
@pytest.mark.slow
def test_a_table_goes_by_one_of_its_inputs_on_new_rows_and_on_its_own():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=300), "site": rng.choice([*"xyz"], 300)})
    frame["label"] = np.where(frame["size"] + rng.normal(size=300) > 0, "yes", "no")
    frame.loc[205, "label"] = ""
    frame[:200].to_csv("old.csv", index=False)
    frame[200:].to_csv("new.csv", index=False)
    run, new = mixcal.fit("old.csv", "run", verbose=False, epochs=2), frame[200:].drop(205)
    correct = run.predict(new).classes == new["label"].to_numpy()
    metrics = as_json("evaluate", "run", "--data", "new.csv", "--by", "site")
    assert found(metrics) == expected(new["site"].to_numpy(), correct)
    correct = run.evaluation.calibrated.argmax(axis=1) == (frame["label"][:200] == "yes").to_numpy()
    own = as_json("evaluate", "run", "--by", "site")
    assert found(own) == expected(frame["site"][:200].to_numpy(), correct)


@undrawn
def test_vectors_go_by_an_array_even_the_one_that_holds_their_groups():
    (y, x), sites = drawn_logits(90, 3), np.arange(90) % 6
    logits_passer(3).save("model.keras")
    np.savez("data.npz", x_test=x, y_test=y, site_test=sites)
    flags = ["--data", "data.npz", "--by", "site", "--group-by", "site"]
    assert found(as_json("evaluate", "model.keras", *flags)) == expected(sites, x.argmax(1) == y)


@undrawn
def test_photos_go_by_a_column_or_by_their_folders():
    for seed, (site, count) in enumerate({"north": 3, "south": 5}.items()):
        write_images("photos", {f"a/{site}": count, f"b/{site}": count}, seed=seed)
    pixel_classifier(2).save("model.keras")
    paths = sorted(Path("photos").glob("*/*/*"), reverse=True)
    rows = [{"path": p, "label": p.parts[1], "camera": p.parts[2][0]} for p in paths]
    pd.DataFrame(rows).to_csv("photos.csv", index=False)
    asked = ["evaluate", "model.keras", "--class-order", "a,b", "--data"]
    by_column = found(as_json(*asked, "photos.csv", "--by", "camera"))
    by_folder = found(as_json(*asked, "photos", "--class-level", "1", "--by", "folder"))
    assert by_folder == {"north": by_column["n"], "south": by_column["s"]}
    assert (by_column["n"][0], by_column["s"][0]) == (6, 10)


@pytest.mark.parametrize(("segments", "rows", "size"), [(40, 25, 1), (4, 40, 10)])
def test_a_calibrated_model_seldom_gets_an_alarm_in_any_segment(segments, rows, size):
    """The rows of a group are copies, and so are right or wrong together."""
    rng, groups, runs = np.random.default_rng(0), np.arange(rows) // size, 20

    def is_off(gap):
        sure = rng.uniform(0.7, 1, rows)[groups]
        labels = (rng.random(rows)[groups] > sure - gap).astype(int)
        stage = Stage(Top(np.zeros(rows, int), sure), None)
        return run_checks(labels, stage, "ab", groups, segments)["status"] == "miscalibrated"

    assert sum(any(is_off(0) for _ in range(segments)) for _ in range(runs)) <= 0.05 * runs
    assert size > 1 or is_off(0.7)


@undrawn
def test_rows_that_equal_a_training_row_by_chance_keep_their_segments():
    x = np.random.default_rng(0).integers(2, size=(120, 3)).astype("float32")
    y, sites = np.arange(120) % 3, np.arange(120) // 60
    model = mixcal.calibrate(logits_passer(3), x, y, method="temperature")
    model.trained_on = Split(x[:1], y[:1]).fingerprints()
    model.save("model.keras")
    np.savez("data.npz", x_test=x, y_test=y, site_test=sites)
    metrics = as_json("evaluate", "model.keras", "--data", "data.npz", "--by", "site")
    assert found(metrics) == expected(sites, x.argmax(axis=1) == y)
