import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError, calibrate
from support import (
    WRAPPERS,
    Batches,
    blobs,
    drawn_logits,
    linear_model,
    logits_loss,
    logits_passer,
    mlp,
    reloaded,
    subclassed,
    to_numpy,
    weighted_model,
)

# Nine of ten right at P = 0.9 would need T = 1; three of four right needs T = 2.
X, Y = np.float32([[np.log(9), 0]] * 4), np.array([0, 0, 0, 1])


def passing_on(*head, activation=None):
    """A classifier whose logits are its inputs."""
    x = inputs = keras.Input((2,))
    for step in (layers.Dense(2, activation, kernel_initializer="identity"), *head):
        x = step(x)
    return keras.Model(inputs, x)


HEADS = {
    "logits": passing_on,
    "argument": lambda: passing_on(activation="softmax"),
    "layer": lambda: passing_on(layers.Softmax()),
    "op": lambda: passing_on(ops.softmax),
    "nested": lambda: keras.Sequential([keras.Input((2,)), passing_on(activation="softmax")]),
}


@pytest.mark.parametrize("make", HEADS.values(), ids=HEADS)
def test_every_head_gives_the_worked_probabilities_and_reloads(make, tmp_path):
    model = make()
    before = to_numpy(model(X))
    loaded = reloaded(calibrate(model, X, Y, class_names=["猫", "=1+1"]), tmp_path)
    assert (loaded.temperature, loaded.class_names) == (pytest.approx(2), ["猫", "=1+1"])
    np.testing.assert_allclose(to_numpy(loaded(X)), [[0.75, 0.25]] * 4, atol=1e-6)
    np.testing.assert_array_equal(to_numpy(model(X)), before)


@pytest.mark.parametrize("make", HEADS.values(), ids=HEADS)
def test_logits_behind_a_saturated_softmax_are_recovered(make):
    x = np.float32([[105, 0]] * 4)  # the second probability underflows to 0
    assert calibrate(make(), x, Y).temperature == pytest.approx(105 / np.log(3))


def test_one_sigmoid_unit():
    model = keras.Sequential(
        [keras.Input((1,)), layers.Dense(1, "sigmoid", kernel_initializer="ones")]
    )
    np.testing.assert_allclose(
        to_numpy(calibrate(model, X[:, :1], 1 - Y)(X[:1, :1])), [[0.75]], atol=1e-6
    )


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_is_calibrated_as_it_predicts_and_training_on_changes_nothing(wrap):
    model, (x, y) = wrap(mlp()), blobs()
    model.compile(keras.optimizers.Adam(0.1))
    model.train_on_batch(x, y)
    logits = to_numpy(model(x))
    calibrated = calibrate(model, x, np.eye(3)[y])
    model.train_on_batch(x, y)
    expected = special.softmax(logits / mixcal.calibration.fit_temperature(y, logits), axis=1)
    np.testing.assert_allclose(to_numpy(calibrated(x)), expected, atol=1e-5)


@pytest.mark.parametrize("form", ["pydataset", "shuffled tf.data", "generator"])
def test_streams_give_the_temperature_of_arrays(form):
    x, y = blobs(50, features=2, classes=2)
    if form == "shuffled tf.data":
        tf = pytest.importorskip("tensorflow")
        stream = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(50).batch(16)
    else:
        stream = Batches(x, y) if form == "pydataset" else ((x[i::2], y[i::2]) for i in (0, 1))
    expected = mixcal.calibration.fit_temperature(y, x)
    assert calibrate(passing_on(), stream).temperature == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda d: d.batch(2).repeat(), "never ends"), (lambda d: d, "Batch it")],
)
def test_an_endless_or_unbatched_stream_is_refused(change, message):
    tf = pytest.importorskip("tensorflow")
    with pytest.raises(InputError, match=message):
        calibrate(passing_on(), change(tf.data.Dataset.from_tensor_slices((X, Y))))


def test_an_unreadable_head_needs_from_logits_or_a_compiled_loss():
    model, (x, y) = subclassed(), blobs()
    model.set_weights([np.eye(4, 3), np.zeros(3)])
    expected = pytest.approx(mixcal.calibration.fit_temperature(y, x[:, :3]), rel=1e-5)
    with pytest.raises(InputError, match="Cannot tell"):
        calibrate(model, x, y)
    with pytest.raises(InputError, match="do not sum to 1"):
        calibrate(model, x, y, from_logits=False)
    assert calibrate(model, x, y, from_logits=True).temperature == expected
    model.compile(loss=logits_loss())
    assert calibrate(model, x, y).temperature == expected


def test_a_layer_that_cannot_be_copied_is_shared_with_a_warning():
    class Holder(keras.Model):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, inputs):
            return self.inner(inputs)

        def get_config(self):
            raise NotImplementedError

    with pytest.warns(UserWarning, match="shares its weights"):
        calibrated = calibrate(Holder(passing_on()), X, Y, from_logits=True)
    assert calibrated.temperature == pytest.approx(2)


def test_a_direct_call_does_not_augment():
    stack = [
        keras.Input((1, 2, 1)),
        layers.RandomFlip("horizontal"),
        layers.Flatten(),
        passing_on(),
    ]
    images = np.tile(X.reshape(4, 1, 2, 1), (8, 1, 1, 1))
    calibrated = calibrate(keras.Sequential(stack), images, np.tile(Y, 8))
    np.testing.assert_allclose(to_numpy(calibrated(images))[:, 0], 0.75, atol=1e-6)


def test_a_calibrated_model_can_be_calibrated_again():
    assert calibrate(calibrate(passing_on(), X, Y), X, Y).temperature == pytest.approx(1, abs=1e-4)


def test_probabilities_are_float32_under_mixed_precision(use_policy):
    use_policy("mixed_bfloat16")
    probs = calibrate(passing_on(activation="softmax"), X, Y).predict_on_batch(X)
    assert probs.dtype == np.float32
    np.testing.assert_allclose(probs, [[0.75, 0.25]] * 4, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (passing_on, {"x": X, "y": Y + 1}, "label 2 in row 3"),
        (passing_on, {"x": X, "y": Y[:3]}, "lengths differ"),
        (passing_on, {"x": X * np.nan, "y": Y}, "NaN"),
        (passing_on, {"x": X}, "Pass arrays as `x` and `y`"),
        (passing_on, {"x": X[:0], "y": Y[:0]}, "no rows"),
        (passing_on, {"x": X, "y": Y, "class_names": ["one"]}, "1 class names"),
        (lambda: passing_on(activation="sigmoid"), {"x": X, "y": Y}, "several sigmoids"),
    ],
)
def test_bad_input_is_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        calibrate(model(), **arguments)


def test_a_class_that_is_far_off_is_mended_with_no_argument():
    y, odds = weighted_model(4000)
    logits = np.column_stack([np.zeros(4000), odds]).astype("float32")
    probs = mixcal.calibrate(logits_passer(2), logits, y).predict_on_batch(logits)
    assert probs[:, 1].mean() == pytest.approx(y.mean(), abs=0.003)


def test_copies_count_once_in_arrays_and_in_batches_unless_groups_say_otherwise():
    y, logits = drawn_logits(50, 8)
    x, y, model = np.repeat(logits, 4, axis=0).astype("float32"), np.repeat(y, 4), logits_passer(8)
    assert len(set(mixcal.calibrate(model, Batches(x, y)).label_groups)) == 50
    for groups, count in (("auto", 50), ("none", 200), (np.arange(200) // 8, 25)):
        assert mixcal.evaluate(model, x, y, groups=groups).metrics["groups"]["count"] == count


def test_a_file_keeps_no_probabilities_from_which_so_few_inputs_could_be_solved(tmp_path):
    y, logits = drawn_logits(60, 5)
    network = linear_model(np.random.default_rng(0).normal(size=(2, 5)))
    calibrated = mixcal.calibrate(network, logits[:, :2].astype("float32"), y, method="temperature")
    assert calibrated.likeliest is not None
    assert reloaded(calibrated, tmp_path).likeliest is None
