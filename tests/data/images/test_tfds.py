"""TFDS data sets that the tests define and generate themselves."""

import socket

import numpy as np
import pytest
import scipy.io

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.experiments import RunSettings, plan_run
from keras_mixcal.robustness import load_corruptions
from support import write_corruption_folder

pytestmark = pytest.mark.tensorflow
tfds = pytest.importorskip("tensorflow_datasets")


class _Shades:
    """Images whose every pixel is 100 times their label."""

    VERSION = tfds.core.Version("1.0.0")
    shape = (4, 4, 3)
    rows_by_split = (("train", 30), ("test", 6))

    def _info(self):
        image, label = (
            tfds.features.Image(shape=self.shape),
            tfds.features.ClassLabel(names=["a", "b", "c"]),
        )
        features = tfds.features.FeaturesDict({"picture": image, "kind": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, manager):
        return {name: self._generate_examples(name, rows) for name, rows in self.rows_by_split}

    def _generate_examples(self, split, rows):
        for row in range(rows):
            shape = [size or 5 + (row + axis) % 4 for axis, size in enumerate(self.shape)]
            label = -1 if split == "test" and None in self.shape else row % 3
            yield row, {"picture": np.full(shape, 100 * (row % 3), "uint8"), "kind": label}


class FixedShades(_Shades, tfds.core.GeneratorBasedBuilder):
    pass


class MixedShades(_Shades, tfds.core.GeneratorBasedBuilder):
    """Mixed sizes, and test labels that are withheld."""

    shape = (None, None, 3)
    rows_by_split = (("train", 30), ("validation", 9), ("test", 6))


class UnreachableShades(_Shades, tfds.core.GeneratorBasedBuilder):
    url = None

    def _split_generators(self, manager):
        return manager.download(self.url)


class Numbers(_Shades, tfds.core.GeneratorBasedBuilder):
    def _info(self):
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict({"n": np.int64})
        )


@pytest.fixture(autouse=True)
def offline_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def assert_images_match_labels(data):
    for split in (data.train, data.validation, data.test):
        assert split.images.dtype == np.uint8
        assert (split.images == 100 * split.labels[:, None, None, None]).all()


def test_a_set_is_prepared_read_and_read_again_alike(capsys):
    data = load_dataset("fixed_shades")
    assert (data.class_names, data.image_shape) == (("a", "b", "c"), (4, 4, 3))
    assert (len(data.train), len(data.validation), len(data.test)) == (24, 6, 6)
    assert_images_match_labels(data)
    assert load_dataset("Fixed_Shades").fingerprint() == data.fingerprint()
    assert capsys.readouterr().out == ""


def test_mixed_sizes_are_resized_and_withheld_labels_are_skipped():
    data = load_dataset("mixed_shades", image_size=6)
    assert (data.image_shape, len(data.test)) == ((6, 6, 3), 9)
    assert_images_match_labels(data)


def test_a_failed_download_names_the_cause_and_the_offline_way(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            UnreachableShades, "url", f"http://127.0.0.1:{refusing.getsockname()[1]}/x"
        )
        with pytest.raises(InputError, match=r"no answer from http://127.*refused.*TFDS_DATA_DIR"):
            load_dataset("unreachable_shades")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cifar1O", "Did you mean cifar10"),
        ("my data", "Unknown data set 'my data'"),
        ("numbers", "not a set of images"),
        ("./photos", "Cannot read"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name)


def test_cifar10_corrupted_is_read_through_its_own_builder(tmp_path, monkeypatch):
    images = np.arange(12, dtype="uint8").repeat(32 * 32 * 3).reshape(12, 32, 32, 3)
    kinds = ["gaussian_noise", "glass_blur", "elastic_transform"]
    write_corruption_folder(tmp_path / "archive" / "CIFAR-10-C", images, np.arange(12) % 10, kinds)
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path / "archive"
    )
    stored = load_corruptions("cifar10_corrupted")
    for n, kind in enumerate(kinds):
        rows = stored.images(kind, 4)[:, 0, 0, 0] - 4 - 10 * n
        assert sorted(rows) == [*range(12)]
        np.testing.assert_array_equal(rows % 10, stored.labels)


def test_cifar100_gives_its_fine_labels(tmp_path, monkeypatch):
    folder = tmp_path / "archive" / "cifar-100-binary"
    folder.mkdir(parents=True)
    for kind, count in (("coarse", 20), ("fine", 100)):
        (folder / f"{kind}_label_names.txt").write_text(
            "\n".join(f"{kind}{n}" for n in range(count))
        )
    records = [[0, fine, *np.repeat([fine, 1, 2], 1024)] for fine in (3, 50, 99)]  # plane by plane
    np.uint8(records * 5).tofile(folder / "train.bin")
    np.uint8(records).tofile(folder / "test.bin")
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda *_: folder.parent
    )
    plan = plan_run(RunSettings("cifar100", "mit-a", recipe="paper"))
    data = plan.dataset
    assert (len(data.class_names), data.class_names[50], len(data.train)) == (100, "fine50", 12)
    assert data.test.images[:, 5, 9].tolist() == [[label, 1, 2] for label in data.test.labels]
    assert (plan.recipe_name, plan.recipe.augment) == ("mit-paper", "crop-flip")


def test_svhn_reads_ten_as_zero_leaves_out_the_extra_part_and_is_not_augmented(
    tmp_path, monkeypatch
):
    files = {part: tmp_path / f"{part}_32x32.mat" for part in ("train", "test", "extra")}
    for path, repeats in zip(files.values(), (5, 1, 9), strict=True):
        y = np.uint8([10, 1, 9] * repeats)
        scipy.io.savemat(path, {"X": np.ones((32, 32, 3, 1), "uint8") * (y % 10), "y": y[:, None]})
    monkeypatch.setattr(tfds.download.DownloadManager, "download", lambda *_: files)
    plan = plan_run(RunSettings("svhn", "mixup"))
    data = plan.dataset
    assert (len(data.train), sorted(data.test.labels), plan.recipe.augment) == (
        12,
        [0, 1, 9],
        "none",
    )
    np.testing.assert_array_equal(data.train.images[:, 0, 0, 0], data.train.labels)
