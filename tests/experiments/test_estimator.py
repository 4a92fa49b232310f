"""`MixcalClassifier` among scikit-learn's own."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from keras_mixcal import InputError, MixcalClassifier, calibration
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
    saved = reloaded(fitted.model_, tmp_path)
    np.testing.assert_allclose(saved.predict_on_batch(table(new).to_numpy()), probs, atol=1e-5)


def test_weights_change_the_shares_that_it_learns():
    x, y = np.random.default_rng(0).normal(size=(400, 4)), np.arange(400) % 2
    fitted = MixcalClassifier(**QUICK).fit(x, y, sample_weight=np.where(y, 1.5, 0.5))
    assert fitted.predict_proba(x)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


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
