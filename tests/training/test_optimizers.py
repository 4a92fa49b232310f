import keras
import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.layers import LambdaGate
from keras_mixcal.training import ConvMuon, CoupledSGD


@pytest.mark.parametrize("nesterov", [False, True])
def test_coupled_sgd_follows_its_definition(nesterov):
    expected, velocity = np.array([1.0, -2.0]), 0
    weight = keras.Variable(expected, dtype="float32")
    optimizer = CoupledSGD.from_config(CoupledSGD(0.1, 0.9, nesterov, l2=0.3).get_config())
    for rate, gradient in [(0.1, [1.0, 2.0]), (0.5, [-1.0, 0.5]), (0.01, [0.0, 0.0])]:
        optimizer.learning_rate = rate
        optimizer.apply([keras.ops.array(gradient)], [weight])
        decayed = gradient + 0.3 * expected
        velocity = 0.9 * velocity + decayed
        expected = expected - rate * (decayed + 0.9 * velocity if nesterov else velocity)
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)


def muon_by_svd(kernel):
    """An odd polynomial of a matrix acts on its singular values alone."""
    left, values, right = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), full_matrices=False)
    values = values / np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).reshape(kernel.shape)


@pytest.mark.parametrize("shape", [(3, 3, 2, 4), (1, 1, 3, 8), (5, 2, 3)])
def test_muon_follows_its_definition_on_tall_and_wide_kernels(shape):
    rng, velocity = np.random.default_rng(0), 0
    expected = rng.normal(size=shape)
    kernel = keras.Variable(expected, dtype="float32")
    config = ConvMuon(0.5, 0.8, l2=0.7, kernel_rate=0.3, kernel_decay=0.1).get_config()
    optimizer = ConvMuon.from_config(config)
    for gradient in rng.normal(size=(3, *shape)):
        optimizer.apply([keras.ops.array(gradient, "float32")], [kernel])
        velocity = 0.8 * velocity + gradient
        expected = expected - 0.5 * 0.3 * (muon_by_svd(gradient + 0.8 * velocity) + 0.1 * expected)
    np.testing.assert_allclose(kernel.numpy(), expected, atol=1e-4)


def test_kernels_can_be_renormalised_and_offsets_can_learn_faster():
    rng, velocity = np.random.default_rng(0), 0
    expected = rng.normal(size=(3, 3, 2, 4))
    weights = [keras.Variable(expected, dtype="float32")]
    weights += [keras.Variable([1.0], name=name) for name in ("beta", "gamma")]
    options = {"kernel_decay": 0, "kernel_momentum": 0.6, "renormalise": True, "offset_rate": 8}
    optimizer = ConvMuon.from_config(ConvMuon(0.5, 0.0, **options).get_config())
    for gradient in rng.normal(size=(3, *expected.shape)):
        optimizer.apply([keras.ops.array(gradient, "float32"), *[keras.ops.ones(1)] * 2], weights)
        velocity = 0.6 * velocity + gradient
        expected = 2 * expected / np.linalg.norm(expected)
        expected -= 0.5 * 0.2 * muon_by_svd(gradient + 0.6 * velocity)
    np.testing.assert_allclose(weights[0].numpy(), expected, atol=1e-4)
    assert [each.numpy().item() for each in weights[1:]] == [1 - 3 * 0.5 * 8, 1 - 3 * 0.5]


@pytest.mark.parametrize("shape", [(4,), (4, 3), (3, 3, 4, 1)], ids=["bias", "dense", "depthwise"])
def test_muon_leaves_other_weights_to_sgd(shape):
    start, gradient = np.random.default_rng(0).normal(size=(2, *shape))
    weight = keras.Variable(start, dtype="float32")
    ConvMuon(0.5, 0.8, l2=0.1).apply([keras.ops.array(gradient, "float32")], [weight])
    expected = start - 0.5 * 1.8 * (gradient + 0.1 * start)
    np.testing.assert_allclose(weight.numpy(), expected, atol=1e-5)


def test_the_dense_rate_multiplies_the_gradient_of_a_dense_kernel_alone():
    shapes = [("kernel", (2, 3)), ("bias", (3,)), ("kernel", (3, 3, 2, 1))]
    weights = [keras.Variable(np.ones(shape, "float32"), name=name) for name, shape in shapes]
    optimizer = ConvMuon.from_config(ConvMuon(0.5, 0.0, l2=0.25, dense_rate=8).get_config())
    optimizer.apply([keras.ops.ones(shape) for _, shape in shapes], weights)
    for weight, rate in zip(weights, (8, 1, 1), strict=True):
        np.testing.assert_allclose(weight.numpy(), 1 - 0.5 * (rate + 0.25))


def test_a_gate_takes_steps_of_one_size_whatever_its_gradient_and_does_not_decay():
    gate = LambdaGate(initializer="ones")
    gate.build([(None, 2), (None, 1)])
    optimizer = ConvMuon.from_config(ConvMuon(0.5, l2=0.1, gate_rate=0.2).get_config())
    direction = np.array([1, -7], "float32")  # its root mean square is 5
    optimizer.apply([keras.ops.array(size * direction) for size in (1e-6, 10, 0)], gate.weights)
    moved = 1 - 0.5 * 0.2 * direction / 5
    np.testing.assert_allclose(gate.get_weights(), [moved, moved, [1, 1]], atol=1e-5)


def test_a_kernel_without_gradient_only_decays():
    kernel = keras.Variable(np.ones((3, 3, 2, 4)), dtype="float32")
    optimizer = ConvMuon(1.0, kernel_rate=0.5, kernel_decay=0.5)
    optimizer.apply([keras.ops.zeros(kernel.shape)], [kernel])
    np.testing.assert_allclose(kernel.numpy(), 0.75)


@pytest.mark.parametrize(
    "option", [{"kernel_rate": 0}, {"kernel_decay": float("nan")}, {"gate_rate": 0}]
)
def test_bad_muon_options_are_refused(option):
    with pytest.raises(InputError, match=f"{next(iter(option))}="):
        ConvMuon(**option)
