import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.data import EpochBatches, Split
from keras_mixcal.training import refresh_batch_norm
from support import read_json, run_cli, write_images


def network(shape=(2,), **options):
    norm = layers.BatchNormalization(name="norm", **options)
    return keras.Sequential([keras.Input(shape), norm, layers.Flatten(), layers.Dense(3)])


def statistics(model):
    return np.array(model.get_layer("norm").get_weights()[2:])


def test_batches_count_by_their_rows_and_nothing_else_changes():
    x = np.random.default_rng(0).normal(3, 2, (14, 2)).astype("float32")
    parts, base = [x[:8], x[8:12], x[12:]], network()
    kernel = base.layers[-1].get_weights()[0]
    stream = ((part, np.zeros(len(part))) for part in parts)
    refresh_batch_norm(mixcal.MixupInferenceTraining(base, cuts=None), stream)
    variance = np.average([part.var(axis=0) for part in parts], axis=0, weights=[8, 4, 2])
    np.testing.assert_allclose(statistics(base), [x.mean(axis=0), variance], rtol=1e-4)
    assert base.get_layer("norm").momentum == 0.99
    np.testing.assert_array_equal(base.layers[-1].get_weights()[0], kernel)


def test_arrays_that_are_sorted_by_class_keep_the_variance_between_classes():
    x, base = np.repeat([[-1.0, -1.0], [1.0, 1.0]], 256, axis=0), network()
    refresh_batch_norm(base, x)
    np.testing.assert_allclose(statistics(base), [[0, 0], [1, 1]], atol=0.03)


def test_only_max_batches_are_read():
    images = np.arange(12, dtype="uint8").reshape(12, 1, 1, 1)
    batches, base = EpochBatches(Split(images, np.zeros(12, int)), 4), network((1, 1, 1))
    refresh_batch_norm(base, batches, max_batches=1)
    first = batches[0][0]
    np.testing.assert_allclose(statistics(base), [[first.mean()], [first.var()]], rtol=1e-4)


@pytest.mark.parametrize(
    ("x", "message"), [(np.zeros((0, 2)), "no rows"), (np.full((4, 2), np.nan), "NaN")]
)
def test_bad_rows_leave_the_model_as_it_was(x, message):
    base = network()
    with pytest.raises(mixcal.InputError, match=message):
        refresh_batch_norm(base, x)
    assert statistics(base).tolist() == [[0, 0], [1, 1]]
    assert base.get_layer("norm").momentum == 0.99


def test_a_frozen_layer_keeps_its_statistics():
    base = network(trainable=False)
    with pytest.warns(UserWarning, match="no trainable batch norm"):
        refresh_batch_norm(base, np.full((4, 2), 7.0))
    assert statistics(base).tolist() == [[0, 0], [1, 1]]


@pytest.mark.usefixtures("in_empty_folder")
def test_the_flag_saves_the_statistics_of_the_unmixed_training_images():
    write_images("data", dict.fromkeys("abc", 20))
    network((8, 8, 3)).save("tiny.keras")
    flags = ["--model", "tiny.keras", "--epochs", 1, "--augment", "none", "--batch-size", 64]
    run_cli("fit", "data", "--method", "mit-l", *flags, "--refresh-batch-norm", "--out", "run")
    assert "--refresh-batch-norm" in read_json("run/config.json")["command"]
    saved = keras.saving.load_model("run/model.keras").weights
    found = [weight.numpy() for weight in saved if weight.name.startswith("moving_")]
    pixels = mixcal.data.load_dataset("data", image_size=8).train.images[:].reshape(-1, 3)
    np.testing.assert_allclose(found, [pixels.mean(axis=0), pixels.var(axis=0)], rtol=1e-3)
