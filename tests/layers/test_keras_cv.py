"""The real KerasCV. It imports only on Keras below 3.16, which the extra `cv` installs."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mixcal as mixcal
from keras_mixcal.training.mixup import mix_tensors
from support import WRAPPERS, reloaded, stripes, to_numpy

pytestmark = pytest.mark.tensorflow
keras_cv = pytest.importorskip("keras_cv")

X, Y = stripes(24)
X = 255 * X.clip(0, 1).repeat(3, axis=3)


def classifier(*leading):
    top = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(8, "tanh"), layers.Dense(3)]
    return keras.Sequential([keras.Input((8, 8, 3)), *leading, *top])


def accuracy_after_training(model):
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(X, Y, epochs=25, batch_size=12, verbose=0)
    return np.mean(model.predict_on_batch(X).argmax(axis=1) == Y)


@pytest.mark.parametrize("name", ["MixUp", "CutMix", "FourierMix"])
def test_its_mixers_give_their_lambda_and_partner_and_train(name, tmp_path):
    rows = np.arange(12, dtype="float32")
    images = keras.ops.convert_to_tensor(rows.reshape(-1, 1, 1, 1) * np.ones((8, 8, 3), "float32"))
    mixer, given = getattr(keras_cv.layers, name)(alpha=1.0), {}
    call = mixer.call
    mixer.call = lambda inputs: given.update(call(inputs)) or given
    (mixed,), lam, partner = mix_tensors(mixer, [images], None, 12)
    lam, partner = to_numpy(lam)[:, None], to_numpy(partner).astype(int)
    own_labels = lam * np.eye(12) + (1 - lam) * np.eye(12)[partner]
    np.testing.assert_allclose(own_labels, to_numpy(given["labels"]), atol=1e-6)
    np.testing.assert_array_equal(to_numpy(mixed), to_numpy(given["images"]))
    assert lam.min() < 0.9

    model = mixcal.LambdaMixupTraining(
        classifier(), mixer=getattr(keras_cv.layers, name)(alpha=1.0)
    )
    assert accuracy_after_training(model) > 0.9
    assert type(reloaded(model, tmp_path).mixer).__name__ == name


@pytest.mark.parametrize(
    ("wrapper", "make"),
    [
        ("mixup", lambda: keras_cv.layers.RandAugment((0, 255), 1, magnitude=0.1, geometric=False)),
        ("lambda", lambda: keras_cv.layers.RandomCutout(0.2, 0.2)),
        ("mit", lambda: keras_cv.layers.RandomFlip("horizontal")),
    ],
)
def test_its_augmentation_acts_in_training_only(wrapper, make, tmp_path):
    with pytest.raises(mixcal.InputError, match=r"mixcal\.layers\.TrainingOnly"):
        WRAPPERS[wrapper](classifier(make()))
    augment = mixcal.layers.TrainingOnly(make())
    assert (to_numpy(augment(X, training=True)) != X).any()
    model = WRAPPERS[wrapper](classifier(augment))
    assert accuracy_after_training(model) > 0.9
    np.testing.assert_array_equal(
        reloaded(model, tmp_path).predict_on_batch(X), model.predict_on_batch(X)
    )
