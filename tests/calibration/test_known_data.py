"""A description of known data keeps its rates among groups, and gives no row away."""

import numpy as np
import pytest
from scipy import special

from keras_mixcal.calibration.decisions.unknown import Unknown
from keras_mixcal.calibration.shift import luck
from keras_mixcal.calibration.shift.distance import Distance
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import KnownData, turns
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.experiments.apply.monitoring import BatchGroups
from keras_mixcal.experiments.apply.predictor import Batch


def draw(count, size, seed, width=24, apart=2):
    """Return labels, features and groups. A group shares its class and half of the variance."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    y = rng.integers(0, 3, count)[groups]
    noise = rng.normal(size=(count, width))[groups] + rng.normal(size=(len(y), width))
    return y, np.float32(apart * np.eye(3, width)[y] + noise / 2**0.5), groups


def probs_of(x):
    return special.softmax(2.0 * x[:, :3], axis=1)


def described(y, x, groups=None, has_features=True):
    features = x if has_features else None
    fitted = KnownData.fit(y, probs_of(x), probs_of(x), features, False, groups=groups)
    return KnownData.from_text(fitted.as_text())


def monitored(known, x, groups=None, probs=None, group_by=None):
    probs = probs_of(x) if probs is None else probs
    rows, watch = ModelOutputs.of(probs, probs, known, x), Watch(known, 0.01)
    finder, names = BatchGroups(group_by, watch.sample_size, VECTORS), None
    if groups is not None:
        names = groups.astype(str).astype(object)
    watch.add(rows)
    finder.add(Batch([], rows, inputs=x if known.distance else None, groups=names))
    return watch.result(*finder.result())


@pytest.fixture(scope="module")
def grouped():
    return [described(*draw(25, 20, seed)) for seed in range(20)]


@pytest.fixture(scope="module")
def independent():
    return described(*draw(600, 1, 0))


def test_rows_of_new_groups_are_unknown_at_the_stated_rate(grouped):
    x = draw(2000, 1, 99)[1]
    for rate in (0.01, 0.05):
        flags = [Unknown.at(k, rate)(ModelOutputs.of(probs_of(x), None, k, x)) for k in grouped]
        assert 0.5 * rate < np.mean(flags) < 1.5 * rate


@pytest.mark.parametrize("are_declared", [True, False])
def test_new_groups_are_no_drift_but_noisy_ones_and_one_tight_cluster_are(grouped, are_declared):
    alarms = []
    for seed, known in enumerate(grouped):
        _, x, groups = draw(100, 5, [seed, 1])
        alarms.append(monitored(known, x, groups if are_declared else None)["drift"])
    assert np.mean(alarms) <= 0.05
    noisy = x + np.float32(np.random.default_rng(0).normal(0, 0.8, x.shape))
    assert monitored(known, noisy, groups if are_declared else None)["drift"]
    assert monitored(known, x[0] + x / 20)["drift"]


def test_runs_are_found_in_a_batch_though_the_held_out_rows_had_none(independent):
    batches = [draw(20, 10, [seed, 1])[1] for seed in range(10)]
    assert sum(monitored(independent, x)["drift"] for x in batches) == 0
    assert sum(monitored(independent, x, group_by="none")["drift"] for x in batches) >= 8


def test_scores_without_groups_are_taken_to_be_grouped_as_the_held_out_rows_were():
    alarms = [
        monitored(described(*draw(25, 20, seed), False), draw(25, 20, [seed, 1])[1])["drift"]
        for seed in range(40)
    ]
    assert np.mean(alarms) <= 0.05


def test_groups_count_in_full_where_only_a_sample_of_the_stream_is_kept(independent):
    _, x, groups = draw(1000, 20, 1)
    whole, sampled = (monitored(independent, x[:n], groups[:n]) for n in (5000, 20_000))
    assert sampled["effective_rows"] == pytest.approx(4 * whole["effective_rows"], rel=0.2)


def test_the_correlation_is_the_share_of_the_variance_that_a_group_shares():
    _, x, groups = draw(400, 5, 0, apart=0)
    assert luck.correlation(x, groups) == pytest.approx(0.5, abs=0.02)
    assert luck.correlation(x[:100], np.zeros(100, int), 2 * 24) == pytest.approx(0.5, abs=0.05)


def nearest_guess(distance, x, y, secret):
    """Return how near the plain attacks come to a row, as a share of its distance from the rest."""
    means = distance.means / distance.scale + distance.centre
    sizes, guesses = np.bincount(y), [*means]
    if len(means) < len(sizes):  # the last class is missing, so take the others off the total
        rest = sizes[: len(means)] @ means
        guesses += [(len(x) * c - rest) / sizes[-1] for c in (distance.centre, x.mean(axis=0))]
    errors = [np.linalg.norm(guess - secret) for guess in guesses]
    for mean in means:  # along one direction, as far as suits the attacker
        directions = (distance.basis / distance.scale[:, None]).T
        for direction in directions[directions.any(axis=1)]:
            step = direction @ (secret - mean) / (direction @ direction)
            errors.append(np.linalg.norm(mean + step * direction - secret))
    return min(errors) / np.linalg.norm(secret - x.mean(axis=0))


@pytest.mark.parametrize("kind", ["one", "two", "equal", "copies", "mostly copies", "far out"])
def test_no_row_of_a_small_class_can_be_worked_out(kind):
    y, x, _ = draw(200, 1, 0, width=100)
    rng, groups = np.random.default_rng(1), None
    secret, other = np.float32(rng.normal(size=(2, 100)) * (5 if kind == "far out" else 1))
    copies = secret + np.float32(rng.normal(0, 0.01, (30, 100)))
    added = {
        "two": [secret, other],
        "equal": [secret] * 30,
        "copies": copies,
        "mostly copies": [*copies[:28], other, -other],
    }.get(kind, [secret])
    if "copies" in kind:
        groups = np.r_[np.arange(200), [200] * 28, [200, 200] if kind == "copies" else [201, 202]]
    x, y = np.vstack([x, added]), np.r_[y, [3] * len(added)]
    assert nearest_guess(Distance.fit(x, y, False, groups), x, y, secret) > 0.5


def test_the_directions_of_few_rows_do_not_span_them_and_two_groups_get_no_description():
    y, x, _ = draw(12, 1, 0, width=300)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    distance = Distance.fit(x, y % 2, True)
    span, rows = np.column_stack([distance.basis, distance.means.T]), distance.prepared(x).T
    left = rows - span @ np.linalg.lstsq(span, rows, rcond=1e-5)[0]
    assert np.min(np.linalg.norm(left, axis=0) / np.linalg.norm(rows, axis=0)) > 0.1
    assert described(*draw(2, 20, 0)).distance is None


def test_a_category_of_one_row_does_not_spell_that_row():
    """The covariances with such a column are the row's own values."""
    y, x, _ = draw(100, 1, 0, width=8)
    first, second = (np.column_stack([x, np.arange(100) == row]) for row in (3, 4))
    np.testing.assert_array_equal(*(Distance.fit(each, y, False).basis for each in (first, second)))


def test_a_constant_column_is_no_drift_until_it_changes():
    y, x, _ = draw(3000, 1, 0)
    x[:, 9] = 7.3
    known = described(y, x)
    assert monitored(known, x)["p_value"] == 1
    x[:, 9] = 9
    assert monitored(known, x)["drift"]


def test_the_distance_depends_on_no_unit_and_hardly_on_a_wild_cell():
    (y, x, _), new = draw(500, 1, 0), draw(200, 1, 1)[1]
    x[:, 9], new[:, 9], new[:50, 5] = 7.3, 8, 6
    expected, units = Distance.fit(x, y, False)(new), np.float32(np.resize([1e-7, 1e-7, 1e6], 24))
    np.testing.assert_allclose(Distance.fit(x * units, y, False)(new * units), expected, atol=0.01)
    x[7, 5] = -9999
    np.testing.assert_allclose(Distance.fit(x, y, False)(new), expected, atol=0.05)
    known = described(y, x)
    assert not monitored(known, x)["drift"]
    assert monitored(known, x[100:] + np.float32(np.eye(24)[5]))["tests"]["features"] < 1e-6


def test_scores_that_have_become_surer_are_drift():
    known, x = described(*draw(1000, 1, 0), has_features=False), draw(200, 1, 1)[1]
    assert not monitored(known, x)["drift"]
    assert monitored(known, 8 * x)["tests"]["confidence"] < 1e-6


def test_few_rows_that_all_fall_into_one_of_many_classes_are_drift():
    probs = special.softmax(6 * np.eye(40)[np.arange(200) % 40], axis=1)
    known, x = KnownData.fit(np.arange(200) % 40, probs, probs), np.zeros((20, 1))
    assert not monitored(known, x, probs=probs[:20])["drift"]
    assert monitored(known, x, probs=probs[[3] * 20])["tests"]["predicted_classes"] < 1e-6


def test_a_cross_fitted_model_near_chance_raises_no_alarm_for_its_own_noise():
    """Each head has a bias and weights of its own, which decide its answers."""
    y, x, _ = draw(500, 1, 0, apart=0)
    rng, folds, raw = np.random.default_rng(0), turns(500, None, 5), np.empty((500, 3))

    def head(rows, size):
        logits = rows @ rng.normal(0, size, (24, 3)) + rng.normal(0, 0.1, 3)
        return special.softmax(logits, axis=1)

    for fold in folds:
        raw[fold] = head(x[fold], 0.03)
    known = KnownData.fit(y, raw, raw, x, False, folds, "features")
    batches = [draw(500, 1, [seed, 1], apart=0)[1] for seed in range(20)]
    assert (
        np.mean([monitored(known, new, probs=head(new, 0.02))["drift"] for new in batches]) <= 0.05
    )


@pytest.mark.parametrize("share", [0, 1 / 3, 1])
def test_inputs_of_no_known_class_count_against_the_estimated_accuracy(share):
    known, (y, x, _) = described(*draw(600, 1, 0, apart=3)), draw(900, 1, 1, apart=3)
    foreign = round(900 * share)
    x[:foreign] = draw(900, 1, 2, apart=0)[1][:foreign] + np.float32(7 * np.eye(24)[8])
    accuracy = np.sum(probs_of(x).argmax(axis=1)[foreign:] == y[foreign:]) / 900
    result = monitored(known, x)
    assert result["estimated_accuracy"] == pytest.approx(accuracy, abs=0.04)
    assert result["foreign_share"] == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("by_direction", [True, False])
@pytest.mark.parametrize("held_out", [20, 300])
def test_a_row_that_is_not_finite_is_never_familiar(by_direction, held_out):
    y, x, _ = draw(held_out, 1, 0)
    probs = probs_of(x)
    known = KnownData.fit(y, probs, probs, x, by_direction)
    x[:4, 5], probs[4] = [np.nan, np.inf, -np.inf, 1e30], np.nan
    rows = ModelOutputs.of(probs, probs, known, x)
    assert Unknown.at(known, 0.01)(rows)[:5].all()
    assert np.flatnonzero(known.familiarity(rows.strangeness) == 0).tolist() == [0, 1, 2, 3, 4]
    result = monitored(known, x, probs=probs)
    assert result["unknown_share"] >= 5 / held_out
    assert np.isfinite([result["p_value"], result["estimated_accuracy"]]).all()
