"""The `RobustAccuracy` metric, and the callbacks for attacks and corruptions."""

import keras
import numpy as np
import pytest

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.callbacks import AttackLogger, CorruptionLogger
from keras_mixcal.metrics import RobustAccuracy
from keras_mixcal.robustness import FGSM, PGD, Attacker, GeneratedCorruptions, Strong, corrupt
from support import (
    WRAPPERS,
    XLA,
    blobs,
    linear_model,
    logits_loss,
    mlp,
    nested_convnet,
    reloaded,
    stripes,
    values_of,
)

ATTACKS = {
    # So short that the result depends on the random start.
    "mixup": PGD(0.6, None, steps=1, step_size=0.1, restarts=2),
    "lambda": PGD(0.6, None, norm="l2", steps=3),
    "mit": Strong(0.3, None, steps=3, queries=5),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_metric_equals_the_attack_alone_on_the_trained_weights(name):
    (x, y), model = blobs(96), WRAPPERS[name](mlp("softmax"))
    metrics = ["accuracy", RobustAccuracy(ATTACKS[name])]
    model.compile(keras.optimizers.Adam(0.03), metrics=metrics, jit_compile=XLA)
    stopping = keras.callbacks.EarlyStopping("val_robust_accuracy", patience=9)
    history = model.fit(x, y, epochs=6, validation_data=(x, y), callbacks=[stopping], verbose=0)
    logged = history.history["val_robust_accuracy"]
    assert "robust_accuracy" not in history.history
    assert stopping.best == max(logged)
    assert 0.1 < logged[-1] < history.history["val_accuracy"][-1]
    alone = Attacker(model, batch_size=96).run(ATTACKS[name], x, y)
    assert logged[-1] == pytest.approx(alone.accuracy)


def test_the_metric_is_saved_takes_weights_and_is_nan_outside_its_range(tmp_path):
    model = mixcal.MixupTraining(linear_model(np.eye(2)))
    model.compile(loss="auto", metrics=[], weighted_metrics=[RobustAccuracy(FGSM(0.2, (0, 1)))])
    model, x, y = reloaded(model, tmp_path), np.float32([[0.9, 0.1], [0.6, 0.4]]), np.eye(2)[[0, 0]]
    options = {"sample_weight": np.float32([3, 1]), "verbose": 0, "return_dict": True}
    assert model.evaluate(x, y, **options)["robust_accuracy"] == 0.75
    assert np.isnan(model.evaluate(255 * x, y, **options)["robust_accuracy"])


def test_on_another_model_the_metric_names_the_callback():
    model = mlp()
    model.compile(loss=logits_loss(), metrics=[RobustAccuracy(PGD(0.1, None))])
    with pytest.raises(Exception, match=r"mixcal\.callbacks\.AttackLogger"):
        model.evaluate(*blobs(), verbose=0)


def test_the_callbacks_log_on_schedule_what_the_model_scores_and_change_no_variable():
    x, y = stripes(30)
    x, model = x.clip(0, 1), nested_convnet()
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    attack, kept = FGSM(0.1, (0, 1)), []
    dim = GeneratedCorruptions(255 * x, y, value_range=(0, 255), kinds="contrast", severities=4)

    def watcher():
        return keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: kept.append(values_of(model.variables))
        )

    callbacks = [
        watcher(),
        AttackLogger(x, y, attack=attack, every=3, batch_size=30),
        CorruptionLogger(dim, every=3, preprocess=lambda images: images / 255),
        watcher(),
        stopping := keras.callbacks.EarlyStopping("val_adversarial_accuracy", patience=9),
    ]
    history = model.fit(x, y, epochs=5, batch_size=10, callbacks=callbacks, verbose=0).history
    assert kept[::2] == kept[1::2]
    assert kept[0] != kept[2]
    attacked, corrupted = history["val_adversarial_accuracy"], history["val_corrupted_accuracy"]
    assert np.isnan([attacked, corrupted]).tolist() == [[False, True, False, True, False]] * 2
    assert stopping.best == np.nanmax(attacked)
    assert attacked[-1] == Attacker(model, batch_size=30).run(attack, x, y).accuracy
    predicted = model.predict_on_batch(corrupt(x, "contrast", 4, value_range=(0, 1)))
    assert corrupted[-1] == np.mean(predicted.argmax(axis=1) == y)


def test_a_callback_refuses_the_wrong_range_before_any_training():
    model = mlp()
    model.compile("sgd", logits_loss())
    with pytest.raises(InputError, match="outside the value range"):
        model.fit(*blobs(), callbacks=[AttackLogger(*blobs(), attack=PGD(0.1, (0, 1)))], verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 0
