"""What each row of `HEADS` must do."""

from dataclasses import replace

import keras
import numpy as np
import pytest

from keras_mixcal.experiments.fit.heads.cross_fitting import Candidates
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.experiments.fit.heads.table import HEADS
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.keras_internals import sublayers
from support import blobs, reloaded

X, LABELS = blobs(90)
ROWS = np.arange(90)
RECIPE = replace(TRANSFER, epochs=8, learning_rate=0.01, folds=3)


@pytest.fixture(scope="module", params=HEADS)
def candidates(request):
    examples, training = (
        Examples(X, LABELS, np.ones(90, "float32")),
        HeadTraining("mit-a", {}, 0, 0.1),
    )
    heads = {request.param: HEADS[request.param](X.shape[1], 3, training)}
    return Candidates.on_features(heads, examples, RECIPE)


def test_it_learns_and_ends_as_a_model_of_stock_layers_with_the_same_logits(candidates, tmp_path):
    learned = candidates.learn(ROWS)
    assert learned.out_of_fold.accuracy(learned.name) > 0.6
    model = reloaded(keras.Sequential([keras.Input(X.shape[1:]), *learned.layers]), tmp_path)
    assert all(type(layer).__module__.startswith("keras.") for layer in sublayers(model))
    head = candidates.heads[learned.name]
    expected = head.logits(candidates.examples.x, ROWS)
    np.testing.assert_allclose(model.predict_on_batch(X), expected, atol=1e-3)

    head.fit(candidates.examples, ROWS[:30], RECIPE)
    later = keras.Sequential([keras.Input(X.shape[1:]), *learned.layers])
    np.testing.assert_allclose(later.predict_on_batch(X), expected, atol=1e-3)


def test_the_labels_of_a_fold_have_no_say_in_its_logits(candidates):
    (head,), examples, learned = candidates.heads.values(), candidates.examples, ROWS[30:]
    changed = replace(examples, labels=np.where(ROWS < 30, (LABELS + 1) % 3, LABELS))
    logits = []
    for each, rows in ((examples, learned), (examples, ROWS), (changed, learned)):
        head.fit(each, rows, RECIPE)
        logits.append(head.logits(examples.x, ROWS[:30]))
    np.testing.assert_allclose(logits[0], logits[2], atol=1e-5)
    assert not np.allclose(logits[0], logits[1], atol=1e-3)


def test_a_class_that_weighs_more_is_named_more_often(candidates):
    (head,), examples, shares = candidates.heads.values(), candidates.examples, []
    for weight in (0.02, 5.0):
        weights = np.where(LABELS == 0, weight, 1).astype("float32")
        head.fit(replace(examples, weights=weights), ROWS, RECIPE)
        shares.append(np.mean(head.logits(examples.x, ROWS).argmax(axis=1) == 0))
    assert shares[0] < shares[1]
