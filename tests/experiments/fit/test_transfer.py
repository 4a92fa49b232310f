"""The recipe `transfer`, on a tiny transformer with random weights."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.experiments import RECIPES, RunSettings, execute_run, plan_run
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold
from keras_mixcal.experiments.fit.unfrozen import UnfrozenBlocks
from keras_mixcal.models import encoder
from support import blobs, read_json, run_cli, write_images, write_transformer

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")
TINY = ["--model", "dino", "--image-size", 8, "--epochs", 30, "--learning-rate", 0.02]
CLASSES = {"ant": 12, "bee": 12, "cow": 5}


@pytest.fixture(autouse=True)
def _photos(in_empty_folder, monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE", str(Path("cache").resolve()))
    write_transformer("dino")
    write_images("photos", CLASSES, side=32)


def as_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_every_photo_is_trained_on_and_scored_and_every_command_takes_the_run(monkeypatch):
    result = run_cli("fit", "photos", *TINY, "--out", "run")
    assert "'cow' has 5" in result.stderr
    config, metrics = read_json("run/config.json"), read_json("run/metrics.json")
    assert (config["method"], config["recipe"]["name"]) == ("auto", "transfer")
    assert (metrics["test_rows"], metrics["calibrator"]["fitted_on"]) == (29, "cross-fit")
    losses, tried = metrics["transfer"]["out_of_fold_nll"], metrics["transfer"]["candidates"]
    assert losses[metrics["transfer"]["head"]] < min(losses.values()) + 0.01
    assert {row["method"] for row in tried} == {"erm", "lambda", "mit-a", None}
    assert sum(row["share"] for row in tried) == pytest.approx(1)
    assert result.stdout.count("Chosen: ") == 1
    mixcal.reporting.write_report("page.html", mixcal.load("run").evaluation)
    table = Path("page.html").read_text("utf-8").split('id="candidates"')[1].split("</table>")[0]
    assert table.count("<tr>") == 1 + len(tried)
    assert metrics["test"]["accuracy"] > 0.6
    model = keras.saving.load_model("run/model.keras")
    photos = mixcal.data.load_dataset("photos", image_size=8, cross_fitted=True).train
    assert photos.is_among(model.trained_on).all()

    assert as_json("evaluate", "run")["test"] == pytest.approx(metrics["test"])
    assert "learned from all of photos" in run_cli("evaluate", "run", "--data", "photos").stderr
    assert "none of it can test" in run_cli("evaluate", "run", "--attack", "fgsm").stderr
    write_images("new", CLASSES, side=32, seed=1)
    assert as_json("evaluate", "run", "--data", "new")["test"]["accuracy"] > 0.6
    as_json("export", "run", "--out", "served.keras")
    (ours,), (served,) = (
        as_json("predict", m, "new/ant/0.png")["predictions"] for m in ("run", "served.keras")
    )
    assert served["confidence"] == pytest.approx(ours["confidence"], abs=1e-4)

    monkeypatch.setattr(encoder, "_write", None)  # the cache has them all
    again = as_json(*shlex.split(config["command"])[1:])
    assert again["test"] == pytest.approx(metrics["test"], abs=1e-4)


def test_only_new_photos_pass_through_the_backbone_and_a_damaged_entry_is_made_again():
    def passes(backbone):
        rows = mixcal.data.load_dataset("photos", image_size=8, cross_fitted=True).train
        missing = encoder.Encoder(backbone).missing_rows(rows)
        outputs = encoder.Encoder(backbone).outputs(rows)
        expected = backbone.predict_on_batch(rows.images)
        np.testing.assert_allclose(outputs[np.arange(len(rows))], expected, atol=1e-5)
        return len(missing)

    backbone = mixcal.models.load_backbone("dino", 8)
    assert passes(backbone) == 29
    write_images("photos", {"dog": 10}, seed=1)
    assert passes(backbone) == 10
    next(Path("cache/features").glob("*/*")).write_bytes(b"cut")
    assert passes(backbone) == 1
    backbone.weights[-1].assign(backbone.weights[-1] + 1)
    assert passes(backbone) == 39


def test_labels_that_are_noise_score_as_noise_though_the_head_learns_them_by_heart():
    x, y = np.random.default_rng(0).normal(size=(100, 200)), np.arange(100) % 2
    np.savez("noise.npz", x_train=np.tile(x, (2, 1)), y_train=np.tile(y, 2))  # and each row twice
    result = execute_run(plan_run(RunSettings("noise.npz", "erm", epochs=10)), Path("run"))
    assert (result.model.logits_model.predict_on_batch(x).argmax(axis=1) == y).all()
    assert result.metrics["test"]["accuracy"] < 0.65
    assert result.metrics["test"]["calibrated_nll"] > 0.65


def test_no_row_has_a_say_in_the_choices_that_score_it():
    rng = np.random.default_rng(0)
    labels, folds = rng.integers(3, size=60), [np.arange(60) % 3 == k for k in range(3)]
    logits = {name: rng.normal(size=(60, 3)) + np.eye(3)[labels] for name in "ab"}
    # With these labels `b` would win by far, if the first fold were asked.
    flattering = np.where(folds[0], logits["b"].argmax(axis=1), labels)
    first, second = (
        OutOfFold(y, logits, folds, "vector").scored()[1] for y in (labels, flattering)
    )
    np.testing.assert_array_equal(first[folds[0]], second[folds[0]])
    assert not np.allclose(first[folds[1]], second[folds[1]])


def test_the_users_test_part_stays_apart_and_their_validation_part_is_trained_on():
    (x, y), parts = blobs(150), {"train": slice(60), "val": slice(60, 90), "test": slice(90, None)}
    np.savez(
        "d.npz", **{f"{k}_{p}": v[at] for p, at in parts.items() for k, v in (("x", x), ("y", y))}
    )
    metrics = as_json("fit", "d.npz", "--method", "lambda", "--epochs", 15, "--out", "run")
    assert (metrics["calibrator"]["rows"], metrics["test_rows"]) == (90, 60)
    probs = keras.saving.load_model("run/model.keras").predict_on_batch(x[90:])
    np.testing.assert_allclose(np.load("run/predictions.npz")["calibrated_probs"], probs, atol=1e-4)
    assert as_json("evaluate", "run", "--data", "d.npz")["test"]["nll"] == pytest.approx(
        metrics["test"]["nll"], abs=1e-4
    )
    np.savez("new.npz", x=x[90:])
    answers = as_json("predict", "run", "new.npz")["predictions"]
    np.testing.assert_allclose(
        [each["confidence"] for each in answers], probs.max(axis=1), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("is_better", [True, False])
def test_unfreezing_keeps_the_better_model_trains_no_other_block_and_exports(
    is_better, monkeypatch
):
    def against_frozen(blocks, real=UnfrozenBlocks.against_frozen):
        evidence = real(blocks)
        guessing = {"frozen" if is_better else "unfrozen": 0 * evidence.logits["frozen"]}
        return replace(evidence, logits=evidence.logits | guessing)

    monkeypatch.setattr(UnfrozenBlocks, "against_frozen", against_frozen)
    monkeypatch.setitem(RECIPES, "transfer", replace(RECIPES["transfer"], folds=2))
    Path("parts").mkdir()
    Path("photos").rename("parts/train")
    write_images("parts/test", CLASSES, side=32, seed=1)
    flags = ["--unfreeze", 1, "--method", "lambda" if is_better else "mit-a", "--out", "run"]
    said = " ".join(run_cli("fit", "parts", *TINY[:4], *flags).stdout.split())
    assert ("block beat the frozen" if is_better else "block did not beat the frozen") in said
    model, start = (
        keras.saving.load_model("run/model.keras"),
        mixcal.models.load_backbone("dino", 8),
    )
    trained = {layer.name: layer for layer in mixcal.keras_internals.sublayers(model)}
    for block, moves in (("block2_attention", False), ("block3_attention", is_better)):
        before, after = start.get_layer(block).get_weights()[0], trained[block].get_weights()[0]
        assert (before != after).any() == moves
    probs = model.predict_on_batch(mixcal.data.load_dataset("parts", image_size=8).test.images)
    np.testing.assert_allclose(np.load("run/predictions.npz")["calibrated_probs"], probs, atol=1e-4)
    for served in ("m.onnx", "m.tflite"):
        assert as_json("export", "run", "--out", served)["check"]["difference"] < 1e-3


@pytest.mark.slow
def test_a_study_compares_methods_on_the_same_folds():
    line = ["compare", "photos", *TINY, "--methods", "erm,mixup-dt", "--seeds", 1]
    assert as_json(*line, "--dry-run")["seconds"] > 0
    assert [row["accuracy"]["mean"] > 0.6 for row in as_json(*line)["rows"]] == [True, True]


@pytest.mark.parametrize(
    ("settings", "recipe", "method"),
    [
        (RunSettings("photos", model="dino"), "transfer", "auto"),
        (RunSettings("photos", model="VGG16"), "transfer", "auto"),
        (RunSettings("photos", "mixup", model="VGG16", group_by="none"), "finetune", "mixup"),
        (RunSettings("photos", method_options={"alpha": 2}), "transfer", "mit-a"),
        (RunSettings("photos", "mixup"), "transfer", "mixup"),
        (RunSettings("photos", "mixup", "tuned"), "tuned", "mixup"),
        (RunSettings("photos", "mixup", model="compact"), "tuned", "mixup"),
        (RunSettings("photos", model="compact"), "tuned", "mit-a"),
        (RunSettings("digits"), "tuned", "mit-a"),
        (RunSettings("digits", "erm", "transfer", "dino"), "transfer", "erm"),
    ],
)
def test_what_is_taken_where_it_is_left_open(settings, recipe, method, monkeypatch):
    monkeypatch.setattr(IMAGES, "default_encoder", "dino")
    plan = plan_run(settings)
    assert (plan.recipe_name, plan.config()["method"]) == (recipe, method)
    points_to_it = settings.data == "photos" and recipe != "transfer" and not settings.recipe
    assert ("`recipe='transfer'`" in plan.recipe_note) == points_to_it


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"augment": "crop"}, "no use for `augment`"),
        ({"method_options": {"margin": 2}, "image_size": 8}, "`margin`"),
        ({"method": "cutmix"}, "CutMix needs images"),
        ({"recipe": "transfer", "model": "compact"}, "needs a published, pretrained network"),
        ({"recipe": "tuned", "unfreeze": 1}, "`unfreeze` is for"),
        ({"unfreeze": 4, "image_size": 8}, "has only 3"),
    ],
)
def test_what_does_not_go_with_it_is_refused_and_leaves_nothing(asked, message):
    with pytest.raises(InputError, match=message):
        execute_run(plan_run(RunSettings("photos", **{"model": "dino", **asked})), Path("run"))
    assert not Path("run").exists()
