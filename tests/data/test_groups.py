"""Copies of an image, and the rows of a group, stay together in every split."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mixcal import InputError
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.data import Split, data_warnings, load_dataset
from keras_mixcal.experiments.fit.heads.cross_fitting import folds_for_heads
from support import write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def table(group_of, heading="Group", split_of=None):
    paths = sorted(write_images("photos", {"ant": 30, "bee": 30}).glob("*/*"))
    lines = [
        f"{p},{p.parent.name},{group_of(int(p.stem))},{split_of(n) if split_of else ''}"
        for n, p in enumerate(paths)
    ]
    Path("t.csv").write_text(
        "\n".join([f"path,label,{heading},{'split' * bool(split_of)}", *lines])
    )
    return "t.csv"


def test_a_patient_with_photos_of_both_classes_is_in_one_part_and_one_fold():
    data = load_dataset(table(lambda number: f"{'Pp'[number % 2]}{number // 3}"))
    groups = [set(part.groups) for part in data.parts]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 10
    assert [len(part) for part in data.parts] == [36, 12, 12]
    rows = load_dataset("t.csv", cross_fitted=True).train
    assert [len(set(rows.groups[fold])) for fold in deal_folds(rows.labels, rows.units())] == [
        2
    ] * 5


def test_copies_under_other_names_are_in_one_part():
    for path in list(write_images("photos", {"ant": 15, "bee": 15}).glob("*/*")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    data = load_dataset("photos")
    assert [len(part) for part in data.parts] == [38, 10, 12]
    assert data_warnings(data) == []


def test_an_npz_has_groups_too():
    x = np.random.default_rng(0).normal(size=(60, 4))
    np.savez("d.npz", x_train=x, y_train=np.arange(60) % 2, groups_train=np.arange(60) // 6)
    assert [len(set(part.groups)) for part in load_dataset("d.npz").parts] == [6, 2, 2]


def test_a_group_in_two_of_the_users_own_parts_is_named():
    data = load_dataset(
        table(lambda number: number // 3, split_of=lambda n: "train" if n else "test")
    )
    assert any("training and test parts share the groups 0" in text for text in data_warnings(data))


@pytest.mark.parametrize("cross_fitted", [False, True])
def test_one_group_cannot_be_split(cross_fitted):
    def split():
        rows = load_dataset(table(lambda number: "site"), cross_fitted=cross_fitted).train
        folds_for_heads(rows.labels, rows.units(), 5)

    with pytest.raises(InputError, match="groups"):
        split()


@given(st.integers(0, 10**6))
def test_a_class_that_is_a_minority_in_three_groups_reaches_three_folds(seed):
    rng = np.random.default_rng(seed)
    groups, labels = np.repeat(rng.permutation(20), 6), rng.integers(2, size=120)
    labels[[0, 6, 12]] = 2
    assert sum((labels[fold] == 2).any() for fold in deal_folds(labels, groups)) == 3


@given(st.integers(0, 10**6))
def test_rows_that_a_chain_of_copies_and_groups_links_share_a_fold(seed):
    rng = np.random.default_rng(seed)
    pictures, groups = rng.integers(60, size=40), rng.choice(["", "", "", *"abcdefgh"], 40)
    rows = Split(pictures.reshape(-1, 1, 1, 1), pictures % 2, groups=groups.astype(object))
    folds = np.array(deal_folds(rows.labels, rows.units()))
    assert (folds.sum(axis=0) == 1).all()
    fold = folds.argmax(axis=0)
    linked = (pictures == pictures[:, None]) | ((groups == groups[:, None]) & (groups != ""))
    assert (fold == fold[:, None])[linked].all()


@given(st.integers(0, 10**6))
def test_folds_of_one_class_differ_by_no_more_than_a_group_though_the_groups_differ(seed):
    sizes = np.random.default_rng(seed).geometric(0.2, 20)
    groups = np.repeat(np.arange(20), sizes)
    rows = np.sum(deal_folds(np.zeros(len(groups), int), groups), axis=1)
    assert len(rows) == 5
    assert np.ptp(rows) <= np.sort(sizes)[-6] or rows.max() in sizes
