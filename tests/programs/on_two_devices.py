"""Trains on two logical CPU devices, and prints what it finds. Devices are fixed at start-up."""

import contextlib
import io
import json
import os

os.environ["XLA_FLAGS"] = (
    f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
)

import keras
import numpy as np

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import keras_mixcal as mixcal
from keras_mixcal import devices
from mixcal_cli.program import main

ROWS = 16
X = np.random.default_rng(0).normal(size=(2 * ROWS, 4)).astype("float32")
Y = np.arange(2 * ROWS) % 3


def linear():
    head = keras.layers.Dense(3, kernel_regularizer="l2", activity_regularizer="l2")
    model = keras.Sequential([keras.Input((4,)), head])
    model.set_weights([np.eye(4, 3), np.zeros(3)])
    return model


def figures(wrap):
    """At α = 0 nothing is mixed, so the devices must not matter."""
    model = wrap(linear())
    model.compile(keras.optimizers.SGD(0.5))
    logger = mixcal.callbacks.CalibrationLogger(X[:7], Y[:7])
    logs = model.fit(X, Y, ROWS, shuffle=False, callbacks=[logger], verbose=0).history
    temperature = mixcal.calibrate(model, X[:15], Y[:15]).temperature
    kept = [logs[key][0] for key in ("loss", "accuracy", "ece", "val_nll")]
    return [*kept, *model.evaluate(X, Y, ROWS, verbose=0), temperature, *model.get_weights()[0][0]]


class Spy(keras.Layer):
    """One step of SGD leaves in its weight the largest value of each column of its input."""

    def build(self, shape):
        self.seen = self.add_weight((ROWS,), "zeros")

    def call(self, x):
        self.add_loss(keras.ops.sum(keras.ops.max(x, axis=0) * self.seen))
        return x


def own_shares(wrap):
    """Row i is the ith unit vector, so a column's largest value shows how the rows were mixed."""
    spy = Spy()
    model = wrap(keras.Sequential([keras.Input((ROWS,)), spy, keras.layers.Dense(3)]))
    model.compile(keras.optimizers.SGD(1.0))
    model.fit(np.eye(ROWS, dtype="float32"), Y[:ROWS], ROWS, shuffle=False, verbose=0)
    return spy.seen.numpy()


def overflowing_step(optimizer, row):
    """Return whether the weights moved, and the loss scale. One row's gradient overflows."""
    head = keras.layers.Dense(3, kernel_initializer="zeros", dtype="mixed_float16")
    base = keras.Sequential([keras.Input((4,)), head])
    model = mixcal.PlainTraining(base)
    model.compile(optimizer)
    x = np.full((ROWS, 4), 1e-2, "float32")
    if row is not None:
        x[row] = 1e4
    model.fit(x, Y[:ROWS], ROWS, shuffle=False, verbose=0)
    return [base.get_weights()[0].any(), model.optimizer.dynamic_scale.numpy()]


def own_scaling():
    return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=1024.0)


class DeviceSpy(keras.Layer):
    """Adds the number of the device on which it computes to `used`."""

    def call(self, x):
        y = x * 1.0
        used.add(y.device[-1] if isinstance(y.device, str) else y.device.id)
        return y

    def compute_output_shape(self, shape):
        return shape


def unmixed_figures():
    return [
        *figures(lambda base: mixcal.MixupTraining(base, 0.0)),
        *figures(lambda base: mixcal.LambdaMixupTraining(base, 0.0)),
        *figures(lambda base: mixcal.MixupInferenceTraining(base, 0.0, cuts=None)),
    ]


found = {"on one": unmixed_figures()}
with devices.all_devices():
    found["on two"] = unmixed_figures()
    found["mixup"] = own_shares(lambda base: mixcal.MixupTraining(base, seed=1))
    found["mit"] = own_shares(lambda base: mixcal.MixupInferenceTraining(base, cuts=None, seed=1))
    found["overflow"] = [
        overflowing_step("sgd", ROWS - 1),
        *(overflowing_step(own_scaling(), row) for row in (0, ROWS - 1, None)),
    ]
used = set()
with keras.device("cpu:1"):  # stands for a GPU
    mixcal.export(
        keras.Sequential([keras.Input((4,)), linear(), DeviceSpy(), keras.layers.Dense(3)])
    )
found["checked on"] = sorted(map(int, used))
with contextlib.redirect_stdout(io.StringIO()):
    flags = ["--method", "mit-a", "--model", "tiny.keras", "--epochs", "2", "--batch-size", "19"]
    main(["fit", "data", *flags, "--out", "run"], standalone_mode=False)
print(json.dumps({key: np.asarray(values, float).tolist() for key, values in found.items()}))
