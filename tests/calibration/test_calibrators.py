"""The calibrators' mathematics. `test_calibrator_layers` puts them into models."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from keras_mixcal import CalibrationWarning, InputError, calibration
from keras_mixcal.calibration import CALIBRATORS, cross_fit, fit_calibrator
from keras_mixcal.calibration.calibrators import temperature
from keras_mixcal.calibration.folds import deal_folds
from support import drawn_logits, weighted_model

each_method = pytest.mark.parametrize("method", CALIBRATORS)


@pytest.mark.parametrize("method", ["temperature-bias", "vector", "sigmoid"])
def test_on_two_classes_a_scale_and_bias_are_logistic_regression(method):
    y, logits = drawn_logits(1000, 2)
    odds = logits[:, 1:] - logits[:, :1] + 3
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(odds, y).predict_proba(odds)
    calibrator = fit_calibrator(y, odds, method, penalty=0)
    np.testing.assert_allclose(calibrator(odds), expected, atol=2e-4)


@pytest.mark.parametrize(("method", "scales"), [("temperature-bias", 1), ("vector", 4)])
def test_scales_and_biases_equal_a_general_minimiser(method, scales):
    y, logits = drawn_logits(1500, 4)
    logits = logits * [1, 2, 0.5, 1] + [0, -2, 1, 3]

    def log_probs(parameters):
        return special.log_softmax(logits * parameters[:scales] + parameters[scales:], axis=1)

    best = optimize.minimize(lambda p: -log_probs(p)[range(1500), y].sum(), np.zeros(scales + 4))
    calibrator = fit_calibrator(y, logits, method, penalty=0)
    np.testing.assert_allclose(calibrator(logits), np.exp(log_probs(best.x)), atol=5e-4)


def test_beta_calibration_is_logistic_regression_on_both_logarithms():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.01, 0.99, 2000)
    terms = np.column_stack([np.log(p), -np.log1p(-p)])
    y = rng.random(2000) < special.expit(terms @ [2, 0.5] + 1)
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(terms, y).predict_proba(terms)
    calibrator = fit_calibrator(y, special.logit(p), "beta", penalty=0)
    np.testing.assert_allclose(calibrator(special.logit(p)), expected, atol=2e-4)


def test_structured_scaling_minimises_its_definition():
    y, logits = drawn_logits(400, 3)
    logits = logits @ [[1, 0.5, 0], [0, 1, 0], [0.3, 0, 2]] + [0, 1, 0]
    x = np.log(
        (400 * calibration.softmax(logits, calibration.fit_temperature(y, logits)) + 1 / 3) / 401
    )

    def log_probs(p):
        return special.log_softmax(x @ (np.eye(3) + p[:9].reshape(3, 3)).T + p[9:], axis=1)

    def loss(p):
        diagonal, off = p[:9:4], np.delete(p[:9], [0, 4, 8])
        penalty = 3 * (p[9:] @ p[9:] + diagonal @ diagonal) + 6 * off @ off
        return -log_probs(p)[range(400), y].mean() + penalty / 400

    expected = np.exp(log_probs(optimize.minimize(loss, np.zeros(12), tol=1e-9).x))
    np.testing.assert_allclose(fit_calibrator(y, logits, "structured")(logits), expected, atol=2e-4)


@pytest.mark.filterwarnings("ignore:A temperature leaves")
@pytest.mark.parametrize(
    ("method", "objective"), [*((m, "nll") for m in CALIBRATORS), ("temperature", "ece")]
)
def test_a_weight_counts_as_so_many_rows_and_labels_may_be_names(method, objective):
    (y, logits), names = drawn_logits(300, 3), np.array(["cow", "ant", "bee"])
    weights = np.arange(300) % 3 + 2 * (y == 0)
    copies = np.repeat(np.arange(300), weights)
    expected = fit_calibrator(y[copies], logits[copies], method, objective=objective)
    options = {"objective": objective, "sample_weight": weights, "class_names": names}
    found = fit_calibrator(names[y].astype(object), logits, method, **options)
    np.testing.assert_allclose(found(logits), expected(logits), atol=1e-3)


def test_names_are_sorted_unless_given_and_must_fit_the_classes():
    (y, logits), names = drawn_logits(100, 3), np.array(["ant", "bee", "cow"])
    assert fit_calibrator(names[y], logits) == fit_calibrator(y, logits)
    with pytest.raises(InputError, match="2 different labels"):
        fit_calibrator(names[y % 2], logits)
    with pytest.raises(InputError, match="'cow', which `class_names` lacks"):
        fit_calibrator(names[y], logits, class_names=["ant", "bee", "dog"])


@pytest.mark.parametrize(("overconfidence", "true"), [(1, 1.0), (2, 2.0)])
def test_auto_seldom_takes_more_than_the_truth_needs(overconfidence, true):
    fitted = [
        fit_calibrator(*drawn_logits(300, 3, seed, overconfidence), "auto") for seed in range(10)
    ]
    assert sum(each.method == "temperature" for each in fitted) >= 9
    assert np.median([each.temperature or 0 for each in fitted]) == pytest.approx(true, rel=0.1)
    assert sum("left as they are" in each.notice for each in fitted) in (
        (9, 10) if true == 1 else (0,)
    )


def test_a_temperature_warns_of_a_class_that_it_cannot_mend_and_none_adds_its_bias():
    y, odds = weighted_model(2000)
    with pytest.warns(CalibrationWarning, match="'temperature-bias'") as given:
        assert fit_calibrator(y, odds).method == "temperature"
    assert given[0].filename == __file__
    assert fit_calibrator(y, odds, None)(odds)[:, 1].mean() == pytest.approx(y.mean(), abs=0.002)
    assert fit_calibrator(*drawn_logits(2000, 3), None) == fit_calibrator(*drawn_logits(2000, 3))


def test_with_no_calibrator_named_one_that_harms_its_own_folds_is_dropped():
    y, odds = np.arange(20) > 0, np.full(20, 3.0)  # the one mistake is missing from one fit in five
    odds[0] = 0.1
    fitted = fit_calibrator(np.append(y, False), np.append(odds, 3.0), None)
    assert (fitted.temperature, "raised the NLL" in fitted.notice) == (1, True)


def test_many_logits_get_the_ece_temperature_of_the_exact_search(monkeypatch):
    y, logits = drawn_logits(4000, 20)
    exact = calibration.fit_temperature(y, logits, "ece")
    monkeypatch.setattr(temperature, "_MANY_LOGITS", 40_000)
    errors = [
        calibration.ece(y, logits / t, from_logits=True)
        for t in (exact, calibration.fit_temperature(y, logits, "ece"))
    ]
    assert errors[1] == pytest.approx(errors[0], abs=1e-3)


def test_the_penalty_keeps_many_classes_of_few_rows_near_the_temperature():
    (y, logits), (y_new, new) = drawn_logits(150, 40, 0), drawn_logits(3000, 40, 1)
    held, free = (fit_calibrator(y, logits, "vector", penalty=p)(new) for p in (1, 0))
    plain = calibration.nll(y_new, fit_calibrator(y, logits)(new))
    assert calibration.nll(y_new, held) < 1.15 * plain < calibration.nll(y_new, free)


@pytest.mark.parametrize("method", CALIBRATORS[1:])
def test_a_class_without_rows_is_named_and_not_ruled_out(method):
    y, logits = drawn_logits(100, 3)
    with pytest.warns(CalibrationWarning, match="class 1, have no held-out row"):
        calibrator = fit_calibrator(y[y != 1], logits[y != 1], method)
    assert calibrator([[0.0, 9.0, 0.0]])[0, 1] > 0.05


def test_isotonic_regression_pools_the_rows_that_break_the_order():
    odds = [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0]
    probs = fit_calibrator([0, 1, 0, 0, 1, 1], odds, "isotonic")(odds)[:, 1]
    floor = 1 / 12
    edge = floor / (1 + floor)
    np.testing.assert_allclose(probs, [edge, 1 / 3, 1 / 3, 1 / 3, 1 - edge, 1 - edge])


def test_isotonic_regression_is_one_class_against_the_rest():
    y, logits = drawn_logits(2000, 4)
    columns = enumerate(special.softmax(logits, axis=1).T)
    curves = np.stack([IsotonicRegression().fit_transform(p, y == k) for k, p in columns], axis=1)
    probs = fit_calibrator(y, logits, "isotonic")(logits)
    np.testing.assert_allclose(probs, curves / curves.sum(axis=1, keepdims=True), atol=1e-3)
    assert probs.min() > 0


def test_a_bias_undoes_class_weights_and_a_temperature_cannot():
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.1).astype(int)
    balanced = 2 * (rng.normal(size=20_000) + 2 * y) - 2  # the log-odds if both were as common
    ideal = calibration.nll(y, balanced + np.log(1 / 9), from_logits=True)
    biased = fit_calibrator(y, balanced, "temperature-bias")
    assert np.diff(biased.parameters["bias"]) == pytest.approx(np.log(1 / 9), abs=0.1)
    assert calibration.nll(y, biased(balanced)) == pytest.approx(ideal, abs=1e-3)
    assert calibration.nll(y, fit_calibrator(y, balanced)(balanced)) > 1.5 * ideal


@pytest.mark.parametrize(
    ("method", "distort"),
    [
        ("temperature", lambda z: z),
        ("temperature-bias", lambda z: z + np.array([4, 0, 0])),
        ("vector", lambda z: z * [4, 1, 0.5]),
        ("isotonic", lambda z: (z[:, 1] - z[:, 0]) ** 5),
    ],
)
def test_auto_takes_the_simplest_method_that_mends_the_fault(method, distort):
    y, logits = drawn_logits(2000, 2 if method == "isotonic" else 3)
    chosen = fit_calibrator(y, distort(logits), "auto")
    assert (chosen.method, tuple(chosen.cross_validated_nll)) == (method, CALIBRATORS)
    assert chosen.parameters == fit_calibrator(y, distort(logits), method).parameters


@each_method
def test_cross_fitting_scores_a_fold_by_the_other_folds_alone(method):
    rng = np.random.default_rng(0)
    y, logits = rng.integers(3, size=60), rng.normal(size=(60, 3))
    masks = deal_folds(y)
    assert (np.sum(masks, axis=0) == 1).all()
    held_out = masks[0]
    moved = np.where(held_out[:, None], -logits, logits)
    moved[held_out.argmax()] = logits[held_out.argmax()]
    first, second = (cross_fit(y, z, method)[held_out.argmax()] for z in (logits, moved))
    np.testing.assert_array_equal(first, second)


@each_method
def test_an_offset_of_all_logits_and_a_masked_class_change_nothing(method):
    y, logits = drawn_logits(500, 3)
    expected = fit_calibrator(y, logits, method)(logits)
    np.testing.assert_allclose(
        fit_calibrator(y, logits + 500, method)(logits + 500), expected, atol=1e-4
    )
    depth = 14 if method == "structured" else 10  # it tells probabilities apart down to 1 / rows
    unlikely = (logits[:, 0] < logits.max(axis=1) - depth) & (y != 0)
    logits[unlikely, 0] = -1e9
    np.testing.assert_allclose(fit_calibrator(y, logits, method)(logits), expected, atol=0.03)


@pytest.mark.parametrize("method", [*CALIBRATORS, "auto"])
def test_rows_without_a_mistake_calibrate_nothing(method):
    with pytest.warns(CalibrationWarning, match="classified correctly"):
        assert fit_calibrator([0, 1] * 5, [-1.0, 1.0] * 5, method).temperature == 1


@pytest.mark.parametrize("fit", [fit_calibrator, cross_fit])
@pytest.mark.parametrize(("method", "columns"), [("temperature", 1), ("vector", slice(None))])
def test_probabilities_in_place_of_logits_give_one_warning(fit, method, columns):
    y, logits = drawn_logits(100, 2)
    with pytest.warns(CalibrationWarning, match="If they are probabilities") as given:
        fit(y, special.softmax(logits, axis=1)[:, columns], method)
    assert given[0].filename == __file__
    assert len(given) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "platt"}, "temperature, temperature-bias, vector, sigmoid, .*, auto"),
        ({"method": "vector", "objective": "ece"}, "Only a plain temperature"),
        ({"penalty": -1}, "penalty=-1"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit_calibrator(*drawn_logits(20, 3), **options)
