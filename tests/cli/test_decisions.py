"""One rule in `decide`, `predict`, `evaluate` and the exports; and calibrations at work."""

import json
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal.serving.formats import format_for
from support import (
    EXPORT_FILES,
    ROOT,
    drawn_logits,
    logits_passer,
    read_csv,
    read_json,
    run_cli,
    run_python,
    weighted_model,
)

pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")
RELEASE, NAMES = ROOT / "tests/fixtures/format-1", ["ant", "bee", "cow"]
COSTS = [[0, 1, 1], [8, 0, 8], [1, 2, 0]]
ASKED = {"coverage": 0.8, "per_class": True, "non_empty": True, "max_error": 0.15, "assurance": 0.9}
FLAGS = shlex.split(
    "--coverage 0.8 --per-class --non-empty --max-error 0.15 --assurance 0.9 --costs costs.csv"
)


def write_table(path, header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    Path(path).write_text("\n".join([header, *rows]))


def printed(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def answers_of(records):
    return {
        "set": [[name in record["set"] for name in NAMES] for record in records],
        "abstain": [record["abstain"] for record in records],
        "decision": [NAMES.index(record["decision"]) for record in records],
    }


@pytest.fixture
def rows():
    """Rounded, so that many new rows lie exactly at a threshold."""
    (y, x), (new_y, new) = (
        (y, x.round().astype("float32")) for y, x in (drawn_logits(600, 3, s) for s in (0, 1))
    )
    Path("costs.csv").write_text(
        "Costs in euro\n;Cow;ant;bee\n\nbee;8;8;0\nant;1,0;0;1\ncow;0;1;2\n"
    )
    np.savez(
        "all.npz", val_logits=x, val_labels=y, test_logits=new, test_labels=new_y, class_names=NAMES
    )
    write_table("new.csv", "id,logit_cow,logit_ant,logit_bee", range(600), *new.T[[2, 0, 1]])
    np.savez("new.npz", x=new)
    return x, y, new, new_y


@pytest.mark.parametrize("out", EXPORT_FILES)
def test_every_way_to_decide_gives_the_same_answers(rows, out):
    x, y, new, new_y = rows
    model = mixcal.calibrate(logits_passer(3), x, np.array(NAMES)[y], method="structured")
    model.save("model.keras")
    decided = model.decide(new, costs=COSTS, **ASKED)
    expected = {
        "set": decided.sets.tolist(),
        "abstain": decided.abstain.tolist(),
        "decision": decided.labels.tolist(),
    }
    assert 0.1 < decided.abstain.mean() < 0.9
    assert (decided.labels != decided.probabilities.argmax(axis=1)).any()

    printed("calibrate", "all.npz", "--method", "structured", "--out", "folder")
    for target, data in (("model.keras", "new.npz"), ("folder", "new.csv")):
        assert answers_of(printed("predict", target, data, *FLAGS)["predictions"]) == expected
        path = Path(f"from-{target[0]}", out)
        described = printed("export", target, "--out", path, *FLAGS)
        assert [each["name"] for each in described["outputs"]] == ["probabilities", *expected]
        twin = mixcal.export(model, costs=COSTS, **ASKED)
        probs, *answers = format_for(path, None, keras.backend.backend()).run(path, twin, [new])
        np.testing.assert_allclose(probs, decided.probabilities, atol=1e-5)
        assert [each.tolist() for each in answers] == list(expected.values())

    tried = printed("evaluate", "folder", *FLAGS)["decisions"]
    assert tried["abstain"]["answered"] == pytest.approx(1 - decided.abstain.mean())
    assert tried["decision"]["mean_cost"] == pytest.approx(
        np.array(COSTS)[new_y, decided.labels].mean()
    )


@pytest.mark.parametrize("out", EXPORT_FILES[:3])
@pytest.mark.parametrize("method", ["sigmoid", "beta", "isotonic"])
def test_a_calibration_of_probabilities_with_zeros_exports_as_it_predicts(method, out):
    y, logits = drawn_logits(300, 2)
    p = mixcal.calibration.softmax(logits)[:, 0].round(2)
    write_table("scores.csv", "label,prob_no", np.where(y, "yes", "no"), p)
    printed("calibrate", "scores.csv", "--method", method, "--out", "folder")
    records = printed("predict", "folder", "scores.csv", "--top-k", 2)["predictions"]
    described = printed("export", "folder", "--out", out)
    assert (described["class_names"], described["preprocessing"]["kind"]) == (
        ["yes", "no"],
        "probabilities",
    )
    like = keras.Sequential([keras.Input((2,), name="scores"), keras.layers.Identity()])
    (probs,) = format_for(Path(out), None, keras.backend.backend()).run(
        Path(out), like, [np.float32([1 - p, p]).T]
    )
    expected = [{e["class"]: e["confidence"] for e in record["top"]}["no"] for record in records]
    np.testing.assert_allclose(probs[:, 1], expected, atol=1e-4)


def test_a_single_unit_without_a_calibrator_exports_a_threshold_and_costs():
    served = mixcal.export(logits_passer(1, "sigmoid"), min_confidence=0.8, costs=[[0, 1], [9, 0]])
    _, abstain, decision = served.predict_on_batch(np.float32([[-3], [-1], [2]]))
    assert (abstain.tolist(), decision.tolist()) == ([False, True, False], [0, 1, 1])


def test_the_releases_calibration_gives_its_own_probabilities_again_without_keras():
    script = (
        "import sys; from mixcal_cli.program import main;"
        "main(sys.argv[1:], standalone_mode=False);"
        "assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    arguments = (
        RELEASE / "calibration",
        RELEASE / "scores.csv",
        "--coverage",
        0.9,
        "--out",
        "out.csv",
    )
    run_python("-c", script, "predict", *arguments)
    found = {row["path"]: row for row in read_csv("out.csv")}
    for row in read_csv(RELEASE / "calibration/calibrated.csv"):
        own = found[row["id"]]
        assert float(own["confidence"]) == pytest.approx(float(row["confidence"]), abs=1e-6)
        assert sorted(own["set"].split(" | ")) == row["prediction_set"].split(" | ")


def test_the_releases_run_covers_each_class_from_its_folder_and_its_file_says_so():
    arguments = RELEASE / "photos/ant", "--coverage", 0.5, "--per-class"
    assert "set" in printed("predict", RELEASE / "photos-run", *arguments)["predictions"][0]
    alone = run_cli("predict", shutil.copy(RELEASE / "photos-run/model.keras", "."), *arguments)
    assert (alone.exit_code, "Name its run's folder" in alone.stderr) == (2, True)


def test_a_calibration_of_the_top_label_applies_to_new_confidences():
    right = np.arange(200) % 10 < 7
    write_table(
        "top.csv",
        "label,predicted,confidence",
        np.where(right, ["a", "b"] * 100, "c"),
        ["a", "b"] * 100,
        [0.95] * 200,
    )
    printed("calibrate", "top.csv", "--out", "folder")
    Path("new.csv").write_text("id,predicted,confidence\nx,B,0.95")
    (record,) = printed("predict", "folder", "new.csv", "--min-confidence", 0.8)["predictions"]
    assert (record["path"], record["class"], record["abstain"]) == ("x", "b", True)
    assert record["confidence"] == pytest.approx(0.7, abs=0.02)
    assert "every class" in run_cli("export", "folder", "--out", "out.keras").stderr


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("new.csv", "logit_ant,logit_bee,logit_dog\n1,2,3", "for 'dog', which"),
        ("new.csv", "logit_ant,logit_bee\n1,2", "none for 'cow'"),
        ("new.csv", "prob_ant,prob_bee,prob_cow,prob_dog\n.1,.2,.3,.4", "for 'dog', which"),
        ("new.csv", "logit_0,logit_1,logit_2\n1,2,3", "--class-order"),
        ("new.csv", "prob_ant,prob_bee,prob_cow\n1,2,3", "--outputs logits"),
        ("new.csv", "logit_ant,logit_bee,logit_cow\n1,,3", "Line 2 has nothing"),
        ("costs.csv", ",ant,bee\nant,0,1\nbee,1,0", "no column for 'cow'"),
        ("costs.csv", ",ant,bee,cow\nant,0,1,1\nbee,1,0,1\ndog,1,1,0", "unknown class 'dog'"),
        ("costs.csv", ",ant,bee,cow\nant,0,1,1\nbee,1,0,1\ncow,1,,0", "Line 4"),
        ("costs.csv", ";ant;bee;cow\nant;0;1;1\nbee;1;0;1\ncow;1,000;1;0", "thousands"),
        ("costs.csv", ";ant;bee;cow\nant;0;1;1\nbee;1;0;1\ncow;1.200;1;0", "thousands"),
        ("costs.csv", "ant,bee,cow\n0,1,1\n1,0,1\n1,1,0", "first column"),
    ],
)
def test_other_classes_and_faulty_tables_are_refused_by_name(file, content, message, rows):
    np.savez("few.npz", logits=rows[0][:20], labels=rows[1][:20], class_names=NAMES)
    printed("calibrate", "few.npz", "--out", "folder")
    Path(file).write_text(content)
    result = run_cli("predict", "folder", "new.csv", "--costs", "costs.csv", "--out", "out.csv")
    assert (result.exit_code, Path("out.csv").exists()) == (2, False)
    assert message in result.stderr


@pytest.mark.slow
def test_a_rare_class_gets_its_bias_unless_a_temperature_is_named_whose_next_step_mends_it():
    write_table("my scores.csv", "label,logit", *weighted_model(5000))
    default = run_cli("calibrate", "my scores.csv", "--out", "default")
    assert "also has a bias" in default.stdout
    assert read_json("default/metrics.json")["calibrator"]["method"] == "temperature-bias"
    named = run_cli("calibrate", "my scores.csv", "--method", "temperature", "--out", "named")
    assert named.stdout.split("\n\n")[1].startswith("Miscalibrated")  # it follows the opening
    step = read_json("named/metrics.json")["verdict"]["findings"][0]["next_step"]
    assert (command := step.partition(": ")[2]) in named.stdout
    assert printed(*shlex.split(command)[1:])["verdict"]["status"] == "calibrated"


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({"recipe": "tuned"}, None),
        ({"recipe": "tuned", "calibrator": "temperature"}, "temperature"),
        ({"recipe": "quick"}, "temperature"),
        ({"recipe": "paper"}, "temperature"),
    ],
)
def test_baselines_keep_their_temperature_and_a_runs_command_keeps_the_choice_open(
    settings, method
):
    plan = mixcal.experiments.plan_run(mixcal.experiments.RunSettings("digits", "erm", **settings))
    assert (plan.recipe.calibrator, "--calibrator" in plan.command()) == (method, bool(method))
