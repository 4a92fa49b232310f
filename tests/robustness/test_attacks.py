"""The attacks, held to linear models whose worst case has a closed form."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError, robustness
from keras_mixcal.robustness import APGD, FGSM, PGD, Attacker, Square, Strong
from support import (
    blobs,
    lambda_model,
    linear_model,
    nested_convnet,
    stripes,
    subclassed,
    values_of,
)

rng = np.random.default_rng(0)
W, X = rng.normal(size=(6, 2)), rng.random((200, 6)).astype("float32")
BIAS = -X.mean(axis=0) @ W
Y = (X @ W + BIAS + rng.normal(0, 0.2, (200, 2))).argmax(axis=1)
TO_OTHER = (W[:, 1 - Y] - W[:, Y]).T  # raises each row's wrong logit over its right one
MARGIN = (X * TO_OTHER).sum(axis=1) + BIAS[1 - Y] - BIAS[Y]


@pytest.fixture(scope="module")
def attacker():
    return Attacker(linear_model(W, BIAS), batch_size=200)


@pytest.mark.parametrize(
    "attack",
    [
        FGSM(0.1, (0, 1)),
        PGD(0.1, (0, 1)),
        APGD(0.1, (0, 1), steps=10),
        Square(0.1, (0, 1), queries=200),
        PGD(0.2, None, norm="l2", steps=30, step_size=0.1),
        APGD(0.2, None, norm="l2", loss="margin", steps=30),
    ],
    ids=lambda attack: f"{attack.title}-{attack.norm}",
)
def test_an_attack_reaches_a_linear_models_worst_case_and_stays_in_its_ball(attacker, attack):
    if attack.norm == "linf":
        gain = ((np.clip(X + attack.eps * np.sign(TO_OTHER), 0, 1) - X) * TO_OTHER).sum(axis=1)
    else:
        gain = attack.eps * np.linalg.norm(TO_OTHER, axis=1)
    outcome = attacker.run(attack, X, Y)
    assert 0.2 < outcome.accuracy < outcome.correct.mean() - 0.1
    np.testing.assert_array_equal(outcome.survived, MARGIN + gain < 0)
    found = outcome.adversarial
    np.testing.assert_array_equal((found @ W + BIAS).argmax(axis=1) == Y, outcome.survived)
    lengths = np.linalg.norm(found - X, np.inf if attack.norm == "linf" else 2, axis=1)
    assert lengths.max() <= attack.eps + 1e-6
    assert attack.value_range is None or 0 <= found.min() <= found.max() <= 1


def test_pgd_takes_the_steps_of_its_definition():
    kernel = np.random.default_rng(1).normal(size=(6, 4))
    y, point = (X @ kernel).argmax(axis=1), X
    for _ in range(3):
        gradient = (special.softmax(point @ kernel, axis=1) - np.eye(4)[y]) @ kernel.T
        point = np.clip(np.clip(point + 0.02 * np.sign(gradient), X - 0.05, X + 0.05), 0, 1)
    model = linear_model(kernel, activation="softmax")
    found = robustness.pgd(
        model, X, np.eye(4)[y], 0.05, 0.02, 3, value_range=(0, 1), random_start=False
    )
    np.testing.assert_allclose(found, point, atol=1e-6)


def test_apgd_halves_its_step_until_it_hits_a_narrow_spot_inside_the_ball():
    x = keras.Input((2,))
    distance = keras.ops.sum(keras.ops.square(x - np.float32([0.537, 0.481])), 1, keepdims=True)
    model = keras.Model(x, layers.Rescaling(-100.0, 0.003)(distance))  # class 1 within 0.0055
    attacker, rows = Attacker(model, from_logits=True), np.float32([[0.5, 0.5], [0.55, 0.45]])
    assert attacker.run(PGD(0.1, None, steps=100, step_size=0.2), rows, [0, 0]).accuracy == 1
    assert attacker.run(APGD(0.1, None), rows, [0, 0]).accuracy == 0


def test_apgd_checks_its_progress_at_the_papers_steps():
    windows = APGD(0.1, None).plan((2,), np.random.default_rng(0))["since_last_check"]
    assert windows[windows > 0].tolist() == [22, 19, 16, 13, 10, 7, 6, 6]
    assert np.flatnonzero(windows)[[0, -1]].tolist() == [22, 99]


def test_restarts_only_ever_break_more_rows(attacker):
    once, often = (
        attacker.run(PGD(0.1, (0, 1), steps=1, step_size=0.01, restarts=n), X, Y) for n in (1, 8)
    )
    assert (often.survived <= once.survived).all()
    assert often.accuracy < once.accuracy
    np.testing.assert_array_equal(
        (often.adversarial @ W + BIAS).argmax(axis=1) == Y, often.survived
    )


def test_a_rows_result_depends_on_the_seed_and_not_on_its_batch(attacker):
    attack = Square(0.1, (0, 1), queries=60)
    whole = attacker.run(attack, X, Y).adversarial
    part = Attacker(linear_model(W, BIAS), batch_size=3).run(attack, X[30::-1], Y[30::-1])
    np.testing.assert_array_equal(part.adversarial, whole[30::-1])
    assert (attacker.run(Square(0.1, (0, 1), queries=60, seed=1), X, Y).adversarial != whole).any()


def test_squares_start_as_stripes_and_shrink_by_the_papers_schedule():
    plan = Square(1, None, queries=10_000).plan((32, 32, 3), np.random.default_rng(0))
    sides = plan["ends"] - plan["corners"]
    assert plan["offset"].shape == (1, 32, 3)
    assert [sides[i].tolist() for i in (0, 11, 9000)] == [[29, 29, 3], [20, 20, 3], [1, 1, 3]]
    assert (plan["corners"].min(), plan["ends"].max()) == (0, 32)


@pytest.mark.parametrize(
    ("x", "value_range"),
    [(X, (0, 1)), ((255 * X).astype("uint8"), (0, 255)), ((X - 0.5) / 0.29, None)],
)
def test_eps_zero_changes_nothing(x, value_range):
    model = linear_model(W, BIAS)
    for attack in (robustness.fgsm, robustness.pgd, robustness.strong):
        np.testing.assert_array_equal(attack(model, x, Y, eps=0, value_range=value_range), x)
    accuracy = Attacker(model).run(PGD(0, value_range), x, Y).accuracy
    assert accuracy == np.mean((x @ W + BIAS).argmax(axis=1) == Y)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_random_start_at_the_edges_stays_finite_and_inside(norm):
    x, model = np.float32([[0, 0.5, 1]]), linear_model(np.zeros((3, 2)), [1, 0])
    with pytest.warns(mixcal.MaskedGradientWarning, match="gradient was zero"):
        found = robustness.pgd(model, x, [0], 0.1, value_range=(0, 1), norm=norm)
    assert 0 < np.abs(found - x).max() <= 0.1 + 1e-7
    assert 0 <= found.min() <= found.max() <= 1


def test_a_temperature_is_divided_out_and_another_calibrator_is_attacked():
    def ending_in(calibrator):
        nested = mixcal.CalibratedClassifier(linear_model(W, BIAS), calibrator)
        return Attacker(keras.Sequential([keras.Input((6,)), nested])).logits(X)

    logits = X @ W + BIAS
    np.testing.assert_allclose(ending_in(mixcal.layers.TemperatureScaling(1e-4)), logits, atol=1e-5)
    scaled = ending_in(mixcal.layers.VectorScaling([500, 1], [0, 3]))
    np.testing.assert_allclose(scaled, logits * [500, 1] + [0, 3], atol=1e-3)
    isotonic = mixcal.layers.IsotonicCalibration([[0]] * 2, [[0.2], [0.8]])
    np.testing.assert_allclose(ending_in(isotonic), np.log([[0.2, 0.8]] * 200), atol=1e-5)


def with_two_inputs():
    pixels, word = keras.Input((4,), name="pixels"), keras.Input((1,), dtype="int32", name="word")
    features = layers.Concatenate()([pixels, layers.Flatten()(layers.Embedding(3, 2)(word))])
    return keras.Model({"pixels": pixels, "word": word}, layers.Dense(3)(features))


def of_uint8():
    return keras.Sequential(
        [keras.Input((4,), dtype="uint8"), layers.Rescaling(0.1), layers.Dense(3)]
    )


BLOBS = blobs()[0]
MODELS = {
    "λ-mixup, nested, batch norm": (lambda: lambda_model(nested_convnet()), stripes()[0], {}),
    "one sigmoid": (lambda: linear_model([[1], [-2], [1], [0]], None, "sigmoid"), BLOBS, {}),
    "subclassed": (
        lambda: mixcal.MixupTraining(subclassed("softmax"), from_logits=False),
        BLOBS,
        {},
    ),
    "uint8": (of_uint8, np.abs(3 * BLOBS).astype("uint8") + 1, {}),
    "two inputs": (
        with_two_inputs,
        {"pixels": BLOBS, "word": np.ones((48, 1), "int32")},
        {"attacked_input": "pixels"},
    ),
}


@pytest.mark.parametrize(("make", "x", "options"), MODELS.values(), ids=MODELS)
def test_any_classifier_is_fooled_and_left_as_it_was(make, x, options):
    def classes(inputs):
        outputs = model.predict_on_batch(inputs)
        return outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0.5).astype(int)

    model = make()
    y, before = classes(x), values_of(model.variables)
    found = robustness.fgsm(model, x, y, 1.0, value_range=None, batch_size=48, **options)
    assert np.mean(classes(found) == y) < 0.7
    assert values_of(model.variables) == before


def test_mixed_precision_is_attacked_in_float32(use_policy):
    use_policy("mixed_bfloat16")
    found = robustness.fgsm(linear_model(W, BIAS), X, Y, 1e-4, value_range=None)
    rows = MARGIN < -0.1  # an earlier mistake would be kept
    np.testing.assert_allclose((found - X)[rows], 1e-4 * np.sign(TO_OTHER)[rows], atol=1e-7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PGD(8, (0, 1)), "8 of 255 levels is 0.03137"),
        (lambda: PGD(3, (0, 1), norm="l2"), "more than the whole value range"),
        (lambda: PGD(-1, None), "not negative"),
        (lambda: PGD(float("nan"), None), "not negative"),
        (lambda: PGD(0.1, (1, 0)), "lowest and the highest"),
        (lambda: PGD(0.1, 255), "lowest and the highest"),
        (lambda: PGD(0.1, (0, 0.5)), "outside the value range 0 to 0.5"),
        (lambda: PGD(0.1, None, steps=0), "`steps`"),
        (lambda: PGD(0.1, None, step_size=0), "attack nothing"),
        (lambda: PGD(0.1, None, norm="l1"), "`norm`"),
        (lambda: FGSM(0.1, None, restarts=2), "every restart is the same"),
        (lambda: Strong(0.1, None, norm="l2"), "use APGD or PGD"),
        (lambda: "pgd", "must be such as"),
    ],
)
def test_bad_settings_are_refused(attacker, make, message):
    with pytest.raises(InputError, match=message):
        attacker.run(make(), X, Y)


def test_bad_data_and_a_missing_range_are_refused(attacker):
    with pytest.raises(TypeError, match="value_range"):
        robustness.pgd(linear_model(W), X, Y, eps=0.1)
    with pytest.raises(InputError, match="label 2 in row"):
        attacker.run(PGD(0.1, None), X, Y + 1)
    with pytest.raises(InputError, match="NaN or infinity in row 0"):
        attacker.run(PGD(0.1, None), X * np.nan, Y)
    with pytest.raises(InputError, match=r"one of \['pixels', 'word'\]"):
        robustness.pgd(with_two_inputs(), MODELS["two inputs"][1], [0] * 48, 1, value_range=None)
    with pytest.raises(InputError, match="do not sum to 1"):
        robustness.pgd(subclassed(), *blobs(), 0.1, value_range=None, from_logits=False)
