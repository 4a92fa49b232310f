import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_mixcal import InputError, LambdaMixupTraining
from keras_mixcal.layers import ConcatSquashDense
from support import (
    FixedMixer,
    blobs,
    logits_loss,
    loss_and_gradients,
    mlp,
    nested_convnet,
    reloaded,
    stripes,
    to_numpy,
)

OPTIONS = {"activation": "tanh", "bias_initializer": "random_normal", "name": "layer"}
KINDS = {
    "Dense": ((3,), (5, 2)),
    "Conv1D": ((3, 2), (5, 2)),
    "Conv2D": ((3, 2), (5, 5, 2)),
    "Conv3D": ((3, 2), (3, 3, 3, 2)),
    "DepthwiseConv1D": ((2,), (5, 2)),
    "DepthwiseConv2D": ((2,), (5, 5, 2)),
    "SeparableConv1D": ((3, 2), (5, 2)),
    "SeparableConv2D": ((3, 2), (5, 5, 2)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_copy_starts_as_the_same_function_at_every_lambda(kind):
    arguments, shape = KINDS[kind]
    layer = getattr(layers, kind)(*arguments, **OPTIONS)
    base = keras.Sequential(
        [keras.Input(shape), layer, layers.Flatten(), layers.Dense(3, name="head")]
    )
    model = LambdaMixupTraining(base)
    assert model.conditioned_layers == ["layer", "head"]
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")
    conditioned = model.network([x, np.float32([0.5, 0.8, 1.0])])
    np.testing.assert_allclose(to_numpy(conditioned), to_numpy(base(x)), atol=1e-5)


def test_training_leaves_the_base_untouched_and_predicts_at_lambda_one():
    base, (x, y) = nested_convnet(), stripes()
    before = [to_numpy(variable).copy() for variable in base.variables]
    model = LambdaMixupTraining(base)
    model.compile(keras.optimizers.Adam(0.05))
    model.fit(x, y, batch_size=11, epochs=2, verbose=0)
    for old, variable in zip(before, base.variables, strict=True):
        np.testing.assert_array_equal(to_numpy(variable), old)
    at_one, at_half = (to_numpy(model.network([x, np.full(len(x), lam)])) for lam in (1.0, 0.5))
    np.testing.assert_allclose(model.predict_on_batch(x), at_one, atol=1e-5)
    assert np.abs(at_one - at_half).max() > 1e-3
    assert model.network.get_layer("backbone").get_layer("conv").gate.gate_weight.numpy().any()


@pytest.mark.parametrize(
    ("mixed_with", "feed_lambda", "told"), [(0.7, True, 0.7), (0.2, True, 0.8), (0.7, False, 1.0)]
)
def test_the_network_is_told_the_folded_lambda_or_one(mixed_with, feed_lambda, told):
    base = keras.Sequential([keras.Input((1,)), layers.Dense(2, name="head")])
    model = LambdaMixupTraining(base, mixer=FixedMixer(mixed_with), feed_lambda=feed_lambda)
    model.network.get_layer("head").gate.shift_weight.assign([3.0, 0.0])  # logits are [3λ, 0]
    loss, _ = loss_and_gradients(model, logits_loss(), np.zeros((2, 1)), np.ones(2))
    assert loss == pytest.approx(np.log1p(np.exp(3 * told)), rel=1e-5)


def test_lambda_is_uniform_on_the_upper_half_and_drawn_for_each_row():
    lam = to_numpy(LambdaMixupTraining(mlp()).mixer({"images": np.ones((4000, 1))})["lam"])
    np.testing.assert_allclose(
        np.quantile(lam, [0, 0.25, 0.5, 1]), [0.5, 0.625, 0.75, 1], atol=0.02
    )


def test_frozen_attention_and_custom_layers_are_listed_and_kept():
    class Custom(layers.Dense):
        pass

    inputs = keras.Input((3, 4))
    x = layers.Dense(4, trainable=False, name="frozen")(inputs)
    x = layers.MultiHeadAttention(2, 2, name="attention")(x, x)
    x = Custom(4, name="custom")(layers.LayerNormalization()(x))
    base = keras.Model(inputs, layers.Dense(2, name="head")(layers.Flatten()(x)))
    model = LambdaMixupTraining(base)
    assert model.unconditioned_layers == ["frozen", "attention", "custom"]
    assert len(model.trainable_weights) == len(base.trainable_weights) + 3
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    np.testing.assert_allclose(to_numpy(model(x)), to_numpy(base(x)), atol=1e-5)


def test_adapted_statistics_and_shared_layers_are_kept():
    x, _ = blobs()
    normalise, shared = layers.Normalization(), layers.Dense(4, activation="relu")
    normalise.adapt(x * 5 + 3)
    inputs = keras.Input((4,))
    base = keras.Model(inputs, layers.Dense(3)(shared(shared(normalise(inputs)))))
    model = LambdaMixupTraining(base)
    assert len(model.trainable_weights) == 10
    np.testing.assert_allclose(to_numpy(model(x)), to_numpy(base(x)), atol=1e-5)


def test_regularisers_and_constraints_keep_their_strength(tmp_path):
    rules = {"kernel_regularizer": "l2", "activity_regularizer": "l1"}
    base = mlp(kernel_constraint=keras.constraints.UnitNorm(), **rules)
    base.compile(loss=logits_loss())
    model = reloaded(LambdaMixupTraining(base), tmp_path)
    model.compile("sgd", logits_loss())
    x, y = blobs(16)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(
        base.evaluate(x, y, verbose=0), rel=1e-5
    )
    model.train_on_batch(x, y)
    effective_kernel = to_numpy(model.network.get_layer("hidden1").layer.kernel) / 2
    np.testing.assert_allclose(np.linalg.norm(effective_kernel, axis=0), 1, atol=1e-5)


def test_layers_before_the_mix_are_not_conditioned():
    assert LambdaMixupTraining(mlp(), mix_at="hidden1").conditioned_layers == ["hidden2", "head"]


def test_a_model_with_nothing_to_condition_is_refused():
    base = mlp()
    base.trainable = False
    with pytest.raises(InputError, match="No layer can be conditioned"):
        LambdaMixupTraining(base)


@pytest.mark.parametrize("lam_shape", [(), (1,)])
def test_a_network_written_with_concat_squash_is_trained_as_it_is(lam_shape):
    inputs, lam = keras.Input((4,)), keras.Input(lam_shape)
    network = keras.Model([inputs, lam], ops.softmax(ConcatSquashDense(3)([inputs, lam])))
    model = LambdaMixupTraining(network)
    _, gradients = loss_and_gradients(model, "sparse_categorical_crossentropy", *blobs())
    assert model.network is network
    assert np.abs(gradients).min() > 0
