"""Familiarity, drift, class shares and suspects, on Gaussian classes."""

import numpy as np
import pytest
from scipy import special
from sklearn.covariance import LedoitWolf

from keras_mixcal import InputError
from keras_mixcal.calibration.decisions.unknown import Unknown
from keras_mixcal.calibration.shift import suspects
from keras_mixcal.calibration.shift.class_shares import (
    adapted,
    estimated_shares,
    held_to_shares,
    weights_for,
)
from keras_mixcal.calibration.shift.distance import Distance
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.calibration.shift.suspects import probabilities_of, suspect_clusters

MEANS = 2 * np.eye(3, 12)


def draw(rows, seed, shares=None, noise=1.0):
    """Return labels, features, and the true probabilities for even shares and a noise of 1."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, rows, p=shares)
    x = (MEANS[y] + noise * rng.normal(size=(rows, 12))).astype("float32")
    return y, x, special.softmax(x @ MEANS.T, axis=1)


@pytest.fixture(scope="module")
def known():
    y, x, probs = draw(1000, 0)
    return KnownData.fit(y, probs, probs, x, by_direction=False)


def watched(known, x, parts=1):
    watch = Watch(known, 0.01)
    for part in np.array_split(x, parts):
        probs = special.softmax(part @ MEANS.T, axis=1)
        watch.add(ModelOutputs.of(probs, probs, known, part))
    return watch.result()


def test_the_distance_is_that_of_scikit_learns_shrunk_covariance():
    y, x, _ = draw(200, 0)
    x = x @ np.random.default_rng(0).normal(size=(12, 12)).astype("float32")
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    means = np.array([unit[y == k].mean(axis=0) for k in range(3)])
    covariance = LedoitWolf(assume_centered=True).fit(unit - means[y])
    expected = np.min([covariance.mahalanobis(unit - mean) for mean in means], axis=0)
    np.testing.assert_allclose(np.exp(Distance.fit(x, y, True)(x)), expected, rtol=2e-3)


@pytest.mark.parametrize("has_features", [True, False])
def test_familiarity_is_uniform_on_known_rows_and_its_flag_follows_it(has_features):
    y, x, probs = draw(2000, 0)
    fitted = KnownData.fit(y, probs, probs, x if has_features else None, by_direction=False)
    reloaded, (_, x, probs) = KnownData.from_text(fitted.as_text()), draw(20_000, 1)
    rows = ModelOutputs.of(probs, probs, reloaded, x)
    np.testing.assert_array_equal(rows.strangeness, fitted(probs, x))
    for rate in (0.01, 0.05, 0.5):
        flagged = Unknown.at(reloaded, rate)(rows)
        assert flagged.mean() == pytest.approx(rate, abs=3 * np.sqrt(rate / 2000))
        assert np.sum(flagged != (reloaded.familiarity(rows.strangeness) <= rate)) <= 1  # rounding


def test_a_row_far_out_is_unknown_though_the_model_is_sure_of_it(known):
    x = np.float32(10 * MEANS)
    probs = special.softmax(x @ MEANS.T, axis=1)
    assert Unknown.at(known, 0.01)(ModelOutputs.of(probs, probs, known, x)).all()


@pytest.mark.parametrize("held_out", [100, 1000])
def test_batches_of_the_known_data_seldom_raise_an_alarm(held_out):
    alarms = []
    for seed in range(10):
        y, x, probs = draw(held_out, seed)
        own = KnownData.fit(y, probs, probs, x, by_direction=False)
        alarms += [watched(own, draw(200, [seed, 1 + n])[1])["drift"] for n in range(20)]
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    ("test", "change"),
    [
        ("familiarity", lambda x: x + np.random.default_rng(0).normal(0, 0.6, x.shape)),
        (
            "least_familiar",
            lambda x: x + 9 * np.eye(12)[5] * np.resize([1, -1, *[0] * 10], (200, 1)),
        ),
        ("features", lambda x: x + 0.7 * np.eye(12)[5]),
        ("predicted_classes", lambda x: draw(200, 1, [0.6, 0.2, 0.2])[1]),
    ],
)
def test_each_test_finds_its_kind_of_change(known, test, change):
    result = watched(known, change(draw(200, 1)[1]).astype("float32"))
    assert result["drift"]
    assert result["tests"][test] < 0.001


def test_other_class_shares_are_estimated_and_leave_the_accuracy_right_in_any_batches(known):
    y, x, probs = draw(4000, 1, [0.7, 0.2, 0.1])
    result = watched(known, x, parts=7)
    assert result["class_shares"] == pytest.approx([0.7, 0.2, 0.1], abs=0.04)
    assert result["estimated_accuracy"] == pytest.approx(np.mean(probs.argmax(1) == y), abs=0.03)
    assert result["tests"] == pytest.approx(watched(known, x)["tests"], rel=1e-3)


def test_inputs_that_pour_into_one_class_are_not_taken_for_right(known):
    y, x, _ = draw(1000, 1)
    x = x + np.float32(4 * np.eye(12)[0] + 4 * np.eye(12)[7])
    result = watched(known, x)
    assert result["mean_confidence"] > 0.9
    assert result["estimated_accuracy"] == pytest.approx(
        np.mean((x @ MEANS.T).argmax(1) == y), abs=0.07
    )


def test_a_bias_is_taken_out_of_many_rows_and_few_rows_of_many_classes_stay():
    probs, even = draw(20_000, 1)[2], np.full(3, 1 / 3)
    np.testing.assert_allclose(held_to_shares(adapted(probs, [30, 1, 0.2]), even), probs, atol=0.03)
    sure = special.softmax(12 * np.eye(50, 1000), axis=1)
    np.testing.assert_allclose(held_to_shares(sure, np.full(1000, 1e-3)), sure, atol=1e-6)


def test_the_estimate_allows_for_over_confidence_on_the_held_out_rows():
    y, x, probs = draw(4000, 0, noise=1.5)
    result = watched(KnownData.fit(y, probs, probs, x, by_direction=False), x)
    accuracy = np.mean(probs.argmax(1) == y)
    assert result["mean_confidence"] > accuracy + 0.1
    assert result["estimated_accuracy"] == pytest.approx(accuracy, abs=0.01)


def test_the_worst_suspects_are_not_trusted_but_no_class_is_lost():
    labels, own = (
        np.repeat([0, 1], [3, 9]),
        [0.01, 0.02, 0.03, 0.04, 0.2, 0.3, 0.4, 0.45, *[0.9] * 4],
    )
    probs = np.where(np.eye(2)[labels], np.c_[own], 1 - np.c_[own])
    assert np.flatnonzero(~suspects.trusted_rows(labels, probs)).tolist() == [0, 3]


def test_adapted_probabilities_are_the_posterior_under_the_new_shares():
    _, x, probs = draw(3000, 0, shares := np.array([0.8, 0.15, 0.05]))
    even, expected = np.full(3, 1 / 3), special.softmax(x @ MEANS.T + np.log(shares), axis=1)
    weights = weights_for({"b": 15, "a": 80, "c": 5}, even, list("abc"))
    np.testing.assert_allclose(adapted(probs, weights), expected, atol=1e-9)
    assert estimated_shares(probs, even, even) == pytest.approx(shares, abs=0.03)
    with pytest.raises(InputError, match="'c', 'd'"):
        weights_for({"a": 1, "b": 1, "d": 1}, even, list("abc"))


def test_a_sample_of_a_sorted_stream_is_even_and_knows_its_places():
    sample = Sample(500)
    for start in range(0, 10_000, 64):
        sample.add(2 * np.arange(start, start + 64))
    places, rows = sample.taken()
    assert (len(rows), (rows == 2 * places).all()) == (500, True)
    assert places.mean() == pytest.approx(5000, abs=400)


def test_only_the_rows_far_out_are_outliers():
    y, x, _ = draw(500, 0)
    x[7, 9], x[300, 4] = 30, -15
    assert [row for row, _ in suspects.outliers(x, y, by_direction=False)] == [7, 300]


@pytest.mark.parametrize("flipped_share", [0, 0.03, 0.2])
def test_suspects_are_split_into_the_models_mistakes_and_wrong_labels(flipped_share):
    y, _, probs = draw(100_000 if flipped_share == 0 else 30_000, 0)
    rng = np.random.default_rng(1)
    is_flipped = rng.random(len(y)) < flipped_share
    labels = np.where(is_flipped, (y + rng.integers(1, 3, len(y))) % 3, y)
    doubtful = suspects.suspect_labels(labels, probs)
    beyond = suspects.beyond_expected(labels, special.softmax(np.log(probs) / 2, axis=1))
    assert len(doubtful) > len(y) / 10
    assert beyond == pytest.approx(is_flipped[doubtful].sum(), rel=0.1, abs=100)


def test_a_kind_under_another_label_is_a_cluster_and_right_labels_give_none():
    y, x, _ = draw(600, 0)
    x = x + np.float32(MEANS[y])
    kind, trusted = np.flatnonzero(y == 0)[:50], np.ones(600, bool)
    x[kind, 7] += 12
    assert suspect_clusters(x, y, trusted) == []
    y[kind] = 1
    (found,) = suspect_clusters(x, y, trusted)
    assert (found.rows.tolist(), found.suggested) == (kind.tolist(), 0)
    assert np.mean(probabilities_of([found], x, y, trusted, 4).argmax(axis=1) == 0) > 0.9


def test_neither_the_edges_of_overlapping_classes_nor_opposite_corners_are_clusters():
    y, x, _ = draw(2000, 0)
    assert suspect_clusters(x, y, np.ones(2000, bool)) == []
    corners = np.sign(x[:, 4:6])
    y = np.int64(corners[:, 0] == corners[:, 1])
    assert suspect_clusters(corners + x[:, 6:8] / 5, y, np.ones(2000, bool)) == []
