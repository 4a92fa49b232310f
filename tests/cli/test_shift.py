"""Unknown inputs, `monitor` and `audit`, as a user meets them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_mixcal as mixcal
from keras_mixcal.data import load_class_shares
from keras_mixcal.data.predictions import new_scores
from keras_mixcal.files import sha256_of
from keras_mixcal.serving.formats import format_for
from support import (
    EXPORT_FILES,
    ROOT,
    blobs,
    drawn_logits,
    lambda_model,
    mlp,
    nested_convnet,
    read_csv,
    read_json,
    run_cli,
    stripes,
    write_transformer,
)

pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")
RELEASE, NAMES = ROOT / "tests/fixtures/format-1", ["ant", "bee", "cow"]


def printed(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write_scores(path, logits, labels=None):
    header = "id,logit_ant,logit_bee,logit_cow" + ",label" * (labels is not None)
    ends = [""] * len(logits) if labels is None else [f",{NAMES[k]}" for k in labels]
    rows = (
        f"r{n},{a},{b},{c}{end}"
        for n, ((a, b, c), end) in enumerate(zip(logits, ends, strict=True))
    )
    Path(path).write_text("\n".join([header, *rows]))


@pytest.fixture
def calibration():
    write_scores("scores.csv", *drawn_logits(1000, 3)[::-1])
    printed("calibrate", "scores.csv", "--out", "folder")
    return "folder"


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
@pytest.mark.parametrize("out", EXPORT_FILES)
def test_decide_predict_and_the_exports_flag_the_same_inputs(out):
    x, y = stripes(600)
    model = mixcal.calibrate(lambda_model(nested_convnet()), x[:300], y[:300], class_names=NAMES)
    model.save("model.keras")
    new = np.concatenate(
        [x[300:], np.random.default_rng(0).normal(0, 3, (100, 8, 8, 1))], dtype="float32"
    )
    decided = model.decide(new, unknown_rate=0.1, class_shares=[0.6, 0.3, 0.1])
    assert decided.unknown[:300].mean() == pytest.approx(0.1, abs=0.07)
    assert decided.unknown[300:].mean() > 0.8

    np.savez("new.npz", x=new)
    Path("shares.csv").write_text("Our site\nclass;share\nCow;10%\nant;60%\nbee;30%\n")
    flags = "--unknown-rate", 0.1, "--class-shares", "shares.csv"
    records = printed("predict", "model.keras", "new.npz", *flags)["predictions"]
    assert [record["unknown"] for record in records] == decided.unknown.tolist()
    assert [record["familiarity"] for record in records] == pytest.approx(
        decided.familiarity, abs=0.005
    )
    assert [record["confidence"] for record in records] == pytest.approx(
        decided.probabilities.max(axis=1), abs=1e-5
    )

    described = printed("export", "model.keras", "--out", out, *flags)
    assert [each["name"] for each in described["outputs"]] == ["probabilities", "unknown"]
    twin = mixcal.export(model, unknown_rate=0.1)
    probs, unknown = format_for(Path(out), None, keras.backend.backend()).run(
        Path(out), twin, [new]
    )
    np.testing.assert_allclose(probs, decided.probabilities, atol=1e-4)
    np.testing.assert_array_equal(unknown, decided.unknown)


@pytest.mark.parametrize("out", EXPORT_FILES)
def test_features_that_are_not_finite_are_unknown_in_every_runtime(out):
    described = keras.saving.load_model(RELEASE / "vectors-run/model.keras")
    twin = mixcal.export(described, out, unknown_rate=0.1)
    x = np.load(RELEASE / "vectors.npz")["x_test"].astype("float32")
    x = x[~described.decide(x, unknown_rate=0.1).unknown][:5]
    x[:4, 1] = [np.nan, np.inf, -np.inf, 1e30]
    _, unknown = format_for(Path(out), None, keras.backend.backend()).run(Path(out), twin, [x])
    assert unknown.tolist() == [True] * 4 + [False]


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
def test_evaluate_gives_scikit_learns_auroc_beside_the_top_probabilitys():
    (x, y), (new, new_y), far = blobs(300), blobs(200, seed=1), blobs(100, seed=2)[0] - 3
    model = mixcal.calibrate(mlp(), x, y)
    model.save("model.keras")
    np.savez("test.npz", x_test=new, y_test=new_y)
    np.savez("far.npz", x=far)
    found = printed("evaluate", "model.keras", "--data", "test.npz", "--unknown", "far.npz")[
        "unknown"
    ]
    decided, is_far = model.decide(np.concatenate([new, far])), np.arange(300) >= 200
    assert found["familiarity"]["caught"] == decided.unknown[is_far].mean()
    assert found["familiarity"]["auroc"] == pytest.approx(
        roc_auc_score(is_far, -decided.familiarity), abs=0.01
    )
    assert found["top_probability"]["auroc"] == pytest.approx(
        roc_auc_score(is_far, -decided.probabilities.max(axis=1)), abs=1e-3
    )


def test_the_releases_model_predicts_without_familiarity_and_says_how_to_add_it():
    arguments = RELEASE / "photos-run", RELEASE / "photos"
    plain = run_cli("predict", *arguments, "--json")
    assert "familiarity" not in json.loads(plain.stdout)["predictions"][0]
    refused = run_cli("predict", *arguments, "--unknown-rate", 0.1), run_cli("monitor", *arguments)
    assert [each.exit_code for each in refused] == [2, 2]
    assert all("mixcal.calibrate(" in each.stderr for each in (plain, *refused))
    old = keras.saving.load_model(RELEASE / "photos-run/model.keras")
    rows = mixcal.data.load_dataset(RELEASE / "photos").train
    assert mixcal.calibrate(old, rows.images, rows.labels).decide(rows.images).familiarity.min() > 0


def test_monitor_streams_scores_and_turns_drift_into_an_exit_status(calibration, monkeypatch):
    monkeypatch.setattr(new_scores, "_CELLS_AT_ONCE", 1)
    y, logits = drawn_logits(2500, 3, seed=1)
    write_scores("same.csv", logits)
    write_scores("weaker.csv", logits[:200] / 2)
    same = printed("monitor", calibration, "same.csv", "--fail-on-drift")
    assert (same["rows"], same["drift"], list(same["class_shares"])) == (2500, False, NAMES)
    assert same["estimated_accuracy"] == pytest.approx(np.mean(logits.argmax(1) == y), abs=0.04)
    assert printed("monitor", calibration, "weaker.csv")["drift"]
    drifted = run_cli("monitor", calibration, "weaker.csv", "--fail-on-drift", "--out", "page")
    assert (drifted.exit_code, drifted.stdout.split(" (")[0].strip()) == (3, "The data has drifted")
    assert "The data has drifted" in Path("page/report.html").read_text(encoding="utf-8")


def test_monitor_counts_the_rows_of_a_declared_group_as_few(calibration):
    write_scores("new.csv", np.repeat(drawn_logits(12, 3, seed=1)[1], 50, axis=0))
    header, *lines = Path("new.csv").read_text().splitlines()
    lines = [f"{line},p{n // 50}" for n, line in enumerate(lines)]
    Path("new.csv").write_text("\n".join([f"{header},patient", *lines]))
    assert printed("monitor", calibration, "new.csv")["drift"]
    found = printed("monitor", calibration, "new.csv", "--group-by", "patient")
    assert (found["drift"], found["effective_rows"]) == (False, 12)


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
def test_monitor_takes_groups_from_folders_and_arrays_or_finds_the_copies():
    x, y = stripes(112)
    x = np.uint8(np.clip(128 + 40 * x, 0, 255))
    scaled = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Rescaling(1 / 40, -3.2)])
    scaled.add(nested_convnet())
    mixcal.calibrate(scaled, x[:100], y[:100], class_names=NAMES).save("model.keras")
    np.savez("new.npz", x=np.repeat(x[100:], 3, axis=0), patient=np.arange(36) // 3)
    for n in range(36):
        Path(f"new/{n // 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[100 + n // 3, ..., 0]).save(f"new/{n // 3}/{n}.png")
    asked = ("new", "folder"), ("new.npz", "patient"), ("new", "none"), ("new", "auto")
    by_folder, by_array, alone, found = (
        printed("monitor", "model.keras", path, "--group-by", by)["effective_rows"]
        for path, by in asked
    )
    assert (by_folder, by_array, alone) == (12, 12, 36)
    assert found < 18
    assert "no column 'x'" in run_cli("monitor", "model.keras", "new", "--group-by", "x").stderr


def test_estimated_class_shares_make_more_answers_right(calibration):
    y, logits = drawn_logits(3000, 3, seed=1)
    kept = (y == 0) | (np.arange(3000) % 10 == 0)
    write_scores("new.csv", logits[kept])
    plain, adapted = (
        np.mean(
            [
                NAMES.index(r["class"])
                for r in printed("predict", calibration, "new.csv", *flags)["predictions"]
            ]
            == y[kept]
        )
        for flags in ((), ("--class-shares", "auto"))
    )
    assert adapted > plain + 0.05


@pytest.mark.parametrize(
    "content",
    [
        "ant,2\nbee,1\ncow,1",
        "Class\tShare\n\ncow\t0,25\nBEE\t0,25\nant\t0,5",
        "bee,ant,cow\n.25,.5,.25",
        "count,class\n10,cow\n20,ant\n10,bee",
    ],
)
def test_shares_are_read_as_people_save_them(content):
    Path("shares.csv").write_text(content)
    assert load_class_shares("shares.csv", NAMES).tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("monitor folder few.csv", "Only 5 rows"),
        ("monitor folder other.csv", "'dog', which the calibration does not know"),
        ("monitor folder empty", "For images, name a run"),
        ("monitor run empty", "has no images"),
        ("monitor run few.csv", "name a folder from `calibrate`"),
        ("predict folder few.csv --class-shares auto", "takes 20 rows"),
        ("predict folder few.csv --class-shares shares.csv", "no share for 'cow'"),
        ("export folder --out x.keras --class-shares auto", "not in an export"),
        ("audit few.csv", "needs 10 labelled rows"),
        ("audit scores.csv --model dino", "--model has no use"),
    ],
)
def test_too_few_rows_an_empty_folder_and_other_classes_get_one_message(line, message, calibration):
    write_scores("few.csv", *drawn_logits(5, 3)[::-1])
    Path("other.csv").write_text("logit_ant,logit_bee,logit_dog\n1,2,3")
    Path("shares.csv").write_text("ant,1\nbee,1")
    Path("empty").mkdir()
    result = run_cli(*(RELEASE / "photos-run" if word == "run" else word for word in line.split()))
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_audit_of_scores_puts_the_flipped_labels_first():
    y, logits = drawn_logits(400, 3)
    flipped = np.argsort(np.ptp(logits, axis=1))[-10:]
    y[flipped] = logits[flipped].argmin(axis=1)
    write_scores("scores.csv", logits, y)
    found = printed("audit", "scores.csv", "--out", "audit")
    assert {each["path"] for each in found["labels"][:10]} == {f"r{n}" for n in flipped}
    first = found["labels"][0]
    assert first["suggested"] == NAMES[logits[int(first["path"][1:])].argmax()]
    assert (found["duplicates"], found["outliers"]) == ([], [])
    assert 10 <= found["suspects_beyond_expected"] < found["expected_suspects"]
    assert found["expected_suspects"] + found["suspects_beyond_expected"] == len(found["labels"])
    assert [row["path"] for row in read_csv("audit/audit.csv")] == [
        each["path"] for each in found["labels"]
    ]


def write_smooth_photos():
    """Each class has a colour. One photo has the wrong label, and one a smaller copy in `test`."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 16), ("test", 4)):
        for k, name in enumerate(NAMES):
            Path("photos", part, name).mkdir(parents=True)
            for n in range(count):
                pixels = rng.integers(0, 90, (4, 4, 3)) + 150 * np.eye(3, dtype=int)[k]
                Image.fromarray(pixels.astype("uint8")).resize((96, 96)).save(
                    f"photos/{part}/{name}/{n}.png"
                )
    shutil.move("photos/train/ant/3.png", "photos/train/bee/<b>odd.png")
    Image.open("photos/train/cow/0.png").resize((57, 57)).save(
        "photos/test/cow/copy.jpg", quality=60
    )


@pytest.mark.slow
def test_an_audit_of_photos_finds_the_wrong_label_and_the_copy_and_changes_no_file():
    write_smooth_photos()
    write_transformer("dino")
    before = {path: sha256_of(path) for path in Path("photos").rglob("*.*")}
    found = printed("audit", "photos", "--model", "dino", "--image-size", 16, "--out", "audit")
    assert [found["labels"][0][key] for key in ("path", "label", "suggested")] == [
        "train/bee/<b>odd.png",
        "bee",
        "ant",
    ]
    assert (found["duplicates"], found["duplicates_across_parts"]) == (
        [["train/cow/0.png", "test/cow/copy.jpg"]],
        1,
    )
    page = Path("audit/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;odd.png" in page
    assert page.count("data:image/png") >= 3
    assert before == {path: sha256_of(path) for path in Path("photos").rglob("*.*")}


def test_a_run_is_audited_from_elsewhere_and_after_its_data_has_moved(monkeypatch):
    shutil.copytree(RELEASE / "transformer-run", "project/run")
    shutil.copytree(RELEASE / "copies", "project/copies")
    found = printed("audit", "project/run")
    assert found["has_inputs"]
    assert found["duplicates"]

    shutil.move("project/copies", "moved")
    (note,) = printed("audit", "project/run")["notes"]
    assert "There is no copies" in note
    assert "--data" in note
    predict = keras.Model.predict_on_batch

    def from_features_only(model, x):
        assert x.ndim == 2  # all are cached
        return predict(model, x)

    monkeypatch.setattr(keras.Model, "predict_on_batch", from_features_only)
    again = printed("audit", "project/run", "--data", "moved", "--out", "page")
    assert (again["duplicates"], again["outliers"]) == (found["duplicates"], found["outliers"])
    assert "--data moved" in read_json("page/config.json")["command"]
    for wrong in ("nowhere", RELEASE / "photos"):
        refused = run_cli("audit", "project/run", "--data", wrong)
        assert (refused.exit_code, str(wrong) in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_kind_under_another_label_is_found_in_the_data_and_in_a_run_that_has_learned_it():
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    x, kind = np.float32(5 * np.eye(3, 16)[y] + rng.normal(size=(300, 16))), np.arange(0, 90, 3)
    x[kind, 6:] += 3
    y[kind] = 1
    np.savez("data.npz", x_train=x, y_train=y)
    printed("fit", "data.npz", "--out", "run")
    for target in ("data.npz", "run"):
        found = printed("audit", target, "--out", f"audit-{target}")
        (cluster,) = found["clusters"]
        assert cluster == {
            "label": "1",
            "suggested": "0",
            "paths": [f"training row {n}" for n in kind],
        }
        assert len({each["path"] for each in found["labels"]} & {*cluster["paths"]}) >= 27
        assert found["suspects_beyond_expected"] == pytest.approx(30, abs=6)
        assert "Suspect clusters" in Path(f"audit-{target}/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--model dino",
        "--model dino --unfreeze 1 --epochs 1",
        "--method erm --recipe tuned --epochs 2 --validation-size 12",
    ],
)
def test_every_kind_of_run_is_audited_monitored_and_exported_with_its_description(flags):
    write_smooth_photos()
    write_transformer("dino")
    printed("fit", "photos", *flags.split(), "--image-size", 16, "--out", "run")
    found = printed("audit", "run")
    assert (found["rows"], found["duplicates"]) == (60, [])  # the test part's copy is not the run's
    assert "The run left some copies out. To list them, audit photos." in found["notes"]
    assert found["checked_labels"] == (24 if "erm" in flags else 60)
    np.savez("noise.npz", x=np.random.default_rng(0).integers(0, 256, (50, 20, 20), "uint8"))
    assert printed("monitor", "run", "noise.npz", "--out", "page")["drift"]
    assert (
        printed("evaluate", "run", "--unknown", "noise.npz")["unknown"]["familiarity"]["auroc"]
        > 0.9
    )
    assert (
        printed("export", "run", "--out", "x.keras", "--unknown-rate", 0.1)["outputs"][1]["name"]
        == "unknown"
    )
