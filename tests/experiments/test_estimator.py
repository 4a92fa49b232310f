"""`MixcalClassifier` among scikit-learn's own."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from keras_mixcal import InputError, MixcalClassifier, calibration, evaluate
from keras_mixcal.experiments.fit.heads.columns import scaled_columns
from support import blobs, mlp, reloaded

QUICK = {"head": "linear", "folds": 2, "epochs": 8, "learning_rate": 0.1}


def test_a_table_with_text_labels_gets_nearly_the_true_probabilities_in_silence(capfd, tmp_path):
    pandas = pytest.importorskip("pandas")
    (x, y), (new, new_y), names = blobs(300), blobs(3000, seed=1), np.array(["ant", "bee", "cow"])

    def table(rows):
        return pandas.DataFrame(rows * [1, 1e4, 1e-3, 1] + [0, 5e4, 0, 0], columns=list("abcd"))

    fitted = MixcalClassifier(folds=3).fit(table(x), pandas.Series(names[y]))
    assert capfd.readouterr() == ("", "")
    probs, true = fitted.predict_proba(table(new)), calibration.softmax(2 * new[:, :3])
    assert log_loss(new_y, probs) < log_loss(new_y, true) + 0.03
    assert np.mean(fitted.predict(table(new)) == names[new_y]) > 0.8
    assert list(fitted.feature_names_in_) == list("abcd")
    np.testing.assert_array_equal(
        fitted.model_.predict_sets(table(new)[list("dcba")]), fitted.model_.predict_sets(table(new))
    )
    scored = evaluate(fitted.model_, table(new[:200])[list("dcba")], new_y[:200])
    np.testing.assert_allclose(scored.calibrated, probs[:200], atol=1e-5)
    saved = reloaded(fitted.model_, tmp_path)
    np.testing.assert_allclose(saved.predict_on_batch(table(new).to_numpy()), probs, atol=1e-5)


def test_weights_change_the_shares_that_it_learns():
    x, y = np.random.default_rng(0).normal(size=(400, 4)), np.arange(400) % 2
    fitted = MixcalClassifier(**QUICK).fit(x, y, sample_weight=np.where(y, 1.5, 0.5))
    assert fitted.predict_proba(x)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


def test_equal_weights_act_as_none():
    x, y = np.random.default_rng(0).normal(size=(90, 100)), np.arange(90) % 3
    plain, weighted = (MixcalClassifier(**QUICK).fit(x, y, w) for w in (None, np.full(90, 6)))
    np.testing.assert_allclose(weighted.predict_proba(x), plain.predict_proba(x), atol=1e-5)
    np.testing.assert_allclose(weighted.model_.label_probs, plain.model_.label_probs, atol=1e-5)


def test_balanced_weights_are_undone_by_the_true_class_shares():
    rng = np.random.default_rng(0)
    y = (np.arange(1000) % 10 == 0).astype(int)
    x = rng.normal(size=(1000, 4)) + np.eye(4)[0] * y[:, None]
    model = MixcalClassifier(**QUICK).fit(x, y, np.where(y, 5, 5 / 9)).model_
    adapted = model.decide(x, class_shares=[0.9, 0.1]).probabilities
    assert adapted[:, 1].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("unit", "gaps"), [(1e-7, 0), (1e-20, 0), (1e12, 0), (1, 1), (1, 15)], ids=str
)
def test_a_column_counts_whatever_its_unit_and_in_spite_of_a_code_for_gaps(unit, gaps):
    y = np.arange(2500) % 2
    x = np.random.default_rng(0).normal(size=(2500, 4)) + np.eye(4)[0] * 3 * y[:, None]
    x[:, 0] *= unit
    x[:gaps, 0] = -9999
    fitted = MixcalClassifier(**QUICK).fit(x[:500], y[:500])
    best = np.mean((x[500:, 0] > 1.5 * unit) == y[500:])
    assert fitted.score(x[500:], y[500:]) > best - 0.02


@pytest.mark.parametrize("codes", [[-9999, -999], [99, 98, -1e6], [-9999] * 275])
def test_codes_for_gaps_leave_a_column_of_few_values_its_spread(codes):
    ratings = np.random.default_rng(0).integers(1, 6, (500, 1)).astype("float32")
    ratings[: len(codes), 0] = codes
    scaled, model = scaled_columns(ratings, 1)
    assert np.ptp(scaled[len(codes) :]) > 0.5
    np.testing.assert_allclose(model.predict_on_batch(ratings), scaled, atol=1e-4)
    assert not np.isfinite(model.predict_on_batch(np.array([[np.inf]]))).any()


def test_a_column_that_float32_would_flatten_is_refused():
    x, y = blobs(30)
    with pytest.raises(InputError, match="Column 1 of X varies by"):
        MixcalClassifier(**QUICK).fit(x + np.array([0, 1e9, 0, 0]), y)


def test_a_class_of_one_group_is_never_named_by_a_head_that_has_not_seen_it():
    x, y = blobs(100, classes=2)
    model = MixcalClassifier(**QUICK).fit(x, y, groups=y).model_
    assert (model.confidences < 0).all()  # a mistake is kept as a minus sign


def bursts(groups, size, seed):
    rng = np.random.default_rng(seed)
    names = np.repeat(np.arange(groups), size)
    x = rng.normal(size=(groups, 100))[names] + rng.normal(0, 0.7, (len(names), 100))
    x[:, 0] += names % 2
    return x, names % 2, names


@pytest.mark.parametrize("is_declared", [False, True])
def test_sets_cover_new_groups_whether_bursts_are_found_or_a_search_hands_them_on(is_declared):
    (x, y, groups), (new, new_y, _) = bursts(40, 10, 0), bursts(1000, 1, 1)
    if is_declared:
        order = np.random.default_rng(0).permutation(400)
        search = GridSearchCV(MixcalClassifier(**QUICK), {"epochs": [8]}, cv=GroupKFold(3))
        with config_context(enable_metadata_routing=True):
            fitted = search.fit(x[order], y[order], groups=groups[order]).best_estimator_
    else:
        fitted = MixcalClassifier(**QUICK).fit(x, y)
    assert len(set(fitted.model_.label_groups)) == 40
    assert fitted.model_.predict_sets(new)[np.arange(1000), new_y].mean() > 0.8


def test_a_masked_value_and_a_missing_label_are_refused():
    x, y = blobs(30)
    with pytest.raises(ValueError, match="NaN"):
        MixcalClassifier(**QUICK).fit(np.ma.masked_greater(x, 2), y)
    with pytest.raises(InputError, match="missing value"):
        MixcalClassifier(**QUICK).fit(x, np.array(["ant", "bee", np.nan])[y])


def test_the_users_network_is_trained_as_a_copy():
    network, (x, y) = mlp("softmax"), blobs(200)
    before = network.get_weights()
    fitted = clone(MixcalClassifier("lambda", network=network, **QUICK)).fit(x, y)
    assert (fitted.head_, fitted.score(x, y) > 0.75) == ("network", True)
    assert all(map(np.array_equal, before, fitted.network.get_weights()))
    with pytest.raises(InputError, match="has 3 columns"):
        MixcalClassifier(network=network).fit(x[:, :3], y)


@pytest.mark.slow
def test_a_search_over_a_pipeline_finds_the_head_that_the_data_needs():
    x = np.random.default_rng(0).normal(size=(300, 2))
    pipeline = make_pipeline(StandardScaler(), MixcalClassifier(folds=2, epochs=30))
    grid = {"mixcalclassifier__head": ["linear", "hidden"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2).fit(
        x, x[:, 0] * x[:, 1] > 0
    )
    assert search.best_estimator_[-1].head_ == "hidden"


@pytest.mark.slow
def test_scikit_learns_checks():
    results = check_estimator(MixcalClassifier(**QUICK, calibrator="temperature"), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50


def test_it_decides_in_its_own_labels_as_its_model_does():
    x, y = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) % 2
    x[:, 0] += 2 * y
    fitted = MixcalClassifier("erm", head="linear", folds=2).fit(x, 10 * y + 10)
    decisions = fitted.decide(x, max_error=0.1)
    assert decisions.classes.tolist() == fitted.predict(x).tolist()
    threshold = fitted.model_.abstention_threshold(0.1)
    assert decisions.abstain.tolist() == (fitted.predict_proba(x).max(axis=1) < threshold).tolist()
    assert 0 < decisions.abstain.sum() < 120
