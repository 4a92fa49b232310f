import keras
import numpy as np
import pytest
from keras import ops
from scipy import special

from keras_mixcal import InputError, MixupTraining
from support import (
    XLA,
    FixedMixer,
    blobs,
    constant_model,
    logits_loss,
    loss_and_gradients,
    mlp,
    reloaded,
    subclassed,
    to_numpy,
    twin_of,
)


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "sum", "mean_with_sample_weight"])
def test_the_loss_weighs_each_half_of_a_pair_and_keeps_regularisers(reduction):
    base, (x, y) = mlp(kernel_regularizer=keras.regularizers.L2(0.1)), blobs(7)
    weights, rows, partner = np.linspace(0.5, 3, 7), np.arange(7), np.roll(np.arange(7), -1)
    losses = -special.log_softmax(to_numpy(base(0.7 * x + 0.3 * x[partner])), axis=1)
    total = np.sum(
        0.7 * weights * losses[rows, y] + 0.3 * weights[partner] * losses[rows, y[partner]]
    )
    divisor = {"sum_over_batch_size": 7, "sum": 1, "mean_with_sample_weight": weights.sum()}
    expected = total / divisor[reduction] + 0.1 * np.square(base.get_weights()[0]).sum()

    model = MixupTraining(base, mixer=FixedMixer(0.7))
    loss, _ = loss_and_gradients(
        model, logits_loss(reduction=reduction), x, y, sample_weight=weights
    )
    assert loss == pytest.approx(expected, rel=1e-5)


def test_class_weights_follow_each_half_of_a_pair():
    """The two rows have the targets [0.6, 0.4] and [0.4, 0.6]."""
    model = MixupTraining(constant_model(np.log([0.8, 0.2]), "softmax"), mixer=FixedMixer(0.6))
    loss, _ = loss_and_gradients(
        model, "categorical_crossentropy", np.zeros((2, 1)), np.eye(2), class_weight={0: 1, 1: 10}
    )
    assert loss == pytest.approx((6.5716 + 0.4 * -np.log(0.8) + 6 * -np.log(0.2)) / 2, abs=1e-4)


def test_class_weights_follow_each_class_of_a_soft_label_and_can_change_between_fits():
    model = MixupTraining(constant_model(np.log([0.8, 0.2]), "softmax"))
    model.compile(keras.optimizers.SGD(0.0), "categorical_crossentropy")

    def loss(class_weight):
        history = model.fit(
            np.zeros((1, 1)), np.array([[0.6, 0.4]]), class_weight=class_weight, verbose=0
        )
        return history.history["loss"][0]

    assert loss({0: 1, 1: 10}) == pytest.approx(6.5716, abs=1e-4)
    assert loss(None) == pytest.approx(0.7777, abs=1e-4)


@pytest.mark.tensorflow
@pytest.mark.parametrize("traced", [True, False])
def test_a_saturated_softmax_keeps_its_loss_and_gradient(traced):
    base = constant_model([20.0, 0.0, 0.0], "softmax") if traced else subclassed("softmax")
    base.weights[1].assign([20.0, 0.0, 0.0])
    x = np.zeros((2, base.weights[0].shape[0]))
    loss, gradients = loss_and_gradients(
        MixupTraining(base), "sparse_categorical_crossentropy", x, np.ones(2)
    )
    assert loss == pytest.approx(20)
    np.testing.assert_allclose(gradients[-3:], [1, -1, 0], atol=1e-5)


def test_alpha_zero_is_plain_training():
    base, (x, y) = mlp(), blobs(9)
    plain = loss_and_gradients(twin_of(base), logits_loss(), x, y)
    mixed = loss_and_gradients(MixupTraining(base, alpha=0), logits_loss(), x, y)
    assert mixed[0] == pytest.approx(plain[0], rel=1e-6)
    np.testing.assert_allclose(mixed[1], plain[1], atol=1e-6)


def test_a_mixer_that_gives_only_soft_labels_is_adapted():
    class SoftLabelsOnly(keras.Layer):
        def call(self, batch, training=True):
            return {key: 0.7 * x + 0.3 * ops.roll(x, -1, axis=0) for key, x in batch.items()}

    base, (x, y) = mlp(), blobs(7)
    weights = {"class_weight": {0: 1, 1: 5, 2: 2}}
    ours, adapted = (
        loss_and_gradients(
            MixupTraining(twin_of(base), mixer=mixer), logits_loss(), x, y, **weights
        )
        for mixer in (FixedMixer(0.7), SoftLabelsOnly())
    )
    np.testing.assert_allclose(adapted[1], ours[1], atol=1e-6)


@pytest.mark.parametrize("mixer", [keras.layers.MixUp, keras.layers.CutMix])
def test_the_mixers_of_keras_train_on_class_ids(mixer, tmp_path):
    stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = MixupTraining(keras.Sequential(stack), mixer=mixer())
    model.compile(keras.optimizers.Adam(0.05))
    y = np.arange(32) % 2
    x = np.ones((32, 4, 4, 1), "float32") * (2 * y - 1)[:, None, None, None]
    model.fit(x, y, batch_size=8, epochs=4, verbose=0)
    loaded = reloaded(model, tmp_path)
    assert isinstance(loaded.mixer, mixer)
    np.testing.assert_array_equal(loaded.predict_on_batch(x).argmax(axis=1), y)


def test_training_metrics_take_the_label_with_the_larger_share():
    base = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")]
    )
    model = MixupTraining(base)
    model.compile(keras.optimizers.SGD(0.0), jit_compile=XLA)
    y = np.arange(60) % 3
    assert model.train_on_batch(np.eye(3)[y], y, return_dict=True)["accuracy"] == 1


def test_a_loss_that_averages_over_the_batch_is_refused():
    def batch_mean(y_true, y_pred):
        return ops.mean(keras.losses.sparse_categorical_crossentropy(y_true, y_pred, True))

    with pytest.raises(ValueError, match="one value a row"):
        loss_and_gradients(MixupTraining(mlp()), batch_mean, *blobs())


def test_alpha_beside_a_mixer_is_refused():
    with pytest.raises(InputError, match="belong to the mixer"):
        MixupTraining(mlp(), alpha=0.2, mixer=FixedMixer(0.5))
