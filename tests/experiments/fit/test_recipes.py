import re
from pathlib import Path

import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.calibration import evaluate_predictions
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.dataset import Grouping
from keras_mixcal.experiments import RECIPES, RunSettings, machine, plan_run, store
from keras_mixcal.experiments.fit import training_loop
from keras_mixcal.experiments.fit.training_loop import compiled_model, new_network, wrapped_model
from keras_mixcal.experiments.next_steps import after_fit
from keras_mixcal.experiments.store.run_data import StoredRun
from keras_mixcal.models.backbones import stage_ends
from keras_mixcal.training import ConvMuon, CoupledSGD
from support import FIXTURES, mlp, reloaded, to_numpy, write_transformer


@pytest.fixture
def plan(monkeypatch):
    """Plans a run on made-up images that bear the given name."""

    def plan_for(data, method="erm", gpu=False, rows=10, classes=2, earlier=None, **settings):
        images = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), "uint8")
        split, names = Split(images, np.arange(10) % 2), tuple(map(str, range(classes)))
        train = split.take(np.arange(rows) % 10)
        dataset = Dataset(data, names, train, split, split, grouping=Grouping())
        monkeypatch.setattr(machine, "has_gpu", lambda: gpu)
        return plan_run(RunSettings(data, method, **settings), dataset, earlier=earlier)

    return plan_for


@pytest.mark.parametrize(
    ("data", "method", "gpu", "recipe", "other"),
    [
        ("cifar10", "lambda", True, "lambda-paper", "tuned"),
        ("cifar100", "mit-a", True, "mit-paper", "tuned"),
        ("svhn_cropped", "mixup", True, "mit-paper", "tuned"),
        ("cifar10", "lambda", False, "tuned", "paper"),
        ("beans", "lambda", True, "tuned", "paper"),
    ],
)
def test_the_default_recipe_follows_the_data_and_the_device(plan, data, method, gpu, recipe, other):
    planned = plan(data, method, gpu)
    assert planned.recipe_name == recipe
    assert f"`recipe='{other}'`" in planned.recipe_note


def test_the_mit_recipe_takes_the_papers_pairing_unless_told_otherwise(plan):
    assert plan("cifar10", "mit-a", recipe="paper").method_options["pairing"] == "permutation"
    told = plan("cifar10", "mit-a", recipe="paper", method_options={"pairing": "halves"})
    assert told.method_options["pairing"] == "halves"
    assert plan("cifar10", "mixup", recipe="paper").method_options == {"alpha": 1.0}


@pytest.mark.parametrize(
    ("method", "recipe", "draws"),
    [
        *((name, "paper", 1) for name in ("mixup", "mixup-to", "mixup-sc", "mixup-io")),
        ("mixup", "tuned", 10),
        ("mixup", "lambda-paper", 10),
        ("lambda", "mit-paper", 10),
    ],
)
def test_the_mit_recipe_draws_one_lambda_a_batch_for_mixup_and_its_ablations(
    plan, monkeypatch, tmp_path, method, recipe, draws
):
    monkeypatch.setattr(training_loop, "new_network", lambda *_: mlp())
    model = reloaded(wrapped_model(plan("cifar10", method, recipe=recipe)), tmp_path)
    batch = {"images": np.ones((10, 4)), "labels": np.eye(2)[np.arange(10) % 2]}
    first, second = (set(to_numpy(model.mixer(batch)["lam"])) for _ in range(2))
    assert (len(first), len(first | second)) == (draws, 2 * draws)


@pytest.mark.parametrize(
    ("data", "augment"),
    [
        ("cifar10", "crop-flip"),
        ("digits", "crop"),
        ("mnist", "crop"),
        ("fashion_mnist", "crop-flip"),
        ("svhn_cropped", "none"),
    ],
)
def test_characters_are_never_flipped(plan, data, augment):
    assert plan(data).recipe.augment == augment


@pytest.mark.parametrize(
    ("augment", "flips"),
    [(None, False), ("strong", False), ("crop-flip", True), ("strong-flip", True)],
)
def test_a_users_own_images_are_flipped_only_on_request(plan, augment, flips, tmp_path):
    planned = plan(str(tmp_path), recipe="tuned", augment=augment)
    assert new_network(planned).get_layer("augment").flip == flips


@pytest.mark.parametrize(
    ("method", "settings", "alpha", "refreshes"),
    [
        ("lambda", {"epochs": 10}, 0.2, False),
        ("lambda", {"epochs": 30}, 1, False),
        ("lambda", {"epochs": 10, "recipe": "quick"}, 1, False),
        ("lambda", {"recipe": "finetune", "model": "small"}, 0.2, False),
        ("lambda", {"recipe": "finetune", "model": "small", "epochs": 30}, 1, False),
        ("mit-a", {"recipe": "finetune", "model": "small", "epochs": 30}, 1, False),
        ("mit-a", {"epochs": 10}, 1, False),
        ("mit-a", {"epochs": 30}, 1, True),
        ("mit-a", {"epochs": 30, "refresh_batch_norm": False}, 1, False),
    ],
)
def test_a_recipe_suits_a_method_to_the_length_of_its_run(plan, method, settings, alpha, refreshes):
    planned = plan("cifar10", method, **settings)
    assert (planned.method_options["alpha"], planned.recipe.refresh_batch_norm) == (
        alpha,
        refreshes,
    )
    assert ("--no-refresh-batch-norm" in planned.command()) == ("refresh_batch_norm" in settings)


def test_the_network_pads_by_four_and_standardises_raw_pixels(plan):
    planned = plan("cifar10", recipe="quick")
    network = new_network(planned)
    standardised = to_numpy(network.get_layer("standardise")(planned.dataset.train.images))
    np.testing.assert_allclose(standardised.mean(axis=(0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(standardised.std(axis=(0, 1, 2)), 1, atol=1e-3)
    assert network.get_layer("augment").padding == 4
    assert network.get_layer("stem").output.shape == (None, 16, 16, 32)


@pytest.mark.parametrize(("epochs", "padding"), [(1, 1), (10, 1), (30, 3), (100, 4)])
def test_tuned_shifts_less_in_a_short_run_and_trains_with_muon(plan, epochs, padding):
    planned = plan("cifar10", epochs=epochs)
    network = new_network(planned)
    assert network.get_layer("augment").padding == padding
    sides = {name: network.get_layer(name).output.shape[1:] for name in stage_ends(network)}
    assert sides == {"stem": (16, 16, 32), "stage1": (8, 8, 48), "stage2": (4, 4, 96)}
    assert type(planned.recipe.make_optimizer(10)) is ConvMuon
    assert type(RECIPES["quick"].make_optimizer(10)) is CoupledSGD


@pytest.mark.parametrize(("data", "flips"), [("cifar10", True), ("mnist", False)])
def test_strong_augmentation_comes_on_top_and_the_stem_is_whitened(plan, data, flips):
    planned = plan(data, recipe="thorough", augment="strong", epochs=12)
    network = new_network(planned)
    _, crop, distort, standardise, stem, *_ = network.layers
    assert (crop.padding, crop.flip, crop.reflect, distort.value_range) == (
        2,
        flips,
        True,
        (0, 255),
    )
    plus, minus = np.split(to_numpy(stem(standardise(planned.dataset.train.images))), 2, axis=-1)
    np.testing.assert_allclose((plus - minus).std(axis=(0, 1, 2)), 1, atol=0.01)


@pytest.mark.parametrize(
    ("rows", "settings", "method", "is_chosen"),
    [
        (15_000, {}, "mit-a", True),
        (15_001, {}, "lambda", True),
        (15_001, {"recipe": "thorough"}, "lambda", True),
        (15_001, {"model": "resnet18"}, "lambda", True),
        (15_001, {"method_options": {"margin": 0.0}}, "mit-a", False),
        (15_001, {"refresh_batch_norm": True}, "mit-a", False),
        (15_001, {"recipe": "quick"}, "mit-a", False),
        (15_001, {"recipe": "paper"}, "mit-a", False),
        (15_001, {"gpu": True, "precision": "float32"}, "mit-a", False),
    ],
)
def test_from_scratch_an_open_method_follows_the_amount_of_data(
    plan, rows, settings, method, is_chosen
):
    planned = plan("cifar10", None, rows=rows, **settings)
    assert (planned.config()["method"], planned.label) == (method, "cifar10-mit-a")
    assert f"--method {method} " in planned.command()
    assert "--method" not in planned.short_command()
    assert ("15,000 images" in planned.method_note) == is_chosen


def test_a_chosen_method_trains_as_if_it_were_named(plan):
    chosen, named = (plan("cifar10", method, rows=45_000) for method in (None, "lambda"))
    assert (chosen.recipe, chosen.command()) == (named.recipe, named.command())
    assert (chosen.method_options["alpha"], named.label) == (0.2, "cifar10-lambda")


@pytest.mark.parametrize(
    ("classes", "settings", "rate"),
    [
        (2, {}, 1),
        (10, {}, 1),
        (35, {}, 3.5),
        (1000, {}, 10),
        (35, {"model": "small"}, 1),
        (35, {"recipe": "tuned"}, 1),
    ],
)
def test_the_head_of_thorough_learns_faster_with_more_classes(plan, classes, settings, rate):
    planned = plan("beans", "lambda", classes=classes, **{"recipe": "thorough", **settings})
    assert planned.recipe.make_optimizer(10).dense_rate == rate


@pytest.mark.parametrize(
    ("method", "classes", "l2", "alpha"),
    [
        ("mit-a", 31, 3e-3, 1),
        ("mit-a", 32, 7.5e-4, 0.2),
        ("mixup", 100, 7.5e-4, 0.2),
        ("lambda", 100, 7.5e-4, 0.2),
        ("regmixup", 100, 7.5e-4, 10),
        ("erm", 100, 7.5e-4, None),
    ],
)
def test_thorough_decays_and_mixes_less_on_many_classes(plan, method, classes, l2, alpha):
    planned = plan("beans", method, classes=classes, recipe="thorough")
    assert (planned.recipe.l2, planned.method_options.get("alpha")) == (l2, alpha)


@pytest.mark.parametrize(
    ("rows", "settings", "factor"),
    [
        (100, {}, 24),
        (3_060, {}, 15),
        (5_120, {}, 6),
        (5_120, {"epochs": 29}, 1),
        (5_120, {"epochs": 60}, 3),
        (5_120, {"epochs": 600}, 1),
        (5_120, {"model": "small"}, 1),
        (15_000, {}, 1),
        (45_000, {}, 1),
    ],
)
def test_tuned_decays_more_on_few_images(plan, rows, settings, factor):
    optimizer = plan("beans", rows=rows, **settings).recipe.make_optimizer(rows)
    assert (optimizer.l2, optimizer.kernel_decay) == pytest.approx((factor * 2e-4, factor * 0.015))


def test_a_run_of_format_1_goes_on_with_the_method_and_the_rates_that_it_had(plan):
    earlier = StoredRun(store.config.read(FIXTURES / "format-1/stopped"), b"")
    planned = plan("beans", None, rows=15_001, classes=35, earlier=earlier, recipe="thorough")
    assert (planned.method, planned.recipe.muon) == ("mit-a", RECIPES["thorough"].muon)
    assert (planned.recipe.l2, planned.method_options["alpha"]) == (3e-3, 1)
    for epochs in (10, 30):
        planned = plan("beans", "lambda", earlier=earlier, recipe="tuned", epochs=epochs)
        assert (planned.recipe.l2, planned.method_options["alpha"]) == (2e-4, 1)


def test_thorough_gives_lambda_mixup_alone_a_smaller_alpha(plan):
    def alpha(method, recipe, **options):
        return plan("cifar10", method, recipe=recipe, method_options=options).method_options[
            "alpha"
        ]

    assert [alpha(method, "thorough") for method in ("lambda", "mixup", "mit-a")] == [0.2, 1, 1]
    assert (alpha("lambda", "thorough", alpha=2.0), alpha("lambda", "tuned")) == (2, 1)


def test_thorough_lets_gates_learn_and_penalises_a_doubled_head_as_a_plain_one(plan):
    plain, gated = (
        plan("cifar10", method, recipe="thorough").recipe.make_optimizer(10)
        for method in ("erm", "lambda")
    )
    assert gated.l2 * 2**2 == plain.l2
    assert (plain.gate_rate, gated.gate_rate) == (None, 0.1)


@pytest.mark.parametrize(("method", "moves"), [("lambda", True), ("one-mixup", False)])
def test_under_thorough_a_shift_before_a_norm_moves_only_where_lambda_varies(plan, method, moves):
    planned = plan("cifar10", method, recipe="thorough", precision="float32")
    model, rows = compiled_model(planned), planned.dataset.train
    model.run_eagerly = True
    model.train_on_batch(rows.images, rows.labels)
    shift = next(weight for weight in model.weights if weight.name == "shift_weight")
    assert (np.abs(to_numpy(shift)).max() > 1e-4) == moves


@pytest.mark.parametrize(
    ("settings", "scale", "is_named"),
    [
        ({}, 0.6, True),
        ({}, 1, False),
        ({}, 2, False),
        ({"method_options": {"alpha": 0.2}}, 0.6, False),
        ({"method_options": {}}, 0.6, False),
        ({"method": "mixup"}, 0.6, False),
        ({"epochs": 30}, 0.6, True),
        ({"recipe": "transfer", "model": "dino"}, 0.6, False),
    ],
)
def test_an_under_confident_lambda_run_is_told_its_remedy_where_it_is_one(
    plan, monkeypatch, tmp_path, settings, scale, is_named
):
    monkeypatch.chdir(tmp_path)
    write_transformer("dino")
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    usual = {"method": "lambda", "epochs": 29, "method_options": {"alpha": 1}}
    command = plan("cifar10", **usual | settings).command()
    evaluation = evaluate_predictions(labels, scale * logits, from_logits=True)
    findings = evaluation.with_commands(after_fit(command, Path("run"))).metrics["verdict"][
        "findings"
    ]
    flags = [re.findall(r"--alpha \S+", each["next_step"]) for each in findings]
    assert flags == [["--alpha 0.2"]] * is_named


def test_tuned_takes_more_epochs_on_few_rows(plan):
    assert [RECIPES["tuned"].epochs_for(rows) for rows in (10**6, 45_000, 22_500, 100)] == [
        10,
        10,
        20,
        30,
    ]
    asked = [{}, {"epochs": 4}, {"recipe": "quick"}]
    assert [plan("beans", **settings).recipe.epochs for settings in asked] == [30, 4, 20]


@pytest.mark.parametrize(
    ("recipe", "rate_by_epoch"),
    [
        ("lambda-paper", {0: 0.1, 99.9: 0.1, 100: 0.01, 149.9: 0.01, 150: 0.001}),
        ("mit-paper", {149.9: 0.1, 150: 0.01, 249.9: 0.01, 250: 0.001}),
        ("quick", {0: 0.008, 5: 0.2, 12.5: 0.1, 20: 0}),
        ("tuned", {0: 0.06, 0.4: 0.3, 0.5: 0.3, 8.1: 0.06, 10: 0}),
    ],
)
def test_schedules(recipe, rate_by_epoch):
    optimizer = RECIPES[recipe].make_optimizer(rows=1280)
    for epoch, rate in rate_by_epoch.items():
        optimizer.iterations.assign(round(10 * epoch))
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=1e-7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "mixdown"}, "Unknown method 'mixdown'. Choose from: erm"),
        ({"learning_rate": float("nan")}, "learning rate must be positive"),
        ({"seed": -1}, "seed must be"),
        ({"method_options": {"margin": 0.1}}, "erm has no margin.*mit-l, mit-a"),
    ],
)
def test_bad_settings_are_refused(plan, settings, message):
    with pytest.raises(InputError, match=message):
        plan("digits", **settings)
