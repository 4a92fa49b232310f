"""Runs and near-equal rows are found among vectors, and independent rows stay single."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from keras_mixcal.data.groups.neighbours import nearest_rows
from keras_mixcal.data.groups.vectors import VectorSearch, repeats_are_chance, runs_of_rows

pytestmark = pytest.mark.filterwarnings("error")


def in_runs(lengths, columns, shared, one_class=True):
    rng, runs = np.random.default_rng(0), np.repeat(np.arange(len(lengths)), lengths)
    labels = rng.integers(0, 2, len(runs))
    if one_class:
        labels = labels[runs]
    x = np.sqrt(shared) * rng.normal(size=(len(lengths), columns))[runs]
    x += np.sqrt(1 - shared) * rng.normal(size=x.shape)
    x[:, 0] += labels
    return x, labels, runs


def near_equal_rows(x, labels=None):
    return VectorSearch(x).copies(labels)


def count(ids):
    return len(np.unique(ids))


@pytest.mark.parametrize(
    "case",
    [
        ([40] * 25, 20, 0.5),
        ([40] * 25, 2, 0.8),
        ([10] * 40, 4, 0.8),
        ([5] * 100, 768, 0.2),
        ([2] * 100, 30, 0.7),
        ([150] * 10, 10, 0.5),
        (list(range(1, 30)), 20, 0.5),
        ([10] * 40, 20, 0.5, False),
        (([1] * 40 + [10]) * 8, 20, 0.8),
    ],
)
def test_runs_are_found(case):
    x, labels, runs = in_runs(*case)
    assert adjusted_rand_score(runs, runs_of_rows(x, labels)) > 0.9


@pytest.mark.parametrize(
    ("runs", "length", "classes", "columns"),
    [
        (10, 40, 5, 64),
        (8, 40, 2, 64),
        (9, 40, 3, 64),
        (4, 40, 2, 20),
        (8, 40, 2, 20),
        (6, 10, 2, 768),
    ],
)
def test_a_few_runs_are_found_with_or_without_a_column_that_numbers_them(
    runs, length, classes, columns
):
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(runs), length)
    x = rng.normal(size=(runs, columns))[truth] + rng.normal(size=(len(truth), columns))
    x[np.arange(len(x)), truth % classes] += 2
    for table in x, np.column_stack([x, truth]):
        assert adjusted_rand_score(truth, runs_of_rows(table, truth % classes)) > 0.9


@pytest.mark.parametrize("columns", [2, 20])
def test_a_category_that_moves_few_columns_or_all_in_one_direction_makes_no_runs(columns):
    rng, category = np.random.default_rng(0), np.repeat(np.arange(6), 60)
    x, labels = rng.normal(size=(360, columns)), rng.integers(0, 2, 360)
    few = np.pad(2 * rng.normal(size=(6, 2)), [(0, 0), (0, columns - 2)])[category]
    for shift in 0, few, np.outer(category, rng.normal(size=columns)):
        for coded in category, np.eye(6)[category]:
            assert count(runs_of_rows(np.column_stack([x + shift, coded]), labels)) == 360


def test_rows_along_a_smooth_path_in_few_columns_have_no_runs():
    roll, place = datasets.make_swiss_roll(400, noise=0.5, random_state=0)
    for x, labels in [
        datasets.make_moons(400, shuffle=False, noise=0.15, random_state=0),
        datasets.make_circles(400, shuffle=False, noise=0.1, random_state=0),
        (roll[np.argsort(place)], np.sort(place) > 9),
    ]:
        assert count(runs_of_rows(x, labels)) == 400


def test_short_loose_runs_in_two_columns_are_rather_joined_than_cut():
    x, labels, runs = in_runs([5] * 100, 2, 0.5)
    ids = runs_of_rows(x, labels)
    assert np.mean(np.diff(ids)[np.diff(runs) == 0] == 0) > 0.9
    assert count(ids) > 25


def test_a_drifting_series_is_cut_into_blocks():
    rng = np.random.default_rng(0)
    x = 0.1 * np.cumsum(rng.normal(size=(600, 5)), axis=0) + rng.normal(size=(600, 5))
    assert 5 <= count(runs_of_rows(x, rng.integers(0, 2, 600))) <= 60


def test_groups_depend_on_no_unit_constant_column_wild_cell_or_row_number():
    x, labels, runs = in_runs([8] * 40, 20, 0.99)
    x = np.column_stack([x * np.logspace(-9, 9, 20), np.full(320, 7.3)])
    x[17, 3], x[50, 4] = -9999, np.nan
    others = np.arange(320) // 8 != 2
    assert adjusted_rand_score(runs[others], near_equal_rows(x, labels)[others]) > 0.98
    assert adjusted_rand_score(runs, runs_of_rows(np.column_stack([range(320), x]), labels)) > 0.95


@pytest.mark.parametrize("columns", [1, 2, 30])
def test_independent_rows_stay_single_however_they_are_sorted(columns):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 500)
    x = rng.normal(size=(500, columns)) @ rng.normal(size=(columns, columns))
    x += 3 * rng.normal(size=(3, columns))[labels]
    assert count(near_equal_rows(x, labels)) == 500
    for keys in [range(500)], [labels], [x[:, 0]], [-x[:, 0], labels]:
        order = np.lexsort(keys)
        assert count(runs_of_rows(x[order], labels[order])) == 500


def test_categories_make_no_groups_in_any_order():
    rng = np.random.default_rng(0)
    x, labels = rng.integers(0, 2, (1000, 10)), rng.integers(0, 2, 1000)
    assert count(near_equal_rows(x)) == count(runs_of_rows(x[np.lexsort(x.T)], labels)) == 1000
    with_measures = np.column_stack([x[:, :6], rng.normal(size=(1000, 2)) + 5 * x[:, :2]])
    assert count(near_equal_rows(with_measures, labels)) == 1000


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_the_classic_tables_have_no_groups_but_their_equal_rows(name):
    x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert count(runs_of_rows(x, labels)) == len(x)
    for known in None, labels:
        assert count(near_equal_rows(x, known)) == len(np.unique(x, axis=0))


@pytest.mark.parametrize(("columns", "noise"), [(3, 0), (4, 1e-4), (20, 0.02), (768, 0.05)])
def test_rows_saved_again_are_found_in_any_order(columns, noise):
    rng = np.random.default_rng(0)
    truth = rng.permutation([*range(500), *range(100), *[0] * 8])
    x = rng.normal(size=(500, columns))[truth] + noise * rng.normal(size=(608, columns))
    assert adjusted_rand_score(truth, near_equal_rows(x)) == 1


@pytest.mark.parametrize(("rows", "columns"), [(90, 100), (12, 2)])
def test_a_few_measured_rows_that_were_drawn_again_are_copies(rows, columns):
    rng = np.random.default_rng(0)
    truth = rng.integers(rows, size=600)
    assert adjusted_rand_score(truth, near_equal_rows(rng.normal(size=(rows, columns))[truth])) == 1
    assert repeats_are_chance(rng.integers(0, 4, (rows, columns))[truth])


@pytest.mark.parametrize(("groups", "size", "noise"), [(12, 100, 0.001), (40, 10, 0.5)])
def test_large_heaps_of_copies_and_many_loose_bursts_are_found_in_any_order(groups, size, noise):
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat(np.arange(groups), size))
    x = rng.normal(size=(groups, 100))[truth] + noise * rng.normal(size=(len(truth), 100))
    assert adjusted_rand_score(truth, near_equal_rows(x, truth % 2)) > 0.95


def test_a_few_clusters_in_each_class_and_the_dense_core_of_skewed_columns_are_no_groups():
    x, _, clusters = in_runs([30] * 10, 100, 0.7)
    assert count(near_equal_rows(x, clusters % 2)) == 300
    for columns in 1, 3:
        skewed = np.random.default_rng(0).lognormal(sigma=4, size=(1200, columns))
        assert np.bincount(near_equal_rows(skewed)).max() < 10


def test_a_tight_class_is_no_group():
    x, _, classes = in_runs([10] * 30, 50, 0.9)
    assert count(near_equal_rows(x, classes % 2)) < 40
    assert count(near_equal_rows(x, classes)) == count(near_equal_rows(x)) == 300


@pytest.mark.parametrize(
    ("rows", "draw"),
    [
        (1000, lambda rng, n: rng.integers(0, 2, (n, 10))),
        (25, lambda rng, n: rng.integers(0, 2, (n, 9))),
        (500, lambda rng, n: rng.integers(0, 2, (n, 40))),
        (500, lambda rng, n: np.eye(4)[rng.integers(0, 4, (n, 5))].reshape(n, -1)),
        (300, lambda rng, n: rng.normal(size=(n, 1)).round(2)),
        (300, lambda rng, n: rng.normal(size=(n, 6)).round(2)),
        (300, lambda rng, n: np.sqrt(rng.integers(0, 40, (n, 1)))),
        (300, lambda rng, n: rng.normal(size=(n, 1))),
    ],
)
def test_repeats_are_chance_where_fresh_rows_do_repeat(rows, draw):
    rng = np.random.default_rng(0)
    x = draw(rng, rows)
    repeated = np.mean(cdist(draw(rng, 1000), x).min(axis=1) == 0)
    assert repeats_are_chance(x) == (repeated > 0.01)
    assert repeats_are_chance(np.unique(x, axis=0)) == (repeated > 0.01) or x.shape[1] == 1


@pytest.mark.parametrize("shape", [(200, 1), (40, 3)])
@pytest.mark.parametrize("times", [2, 10])
def test_measured_rows_that_were_saved_again_are_no_chance(shape, times):
    assert not repeats_are_chance(np.tile(np.random.default_rng(0).normal(size=shape), (times, 1)))


@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (2, 1), (20, 1), (21, 300)])
def test_tiny_and_constant_tables_have_no_groups(shape):
    labels = np.arange(shape[0]) % 2
    for x in np.random.default_rng(0).normal(size=shape), np.ones(shape):
        assert count(near_equal_rows(x, labels)) == count(runs_of_rows(x, labels)) == len(x)


def test_the_nearest_rows_are_nearly_those_of_a_full_search():
    x = np.random.default_rng(0).normal(size=(1200, 3))
    nearest, apart = nearest_rows(x, 5, seeds=3)
    exact = cdist(x, x, "sqeuclidean")
    np.testing.assert_allclose(apart, np.take_along_axis(exact, nearest, axis=1), atol=1e-9)
    assert np.mean(nearest == np.argsort(exact, axis=1)[:, 1:6]) > 0.97
