"""Mixup inference and deep ensembles."""

import keras
import numpy as np
import pytest
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.inference import deep_ensemble, mixup_inference
from support import XLA, blobs, lambda_model, linear_model, mlp, reloaded, subclassed, to_numpy

X, Y = blobs()
KERNELS = np.random.default_rng(0).normal(size=(2, 4, 3))


@pytest.mark.parametrize("one_pass", [False, True])
@pytest.mark.parametrize(("width", "activation"), [(3, "softmax"), (1, "sigmoid")])
def test_on_a_linear_model_it_is_the_plain_prediction(one_pass, width, activation):
    model = linear_model(KERNELS[0, :, :width], np.arange(1, width + 1), activation)
    found = mixup_inference(model, 3 * X, draws=4, one_pass=one_pass).predict_on_batch(X)
    np.testing.assert_allclose(found, model.predict_on_batch(X), atol=1e-4)


@pytest.mark.parametrize("one_pass", [False, True])
def test_it_averages_the_probabilities_of_equation_4(one_pass):
    model, pool = mlp(), X[:3]
    mixing = mixup_inference(model, pool, draws=3, margin=0.1, one_pass=one_pass)  # each row once
    layer, draws = mixing.get_layer("mixup_inference"), []
    for partner, (lam1, lam2) in zip(to_numpy(layer.pool), to_numpy(layer.lambdas), strict=True):
        assert (lam1 >= 0.5 >= lam2, lam2 == 0) == (True, one_pass)
        f1, f2 = (model.predict_on_batch(lam * X + (1 - lam) * partner) for lam in (lam1, lam2))
        ratio = (1 - lam1) / (1 - lam2)
        draws.append(special.softmax((f1 - f2 * ratio) / (lam1 - lam2 * ratio), axis=1))
    np.testing.assert_allclose(mixing.predict_on_batch(X), np.mean(draws, axis=0), atol=1e-5)
    assert (
        np.abs(np.mean(draws, axis=0) - special.softmax(model.predict_on_batch(X), 1)).max() > 0.01
    )


def test_across_an_ensemble_the_members_take_turns():
    first, second = (special.softmax(X @ kernel, axis=1) for kernel in KERNELS)
    found = mixup_inference([*map(linear_model, KERNELS)], X, draws=3, margin=0.2)
    np.testing.assert_allclose(found.predict_on_batch(X), (2 * first + second) / 3, atol=1e-5)


def test_a_deep_ensemble_averages_raw_probabilities_of_any_members():
    wrapper, opaque = lambda_model(mlp("softmax")), subclassed()
    opaque.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    tempered = mixcal.CalibratedClassifier(
        linear_model(KERNELS[0]), mixcal.layers.TemperatureScaling(9)
    )
    logits = X @ KERNELS[0], opaque.predict_on_batch(X)
    expected = np.mean([wrapper.predict_on_batch(X), *special.softmax(logits, axis=2)], axis=0)
    found = deep_ensemble([wrapper, tempered, opaque], sample=X[:1]).predict_on_batch(X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda models: deep_ensemble(models),
        lambda models: mixup_inference(models, X, draws=2),
        lambda models: mixup_inference(models[0], X, draws=2, one_pass=True),
    ],
    ids=["ensemble", "mi", "mi-o"],
)
def test_each_is_calibrated_saved_and_compiled_and_a_row_needs_no_batch(make, tmp_path):
    model = make([mlp(), lambda_model(mlp())])
    y = np.where(np.arange(48) % 4, model.predict_on_batch(X).argmax(axis=1), Y)
    calibrated = mixcal.calibrate(model, X, y, method="temperature")
    expected = special.softmax(np.log(model.predict_on_batch(X)) / calibrated.temperature, axis=1)
    loaded = reloaded(calibrated, tmp_path)
    loaded.compile(jit_compile=XLA)
    np.testing.assert_allclose(loaded.predict_on_batch(X[9:2:-1]), expected[9:2:-1], atol=2e-4)


def test_mixup_inference_has_a_gradient_for_attacks():
    model = linear_model(KERNELS[0])
    mixing, y = mixup_inference(model, X, draws=2, margin=0.2), (X @ KERNELS[0]).argmax(axis=1)
    plain, through = (
        mixcal.robustness.fgsm(m, X, y, 0.1, value_range=None) for m in (model, mixing)
    )
    np.testing.assert_allclose(through, plain)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mixup_inference(mlp(), X[:0]), "with some rows"),
        (lambda: mixup_inference(mlp(), X[:, :3]), r"like the pool's rows of shape \(3,\)"),
        (lambda: mixup_inference([mlp(), mlp()], X, draws=1), "needs a draw"),
        (lambda: deep_ensemble([mlp(), mlp(classes=4)]), "differ in their inputs or classes"),
        (lambda: deep_ensemble([subclassed()]), "Pass a `sample`"),
        (lambda: deep_ensemble([]), "no models"),
        (
            lambda: deep_ensemble(
                [
                    mixcal.CalibratedClassifier(mlp(), mixcal.layers.TemperatureScaling(), n)
                    for n in ("abc", "cba")
                ]
            ),
            "order their classes differently",
        ),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
