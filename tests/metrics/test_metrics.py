import functools

import keras
import numpy as np
import pytest
from scipy import special

from keras_mixcal import InputError, calibration, metrics
from keras_mixcal.metrics import BrierScore, ExpectedCalibrationError, NegativeLogLikelihood
from support import XLA, constant_model, logits_loss, reloaded

MASS = {"binning": "mass"}


def by_mass(metric, measure, tolerance):
    return functools.partial(metric, **MASS), functools.partial(measure, **MASS), tolerance


# Each metric, the exact NumPy measure, and how far the two may differ.
METRICS = {
    "ece": (ExpectedCalibrationError, calibration.ece, 1e-5),
    "mass": by_mass(ExpectedCalibrationError, calibration.ece, 1e-3),
    "ace": (metrics.AverageCalibrationError, calibration.ace, 1e-5),
    "ace-mass": by_mass(metrics.AverageCalibrationError, calibration.ace, 1e-3),
    "mce": (metrics.MaximumCalibrationError, calibration.mce, 1e-5),
    "signed": (metrics.SignedCalibrationError, calibration.signed_ece, 1e-5),
    "classwise": (
        functools.partial(metrics.ClasswiseCalibrationError, num_classes=6),
        calibration.classwise_ece,
        1e-5,
    ),
    "smooth": (metrics.SmoothCalibrationError, calibration.smooth_ece, 1e-4),
    "confidence": (metrics.MeanConfidence, lambda y, p: calibration.mean_confidence(p), 1e-5),
    "aurc": (metrics.AreaUnderRiskCoverage, calibration.aurc, 1e-4),
    "nll": (NegativeLogLikelihood, calibration.nll, 1e-5),
    "brier": (BrierScore, calibration.brier, 1e-5),
}
each_metric = pytest.mark.parametrize(("make", "exact", "tolerance"), METRICS.values(), ids=METRICS)


def sample(rows, seed=0, scale=3.0):
    """Calibrated logits: the hardest case for equal-mass bins, whose gaps then change sign."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, scale, (rows, 6)).astype("float32")
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


def for_two_classes(make):
    needs_count = "num_classes" in getattr(make, "keywords", ())
    return functools.partial(make, num_classes=2) if needs_count else make


def streamed(metric, y, outputs, batch_size=10**6, weights=None):
    y, outputs = np.asarray(y), np.asarray(outputs)
    for start in range(0, len(y), batch_size):
        rows = slice(start, start + batch_size)
        metric.update_state(y[rows], outputs[rows], None if weights is None else weights[rows])
    return float(metric.result())


@each_metric
@pytest.mark.parametrize(("rows", "scale"), [(7, 3), (203, 1), (2000, 3), (20_000, 8)])
def test_streaming_equals_the_exact_measure(make, exact, tolerance, rows, scale):
    y, logits = sample(rows, scale=scale)
    probs = special.softmax(logits, axis=1)
    expected = pytest.approx(exact(y, probs), abs=tolerance)
    assert streamed(make(from_logits=True), y, logits, rows // 3) == expected
    assert streamed(make(), np.eye(6)[y], probs) == expected


def test_every_public_metric_is_in_the_shared_tests():
    of_outputs = set(metrics.__all__) - {"RobustAccuracy"}  # which needs a model
    assert {type(make()).__name__ for make, _, _ in METRICS.values()} == of_outputs


def test_compiled_evaluation_of_a_reloaded_model_equals_the_exact_measures(tmp_path):
    y, logits = sample(500)
    model = keras.Sequential([keras.Input((6,)), keras.layers.Identity()])
    every = [make(from_logits=True, name=name) for name, (make, _, _) in METRICS.items()]
    model.compile(loss=logits_loss(), metrics=every, jit_compile=XLA)
    model = reloaded(model, tmp_path)
    model.evaluate(-logits, y[:, None], batch_size=250, verbose=0)  # must leave no trace
    values = model.evaluate(logits, y[:, None], batch_size=250, verbose=0, return_dict=True)
    probs = special.softmax(logits, axis=1)
    for name, (_, exact, tolerance) in METRICS.items():
        assert values[name] == pytest.approx(exact(y, probs), abs=tolerance), name


@each_metric
def test_state_does_not_grow_with_the_rows(make, exact, tolerance):
    metric = make(from_logits=True)
    shapes = [variable.shape for variable in metric.variables]
    assert float(metric.result()) == 0
    streamed(metric, *sample(500))
    assert [tuple(variable.numpy().shape) for variable in metric.variables] == shapes


@each_metric
def test_one_sigmoid_unit_is_two_classes(make, exact, tolerance):
    y, logits = sample(100)
    y, logits = y % 2, logits[:, :1]
    make = for_two_classes(make)
    probs = special.expit(logits)
    expected = pytest.approx(exact(y, np.hstack([1 - probs, probs])), abs=tolerance)
    assert streamed(make(), y, probs) == expected
    assert streamed(make(from_logits=True), y, logits) == expected


@each_metric
def test_rows_of_weight_zero_do_not_count(make, exact, tolerance):
    y, logits = sample(300)
    kept = np.arange(300) % 3 > 0
    value = streamed(make(from_logits=True), y, logits, weights=2.5 * kept)
    assert value == pytest.approx(exact(y[kept], calibration.softmax(logits[kept])), abs=tolerance)


@each_metric
@pytest.mark.parametrize(("y", "outputs"), [([0], [[2.0, -1.0]]), ([2], [[0.5, 0.5]])])
def test_undeclared_logits_and_stray_labels_give_nan(make, exact, tolerance, y, outputs):
    assert np.isnan(streamed(for_two_classes(make)(), y, outputs))


@pytest.mark.parametrize(
    ("metric", "y", "outputs", "expected"),
    [
        (lambda: ExpectedCalibrationError(10), [0, 1], [[0.95, 0.05], [1.0, 0.0]], 0.475),
        (lambda: ExpectedCalibrationError(2), [1, 1], [[0.7, 0.3], [0.3, 0.7]], 0.2),
        (lambda: ExpectedCalibrationError(5), [0, 1], [[0.6, 0.4], [0.7, 0.3]], 0.55),
        (lambda: ExpectedCalibrationError(from_logits=True), [0], [[0.9, 0.1]], 0.3100),
        (BrierScore, [0], [[0.8, 0.2]], 0.08),
        (lambda: NegativeLogLikelihood(from_logits=True), [1], [[200.0, 0.0]], 200),
    ],
)
def test_worked_values(metric, y, outputs, expected):
    assert streamed(metric(), y, outputs) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("batch_size", [999, 70_000])
def test_half_precision_rows_are_summed_exactly(use_policy, binning, batch_size):
    use_policy("mixed_float16")
    probs = np.tile(np.float16([0.75, 0.25]), (70_000, 1))
    metric = ExpectedCalibrationError(binning=binning)
    assert streamed(metric, np.zeros(70_000, int), probs, batch_size) == pytest.approx(0.25)


def test_the_classwise_error_refuses_another_number_of_classes():
    with pytest.raises(InputError, match="num_classes=3"):
        streamed(metrics.ClasswiseCalibrationError(3), [0], [[0.5, 0.5]])


def test_config_round_trip():
    metric = ExpectedCalibrationError(7, "mass", from_logits=True, name="mine")
    copy = keras.metrics.deserialize(keras.metrics.serialize(metric))
    assert (copy.num_bins, copy.binning, copy.from_logits, copy.name) == (7, "mass", True, "mine")


def test_model_checkpoint_keeps_the_epoch_of_lowest_ece(tmp_path):
    model = constant_model([0.0, 0.0], "softmax")
    model.compile(loss="sparse_categorical_crossentropy", metrics=[ExpectedCalibrationError()])
    model.evaluate(np.zeros((1, 1)), np.zeros(1), verbose=0)
    checkpoint = keras.callbacks.ModelCheckpoint(
        str(tmp_path / "{epoch}.keras"), monitor="val_ece", save_best_only=True
    )
    checkpoint.set_model(model)
    for epoch, value in enumerate([0.3, 0.1, 0.2]):
        checkpoint.on_epoch_end(epoch, {"val_ece": value})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.keras", "2.keras"]
