"""Each calibrator, and the conformal sets, inside a saved model."""

import gc
import weakref

import keras
import numpy as np
import pytest
from scipy import special

import keras_mixcal as mixcal
from keras_mixcal import InputError, calibration
from support import XLA, drawn_logits, logits_passer, reloaded, to_numpy


def rows(count, width, seed=0):
    y, logits = drawn_logits(count, max(width, 2), seed)
    logits = logits[:, 1:] - logits[:, :1] if width == 1 else logits
    return (logits + np.arange(1, width + 1)).astype("float32"), y


@pytest.mark.parametrize(("width", "activation"), [(4, "softmax"), (1, "sigmoid")])
@pytest.mark.parametrize("method", calibration.CALIBRATORS)
def test_a_reloaded_model_gives_the_probabilities_of_the_mathematics(
    method, width, activation, tmp_path
):
    (x, y), (new, _) = rows(300, width), rows(200, width, seed=1)
    new[:20] *= 50  # where a softmax saturates
    expected = calibration.fit_calibrator(y, x, method)
    model = mixcal.calibrate(logits_passer(width, activation), x, y, method=method)
    model = reloaded(model, tmp_path)
    model.compile(jit_compile=XLA)
    np.testing.assert_allclose(model.predict_on_batch(new), expected(new)[:, -width:], atol=2e-4)
    assert (model.calibrator.method, model.calibrator.weights) == (method, [])
    assert model.temperature == pytest.approx(expected.temperature)


def test_auto_attaches_the_layer_that_it_chose():
    x, y = rows(1000, 4)
    model = mixcal.calibrate(logits_passer(4), x, y, method="auto")
    assert isinstance(model.calibrator, mixcal.layers.BiasedTemperatureScaling)


@pytest.mark.parametrize("width", [4, 1])
def test_a_reloaded_models_sets_reach_their_coverage(width, tmp_path):
    (x, y), (new, new_y) = rows(4000, width), rows(4000, width, seed=1)
    model = reloaded(mixcal.calibrate(logits_passer(width), x, y, method="isotonic"), tmp_path)
    for coverage in (0.8, 0.95):
        sets = model.predict_sets(new, coverage, batch_size=4000)
        error = np.sqrt(2 * coverage * (1 - coverage) / 4000)
        assert sets[range(4000), new_y].mean() == pytest.approx(coverage, abs=3 * error)


def test_calibrate_keeps_no_batch_of_inputs():
    (x, y), seen, most_alive = rows(400, 4), [], 0

    def batches():
        nonlocal most_alive
        for start in range(0, 400, 40):
            table = np.column_stack([x, y])[start : start + 40].astype("float32")
            seen.append(weakref.ref(table))
            yield table[:, :4], table[:, 4]  # even the labels are a view of it
            gc.collect(0)
            most_alive = max(most_alive, sum(table() is not None for table in seen))

    mixcal.calibrate(logits_passer(4), batches())
    assert len(seen) == 10
    assert most_alive <= 3


def test_vector_scaling_of_probabilities_gives_the_worked_value():
    layer = mixcal.layers.VectorScaling([1, 2], [0, np.log(3)], from_logits=False)
    expected = special.softmax(np.log([[0.5, 3 * 0.5**2]]), axis=1)
    np.testing.assert_allclose(to_numpy(layer(np.float32([[0.5, 0.5]]))), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mixcal.layers.BiasedTemperatureScaling(0, [0, 0]), "temperature=0"),
        (lambda: mixcal.layers.VectorScaling([1, np.nan], [0, 0]), "finite numbers"),
        (lambda: mixcal.layers.VectorScaling([1, 1], [0, 0])(keras.Input((3,))), "has 2 classes"),
        (lambda: mixcal.layers.IsotonicCalibration([[1, 0]], [[0.1, 0.2]]), "must rise"),
    ],
)
def test_numbers_that_make_no_calibrator_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
