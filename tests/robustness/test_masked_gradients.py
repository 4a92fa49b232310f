"""`evaluate_attacks` on models that only seem robust, and on one that is."""

import warnings

import keras
import numpy as np
import pytest
from keras import ops
from scipy import stats

from keras_mixcal import MaskedGradientWarning, robustness
from keras_mixcal.progress import progress_reported_to
from keras_mixcal.robustness.attacks.evaluation import strong_wins
from support import Batches, linear_model

X, Y = np.linspace(0.51, 0.7, 20, dtype="float32")[:, None], np.zeros(20, int)


def behind(change):
    """Class 0 where change(x) is above a half."""
    x = keras.Input((1,))
    return keras.Model(x, linear_model([[4, 0]], [-2, 0])(change(x)))


def evaluate(model, **options):
    return robustness.evaluate_attacks(model, X, Y, value_range=(0, 1), queries=20, **options)


def test_the_strong_attack_breaks_a_saturated_model_that_pgd_leaves_standing():
    model = linear_model([[1000, 0]], [-480, 0])
    with pytest.warns(MaskedGradientWarning) as given:
        found = robustness.evaluate_attacks(
            model,
            [[0.5]],
            [0],
            eps=8 / 255,
            value_range=(0, 1),
            attack="strong",
            random_start=False,
        )
    (figures,) = found.metrics["by_eps"]
    assert (figures["pgd"]["accuracy"], figures["strong"]["accuracy"]) == (1, 0)
    assert "gradient was zero" in found.warnings[0]
    assert "leaves 0.0% right, where PGD leaves 100.0%" in found.warnings[1]
    assert [str(w.message) for w in given if w.category is MaskedGradientWarning] == found.warnings


def test_square_shows_up_a_gradient_that_points_the_wrong_way():
    model = behind(lambda x: ops.stop_gradient(2 * x) - x)
    with pytest.warns(MaskedGradientWarning, match="gradients mislead"):
        found = evaluate(model, eps=0.105, random_start=False)
    check = found.metrics["by_eps"][0]["square_check"]
    assert (check["left_by_gradients"], check["left_by_square"]) == (20, 10)
    assert len(found.warnings) == 1


def test_a_gradient_that_is_not_finite_is_named_and_spoils_no_input():
    model = behind(lambda x: x + ops.sqrt(x - x))
    with pytest.warns(MaskedGradientWarning, match="NaN or infinite"):
        found = robustness.pgd(model, X, Y, 0.001, value_range=(0, 1))
    assert np.abs(found - X).max() < 0.0011


def test_an_honest_model_gets_its_exact_figures_and_no_warning():
    told = []
    with warnings.catch_warnings(), progress_reported_to(lambda *stage: told.append(stage)):
        warnings.simplefilter("error", MaskedGradientWarning)
        found = evaluate(behind(lambda x: x), eps=[0.155, 0.055], attack="strong")
    for figures, left in zip(found.metrics["by_eps"], (15, 5), strict=True):
        assert figures["pgd"] == figures["strong"]
        assert figures["strong"]["accuracy"] == left / 20
        exact = stats.beta.ppf([0.025, 0.975], [left, left + 1], [21 - left, 20 - left])
        np.testing.assert_allclose(figures["strong"]["interval"], exact)
    # Each attack gets the survivors of the one before.
    assert [(title, total) for title, done, total in told if done == total][:4] == [
        ("PGD at ε = 0.055", 20),
        *((f"{name} at ε = 0.055", 15) for name in ("APGD-ce", "APGD-margin", "Square")),
    ]


def test_a_limit_takes_a_streams_first_rows_and_a_tiny_eps_is_questioned():
    model, batches = linear_model([[4, 0]], [-2, 0]), Batches(X, Y, size=4)
    found = robustness.evaluate_attacks(
        model, batches, eps=0.035, value_range=(0, 255), attack="fgsm", limit=6, queries=0
    )
    assert (found.metrics["rows"], found.metrics["by_eps"][0]["fgsm"]["accuracy"]) == (6, 0.5)
    assert "not meant for 0 to 1" in found.warnings[0]


@pytest.mark.parametrize(
    ("strong", "pgd", "warns"),
    [(0.40, 0.45, True), (0.41, 0.45, False), (0.0, 0.02, True), (0.0, 0.01, False)],
)
def test_what_well_below_means(strong, pgd, warns):
    assert bool(strong_wins(strong, pgd)) == warns
