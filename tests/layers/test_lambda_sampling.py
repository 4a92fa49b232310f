import keras
import numpy as np
import pytest
from scipy import stats

from keras_mixcal import InputError
from keras_mixcal.layers.lambda_sampling import LambdaPairSampler, LambdaSampler
from support import to_numpy

DRAWS = 200_000


def draw(alpha, fold=False):
    return to_numpy(LambdaSampler(alpha, fold)(DRAWS, keras.random.SeedGenerator(0)))


def draw_pairs(alpha, margin):
    return map(to_numpy, LambdaPairSampler(alpha, margin)(DRAWS, keras.random.SeedGenerator(0)))


@pytest.mark.parametrize(("alpha", "variance"), [(0.01, 0.2451), (0.2, 0.1786), (1, 0.0833)])
def test_lambda_follows_beta(alpha, variance):
    lam = draw(alpha)
    assert lam.var() == pytest.approx(variance, abs=1e-3)
    assert 0 <= lam.min() <= lam.max() <= 1
    for point in (0.1, 0.4, 0.9):
        assert np.mean(lam < point) == pytest.approx(stats.beta.cdf(point, alpha, alpha), abs=4e-3)


def test_folded_lambda_is_uniform_on_the_upper_half():
    assert stats.kstest(draw(1.0, fold=True), stats.uniform(0.5, 0.5).cdf).statistic < 5e-3


def test_pairs_at_the_papers_setting():
    lam1, lam2 = draw_pairs(1.0, 0.5)
    assert lam1.mean() == pytest.approx(0.8333, abs=2e-3)
    assert (lam1 - lam2).mean() == pytest.approx(0.6667, abs=2e-3)


def test_pairs_where_few_free_draws_pass():
    lam1, lam2 = draw_pairs(8.0, 0.5)
    assert (lam1 - lam2).mean() == pytest.approx(0.538, abs=2e-3)


@pytest.mark.parametrize(("alpha", "margin"), [(0.2, 0.5), (1, 0), (2, 0.3), (1, 0.8)])
def test_pairs_follow_rejection_sampling(alpha, margin):
    free = np.random.default_rng(0).beta(alpha, alpha, (2, 1_000_000))
    first, second = np.maximum(free[0], 1 - free[0]), np.minimum(free[1], 1 - free[1])
    kept = first - second >= margin
    lam1, lam2 = draw_pairs(alpha, margin)
    levels = np.linspace(0.05, 0.95, 10)
    for ours, theirs in ((lam1, first), (lam2, second), (lam1 - lam2, first - second)):
        np.testing.assert_allclose(
            np.quantile(ours, levels), np.quantile(theirs[kept], levels), atol=6e-3
        )


@pytest.mark.parametrize("alpha", [0, 0.01, 1, 8, 32])
@pytest.mark.parametrize("margin", [0, 0.5, 0.9])
def test_every_pair_is_valid(alpha, margin):
    lam1, lam2 = draw_pairs(alpha, margin)
    assert 0 <= lam2.min() <= lam2.max() <= 0.5 <= lam1.min() <= lam1.max() <= 1
    assert (lam1 - lam2).min() >= (0.5 if margin == 0.5 else max(margin, 1e-3) - 1e-7)


@pytest.mark.parametrize(
    ("alpha", "margin", "message"),
    [
        (-1, 0.5, "alpha=-1"),
        (np.nan, 0.5, "alpha=nan"),
        (1, 1, "margin=1"),
        (1e5, 0.5, "Next to no"),
    ],
)
def test_impossible_settings_are_refused(alpha, margin, message):
    with pytest.raises(InputError, match=message):
        LambdaPairSampler(alpha, margin)
