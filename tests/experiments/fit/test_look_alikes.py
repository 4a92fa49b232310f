"""What a run claims holds on new rows, however its own resemble each other."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import keras_mixcal as mixcal
from keras_mixcal.data import Dataset, Split, load_dataset
from keras_mixcal.experiments import FilePredictor, PredictionSettings, RunSettings, plan_run, store
from keras_mixcal.experiments.fit.resuming import plan_to_resume
from support import FIXTURES, read_json, run_cli, write_timm_resnet, write_transformer

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")
QUICK = ["--method", "erm", "--epochs", 8, "--learning-rate", 0.02, "--calibrator", "temperature"]


def as_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def save_photos(folder, count, sizes=(48,), seed=0):
    """Smooth random pictures, whose classes cannot be told, each saved at every size."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        photo = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((96, 96), 3)
        Path(folder, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        for size in sizes:
            path = Path(folder, "ab"[number % 2], f"{number}-{size}.jpg")
            photo.resize((size, size + 8)).save(path, quality=size + 20)


def photo_of(name):
    return name.split("-")[0]


def in_runs(runs, length, seed):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(runs) % 2, length)
    x = np.repeat(rng.normal(size=(runs, 30)), length, axis=0) + rng.normal(0, 0.5, (len(y), 30))
    x[:, 0] += 0.5 * y
    return x, y


@pytest.mark.slow
def test_photos_saved_four_times_share_a_fold_and_the_claim_is_that_of_guessing():
    save_photos("photos", 40, (44, 56, 64, 72))
    tiny = ["--model", write_transformer("dino", width=32, depth=1), "--image-size", 24]
    result = run_cli("fit", "photos", *tiny, *QUICK, "--out", "run")
    assert "40 groups" in result.stdout
    rows, metrics = np.load("run/rows.npz"), read_json("run/metrics.json")
    assert len({(photo_of(n), k) for n, k in zip(rows["name"], rows["fold"], strict=True)}) == 40
    assert metrics["groups"]["count"] <= 40
    among = metrics["groups"]["accuracy_among_look_alikes"]
    assert metrics["test"]["calibrated_accuracy"] < 0.7 < 0.8 < among
    assert f"{among:.1%}" in result.stdout

    save_photos("new", 6, (50,))  # the first six again
    save_photos("new", 20, (40, 60), seed=1)
    scored = as_json("evaluate", "run", "--data", "new")
    assert (scored["trained_rows_left_out"], scored["test_rows"]) == (6, 40)
    assert scored["groups"]["count"] <= 20
    photos = load_dataset("new", image_size=24, cross_fitted=True).train
    again = mixcal.calibrate(store.model.read(Path("run")), photos.images, photos.labels)
    assert len(set(again.label_groups)) <= 26
    further = plan_run(RunSettings("new", "erm", model="run/model.keras"))
    assert not further.dataset.grouping.seeks_scenes
    assert plan_to_resume(
        RunSettings("photos", "erm", "tuned", image_size=24), Path("run")
    ).dataset.test
    alone = as_json("evaluate", "run", "--data", "new", "--group-by", "none")["groups"]
    assert (alone["by"], alone["count"]) == ("none", 46)


def test_without_a_backbone_near_copies_share_a_part():
    save_photos("photos", 40, (44, 56, 64, 72))
    parts = [{photo_of(name) for name in part.names} for part in load_dataset("photos").parts]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 40


def test_a_pretrained_network_that_is_trained_whole_keeps_scenes_together(monkeypatch):
    save_photos("photos", 60)

    def by_number(encoder, rows):
        scenes = [int(photo_of(Path(name).name)) // 6 * 2 for name in rows.names] + rows.labels
        return np.random.default_rng(0).normal(size=(20, 50))[scenes]

    monkeypatch.setattr("keras_mixcal.models.encoder.Encoder.vectors", by_number)
    plan = plan_run(RunSettings("photos", "erm", model=str(write_timm_resnet(Path("timm")))))
    assert (plan.recipe_name, plan.dataset.grouping.by) == ("finetune", "scenes")
    parts = [
        {(name[0], int(photo_of(name[2:])) // 6) for name in part.names}
        for part in plan.dataset.parts
    ]
    assert sum(map(len, parts)) == 20


def test_copies_of_training_photos_leave_the_users_test_part_but_not_a_papers():
    save_photos("photos/train", 30)
    save_photos("photos/test", 4, (60,))
    save_photos("photos/test", 10, (40,), seed=1)
    data = load_dataset("photos")
    assert (len(data.test), data.copies_left_out) == (10, 4)
    assert "4 of the 14 test rows are copies" in data.notes[-1]
    assert len(load_dataset(Path("photos").rename("cifar10")).test) == 14


def test_a_test_part_of_nothing_but_copies_is_held_out_anew():
    x, y = in_runs(100, 1, 0)
    np.savez("d.npz", x_train=x, y_train=y, x_test=x[:10], y_test=y[:10])
    assert list(map(len, load_dataset("d.npz").parts)) == [64, 16, 20]


def test_runs_of_vectors_stay_together_and_the_summary_says_so():
    (x, y), (new, new_y) = in_runs(24, 40, 0), in_runs(2000, 1, 1)
    np.savez("d.npz", x_train=x, y_train=y)
    assert "24 runs of alike rows" in run_cli("fit", "d.npz", *QUICK, "--out", "run").stdout
    metrics, probs = read_json("run/metrics.json"), store.model.read(Path("run"))(new)
    true = np.mean(np.argmax(probs, axis=1) == new_y)
    low, high = metrics["intervals"]["calibrated_accuracy"]
    assert low < true < high < metrics["groups"]["accuracy_among_look_alikes"]
    assert np.max(probs, axis=1).mean() < 0.7
    assert "learned from all of d.npz" in run_cli("evaluate", "run", "--data", "d.npz").stderr


def test_a_run_that_the_users_validation_part_cuts_is_one_group_in_the_folds():
    x, y = in_runs(30, 20, 0)
    late = np.arange(600) % 20 >= 15
    np.savez("d.npz", x_train=x[~late], y_train=y[~late], x_val=x[late], y_val=y[late])
    units = load_dataset("d.npz", cross_fitted=True).train.units()
    runs = np.append(np.flatnonzero(~late), np.flatnonzero(late)) // 20
    assert adjusted_rand_score(runs, units) > 0.95  # with the two ends apart it is 0.75


def test_declared_groups_take_the_place_of_the_found_ones():
    x, y = in_runs(12, 10, 0)
    np.savez("d.npz", x_train=x, y_train=y, group_train=np.arange(120) % 20, site_train=y)
    found = {}
    for group_by in (None, "site", "none"):
        data = load_dataset("d.npz", cross_fitted=True, group_by=group_by)
        found[data.grouping.by] = len(set(data.train.units()))
    assert found == {"group": 20, "site": 2, "none": 120}


def test_fresh_rows_of_a_few_categories_are_all_scored():
    x = np.random.default_rng(0).integers(2, size=(2500, 10))
    np.savez("d.npz", x_train=x[:1500], y_train=x[:1500, 0])
    np.savez("new.npz", x_test=x[1500:], y_test=x[1500:, 0])
    as_json("fit", "d.npz", "--method", "erm", "--epochs", 1, "--out", "run")
    scored = as_json("evaluate", "run", "--data", "new.npz")
    assert (scored["test_rows"], scored["groups"]["count"]) == (1000, 1000)
    assert len(store.model.read(Path("run")).trained_on) == 0  # they could be guessed one by one


@pytest.mark.parametrize("is_tall", [True, False])
def test_the_ends_of_a_long_image_are_seen(is_tall):
    for label, colour in enumerate(("red", "blue")):
        Path("photos", colour).mkdir(parents=True)
        for number in range(5):
            pixels = np.random.default_rng(number).integers(0, 256, (400, 100, 3), np.uint8)
            pixels[:100] = 255 * np.eye(3)[2 * label]
            Image.fromarray(pixels if is_tall else pixels.swapaxes(0, 1)).save(
                f"photos/{colour}/{number}.png"
            )
    rows = load_dataset("photos", image_size=16, cross_fitted=True).train
    assert [list(rows.images[row, 0, 0]) for row in (0, -1)] == [[0, 0, 255], [255, 0, 0]]


def test_a_stored_split_is_followed_though_the_rules_would_now_give_another(monkeypatch):
    save_photos("photos", 30, (44, 56))
    settings, folder = RunSettings("photos", "erm", "tuned"), Path("run")
    plan = plan_run(settings)
    store.folders.claim(folder, "", plan.config())
    store.rows.write(folder, plan.dataset)
    monkeypatch.setattr("keras_mixcal.data.groups.copies.copies_among", lambda x: np.arange(len(x)))
    assert list(plan_run(settings).dataset.test.names) != list(plan.dataset.test.names)
    again = plan_to_resume(settings, folder).dataset
    for found, stored in zip(again.parts, plan.dataset.parts, strict=True):
        assert list(found.names) == list(stored.names)
        assert list(found.units()) == list(stored.units())


def test_the_declared_groups_of_new_rows_keep_their_names_from_batch_to_batch():
    names = [f"patient {row % 100}" for row in range(200)]
    np.savez("new.npz", x=np.zeros((200, 4)), group=names)
    settings = PredictionSettings(FIXTURES / "format-1" / "vectors-run")
    batches = FilePredictor(settings, "auto").batches(["new.npz"])
    assert [name for batch in batches for name in batch.groups] == names


def test_data_in_memory_loses_the_test_rows_that_copy_training_rows():
    x, y = in_runs(100, 1, 0)
    train, test = Split(x[:70], y[:70]), Split(x[60:], y[60:])
    data = Dataset("mine", tuple(map(str, range(y.max() + 1))), train, train.emptied(), test)
    assert len(plan_run(RunSettings("mine"), data).dataset.test) == 30


def test_with_few_groups_every_row_still_has_a_fold_to_describe_the_known_data(monkeypatch):
    x, y = in_runs(90, 1, 0)
    np.savez("d.npz", x_train=x, y_train=y, group_train=y)  # so no fold learns its own class
    plan = plan_run(RunSettings("d.npz", "erm", epochs=1))
    monkeypatch.setattr(store.rows, "write", lambda *_: None)
    held_out = plan.recipe.learn(plan, Path(), ()).held_out
    assert len(held_out.folds) < plan.recipe.folds
    assert np.sum(held_out.folds, axis=0).tolist() == [1] * 90
