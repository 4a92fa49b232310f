import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import special

from keras_mixcal import InputError, MixupInferenceTraining
from keras_mixcal.surgery.head import Head
from support import (
    blobs,
    logits_loss,
    loss_and_gradients,
    mlp,
    nested_convnet,
    stripes,
    subclassed,
    to_numpy,
    twin_of,
)

each_pairing = pytest.mark.parametrize("pairing", ["halves", "permutation"])


def linear_model(activation=None):
    stack = [layers.Dense(5, kernel_regularizer="l2"), layers.Dense(5), layers.Dense(3, activation)]
    return keras.Sequential([keras.Input((4,)), *stack])


@each_pairing
@pytest.mark.parametrize(
    ("rows", "cuts", "activation", "reduction"),
    [
        (33, "auto", "softmax", "sum_over_batch_size"),
        (8, None, None, "sum"),
        (1, "auto", None, "mean_with_sample_weight"),
    ],
)
def test_around_a_linear_model_it_is_plain_training(pairing, rows, cuts, activation, reduction):
    base, (x, y) = linear_model(activation), blobs(rows)
    loss = keras.losses.SparseCategoricalCrossentropy(activation is None, reduction=reduction)
    weights = {"sample_weight": np.linspace(0.5, 2, rows)}
    plain = loss_and_gradients(twin_of(base), loss, x, y, **weights)
    model = MixupInferenceTraining(base, cuts=cuts, pairing=pairing)
    mixed = loss_and_gradients(model, loss, x, y, **weights)
    assert mixed[0] == pytest.approx(plain[0], rel=1e-4)
    np.testing.assert_allclose(mixed[1], plain[1], atol=1e-4)


@each_pairing
def test_mit_a_follows_the_papers_equations(pairing):
    """Replays a pass in NumPy: mix, run, decouple and mix again, with the λs that were drawn."""
    base, (x, _) = mlp(), blobs(6)
    model = MixupInferenceTraining(base, pairing=pairing)
    lam1, lam2 = np.float32([0.9, 0.7, 0.8]), np.float32([0.2, 0.1, 0.25])
    model._draw_pairs = lambda count, seed: (ops.array(lam1), ops.array(lam2))
    batch = model.mixed_pass(ops.array(x), None, Head(None))

    partner = [5, 4, 3] if pairing == "halves" else to_numpy(batch["rows"])[6:].astype(int)
    a, b = x[: len(partner)], x[partner]
    for layer, l1, l2 in zip(base.layers, lam1, lam2, strict=True):
        f1, f2 = (to_numpy(layer(lam * a + (1 - lam) * b)) for lam in (l1, l2))
        a, b = ((1 - l2) * f1 - (1 - l1) * f2) / (l1 - l2), (l1 * f2 - l2 * f1) / (l1 - l2)
    expected = np.concatenate([a, b[::-1] if pairing == "halves" else b])
    np.testing.assert_allclose(to_numpy(batch["logits"]), expected, atol=1e-5)
    assert np.abs(expected[:6] - to_numpy(base(x))).max() > 1e-2


@each_pairing
def test_mit_a_and_mit_l_have_different_gradients_on_a_nested_model(pairing):
    base, (x, y) = nested_convnet(), stripes(12)

    def gradients(cuts):
        model = MixupInferenceTraining(twin_of(base), cuts=cuts, pairing=pairing)
        # The same λs at every cut would make remixing a no-op; the first pair is shared.
        pairs = ops.array([0.9, 0.6, 0.8, 0.7]), ops.array([0.3, 0.05, 0.1, 0.2])
        model._draw_pairs = lambda count, seed: (pairs[0][:count], pairs[1][:count])
        model.seed_generator.state.assign([1, 0])
        return loss_and_gradients(model, "sparse_categorical_crossentropy", x, y)[1]

    last_layer = gradients(None)
    np.testing.assert_allclose(gradients(None), last_layer, atol=1e-6)
    assert np.linalg.norm(gradients("auto") - last_layer) > 0.02 * np.linalg.norm(last_layer)


@each_pairing
def test_each_row_decouples_to_its_own_image_flipped_or_not(pairing):
    identity = [layers.Dense(4, kernel_initializer="identity") for _ in range(2)]
    stack = [keras.Input((1, 4, 1)), layers.RandomFlip("horizontal"), layers.Flatten(), *identity]
    model = MixupInferenceTraining(keras.Sequential(stack), pairing=pairing)
    x = np.random.default_rng(0).random((31, 4), "float32")
    batch = model.mixed_pass(ops.array(x.reshape(31, 1, 4, 1)), None, Head(None))
    decoupled, own = to_numpy(batch["logits"]), x[to_numpy(batch["rows"]).astype(int)]
    kept = np.isclose(decoupled, own, atol=1e-5).all(axis=1)
    flipped = np.isclose(decoupled, own[:, ::-1], atol=1e-5).all(axis=1)
    assert model.cuts
    assert (kept | flipped).all()
    assert 0 < flipped.mean() < 1


@each_pairing
def test_activity_regularisers_count_once(pairing):
    base, (x, y) = mlp(activity_regularizer="l1", kernel_regularizer="l2"), blobs(8)
    plain = loss_and_gradients(twin_of(base), logits_loss(), x, y)
    model = MixupInferenceTraining(base, alpha=0, pairing=pairing)
    mixed = loss_and_gradients(model, logits_loss(), x, y)
    assert mixed[0] == pytest.approx(plain[0], rel=1e-5)
    np.testing.assert_allclose(mixed[1], plain[1], atol=1e-5)


def test_a_subclassed_softmax_is_decoupled_before_the_softmax():
    base, (x, y) = subclassed("softmax"), blobs(9)
    kernel, bias = base.get_weights()
    expected = -special.log_softmax(x @ kernel + bias, axis=1)[np.arange(9), y].mean()
    model = MixupInferenceTraining(base, cuts=None)
    loss, _ = loss_and_gradients(model, "sparse_categorical_crossentropy", x, y)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_an_unreadable_head_with_a_custom_loss_asks_for_from_logits():
    def custom(y_true, y_pred):
        return ops.sum(y_pred, axis=1)

    with pytest.raises(InputError, match="Pass `from_logits="):
        MixupInferenceTraining(subclassed(), cuts=None).compile("sgd", custom)
    MixupInferenceTraining(subclassed(), cuts=None, from_logits=True).compile("sgd", custom)


@each_pairing
def test_training_metrics_score_each_row_against_its_own_label(pairing):
    base, (x, y) = linear_model(), blobs(33)
    expected = np.mean(to_numpy(base(x)).argmax(axis=1) == y)
    model = MixupInferenceTraining(base, pairing=pairing)
    model.compile(keras.optimizers.SGD(0.0))
    assert model.train_on_batch(x, y, return_dict=True)["accuracy"] == pytest.approx(expected)


def test_an_unknown_pairing_is_refused():
    with pytest.raises(InputError, match="pairing='random'"):
        MixupInferenceTraining(mlp(), pairing="random")
