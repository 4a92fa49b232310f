import keras
import numpy as np
import pytest
from keras import callbacks, layers
from sklearn.metrics import log_loss

from keras_mixcal import InputError, calibration
from keras_mixcal.callbacks import CalibrationLogger
from support import (
    WRAPPERS,
    Batches,
    blobs,
    drawn_logits,
    logits_loss,
    logits_passer,
    mlp,
    read_csv,
    subclassed,
    to_numpy,
    twin_of,
)

KEYS = [f"val_{key}" for key in ("ece", "nll", "calibrated_ece", "calibrated_nll", "temperature")]


def sigmoid_unit():
    return keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])


# Each model, its loss, and how its outputs become logits.
MODELS = {
    "softmax": (lambda: mlp("softmax"), "sparse_categorical_crossentropy", np.log),
    "sigmoid": (sigmoid_unit, "binary_crossentropy", lambda p: np.log(p / (1 - p))),
    "subclassed": (subclassed, logits_loss(), np.asarray),
    **{name: (lambda w=w: w(mlp()), logits_loss(), np.asarray) for name, w in WRAPPERS.items()},
}


@pytest.mark.parametrize(("make", "loss", "to_logits"), MODELS.values(), ids=MODELS)
def test_each_epoch_logs_the_figures_of_its_own_weights(make, loss, to_logits):
    classes = 2 if make is sigmoid_unit else 3
    (x, y), (x_val, y_val) = blobs(classes=classes), blobs(96, classes=classes, seed=1)
    model = make()
    model.compile(keras.optimizers.Adam(0.1), loss)
    logger = CalibrationLogger(Batches(x_val, y_val, size=48))
    history = model.fit(x, y, batch_size=16, epochs=2, callbacks=[logger], verbose=0).history
    logits = to_logits(to_numpy(model(x_val)))
    raw, calibrated = calibration.softmax(logits), calibration.cross_fit(y_val, logits)
    expected = [
        *(f(y_val, probs) for probs in (raw, calibrated) for f in (calibration.ece, log_loss)),
        calibration.fit_temperature(y_val, logits),
    ]
    assert [history[key][1] for key in KEYS] == pytest.approx(expected, rel=2e-3)
    assert history["val_nll"][0] != history["val_nll"][1]


def test_no_row_is_scored_with_a_temperature_that_it_fitted():
    """On its own rows the best temperature gives the lowest NLL, so honest scores are higher."""
    y, logits = drawn_logits(20, 3)
    model = logits_passer(3)
    model.compile(keras.optimizers.SGD(0.0), logits_loss())
    logs = model.fit(logits, y, callbacks=[CalibrationLogger(logits, y)], verbose=0).history
    own = log_loss(y, calibration.softmax(logits, logs["val_temperature"][0]))
    assert logs["val_calibrated_nll"][0] > own + 0.01


def test_training_is_the_same_with_and_without_it():
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    first, (x, y) = keras.Sequential([keras.Input((4,)), *stack]), blobs()
    second = twin_of(first)
    for model, extra in ((first, []), (second, [CalibrationLogger(3 * x, y)])):
        model.compile("sgd", "sparse_categorical_crossentropy")
        model.fit(x, y, batch_size=48, epochs=2, shuffle=False, callbacks=extra, verbose=0)
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


def test_keras_callbacks_use_its_keys_without_a_mode(tmp_path):
    y, logits = drawn_logits(500, 3, overconfidence=1.0)
    model, scales = logits_passer(3), [4.0, 1.0, 2.0, 3.0, 5.0]
    model.compile(keras.optimizers.SGD(0.0), logits_loss())

    class SetScale(callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.set_weights([scales[epoch] * np.eye(3), np.zeros(3)])

    listed = [
        SetScale(),
        CalibrationLogger(logits, y),
        callbacks.ModelCheckpoint(str(tmp_path / "best.keras"), "val_ece", save_best_only=True),
        callbacks.EarlyStopping("val_nll", patience=2),
        callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model.fit(logits, y, batch_size=500, epochs=5, callbacks=listed, verbose=0)
    temperatures = [float(row["val_temperature"]) for row in read_csv(tmp_path / "log.csv")]
    assert temperatures == pytest.approx(scales[:4], rel=0.15)
    best = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_array_equal(best.get_weights()[0], np.eye(3))
    assert list(model.evaluate(logits, y, verbose=0, return_dict=True)) == ["loss"]


@pytest.mark.tensorflow
def test_tensorboard_files_its_keys_under_validation(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model, (x, y) = mlp(), blobs()
    model.compile("sgd", logits_loss())
    listed = [CalibrationLogger(x, y), callbacks.TensorBoard(tmp_path, write_graph=False)]
    model.fit(x, y, callbacks=listed, verbose=0)
    tags = EventAccumulator(str(tmp_path / "validation")).Reload().Tags()["tensors"]
    assert {key.replace("val_", "epoch_") for key in KEYS} <= set(tags)


def test_stray_labels_and_generators_are_refused_before_any_training():
    model, (x, y) = mlp(), blobs()
    model.compile("sgd", logits_loss())
    with pytest.raises(InputError, match="label 3 in row 2"):
        model.fit(x, y, callbacks=[CalibrationLogger(x, y + 1)], verbose=0)
    assert to_numpy(model.optimizer.iterations) == 0
    with pytest.raises(InputError, match="only once"):
        CalibrationLogger(iter([(x, y)]))
