"""The MIT paper's ablations and the other baselines, held to their definitions."""

import keras
import numpy as np
import pytest
from scipy import integrate, special, stats

import keras_mixcal as mixcal
from keras_mixcal import InputError, layers
from keras_mixcal.layers.lambda_sampling import folded_mean
from keras_mixcal.layers.mixers import paste_boxes
from support import Batches, linear_model, logits_loss, logits_passer, subclassed, to_numpy

X = np.float32([[0, 8], [4, 0], [8, 4], [2, 2], [6, 6]])
Y = np.array([0, 1, 0, 2, 1])
ONE_HOT = np.eye(3)[Y]


def mixed(layer, x=X, y=Y):
    outputs = layer({"images": x, "labels": y}, training=True)
    images, labels, lam, partner = (
        to_numpy(outputs[k]) for k in ("images", "labels", "lam", "partner")
    )
    return images, labels, lam[:, None], partner.astype(int)


def test_dt_shrinks_to_the_means_of_the_whole_training_set():
    layer = layers.MixUpDT(num_classes=3)
    layer.adapt(X, Y)  # x̄ = [4, 4] and ȳ = [0.4, 0.4, 0.2]
    images, labels, _, _ = mixed(layer, X[:2], Y[:2])
    np.testing.assert_allclose(images, [[1, 7], [4, 1]])
    np.testing.assert_allclose(labels, [[0.85, 0.1, 0.05], [0.1, 0.85, 0.05]], atol=1e-6)


@pytest.mark.parametrize("alpha", [0.2, 8])
def test_the_mean_of_the_folded_lambda(alpha):
    expected, _ = integrate.quad(lambda p: 2 * stats.beta.ppf(p, alpha, alpha), 0.5, 1)
    assert folded_mean(alpha) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "inputs_mix", "labels_mix"),
    [(layers.MixUpTO, False, True), (layers.MixUpIO, True, False), (layers.MixUpSC, True, False)],
)
def test_an_ablation_mixes_only_its_own_side(kind, inputs_mix, labels_mix):
    images, labels, lam, partner = mixed(kind(num_classes=3, seed=1))
    assert lam.min() >= 0.5
    assert (lam[partner != np.arange(5)] < 0.9).any()
    for got, own, mixes in ((images, X, inputs_mix), (labels, ONE_HOT, labels_mix)):
        np.testing.assert_allclose(
            got, lam * own + (1 - lam) * own[partner] if mixes else own, atol=1e-5
        )


def test_sc_draws_among_the_others_of_a_class_and_leaves_a_lone_row():
    _, _, lam, partner = mixed(layers.MixUpSC(num_classes=3))
    assert (partner.tolist(), lam[3, 0]) == ([2, 4, 0, 3, 1], 1)
    y = np.arange(200) % 2
    partner = mixed(layers.MixUpSC(num_classes=2), np.zeros((200, 1)), y)[3]
    assert (y[partner] == y).all()
    assert len(set(partner)) > 100


def test_a_box_clipped_to_2_by_3_of_8_by_12_weighs_a_sixteenth():
    images = keras.ops.convert_to_tensor(
        np.float32([0, 1]).reshape(2, 1, 1, 1) * np.ones((1, 8, 12, 1), "float32")
    )
    corner, half = keras.ops.zeros((2, 2)), keras.ops.ones(2) / 2
    pasted, lam = map(
        to_numpy, paste_boxes(images, keras.ops.convert_to_tensor([1, 0]), corner, half)
    )
    np.testing.assert_allclose(1 - lam, 0.0625)
    np.testing.assert_array_equal(pasted[0, ..., 0], np.pad(np.ones((2, 3)), [(0, 6), (0, 9)]))


@pytest.mark.parametrize("shape", [(8, 12, 3), (20, 2), (7,)])
@pytest.mark.parametrize("per_sample", [True, False])
def test_cutmix_labels_follow_the_true_area(shape, per_sample):
    y = np.arange(16)
    x = y.reshape(-1, *[1] * len(shape)) * np.ones(shape, "uint8")
    images, labels, lam, _ = mixed(layers.CutMix(4.0, 16, per_sample=per_sample), x, y)
    np.testing.assert_allclose(images.reshape(16, -1).mean(axis=1), labels @ y, atol=1e-4)
    assert set(np.unique(images)) <= set(y)
    assert (len(np.unique(lam)) > 1, lam.min() < 1) == (per_sample, True)


def first_loss(model, x, y, loss=None, **options):
    model.compile(keras.optimizers.SGD(0.0), loss or logits_loss())
    return model.fit(x, y, batch_size=5, shuffle=False, verbose=0, **options).history["loss"][0]


LOGITS = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.MixUpTO(num_classes=3, seed=1),
        lambda: layers.MixUpIO(num_classes=3, seed=1),
        lambda: layers.MixUpSC(num_classes=3, seed=1),
        lambda: layers.MixUpDT(mean_image=[1, 0, 2], mean_label=[0.5, 0.3, 0.2]),
        lambda: layers.CutMix(num_classes=3, seed=1),
    ],
    ids=["to", "io", "sc", "dt", "cutmix"],
)
def test_a_wrapper_trains_on_what_the_layer_gives(make):
    images, labels, _, _ = mixed(make(), LOGITS)
    expected = -np.mean(np.sum(labels * special.log_softmax(images, axis=1), axis=1))
    model = mixcal.MixupTraining(logits_passer(3), mixer=make())
    assert first_loss(model, LOGITS, Y) == pytest.approx(expected, abs=1e-5)


def test_label_smoothing_equals_that_of_keras_with_weights_and_for_one_unit():
    weights = np.float32([1, 2, 3, 4, 5])
    model = mixcal.MixupTraining(logits_passer(3), mixer=layers.LabelSmoothing(0.2))
    theirs = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    ours = first_loss(model, LOGITS, Y, sample_weight=weights)
    assert ours == pytest.approx(float(theirs(ONE_HOT, LOGITS, weights)), abs=1e-5)
    model = mixcal.MixupTraining(logits_passer(1), mixer=layers.LabelSmoothing(0.2))
    theirs = keras.losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.2)
    ours = first_loss(model, LOGITS[:, :1], Y % 2, "auto")
    assert ours == pytest.approx(float(theirs(Y[:, None] % 2, LOGITS[:, :1])), abs=1e-5)


def test_fit_takes_dts_means_from_a_stream_and_refusals_name_the_way_out():
    model = mixcal.MixupTraining(linear_model(np.ones((2, 3))), mixer=layers.MixUpDT())
    model.compile()
    with pytest.raises(InputError, match="use up the generator"):
        model.fit(iter([(X, Y)]))
    model.fit(Batches(X, Y, size=3), verbose=0)
    np.testing.assert_allclose(
        [*model.mixer.mean_image, *model.mixer.mean_label], [4, 4, 0.4, 0.4, 0.2]
    )
    with pytest.raises(InputError, match="soft targets"):
        model.compile(loss=logits_loss(ignore_class=-1))
    with pytest.raises(InputError, match="Call its `adapt`"):
        mixed(layers.MixUpDT(num_classes=3))
    with pytest.raises(Exception, match="Pass `num_classes`"):
        first_loss(mixcal.MixupTraining(subclassed(), mixer=layers.MixUpSC()), np.ones((5, 4)), Y)


def draws_of(model, lam):
    """Gives every row this λ. With two rows, a partner is the other row or the row itself."""
    model._draw_lambda = lambda rows, _: lam * keras.ops.ones((rows,))
    model.compile(keras.optimizers.SGD(0.0), logits_loss())
    x, y = np.float32([[2, -2], [-1, 3]]), np.array([0, 1])
    losses = set()
    for _ in range(24):
        model.reset_metrics()
        losses.add(round(float(model.train_on_batch(x, y)), 4))
    return x, sorted(losses)


def mixup_loss(logits, lam):
    return -np.mean(
        np.sum(np.array([[lam, 1 - lam], [1 - lam, lam]]) * special.log_softmax(logits, 1), 1)
    )


def test_regmixup_adds_eta_times_the_mixup_loss():
    x, losses = draws_of(mixcal.RegMixupTraining(logits_passer(2), eta=0.5, seed=0), 0.7)
    plain, crossed = mixup_loss(x, 1), mixup_loss(0.7 * x + 0.3 * x[::-1], 0.7)
    assert losses == pytest.approx([1.5 * plain, plain + 0.5 * crossed], abs=1e-4)


def test_manifold_mixup_mixes_at_exactly_one_depth():
    base = keras.Sequential([keras.Input((2,)), keras.layers.ReLU(name="relu"), logits_passer(2)])
    x, losses = draws_of(mixcal.ManifoldMixupTraining(base, cuts=["relu"], seed=0), 0.7)
    hidden = x.clip(0)
    at_input, at_cut = (0.7 * x + 0.3 * x[::-1]).clip(0), 0.7 * hidden + 0.3 * hidden[::-1]
    expected = [mixup_loss(hidden, 1), mixup_loss(at_input, 0.7), mixup_loss(at_cut, 0.7)]
    assert losses == pytest.approx(sorted(expected), abs=1e-4)


def test_mixing_starts_after_a_training_only_layer_which_inference_skips():
    base = keras.Sequential(
        [keras.Input((3,)), layers.TrainingOnly(keras.layers.ReLU()), logits_passer(3)]
    )
    model = mixcal.MixupInferenceTraining(base, cuts=None)
    expected = -special.log_softmax(LOGITS.clip(0), axis=1)[np.arange(5), Y].mean()
    assert first_loss(model, LOGITS, Y) == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(model.predict_on_batch(LOGITS), LOGITS, atol=1e-6)
