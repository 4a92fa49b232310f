import keras
import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.data import ImageDataset, Split
from keras_mixcal.experiments import RECIPES, RunSettings, machine, plan_run, run_plan
from keras_mixcal.training import CoupledSGD
from support import to_numpy


@pytest.fixture
def plan(monkeypatch):
    """Plans a run on made-up images that bear the given name."""

    def plan_for(data, method="erm", gpu=False, **settings):
        images = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), "uint8")
        split = Split(images, np.arange(10) % 2)
        dataset = ImageDataset(data, ("a", "b"), split, split, split)
        monkeypatch.setattr(run_plan, "load_dataset", lambda *_, **__: dataset)
        monkeypatch.setattr(machine, "has_gpu", lambda: gpu)
        return plan_run(RunSettings(data, method, **settings))

    return plan_for


@pytest.mark.parametrize(
    ("data", "method", "gpu", "recipe", "other"),
    [
        ("cifar10", "lambda", True, "lambda-paper", "quick"),
        ("cifar100", "mit-a", True, "mit-paper", "quick"),
        ("svhn_cropped", "mixup", True, "mit-paper", "quick"),
        ("cifar10", "lambda", False, "quick", "paper"),
        ("beans", "lambda", True, "quick", "paper"),
    ],
)
def test_the_default_recipe_follows_the_data_and_the_device(plan, data, method, gpu, recipe, other):
    planned = plan(data, method, gpu)
    assert planned.recipe_name == recipe
    assert f"--recipe {other}" in planned.recipe_note


def test_the_mit_recipe_takes_the_papers_pairing_unless_told_otherwise(plan):
    assert plan("cifar10", "mit-a", recipe="paper").method_options["pairing"] == "permutation"
    told = plan("cifar10", "mit-a", recipe="paper", method_options={"pairing": "halves"})
    assert told.method_options["pairing"] == "halves"
    assert plan("cifar10", "mixup", recipe="paper").method_options == {"alpha": 1.0}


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


def test_the_network_pads_by_four_and_standardises_raw_pixels(plan):
    planned = plan("cifar10")
    network = planned.recipe.make_network(planned.dataset)
    standardised = to_numpy(network.get_layer("standardise")(planned.dataset.train.images))
    np.testing.assert_allclose(standardised.mean(axis=(0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(standardised.std(axis=(0, 1, 2)), 1, atol=1e-3)
    assert network.get_layer("augment").padding == 4
    assert network.get_layer("stem").output.shape == (None, 16, 16, 32)


@pytest.mark.parametrize(
    ("recipe", "rate_by_epoch"),
    [
        ("lambda-paper", {0: 0.1, 99.9: 0.1, 100: 0.01, 149.9: 0.01, 150: 0.001}),
        ("mit-paper", {149.9: 0.1, 150: 0.01, 249.9: 0.01, 250: 0.001}),
        ("quick", {0: 0.008, 5: 0.2, 12.5: 0.1, 20: 0}),
    ],
)
def test_schedules(recipe, rate_by_epoch):
    optimizer = RECIPES[recipe].make_optimizer(rows=1280)
    for epoch, rate in rate_by_epoch.items():
        optimizer.iterations.assign(round(10 * epoch))
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=1e-7)


@pytest.mark.parametrize("nesterov", [False, True])
def test_coupled_sgd_follows_its_definition(nesterov):
    expected, velocity = np.array([1.0, -2.0]), 0
    weight = keras.Variable(expected, dtype="float32")
    optimizer = CoupledSGD.from_config(CoupledSGD(0.1, 0.9, nesterov, l2=0.3).get_config())
    for rate, gradient in [(0.1, [1.0, 2.0]), (0.5, [-1.0, 0.5]), (0.01, [0.0, 0.0])]:
        optimizer.learning_rate = rate
        optimizer.apply([keras.ops.array(gradient)], [weight])
        decayed = gradient + 0.3 * expected
        velocity = 0.9 * velocity + decayed
        expected = expected - rate * (decayed + 0.9 * velocity if nesterov else velocity)
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)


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
