import keras
import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.layers import MixUp, RandomCropFlip
from keras_mixcal.layers.blending import dtype_of
from support import XLA, to_numpy


def numbered(rows=10, dtype="float32"):
    """Image i is filled with i, and has label i."""
    images = np.broadcast_to(np.arange(rows)[:, None, None, None], (rows, 3, 2, 1))
    return {"images": images.astype(dtype), "labels": np.arange(rows)}


def mix(layer, batch, training=True):
    return {key: to_numpy(value) for key, value in layer(batch, training=training).items()}


def assert_images_match_labels(mixed):
    expected = mixed["labels"] @ np.arange(mixed["labels"].shape[1])
    np.testing.assert_allclose(mixed["images"] - expected[:, None, None, None], 0, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 10, 33])
def test_images_and_labels_are_mixed_with_the_reported_lambda_and_partner(rows):
    mixed = mix(MixUp(1.0, num_classes=33), numbered(rows))
    assert_images_match_labels(mixed)
    lam, partner = mixed["lam"], mixed["partner"]
    assert sorted(partner) == list(range(rows))
    expected = lam * np.arange(rows) + (1 - lam) * partner
    np.testing.assert_allclose(mixed["images"][:, 0, 0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(("alpha", "training"), [(0.0, True), (1.0, False)])
def test_nothing_is_mixed_at_alpha_zero_or_outside_training(alpha, training):
    batch = {**numbered(), "images": np.random.default_rng(0).random((10, 5), "float32")}
    mixed = mix(MixUp(alpha, num_classes=10), batch, training)
    np.testing.assert_array_equal(mixed["images"], batch["images"])
    np.testing.assert_array_equal(mixed["labels"], np.eye(10))
    np.testing.assert_array_equal(mixed["lam"], 1)


def test_every_form_of_labels_gives_the_same_targets():
    ids = np.array([0, 3, 5, 9])
    first, *others = (
        mix(MixUp(num_classes=10, seed=1), {"images": np.ones((4, 2)), "labels": labels})["labels"]
        for labels in (ids, ids[:, None], np.eye(10)[ids], ids.astype("uint8"))
    )
    assert first.shape == (4, 10)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_uint8_images_do_not_wrap_around():
    images = np.array([[255], [0], [200], [250]] * 4, "uint8")
    mixed = mix(MixUp(), {"images": images})
    lam, partner = mixed["lam"][:, None], mixed["partner"].astype(int)
    np.testing.assert_allclose(
        mixed["images"], lam * images + (1 - lam) * images[partner], atol=1e-3
    )


def test_several_inputs_share_lambda_and_partner():
    rows = np.arange(8.0)
    mixed = MixUp()({"images": {"a": rows[:, None], "b": 2 * rows[:, None, None]}})["images"]
    np.testing.assert_allclose(2 * to_numpy(mixed["a"]), to_numpy(mixed["b"])[:, 0], rtol=1e-6)


def test_sample_weights_follow_each_half_of_a_pair():
    weights = np.arange(1.0, 11)
    mixed = mix(MixUp(num_classes=10), {**numbered(), "sample_weight": weights})
    lam, partner = mixed["lam"][:, None], mixed["partner"].astype(int)
    expected = lam * np.diag(weights) + (1 - lam) * np.diag(weights)[partner]
    np.testing.assert_allclose(
        mixed["sample_weight"][:, None] * mixed["labels"], expected, atol=1e-5
    )


def test_one_lambda_a_row_or_a_batch():
    assert len(set(mix(MixUp(), {"images": np.ones((9, 1))})["lam"])) == 9
    assert len(set(mix(MixUp(per_sample=False), {"images": np.ones((9, 1))})["lam"])) == 1


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_lambda_and_targets_stay_float32(policy):
    mixed = MixUp(num_classes=10, dtype=policy)(numbered())
    dtypes = [dtype_of(mixed[key]) for key in ("images", "lam", "labels", "partner")]
    assert dtypes == [policy.removeprefix("mixed_"), "float32", "float32", "int32"]
    np.testing.assert_allclose(to_numpy(mixed["labels"]).sum(axis=1), 1, atol=1e-6)


def test_lambda_is_fresh_at_every_compiled_step_inside_a_model():
    class MeanLambda(keras.Model):
        def __init__(self):
            super().__init__()
            self.mixer, self.dense = MixUp(0.2), keras.layers.Dense(1)

        def call(self, x, training=False):
            return 0 * self.dense(x) + self.mixer({"images": x}, training=training)["lam"][:, None]

    model = MeanLambda()
    model.compile("sgd", "mae", jit_compile=XLA)
    losses = []
    for _ in range(6):
        model.reset_metrics()
        losses.append(float(model.train_on_batch(np.ones((8, 1)), np.zeros((8, 1)))))
    assert len(set(losses)) == 6


def test_in_tf_data():
    tf = pytest.importorskip("tensorflow")
    crop, mixer = RandomCropFlip(padding=0), MixUp(num_classes=10)
    dataset = tf.data.Dataset.from_tensor_slices(numbered(dtype="uint8")).repeat(2).batch(8)
    dataset = dataset.map(lambda b: {**b, "images": crop(b["images"], training=True)}).map(mixer)
    assert dataset.element_spec["labels"].shape.as_list() == [None, 10]
    batches = list(dataset.as_numpy_iterator())
    assert len({lam for batch in batches for lam in batch["lam"]}) == 20
    for batch in batches:
        assert_images_match_labels(batch)


def test_a_label_out_of_range_gives_nan_and_not_an_empty_target():
    batch = {"images": np.ones((2, 1)), "labels": np.array([0, 3])}
    targets = mix(MixUp(num_classes=3), batch, training=False)["labels"]
    assert np.isnan(targets).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "batch", "message"),
    [
        ({}, numbered(), "Pass `num_classes`"),
        ({"num_classes": 3}, {"images": np.ones((2, 1)), "labels": np.eye(2)}, "num_classes=3"),
        ({}, {"images": np.ones((3, 1)), "labels": np.eye(2)}, "one size"),
        ({}, np.ones((2, 2)), "takes a dict"),
    ],
)
def test_bad_input_is_refused(options, batch, message):
    with pytest.raises(ValueError, match=message):
        MixUp(**options)(batch)


def test_a_negative_alpha_is_refused():
    with pytest.raises(InputError, match="Received: alpha=-1"):
        MixUp(alpha=-1)
