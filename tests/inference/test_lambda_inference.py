"""Prediction at another λ, λ ensembles, and the sweep."""

import keras
import numpy as np
import pytest
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError, calibration
from keras_mixcal.inference import at_lambda, lambda_ensemble
from keras_mixcal.reporting import robustness_text
from keras_mixcal.robustness import GeneratedCorruptions, corrupt, sweep_lambda
from support import blobs, lambda_model, mlp, reloaded


def mean_over(model, x, lambdas):
    """Straight from the network, which ends in probabilities."""
    columns = (np.full((len(x), 1), lam, "float32") for lam in lambdas)
    return np.mean([model.network.predict_on_batch([x, lam]) for lam in columns], axis=0)


@pytest.mark.parametrize(("activation", "classes"), [("softmax", 3), ("sigmoid", 1)])
def test_any_lambda_and_ensembles_from_a_wrapper_its_network_or_a_file(
    activation, classes, tmp_path
):
    (x, y), model = blobs(classes=max(classes, 2)), lambda_model(mlp(activation, classes))
    saved = reloaded(mixcal.calibrate(model, x, y, method="vector"), tmp_path)
    keras.backend.clear_session()  # names start anew, as in another process
    expected = mean_over(model, x, [0.8])
    assert np.abs(expected - model.predict_on_batch(x)).max() > 0.01
    for source in (model, model.network, saved):
        np.testing.assert_allclose(at_lambda(source, 0.8).predict_on_batch(x), expected, atol=1e-5)

    ensemble, expected = lambda_ensemble(saved, 3), mean_over(model, x, [0.5, 0.75, 1])
    np.testing.assert_allclose(ensemble.predict_on_batch(x), expected, atol=1e-5)
    calibrated = reloaded(mixcal.calibrate(ensemble, x, y), tmp_path)
    logits = np.log(expected) if classes > 1 else special.logit(expected)
    assert calibrated.temperature == pytest.approx(calibration.fit_temperature(y, logits), rel=1e-3)
    tempered = calibration.softmax(logits, calibrated.temperature)[:, -classes:]
    np.testing.assert_allclose(calibrated.predict_on_batch(x), tempered, atol=1e-5)
    assert calibrated.count_params() == model.network.count_params()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: at_lambda(mlp(), 0.8), "takes no λ"),
        (lambda: at_lambda(lambda_model(mlp(), feed_lambda=False), 0.8), "seen only λ = 1"),
        (lambda: at_lambda(lambda_model(mlp()), 0.3), "from 0.5 to 1"),
        (lambda: lambda_ensemble(lambda_model(mlp()), 1), "2 to 101"),
    ],
)
def test_what_has_no_such_lambda_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_sweep_fits_and_chooses_on_validation_rows_alone():
    head = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")
    base = keras.Sequential([keras.Input((4, 4)), keras.layers.Flatten(), head])
    model, x = lambda_model(base), np.random.default_rng(0).uniform(-1, 1, (90, 4, 4))
    low, high = (mean_over(model, x, [lam]) for lam in (0.5, 1))
    y_val, y_test = low.argmax(axis=1), high.argmax(axis=1)
    y_val[:5] = (y_val[:5] + 1) % 3
    assert np.mean(low.argmax(axis=1) != y_test) > 0.1
    dim = GeneratedCorruptions(x, y_test, value_range=(-1, 1), kinds="contrast", severities=1)
    options = {"lambdas": 2, "ensembles": [3]}
    sweep = sweep_lambda(model, x, y_test, validation_data=(x, y_val), corruptions=dim, **options)
    rows = sweep.metrics["candidates"]
    assert sweep.metrics["chosen"] == {"clean": "lam=0.5", "corrupted": None}
    assert rows["lam=1"]["test"]["accuracy"] == 1

    mean = rows["lambda-ensemble:3"]
    temperature = calibration.fit_temperature(y_val, np.log(mean_over(model, x, [0.5, 0.75, 1])))
    probs = mean_over(model, corrupt(x, "contrast", 1, value_range=(-1, 1)), [0.5, 0.75, 1])
    tempered = calibration.softmax(np.log(probs), temperature)
    assert mean["temperature"] == pytest.approx(temperature, rel=1e-3)
    assert [mean["corrupted_test"][key] for key in ("ece", "calibrated_nll")] == pytest.approx(
        [calibration.ece(y_test, probs), calibration.nll(y_test, tempered)], abs=1e-3
    )

    # Two severities give each image two near copies, which must not narrow the interval.
    twice = GeneratedCorruptions(
        x, y_test, value_range=(-1, 1), kinds="jpeg_compression", severities=[1, 2]
    )
    swept = sweep_lambda(model, x, y_test, corruptions=twice, **options)
    pooled = swept.metrics["candidates"]
    right = {
        lam: np.mean(
            [
                mean_over(model, twice.images(*cell, np.arange(90)), [lam]).argmax(axis=1) == y_test
                for cell in twice.cells()
            ],
            axis=0,
        )
        for lam in (0.5, 1)
    }
    for key, by_image in (("interval", right[0.5]), ("gain_interval", right[0.5] - right[1])):
        normal = by_image.mean() + np.array([-1.96, 1.96]) * by_image.std() / np.sqrt(90)
        assert pooled["lam=0.5"]["corrupted_test"][key] == pytest.approx(normal, abs=0.015)
    swept.metrics["chosen"]["corrupted"] = "lam=0.5"
    low, high = 100 * np.array(pooled["lam=0.5"]["corrupted_test"]["gain_interval"])
    assert f"gain: {low:+.1f} to {high:+.1f} points" in robustness_text.headline(swept)

    blind = sweep_lambda(model, x, y_test, **options)
    assert (blind.metrics["chosen"]["clean"], len(blind.warnings)) == (None, 1)
