"""A head whose outputs are not one distribution over classes is refused, with the way out."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError
from support import WRAPPERS, blobs, logits_loss, loss_and_gradients, reloaded, to_numpy

X, Y = blobs(12)
SPARSE = "sparse_categorical_crossentropy"


def ending_in(activation=None, *steps, width=3):
    x = inputs = keras.Input((4,))
    for step in (layers.Dense(4, "tanh"), layers.Dense(width, activation, name="head"), *steps):
        x = step(x)
    return keras.Model(inputs, x)


def binary_on_logits():
    return keras.losses.BinaryCrossentropy(from_logits=True)


UNSOUND = {
    "sigmoids": (lambda: ending_in("sigmoid"), None, "'head' ends the model in several sigmoids"),
    "sigmoids, sparse": (lambda: ending_in("sigmoid"), SPARSE, "several sigmoids"),
    "sigmoid op": (lambda: ending_in(None, ops.sigmoid), None, "several sigmoids"),
    "multi-label logits": (ending_in, binary_on_logits, "BinaryCrossentropy reads the outputs"),
    "softmax of one": (lambda: ending_in("softmax", width=1), "binary_crossentropy", "single unit"),
    "log-softmax of one": (lambda: ending_in("log_softmax", width=1), None, "single unit"),
    "relu": (lambda: ending_in("relu"), SPARSE, "'head' ends the model in relu"),
    "relu, no loss": (lambda: ending_in("relu"), None, "relu, which gives no probabilities"),
    "relu layer": (lambda: ending_in(None, layers.LeakyReLU()), SPARSE, "leaky_relu"),
    "tanh": (lambda: ending_in("tanh", width=1), "binary_crossentropy", "in tanh"),
    "across rows": (lambda: ending_in(None, layers.Softmax(0)), SPARSE, "across the rows"),
    "softmax twice": (lambda: ending_in("softmax", layers.Softmax()), SPARSE, "of 'head'"),
    "twice, nested": (
        lambda: keras.Sequential([ending_in("softmax"), layers.Activation("softmax")]),
        None,
        "Remove one of the two",
    ),
    "sigmoid twice": (lambda: ending_in("sigmoid", ops.sigmoid, width=1), None, "Remove one"),
    "softmax, then log": (lambda: ending_in("softmax", ops.log_softmax), None, "Remove one"),
    "log-softmax for probabilities": (lambda: ending_in("log_softmax"), SPARSE, "from_logits=True"),
    "logits for probabilities": (ending_in, SPARSE, "from_logits=True"),
    "mse": (lambda: ending_in(width=1), "mse", "mse is a loss for regression"),
    "huber": (ending_in, keras.losses.Huber, "Huber is a loss for regression"),
    "per pixel": (lambda: ending_in(None, layers.RepeatVector(2)), None, "Pool or flatten"),
    "two outputs": (lambda: ending_in(None, lambda x: [x, 2 * x]), None, r"model.outputs\[i\]"),
}


@pytest.mark.parametrize(("make", "loss", "message"), UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_head_is_refused_before_any_work(make, loss, message):
    base = make()
    if loss is not None:
        base.compile("sgd", loss() if callable(loss) else loss)
    for wrap in WRAPPERS.values():
        with pytest.raises(InputError, match=message):
            wrap(base).compile()
    with pytest.raises(InputError, match=message):
        mixcal.calibrate(base, X, Y % 2)
    with pytest.raises(InputError, match=message):
        mixcal.export(base)


@pytest.mark.parametrize(
    ("activation", "loss", "y"),
    [
        ("sigmoid", "binary_crossentropy", 1 - np.eye(3)[Y]),
        ("softmax", "mse", np.eye(3)[Y]),
        ("tanh", "categorical_hinge", np.eye(3)[Y]),
        ("relu", logits_loss(), Y),
    ],
    ids=["multi-label", "brier", "hinge", "bounded logits"],
)
def test_an_unusual_head_with_a_loss_that_suits_it_trains_as_in_keras(activation, loss, y):
    base = ending_in(activation)
    base.compile(loss=loss, run_eagerly=True)
    model, expected = mixcal.PlainTraining(base), base.test_on_batch(X, y)
    model.compile("sgd", loss, run_eagerly=True)
    assert model.fit(X, y, verbose=0).history["loss"] == pytest.approx([expected], rel=1e-5)


def test_declared_logits_settle_a_doubt():
    base = ending_in()
    base.compile(loss="mse")
    expected = mixcal.calibration.fit_temperature(Y, to_numpy(base(X)))
    assert mixcal.calibrate(base, X, Y, from_logits=True).temperature == pytest.approx(expected)
    with pytest.warns(UserWarning, match="'head' ends the model in a softmax, and yet"):
        mixcal.MixupTraining(ending_in("softmax"), from_logits=True).compile()


def test_a_single_output_beyond_one_is_no_probability():
    base = ending_in(None, lambda x: x * x + 1.5, width=1)
    with pytest.raises(InputError, match="leaves the range 0 to 1"):
        mixcal.calibrate(base, X, Y % 2, from_logits=False)


def test_rows_with_several_labels_are_refused_under_the_default_loss():
    model = mixcal.MixupTraining(ending_in())
    model.compile()
    with pytest.raises(InputError, match="Row 0 of y has several labels"):
        model.fit(X, 1 - np.eye(3)[Y])


def test_mit_gives_normalised_rows_to_a_loss_on_log_probabilities():
    """Around a linear model MIT is plain training."""
    base = keras.Sequential([keras.Input((4,)), layers.Dense(3, "log_softmax")])
    expected = -special.log_softmax(X @ base.get_weights()[0], axis=1)[np.arange(12), Y].mean()
    model = mixcal.MixupInferenceTraining(base, cuts=None)
    loss, _ = loss_and_gradients(model, lambda y, out: -ops.sum(y * out, -1), X, np.eye(3)[Y])
    assert loss == pytest.approx(expected, rel=1e-4)


def test_a_stored_wrapper_with_an_unsound_head_opens_but_does_not_train(tmp_path):
    model = mixcal.MixupTraining(ending_in("sigmoid"))
    keras.Model.compile(model, "sgd", SPARSE)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(to_numpy(loaded(X)), to_numpy(model(X)))
    with pytest.raises(InputError, match="several sigmoids"):
        loaded.fit(X, Y)
