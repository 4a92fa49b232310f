import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mixcal import InputError
from keras_mixcal.data import Split, load_dataset, memory
from keras_mixcal.data.splitting import stratified_split

NAMES = np.array(["ant", "bee", "cat"])
Y_TRAIN, Y_TEST = np.repeat([0, 1, 2], 10), np.array([2, 0, 1])
CLEAN = {
    "x_train": np.arange(30, dtype="uint8")[:, None, None, None] * np.ones((6, 5, 1), "uint8"),
    "y_train": Y_TRAIN,
    "x_test": np.full((3, 6, 5, 1), 200, "uint8"),
    "y_test": Y_TEST,
}


@pytest.fixture
def load(tmp_path):
    def load_changed(changes, **options):
        arrays = {key: value for key, value in {**CLEAN, **changes}.items() if value is not None}
        np.savez(tmp_path / "data.npz", **arrays)
        return load_dataset(tmp_path / "data.npz", **options)

    return load_changed


def row_ids(split):
    return set(split.images[:, 0, 0, 0].tolist())


@given(st.lists(st.integers(2, 40), min_size=2, max_size=8), st.floats(0.05, 0.45))
def test_a_split_keeps_each_class_in_proportion(counts, share):
    labels = np.repeat(np.arange(len(counts)), counts)
    size = round(share * len(labels))
    held, rest = stratified_split(Split(np.arange(len(labels)), labels), size)
    assert len(held) == size
    assert sorted([*held.images, *rest.images]) == list(range(len(labels)))
    assert set(rest.labels) == set(labels)
    shares = np.bincount(held.labels, minlength=len(counts)), np.array(counts)
    # One share fits every class to within half a row.
    assert ((shares[0] - 0.5) / shares[1]).max() <= ((shares[0] + 0.5) / shares[1]).min() + 1e-9


def test_rows_sorted_by_class_are_held_out_evenly(load):
    data = load({})
    assert np.bincount(data.validation.labels).tolist() == [2, 2, 2]
    assert row_ids(data.train) | row_ids(data.validation) == set(range(30))
    assert row_ids(data.train).isdisjoint(row_ids(data.validation))
    np.testing.assert_array_equal(data.train.labels, data.train.images[:, 0, 0, 0] // 10)


def test_a_smaller_training_part_keeps_the_held_out_rows(load):
    full, small = load({}), load({}, train_size=6)
    assert np.bincount(small.train.labels).tolist() == [2, 2, 2]
    assert row_ids(small.validation) == row_ids(full.validation)


def test_missing_parts_are_held_out_and_given_ones_kept(load):
    data = load({"x_test": None, "y_test": None})
    assert (len(data.train), len(data.validation), len(data.test)) == (20, 4, 6)
    data = load({"x_valid": CLEAN["x_test"] - 80, "y_valid": Y_TEST})
    assert (len(data.train), len(data.validation)) == (30, 3)


def test_channel_moments(load):
    images = np.random.default_rng(0).integers(0, 256, (30, 6, 5, 3), "uint8")
    data = load({"x_train": images, "x_test": images[:3]})
    pixels = data.train.images.reshape(-1, 3)
    np.testing.assert_allclose(data.channel_moments(), [pixels.mean(axis=0), pixels.var(axis=0)])


FORMS = {
    "capital keys": {
        "x_train": None,
        "X_train": CLEAN["x_train"],
        "y_test": None,
        "Y_TEST": Y_TEST,
    },
    "no channel axis": {key: CLEAN[key][..., 0] for key in ("x_train", "x_test")},
    "int64 pixels": {"x_train": CLEAN["x_train"].astype("int64")},
    "column labels": {"y_train": Y_TRAIN[:, None]},
    "float labels": {"y_train": Y_TRAIN.astype("float32")},
    "one-hot labels": {"y_train": np.eye(3)[Y_TRAIN], "y_test": np.eye(3)[Y_TEST]},
    "text labels": {"y_train": NAMES[Y_TRAIN], "y_test": NAMES[Y_TEST].astype("S")},
    "other arrays": {"notes": np.array([{"never": "read"}])},
}


@pytest.mark.parametrize("changes", FORMS.values(), ids=FORMS)
def test_the_forms_that_users_save_give_the_clean_result(load, changes):
    data = load(changes)
    assert data.train.images.dtype == np.uint8
    assert data.fingerprint() == load({}).fingerprint()


def test_class_names_and_float_pixels_are_kept(load):
    data = load(
        {"class_names": NAMES, "x_train": CLEAN["x_train"] / 255, "x_test": CLEAN["x_test"] / 255}
    )
    assert data.class_names == ("ant", "bee", "cat")
    np.testing.assert_allclose(data.test.images, 200 / 255)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test; it has x_train, y_train, x_test"),
        ({"y_train": Y_TRAIN + 1}, "y_train has the label 3 in row 20"),
        ({"y_test": np.array([0, 1, 7])}, "y_test has the label 7 in row 2"),
        ({"y_test": np.array([0, np.nan, 1])}, "y_test has NaN"),
        ({"y_train": np.where(np.arange(30) == 4, np.nan, Y_TRAIN)}, "y_train has NaN"),
        ({"y_train": Y_TRAIN[:-1]}, "30 images, but y_train has 29 labels"),
        ({"y_train": np.zeros(30)}, "two classes or more"),
        ({"y_train": NAMES[Y_TRAIN], "y_test": np.array(["ant", "Bee", "cat"])}, "'Bee' in row 1"),
        ({"x_test": np.full((3, 6, 5, 1), np.nan)}, "x_test has NaN or infinity in row 0"),
        ({"x_test": np.zeros((3, 5, 5, 1), "uint8")}, "one size"),
        ({"x_test": CLEAN["x_test"] / 255}, "scales may differ"),
        ({"x_train": np.zeros((30, 3, 8, 8))}, "channels first"),
        ({"x_train": np.zeros((30, 2, 8, 8, 1))}, r"must hold numbers: \(rows, features\)"),
        ({"X_TRAIN": CLEAN["x_train"]}, "two arrays"),
        ({"class_names": NAMES.astype(object)}, "never unpickled"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"train_size": 25}, "from 3, .* to 24"), ({"validation_size": 28}, "Cannot hold out 28")],
)
def test_impossible_sizes_are_refused(load, options, message):
    with pytest.raises(InputError, match=message):
        load({}, **options)


def test_a_missing_or_cut_file_is_refused(load, tmp_path):
    path = tmp_path / "data.npz"
    with pytest.raises(InputError, match="No such file"):
        load_dataset(path)
    load({})
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="cut short"):
        load_dataset(path)


def test_data_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        load({})
