"""The heads' NumPy code, against definitions, Keras and scikit-learn."""

import threading
from itertools import chain

import keras
import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn.decomposition import PCA
from sklearn.feature_selection import f_classif
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from keras_mixcal.experiments import METHODS
from keras_mixcal.experiments.fit.heads import projections
from keras_mixcal.experiments.fit.heads.batches import MIXING, Mixer, blend
from keras_mixcal.experiments.fit.heads.dense import Dense, backpropagate
from keras_mixcal.experiments.fit.heads.descent import Adam
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.experiments.fit.heads.ridge import fit_ridge
from keras_mixcal.experiments.fit.heads.threads import side_by_side
from keras_mixcal.experiments.fit.recipes import TRANSFER

ROWS = np.arange(7)
LABELS, WEIGHTS = ROWS % 3, np.linspace(0.5, 2, 7, dtype="float32")
TARGETS = np.eye(3)[LABELS] * WEIGHTS[:, None]


def batch_of(method, seed=0, **options):
    """Each row is a column of its own, so the mixed inputs show who was mixed with whom."""
    examples = Examples(np.eye(7, dtype="float32"), LABELS, WEIGHTS, 3)
    training = HeadTraining(TRANSFER, method, METHODS[method].options | options, seed)
    return MIXING[method](Mixer(examples, training), ROWS)


@pytest.mark.parametrize("method", ["erm", "lambda", "one-mixup", "mit-a"])
def test_the_gradient_is_that_of_the_papers_loss(method):
    rng, batch = np.random.default_rng(0), batch_of(method)
    shapes = [[(7, 5), (5,), (3, 5)], [(5, 3), (3,), (3, 3)]]
    count = 3 if method in ("lambda", "one-mixup") else 2
    arrays = [[rng.normal(size=shape) for shape in layer[:count]] for layer in shapes]
    gradients = [[np.zeros_like(array) for array in layer] for layer in arrays]
    backpropagate([Dense(*a) for a in arrays], batch, [Dense(*g) for g in gradients])

    def dense(x, kernel, bias, gates=None):
        if gates is None:
            return x @ kernel + bias
        lam = np.diag(batch.inputs)[:, None].copy() if method == "lambda" else np.ones((7, 1))
        lam[3] = 1 if batch.lam is None else batch.lam[3]  # the middle row meets itself
        return (x @ kernel + bias) * 2 * expit(lam * gates[0] + gates[1]) + lam * gates[2]

    def loss():
        logits = dense(np.maximum(dense(batch.inputs, *arrays[0]), 0), *arrays[1])
        if method == "mit-a":  # it undoes the mixing, and scores against the unmixed labels
            return -np.sum(TARGETS * log_softmax(np.linalg.solve(batch.inputs, logits), axis=1))
        return -np.sum((batch.inputs @ TARGETS) * log_softmax(logits, axis=1))

    for array, gradient in zip(chain(*arrays), chain(*gradients), strict=True):
        for at in np.ndindex(array.shape):
            before = loss()
            array[at] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(gradient[at], abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("pairing", ["halves", "permutation"])
def test_mit_keeps_its_margin_and_gets_each_row_back(pairing):
    for seed in range(20):
        batch = batch_of("mit-a", seed, margin=0.7, pairing=pairing)
        unmixed = blend(batch.inputs, batch.own_logits)
        np.testing.assert_allclose(unmixed.max(axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(unmixed.T @ batch.targets, TARGETS, atol=1e-5)
        own = (batch.inputs * unmixed).sum(axis=1)
        assert (own + own[::-1] - 1).min() > 0.7 - 1e-6
        assert own.min() < 1


def test_each_other_method_mixes_what_its_definition_says():
    plain = np.eye(7)
    for method in ("mixup", "lambda", "regmixup"):
        batch = batch_of(method)
        np.testing.assert_allclose(batch.targets, batch.inputs @ TARGETS, atol=1e-6)
        assert not np.allclose(batch.inputs[-7:], plain)
    mixed = batch_of("mixup")
    for method, inputs, targets in (
        ("mixup-to", plain, mixed.targets),
        ("mixup-io", mixed.inputs, TARGETS),
        ("label-smoothing", plain, 0.9 * TARGETS + 0.1 / 3 * WEIGHTS[:, None]),
        ("mixup-dt", 0.75 * plain + 0.25 / 7, 0.75 * TARGETS + np.outer(WEIGHTS, [3, 2, 2]) / 28),
    ):
        np.testing.assert_allclose(batch_of(method).inputs, inputs, atol=1e-6)
        np.testing.assert_allclose(batch_of(method).targets, targets, atol=1e-6)
    within = batch_of("mixup-sc").inputs
    assert not within[LABELS[:, None] != LABELS].any()
    assert (np.diag(within) < 1).all()
    assert {batch_of("manifold", seed).own_logits is None for seed in range(9)} == {True, False}
    np.testing.assert_array_equal(batch_of("mixup", alpha=0).inputs, plain)


def test_adam_takes_the_steps_of_keras():
    gradients, weights = np.random.default_rng(0).normal(size=(6, 5)), np.ones(5, "float32")
    theirs, optimizer, ours = (
        keras.Variable(np.ones(5, "float32")),
        keras.optimizers.Adam(0.1),
        Adam(weights),
    )
    for gradient in gradients.astype("float32"):
        optimizer.apply([keras.ops.array(gradient.copy())], [theirs])
        ours.step(gradient, 0.1)
    np.testing.assert_allclose(weights, theirs.numpy(), atol=1e-4)


@pytest.mark.parametrize("signal", [0, 3])
def test_the_ridge_is_scikit_learns_with_the_penalty_of_the_least_gcv(signal):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    x = rng.normal(2, 1, (60, 20)) + signal * np.eye(20)[labels]
    head = fit_ridge(Examples(x, labels, np.ones(60), 3), None, None)
    centred, errors = x - x.mean(axis=0), {}
    for penalty in np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]) * x.var(axis=0).sum():
        scores = Ridge(penalty).fit(x, np.eye(3)[labels]).predict(x)
        hat = centred @ np.linalg.solve(centred.T @ centred + penalty * np.eye(20), centred.T)
        errors[np.sum((scores - np.eye(3)[labels]) ** 2) / (60 - hat.trace()) ** 2] = scores
    np.testing.assert_allclose(head.logits(x), 8 * errors[min(errors)], atol=1e-3)


@pytest.mark.parametrize("shape", [(540, 700), (700, 540)])
def test_the_widest_directions_span_the_principal_components_and_none_points_at_a_row(shape):
    x = np.random.default_rng(0).normal(3, 2, shape).astype("float32")
    x[0] *= 10  # which the first principal axis points at
    kernel = projections.widest_directions(shape[1], x, np.arange(shape[0]), None).kernel
    kernel /= np.linalg.norm(kernel, axis=0)
    axes = PCA(512, svd_solver="full").fit(scale(x.astype(float))).components_
    np.testing.assert_allclose(kernel @ kernel.T, axes.T @ axes, atol=5e-3)
    assert np.abs(axes[0] @ kernel).max() < 0.4


def test_a_columns_weight_follows_its_analysis_of_variance():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    x = scale(rng.normal(size=(90, 30)) + labels[:, None] * np.linspace(0, 0.5, 30))
    weights = projections.telling_columns(x, np.arange(90), labels).kernel.sum(axis=1)
    expected = np.maximum(1 - 2 / f_classif(x, labels)[0], 0)
    np.testing.assert_allclose(weights / weights.max(), expected / expected.max(), atol=1e-4)


def test_an_error_in_one_job_stops_the_others():
    def failing(on_step):
        raise ZeroDivisionError

    def endless(on_step):
        while True:
            on_step(0.5)

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        side_by_side([failing, endless, endless], "")
    assert threading.active_count() == before
