"""What each row of `HEADS` must do, by each method, and how they are chosen among."""

from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from keras_mixcal.calibration import softmax
from keras_mixcal.errors import NonFiniteLossError
from keras_mixcal.experiments import METHODS
from keras_mixcal.experiments.fit.heads.head import Examples
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold
from keras_mixcal.experiments.fit.heads.table import HEADS, candidates_for
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.inference import at_lambda
from keras_mixcal.keras_internals import sublayers
from support import blobs, reloaded, to_numpy

X, LABELS = blobs(90)
ROWS = np.arange(90)
RECIPE = replace(TRANSFER, epochs=8, learning_rate=0.01, folds=3)


def examples(x=X, labels=LABELS):
    return Examples(x.astype("float32"), labels, np.ones(len(x), "float32"), labels.max() + 1)


def logits_of(candidates, name, rows=ROWS):
    projection, heads = candidates.branch([name], rows, lambda _: None)
    every = np.arange(len(candidates.examples.x))
    return heads[name].logits(projection.of_rows(candidates.examples.x, every))


@pytest.fixture(params=HEADS)
def head(request):
    return request.param


@pytest.mark.parametrize("main_width", [None, 6])
def test_a_mean_of_all_ends_as_a_model_of_stock_layers_with_the_same_logits(main_width, tmp_path):
    x = np.hstack([X, np.random.default_rng(0).normal(5, 3, (90, 16))])
    candidates = candidates_for(examples(x), RECIPE, main_width)
    assert {each.head for each in candidates.by_name.values()} == set(HEADS)
    weights = np.random.default_rng(0).dirichlet(np.ones(len(candidates.by_name)))
    shares = dict(zip(candidates.by_name, weights.tolist(), strict=True))
    model = reloaded(candidates.model_of(shares), tmp_path)
    assert all(type(layer).__module__.startswith("keras.") for layer in sublayers(model))
    expected = sum(share * logits_of(candidates, name) for name, share in shares.items())
    np.testing.assert_allclose(to_numpy(model(x.astype("float32"))), expected, atol=1e-3)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "cutmix"])
def test_a_named_method_is_the_only_one_and_learns(method):
    candidates = candidates_for(examples(), RECIPE, None, method=method)
    assert {each.training.method for each in candidates.by_name.values()} == {method}
    assert "ridge" not in candidates.by_name
    tried = candidates.cross_fit(ROWS)
    assert all(tried.accuracy({name: 1}) > 0.65 for name in tried.logits)


def test_a_named_lambda_mixup_keeps_its_gates_so_that_lambda_can_be_swept():
    candidates = candidates_for(examples(), replace(RECIPE, epochs=60), None, method="lambda")
    model = candidates.model_of({"whitened": 1.0})
    np.testing.assert_allclose(to_numpy(model(X)), logits_of(candidates, "whitened"), atol=1e-3)
    x = candidates.examples.x
    for layer in candidates.branch(["whitened"], ROWS, lambda _: None)[1]["whitened"].layers:
        logits = (x @ layer.kernel + layer.bias) * layer.gate(0.5) + 0.5 * layer.gates[2]
        x = np.maximum(logits, 0)
    swept = to_numpy(at_lambda(model, 0.5, from_logits=True)(X))
    np.testing.assert_allclose(swept, softmax(logits), atol=1e-4)
    assert not np.allclose(swept, softmax(to_numpy(model(X))), atol=1e-3)


@pytest.mark.parametrize("main_width", [None, 6])
def test_the_labels_of_a_fold_have_no_say_in_its_logits(main_width):
    x = np.hstack([X, np.random.default_rng(0).normal(size=(90, 16))])
    changed = np.where(ROWS < 30, (LABELS + 1) % 3, LABELS)
    one, other = (candidates_for(examples(x, y), RECIPE, main_width) for y in (LABELS, changed))
    for name in one.by_name:
        np.testing.assert_array_equal(*(logits_of(each, name, ROWS[30:]) for each in (one, other)))
        assert not np.allclose(logits_of(one, name), logits_of(other, name), atol=1e-3)


def test_a_class_that_weighs_more_is_named_more_often(head):
    shares = []
    for weight in (0.02, 5.0):
        weighted = replace(examples(), weights=np.where(LABELS == 0, weight, 1).astype("float32"))
        logits = logits_of(candidates_for(weighted, RECIPE, None, head=head), head)
        shares.append(np.mean(logits.argmax(axis=1) == 0))
    assert shares[0] < shares[1]


def test_its_size_does_not_grow_with_the_rows(head):
    models = [
        candidates_for(examples(*blobs(rows)), RECIPE, None, head=head).model_of({head: 1.0})
        for rows in (30, 300)
    ]
    assert models[0].count_params() == models[1].count_params()


@pytest.mark.parametrize("main_width", [None, 3])
def test_rows_that_are_all_the_same_give_finite_logits(main_width):
    tried = candidates_for(examples(np.full((90, 20), 7.3)), RECIPE, main_width).tried(ROWS)
    np.testing.assert_allclose(tried.scored()[1], 1 / 3, atol=0.15)


def test_no_ridge_is_tried_beside_a_class_of_one_row():
    candidates = candidates_for(examples(X, np.where(ROWS, LABELS, 3)), RECIPE, None)
    assert {each.head for each in candidates.by_name.values()} == set(HEADS) - {"ridge"}


def test_a_fit_that_diverges_names_a_lower_rate():
    wild = replace(RECIPE, learning_rate=1e20)
    with pytest.raises(NonFiniteLossError, match="learning_rate=1e\\+19"):
        candidates_for(examples(), wild, None).tried(ROWS)


def test_the_number_of_threads_changes_no_logit():
    candidates, results = candidates_for(examples(), RECIPE, 2), []
    for threads in (1, 3):
        with threadpool_limits(threads, "blas"):
            results.append(candidates.tried(ROWS).logits)
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("wide_shows", ["the class", "the scene"])
def test_wide_features_are_taken_only_where_they_hold_in_new_scenes(wide_shows):
    rng, scenes = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    labels = scenes % 2
    last = rng.normal(size=(240, 4)) + np.eye(4)[0] * 2 * labels[:, None]
    more = rng.normal(size=(30, 60))[scenes] + rng.normal(0, 0.1, (240, 60))
    if wide_shows == "the class":
        more += labels[:, None]
    candidates = candidates_for(examples(np.hstack([last, more]), labels), RECIPE, 4)

    def share_of_wide(groups):
        return sum(s for name, s in candidates.tried(groups).chosen.items() if "wide" in name)

    assert (share_of_wide(scenes) > 0.5) == (wide_shows == "the class")
    assert share_of_wide(np.arange(240)) > 0.5  # folds by row cannot tell


def test_a_few_telling_columns_are_found_among_many():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    x = rng.normal(size=(200, 300)) + np.eye(300)[7] * 3 * labels[:, None]
    tried = candidates_for(examples(x, labels), RECIPE, None).tried(np.arange(200))
    assert tried.accuracy(tried.chosen) > 0.85 > 0.8 > tried.accuracy({"hidden/erm/all": 1})


def test_the_shares_are_those_of_the_logits_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits = {name: rng.normal(size=(20_000, 4)).astype("float32") for name in "abc"}
    labels = rng.multinomial(1, softmax(1.5 * logits["a"] + 0.5 * logits["c"])).argmax(axis=1)
    evidence = OutOfFold(labels, logits, [], None)
    assert evidence.chosen == pytest.approx({"a": 0.75, "c": 0.25}, abs=0.02)
    assert replace(evidence, takes_mean=False).chosen == {"a": 1}


def test_the_claim_allows_for_a_choice_among_many_heads_that_guess():
    rng, flattered, claimed = np.random.default_rng(0), [], []
    folds = [np.arange(60) % 5 == k for k in range(5)]
    for _ in range(20):
        labels = rng.integers(2, size=60)
        logits = {str(k): rng.normal(size=(60, 2)) for k in range(10)}
        evidence = OutOfFold(labels, logits, folds, "temperature")
        flattered.append(evidence.accuracy(evidence.chosen))
        claimed.append(np.mean(evidence.scored()[1].argmax(axis=1) == labels))
    assert np.mean(flattered) > 0.58
    assert np.mean(claimed) == pytest.approx(0.5, abs=0.04)
