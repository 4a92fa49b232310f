"""A model whose classes are in another order than the data's gets no figure."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal.calibration.class_order import better_order
from support import drawn_logits, logits_passer, run_cli

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")


@pytest.mark.parametrize(
    "order",
    [[1, 0], [1, 2, 0], [0, 1, 2, 3, 4, 5, 6, 7, 9, 8], np.random.default_rng(0).permutation(100)],
    ids=len,
)
def test_another_order_is_found(order):
    y, logits = drawn_logits(100 * len(order), len(order))
    assert better_order(y, logits) is None
    np.testing.assert_array_equal(better_order(np.array(order)[y], logits), order)


def test_a_rare_class_that_is_never_predicted_is_still_found_inverted():
    rng = np.random.default_rng(0)
    y = (np.arange(1000) < 20).astype(int)
    logits = np.stack([np.zeros(1000), rng.normal(2 * y - 8)], axis=1)
    assert better_order(y, logits) is None
    assert better_order(1 - y, logits).tolist() == [1, 0]


@pytest.mark.parametrize("classes", [2, 3, 10, 100])
def test_no_alarm_for_models_that_guess_or_always_give_one_class(classes):
    rng, alarms = np.random.default_rng(classes), 0
    for rows in (5, 20, 100, 1000) * 25:
        y = rng.choice(classes, rows, p=rng.dirichlet(np.ones(classes)))
        logits = rng.normal(size=(rows, classes)) + rng.choice([0, 5]) * rng.normal(size=classes)
        alarms += better_order(y, logits) is not None
    assert alarms == 0


def perfect_model(folders, per_class):
    """Each class is one bright pixel, and the outputs are in the order that Keras gives folders."""
    for index, name in enumerate(sorted(folders)):
        Path("d", name).mkdir(parents=True)
        for number in range(per_class):
            pixels = 200 * np.eye(16, dtype="uint8")[index].reshape(4, 4) + number
            Image.fromarray(pixels).save(f"d/{name}/{number}.png")
    head = keras.layers.Dense(len(folders))
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Flatten(), head])
    head.set_weights([np.eye(16, len(folders)) / 40, np.zeros(len(folders))])
    model.save("theirs.keras")
    return model


def accuracy(*arguments):
    return json.loads(run_cli("evaluate", *arguments, "--data", "d", "--json").stdout)["test"][
        "accuracy"
    ]


@pytest.mark.parametrize(
    ("folders", "ours"),
    [([*map(str, range(11))], "0,1,2,3,4,5,6,7,8,9,10"), (["ant", "Bee", "cow"], "ant,Bee,cow")],
)
def test_folders_in_the_order_of_keras(folders, ours):
    model, theirs = perfect_model(folders, per_class=1), ",".join(sorted(folders))
    refused = run_cli("evaluate", "theirs.keras", "--data", "d")
    assert (refused.exit_code, refused.stdout, Path("runs").exists()) == (2, "", False)
    assert all(words in refused.stderr for words in (ours, theirs, "100.0%", "--class-order"))
    assert accuracy("theirs.keras", "--class-order", theirs) == 1

    said = run_cli("predict", "theirs.keras", "d", "--class-order", theirs, "--json").stdout
    assert all(
        Path(row["path"]).parent.name == row["class"] for row in json.loads(said)["predictions"]
    )
    x, y = np.zeros((4, 4, 4, 1)), [0, 1, 0, 1]
    mixcal.calibrate(model, x + np.eye(4)[..., None], y, class_names=sorted(folders)).save(
        "named.keras"
    )
    assert accuracy("named.keras") == 1


def test_the_users_word_is_taken_and_checked_for_its_length():
    y, x = drawn_logits(300, 3)
    logits_passer(3).save("three.keras")
    np.savez("d.npz", x_test=x, y_test=(y + 1) % 3)
    command = ["evaluate", "three.keras", "--data", "d.npz", "--json"]
    assert "taken as 1,2,0" in run_cli(*command).stderr
    assert "needs 3 different names" in run_cli(*command, "--class-order", "1,2").stderr
    for order, shift in (("1,2,0", 0), ("0,1,2", 1)):
        found = json.loads(run_cli(*command, "--class-order", order).stdout)["test"]["accuracy"]
        assert found == np.mean(x.argmax(axis=1) == (y + shift) % 3)


def test_a_model_whose_names_are_numbers_has_no_class_of_another_number():
    model = perfect_model(["0", "1", "7"], per_class=1)
    x = np.eye(4)[None, ..., None].repeat(4, axis=0)
    mixcal.calibrate(model, x, [0, 1, 0, 1], class_names="012").save("named.keras")
    assert "has no class '7'" in run_cli("evaluate", "named.keras", "--data", "d").stderr
