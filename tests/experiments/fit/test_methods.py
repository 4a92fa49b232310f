"""The tests that every row of the table of methods must pass."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.experiments import METHODS, RunSettings, plan_run, store
from keras_mixcal.experiments.fit import training_loop
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.metrics import ExpectedCalibrationError
from support import (
    XLA,
    blobs,
    logits_loss,
    mlp,
    run_python,
    stripes,
    to_numpy,
)

VARIANTS = {name: (name, {}) for name in METHODS}
VARIANTS["mit-a-permutation"] = ("mit-a", {"pairing": "permutation"})
VARIANTS["lambda-cutmix"] = ("lambda", {"mixer": "cutmix"})
# They only give a wrapper another layer, which the test of layers runs under every policy.
OTHER_MIXERS = ("mixup-", "cutmix", "label-smoothing", "lambda-")
MAIN_METHODS = ("mixup", "lambda", "mit-a")


def wrap(variant, network):
    name, options = VARIANTS[variant]
    return METHODS[name].wrap(network, **{**METHODS[name].options, **options})


class Float32Crossentropy(keras.losses.SparseCategoricalCrossentropy):
    """Fails if a wrapper hands the loss half-precision outputs or weights while training."""

    def __call__(self, y_true, y_pred, sample_weight=None):
        if sample_weight is not None:
            assert dtype_of(y_pred) == dtype_of(sample_weight) == "float32"
        return super().__call__(y_true, y_pred, sample_weight)


def tiny_network():
    """As small as can hold augmentation, nesting, batch norm and a cut: XLA is slow to compile."""
    backbone = keras.Sequential(
        [
            layers.Conv2D(4, 3, strides=2, use_bias=False),
            layers.BatchNormalization(momentum=0.5),
            layers.ReLU(),
        ]
    )
    top = [layers.Flatten(), layers.Dense(3, "softmax", use_bias=False)]
    return keras.Sequential(
        [keras.Input((8, 8, 1)), mixcal.layers.RandomCropFlip(0), backbone, *top]
    )


def with_each_policy(variant):
    marks = {"float32": []}
    if not variant.startswith(OTHER_MIXERS):
        marks["mixed_float16"] = [] if variant in MAIN_METHODS else pytest.mark.slow
    if variant in MAIN_METHODS:  # it differs from float16 only in needing no loss scale
        marks["mixed_bfloat16"] = pytest.mark.slow
    return [pytest.param(variant, policy, marks=own) for policy, own in marks.items()]


@pytest.mark.parametrize(("variant", "policy"), [p for v in VARIANTS for p in with_each_policy(v)])
def test_method_trains_compiled_saves_and_reloads(variant, policy, use_policy, tmp_path):
    use_policy(policy)
    x, y = stripes(33)
    model = wrap(variant, tiny_network())
    optimizer = mixcal.training.CoupledSGD(0.05, momentum=0.5)
    model.compile(
        optimizer, Float32Crossentropy(), metrics=[ExpectedCalibrationError()], jit_compile=XLA
    )
    assert model.jit_compile == XLA
    scales_loss = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert scales_loss == (policy == "mixed_float16")
    history = model.fit(
        np.tile(x, (8, 1, 1, 1)), np.tile(y, 8), batch_size=11, epochs=2, verbose=0
    ).history
    assert np.isfinite(history["ece"]).all()
    predictions = to_numpy(model(x))
    assert np.mean(predictions.argmax(axis=1) == y) > 0.9

    model.save(tmp_path / "model.keras")
    use_policy("float32")
    custom = {"Float32Crossentropy": Float32Crossentropy}
    loaded = keras.saving.load_model(tmp_path / "model.keras", custom_objects=custom)
    np.testing.assert_array_equal(to_numpy(loaded(x)), predictions)
    assert getattr(loaded, "cuts", None) == getattr(model, "cuts", None)
    for old, new in zip(model.optimizer.variables, loaded.optimizer.variables, strict=True):
        np.testing.assert_array_equal(old.numpy(), new.numpy())


@pytest.mark.parametrize("variant", [v for v in VARIANTS if not v.startswith(OTHER_MIXERS)])
def test_evaluate_and_predict_are_those_of_the_network(variant):
    model, (x, y) = wrap(variant, mlp()), blobs(32)
    model.compile(keras.optimizers.SGD(0.5, momentum=0.5))
    model.fit(x, y, verbose=0)
    logits = to_numpy(model.network([x, np.ones(32)] if model.takes_lambda else x))
    np.testing.assert_allclose(model.predict(x, verbose=0), logits, atol=1e-5)
    probs, measures = mixcal.calibration.softmax(logits), mixcal.calibration
    expected = [measures.nll(y, probs), measures.accuracy(y, probs), measures.ece(y, probs)]
    np.testing.assert_allclose(model.evaluate(x, y, verbose=0), expected, atol=1e-5)


RELOAD = """
import pathlib, keras, numpy as np, keras_mixcal
for path in sorted(pathlib.Path().glob("*.keras")):
    model, saved = keras.saving.load_model(path), np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(model.predict_on_batch(saved["x"]), saved["outputs"], atol=1e-5)
    if model.compiled:
        model.train_on_batch(saved["x"], saved["y"])
        assert not np.allclose(model.predict_on_batch(saved["x"]), saved["outputs"], atol=1e-3)
        print(path.stem, getattr(model, "alpha", None), int(model.optimizer.iterations.numpy()))
    else:
        print(path.stem, model.temperature, *model.class_names)
"""


@pytest.mark.slow
def test_saved_models_predict_and_train_in_a_new_process(tmp_path):
    x, y = blobs(32)
    models, expected = {}, []
    for name, method in METHODS.items():
        options = {"alpha": 0.4} if "alpha" in method.options else {}
        model = models[name] = method.wrap(mlp(), **options)
        model.compile(keras.optimizers.SGD(0.5, momentum=0.5), logits_loss())
        model.fit(x, y, verbose=0)
        expected.append(f"{name} {options.get('alpha')} 2")
    calibrated = models["calibrated"] = mixcal.calibrate(models["lambda"], x, y, class_names="abc")
    expected.append(f"calibrated {calibrated.temperature} a b c")
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / name, x=x, y=y, outputs=to_numpy(model(x)))
    assert sorted(run_python("-c", RELOAD, cwd=tmp_path).stdout.splitlines()) == sorted(expected)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX compiles for each shape")
def test_on_jax_a_short_last_batch_costs_no_second_compilation(monkeypatch, tmp_path):
    x, y = stripes(60)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y)
    plan = plan_run(RunSettings(str(tmp_path / "data.npz"), "erm", epochs=2, batch_size=16))
    assert len(plan.dataset.train) % 16
    network = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(3)])
    monkeypatch.setattr(training_loop, "new_network", lambda _: network)
    model, traced = training_loop.compiled_model(plan), []
    step = model.train_step

    def noting_step(state, batch):
        traced.append(len(batch[0]))
        return step(state, batch)

    model.train_step = noting_step
    training_loop.train(plan, model, store.checkpoint.FinishedEpochs(), None)
    assert traced == [16]
