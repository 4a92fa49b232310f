"""Which rows of a pool are picked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mixcal.experiments.labelling.picking import pick


def pool(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random(rows), rng.normal(size=(rows, 3)), rng.integers(2**62, size=rows)


@given(st.integers(1, 60), st.integers(1, 80), st.integers(0, 9))
def test_as_many_distinct_rows_are_picked_as_were_asked_for_or_are_there(rows, count, seed):
    picks = np.concatenate(pick(*pool(rows, seed), count))
    assert len(picks) == len(set(picks)) == min(rows, count)


def test_four_in_five_are_among_the_least_sure():
    margins, features, lots = pool(5000)
    unsure, random = pick(margins, features, lots, 50)
    assert (len(unsure), len(random)) == (40, 10)
    assert margins[unsure].max() < 0.04  # 120 candidates among 4,000 uniform margins
    assert margins[random].mean() > 0.2
    assert list(map(len, pick(margins, features, lots, 50, random_share=1))) == [0, 50]


def test_the_least_sure_of_each_cluster_is_taken_and_not_one_cluster_whole():
    cluster = np.repeat([0, 1], 3)
    unsure, _ = pick(np.arange(6.0), 100.0 * cluster[:, None], np.ones(6, int), 2)
    assert list(unsure) == [0, 3]


def test_equal_features_still_fill_the_count():
    unsure, _ = pick(np.arange(9.0), np.zeros((9, 2)), np.ones(9, int), 2)
    assert list(unsure) == [0, 1]


def test_random_picks_stay_as_hard_as_the_pool_after_the_hard_rows_are_gone():
    means = []
    for seed in range(12):
        margins, features, lots = pool(200, seed)
        left = np.arange(200)
        for _ in range(3):
            unsure, random = pick(margins[left], features[left], lots[left], 40)
            last = margins[left[random]]
            left = np.delete(left, np.append(unsure, random))
        means.append(last.mean())
    # Drawn from all that is left, they would have a mean of about 0.66.
    assert np.mean(means) == pytest.approx(0.5, abs=0.07)
