"""What all three wrappers do with a user's models, data, settings and mistakes."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal import InputError, NonFiniteLossError
from keras_mixcal.metrics import ExpectedCalibrationError
from support import (
    WRAPPERS,
    XLA,
    Batches,
    blobs,
    logits_loss,
    loss_and_gradients,
    mlp,
    reloaded,
    subclassed,
    to_numpy,
    twin_of,
)

each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@pytest.mark.parametrize(
    ("name", "form"), [("mixup", "tf.data"), ("lambda", "pydataset"), ("mit", "tf.data")]
)
def test_streams_train_as_arrays_do(name, form):
    wrap = WRAPPERS[name]
    base, (x, y) = mlp(), blobs(33)
    weights = np.linspace(0.5, 2, 33, dtype="float32")
    if form == "pydataset":
        stream = Batches(x, np.eye(3)[y], weights)
    else:
        tf = pytest.importorskip("tensorflow")
        stream = tf.data.Dataset.from_tensor_slices((x, y[:, None], weights)).batch(16)

    def trained(*data, **kwargs):
        model = wrap(twin_of(base), seed=1)
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(*data, shuffle=False, verbose=0, **kwargs)
        return to_numpy(model(x))

    expected = trained(x, y, sample_weight=weights, batch_size=16)
    np.testing.assert_allclose(trained(stream), expected, atol=1e-5)


@each_wrapper
@pytest.mark.parametrize("rows", [1, 33])
def test_every_row_is_trained_on(wrap, rows):
    """Each row has an embedding of its own, which moves only if the row reaches the loss."""
    stack = [layers.Embedding(rows, 2), layers.Flatten(), layers.Dense(4, "tanh"), layers.Dense(3)]
    model = wrap(keras.Sequential([keras.Input((1,), dtype="int32"), *stack]))
    ids = np.arange(rows)
    _, gradients = loss_and_gradients(model, logits_loss(), ids[:, None], ids % 3)
    assert np.abs(gradients[: 2 * rows]).min() > 0


@each_wrapper
@pytest.mark.parametrize("as_dict", [False, True])
def test_several_inputs_train_reload_and_calibrate(wrap, as_dict, tmp_path):
    numbers, kind = keras.Input((4,), name="numbers"), keras.Input((), dtype="int32", name="kind")
    joined = layers.Concatenate()([numbers, layers.Embedding(3, 2)(kind)])
    outputs = layers.Dense(3, "softmax")(layers.Dense(8, "relu")(joined))
    model = wrap(
        keras.Model({"numbers": numbers, "kind": kind} if as_dict else [numbers, kind], outputs)
    )
    x, y = blobs()
    data = {"numbers": x, "kind": np.where(np.arange(48) % 8, y, 0)}
    model.compile(keras.optimizers.Adam(0.05))
    history = model.fit(data, y, batch_size=16, epochs=6, verbose=0).history
    assert history["loss"][-1] < 0.8 * history["loss"][0]
    predictions = to_numpy(model(data))
    np.testing.assert_allclose(to_numpy(reloaded(model, tmp_path)(data)), predictions, atol=1e-6)
    calibrated = reloaded(
        mixcal.calibrate(model, data, np.where(np.arange(48) % 7, y, 0)), tmp_path
    )
    np.testing.assert_array_equal(to_numpy(calibrated(data)).argmax(1), predictions.argmax(1))


@each_wrapper
def test_padding_stays_masked_after_the_mix(wrap):
    """Padding that every row has is masked in every mixture, so its embedding gets no gradient."""
    stack = [
        layers.Embedding(5, 3, mask_zero=True),
        layers.Dense(3, "tanh"),
        layers.GlobalAveragePooling1D(),
    ]
    model = wrap(keras.Sequential([keras.Input((4,), dtype="int32"), *stack, layers.Dense(2)]))
    x = np.array([[1, 2, 0, 0], [3, 4, 0, 0]] * 4)
    _, gradients = loss_and_gradients(model, logits_loss(), x, np.arange(8) % 2)
    np.testing.assert_array_equal(gradients[:3], 0)
    assert np.abs(gradients[3:15]).min() > 0


@each_wrapper
def test_an_embedding_inside_a_nested_model_and_cuts_without_layer_names(wrap, tmp_path):
    ids, relu = keras.Input((3,), dtype="int32"), layers.ReLU()
    x = layers.Flatten()(layers.Embedding(4, 2)(ids))
    x = relu(layers.Dense(6)(relu(layers.Dense(6)(x))))
    inner = keras.Model(ids, x + keras.ops.tanh(layers.Dense(6)(x)))
    model = wrap(keras.Sequential([keras.Input((3,), dtype="int32"), inner, layers.Dense(2)]))
    x = np.arange(24).reshape(8, 3) % 4
    _, gradients = loss_and_gradients(model, logits_loss(), x, np.arange(8) % 2)
    assert np.abs(gradients[:8]).min() > 0
    np.testing.assert_allclose(to_numpy(reloaded(model, tmp_path)(x)), to_numpy(model(x)))


@pytest.mark.tensorflow
def test_a_model_that_takes_text(tmp_path):
    text, y = np.array(["good film", "bad film", "good", "very bad"] * 4, object), np.arange(16) % 2
    words = layers.TextVectorization(output_sequence_length=2)
    words.adapt(text)
    stack = [words, layers.Embedding(8, 4), layers.GlobalAveragePooling1D(), layers.Dense(2)]
    model = mixcal.LambdaMixupTraining(keras.Sequential([keras.Input((), dtype="string"), *stack]))
    model.compile(keras.optimizers.SGD(1.0))
    model.fit(text, y, batch_size=2, epochs=3, verbose=0)
    calibrated = reloaded(mixcal.calibrate(model, text, np.append(y[:-1], 0)), tmp_path)
    np.testing.assert_array_equal(calibrated.predict(text, verbose=0).argmax(axis=1), y)


@each_wrapper
def test_one_sigmoid_unit(wrap):
    x, y = blobs(classes=2)
    model = wrap(mlp("sigmoid", classes=1))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=16, epochs=8, verbose=0)
    assert np.mean((to_numpy(model(x))[:, 0] > 0.5) == y) > 0.85


@each_wrapper
def test_a_frozen_backbone_keeps_its_weights_and_statistics(wrap):
    backbone = keras.Sequential(
        [keras.Input((4,)), layers.Dense(6), layers.BatchNormalization()], name="backbone"
    )
    backbone.trainable = False
    inputs = keras.Input((4,))
    model = wrap(keras.Model(inputs, layers.Dense(3)(backbone(inputs, training=False))))
    before = backbone.get_weights()
    _, gradients = loss_and_gradients(model, logits_loss(), *blobs())
    assert gradients.any()
    for old, new in zip(before, model.network.get_layer("backbone").get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize("options", [None, {"cuts": None}], ids=["mixup", "mit-l"])
def test_a_subclassed_model_trains_reloads_and_calibrates(activation, options, tmp_path):
    base, (x, y) = subclassed(activation), blobs()
    model = (
        mixcal.MixupInferenceTraining(base, **options) if options else mixcal.MixupTraining(base)
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=activation is None)
    model.compile(keras.optimizers.Adam(0.1), loss)
    model.fit(x, y, batch_size=16, epochs=5, verbose=0)
    calibrated = mixcal.calibrate(reloaded(model, tmp_path, compile=False), x, y)
    assert model.network is base
    assert np.mean(to_numpy(calibrated(x)).argmax(axis=1) == y) > 0.75


def test_keras_callbacks_work_on_a_wrapper(tmp_path):
    model, (x, y) = mixcal.MixupInferenceTraining(mlp()), blobs()
    steps = 1 if keras.backend.backend() == "torch" else 2  # Keras 3.15 allows only one on torch
    model.compile(keras.optimizers.Adam(0.05), steps_per_execution=steps)
    callbacks = [
        keras.callbacks.EarlyStopping("val_ece", patience=9, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_ece", save_best_only=True),
    ]
    history = model.fit(x, y, 16, 4, 0, callbacks, validation_data=(x, y)).history
    best = keras.saving.load_model(tmp_path / "best.keras")
    scores = best.evaluate(x, y, verbose=0, return_dict=True)
    assert scores["ece"] == pytest.approx(min(history["val_ece"]), abs=1e-5)
    np.testing.assert_allclose(to_numpy(model(x)), to_numpy(best(x)), atol=1e-6)


def test_a_single_logit_gets_the_right_default_accuracy():
    base = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model = mixcal.MixupTraining(base)
    model.compile()
    scores = model.evaluate(
        np.array([[0.2], [-0.2]]), np.array([1, 0]), verbose=0, return_dict=True
    )
    assert scores["accuracy"] == 1
    assert scores["loss"] == pytest.approx(np.log1p(np.exp(-0.2)))


@each_wrapper
@pytest.mark.parametrize(
    ("activation", "loss", "metrics", "message"),
    [
        ("softmax", logits_loss, None, "returns probabilities, but SparseCategoricalCrossentropy"),
        (None, lambda: "sparse_categorical_crossentropy", None, "from_logits=True"),
        (None, keras.losses.CategoricalCrossentropy, None, "from_logits=True"),
        (None, logits_loss, ExpectedCalibrationError, "ExpectedCalibrationError expects prob"),
        (None, logits_loss, keras.metrics.AUC, "AUC expects probabilities"),
    ],
)
def test_compile_refuses_a_from_logits_that_contradicts_the_head(
    wrap, activation, loss, metrics, message
):
    with pytest.raises(InputError, match=message):
        wrap(mlp(activation)).compile("sgd", loss(), metrics=[metrics()] if metrics else None)


X, Y = blobs(6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X, "y": Y + 1}, "label 3 in row 2"),
        ({"x": X, "y": Y[:5]}, "x has 6 rows, y has 5 rows"),
        ({"x": np.where(X[4, 1] == X, np.nan, X), "y": Y}, "x has NaN or infinity in row 4"),
        ({"x": X, "y": np.eye(6)}, "3 outputs"),
        ({"x": X, "y": Y.astype(str)}, "not text"),
        ({"x": X, "y": Y, "sample_weight": np.full(6, np.nan)}, "sample_weight has NaN"),
        ({"x": X, "y": Y, "validation_data": (X, -Y)}, "validation y has the label -1"),
    ],
)
def test_bad_arrays_are_refused_before_training(arguments, message):
    model = mixcal.MixupTraining(mlp())
    model.compile()
    with pytest.raises(InputError, match=message):
        model.fit(**arguments, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 0


def test_the_class_that_a_loss_ignores_is_no_error():
    model = mixcal.MixupTraining(mlp())
    loss, _ = loss_and_gradients(
        model, logits_loss(ignore_class=-1), X, np.array([0, 1, 2, -1, 0, 1])
    )
    assert 0 < loss < 10


def test_a_loss_that_turns_nan_stops_the_run_before_a_checkpoint_keeps_it(tmp_path):
    model = mixcal.MixupTraining(mlp())
    model.compile(keras.optimizers.SGD(1e30))
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    with pytest.raises(NonFiniteLossError, match="epoch 1"):
        model.fit(*blobs(), batch_size=8, epochs=3, callbacks=[checkpoint], verbose=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not XLA, reason="torch raises by itself")
def test_a_label_out_of_range_in_a_stream_stops_compiled_training():
    model = mixcal.MixupTraining(mlp())
    model.compile("sgd", logits_loss(), jit_compile=True)
    with pytest.raises(NonFiniteLossError, match="labels out of range"):
        model.fit(Batches(X, Y + 1), verbose=0)
