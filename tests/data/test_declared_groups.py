"""Every reader gives the groups that a user declares, and none for a missing value."""

import json
from pathlib import Path

import numpy as np
import pytest

from keras_mixcal import CalibrationWarning, InputError
from keras_mixcal.data import load_predictions
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.declared_groups import groups_of_inputs
from keras_mixcal.data.images.folder import list_folder
from keras_mixcal.data.images.npz import read_held_out_npz, read_npz
from keras_mixcal.data.images.table import list_table
from keras_mixcal.data.request import Request
from keras_mixcal.experiments import calibrate_file
from keras_mixcal.experiments.apply.predictor import PredictionSettings, ScorePredictor
from support import drawn_logits

pytestmark = pytest.mark.usefixtures("in_empty_folder")
Y, LOGITS = drawn_logits(60, 2)
PATIENTS, SITES = np.arange(60) // 3, np.arange(60) % 5
SCORES = {"label": Y, "a": LOGITS[:, 0], "b": LOGITS[:, 1]}


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def table(**columns):
    write_csv(Path("t.csv"), list(columns), zip(*columns.values(), strict=True))
    return Path("t.csv")


def arrays(**named):
    np.savez("d.npz", **named)
    return Path("d.npz")


def groups_in(listing):
    return [file.group for file in listing.files]


def assert_same_groups(found, expected):
    np.testing.assert_array_equal(found == found[:, None], expected == expected[:, None])


@pytest.mark.parametrize(
    ("pattern", "level"),
    [
        ("{label}/{patient}", None),
        ("{label}/{patient}/visit-{label}", None),
        ("train/{label}/images/{patient}", None),
        ("{patient}/{label}", 2),
    ],
)
def test_a_patients_folder_under_two_classes_is_one_group(pattern, level):
    for label, patient in [("cat", "p1"), ("cat", "p2"), ("dog", "P1"), ("dog", "p3")]:
        touch(f"d/{pattern.format(label=label, patient=patient)}/1.png")
    listing = list_folder(Request("d", class_level=level, group_by="folder"))
    found = sorted((file.label, file.group) for file in listing.files)
    assert found == [("cat", "p1"), ("cat", "p2"), ("dog", "p1"), ("dog", "p3")]
    assert "3 groups" in " ".join(listing.reading)


def test_a_parts_folder_is_no_group_and_a_loose_photo_has_none():
    touch(*(f"d/{k}/{p}/1.png" for k in ("cat", "dog") for p in ("test/a", "train", "train/b")))
    assert groups_in(list_folder(Request("d", group_by="folder"))) == ["a", "", "b"] * 2


@pytest.mark.parametrize(("group_by", "cause"), [("folder", "no folders"), ("site", "no column")])
def test_a_plain_folder_has_no_groups_to_give(group_by, cause):
    touch("d/cat/1.png", "d/dog/1.png")
    with pytest.raises(InputError, match=cause):
        list_folder(Request("d", group_by=group_by))


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [
        ("auto", ["a", "a", "", ""]),
        ("none", [""] * 4),
        ("Patient ID", ["7", "", "7", ""]),
        ("folder", ["p1", "p1", "p2", ""]),
    ],
)
def test_a_table_of_images(group_by, expected):
    path = table(
        path=touch("x/cat/p1/1.png", "x/dog/p1/2.png", "x/dog/p2/3.png", "x/dog/4.png"),
        label=["cat", "dog", "dog", "dog"],
        group=["a", "A", "NA", "#N/A"],
        patient_id=["7", "nan", "7.0", "None"],
    )
    assert groups_in(list_table(Request(str(path), group_by=group_by))) == expected


def test_a_column_that_repeats_like_patients_is_offered():
    others = {"ward": SITES + 30, "size": SITES / 7, "serial": range(60), "patient_id": PATIENTS}
    path = table(path=touch(*(f"{n}.png" for n in range(60))), label=Y, **others)
    offer = list_table(Request(str(path))).notes[-1]
    assert "in 'ward', 'patient_id'. " in offer
    assert "`group_by='patient_id'`" in offer
    with pytest.raises(
        InputError, match=r"'patient' .* one of 'ward', 'size', 'serial', 'patient_"
    ):
        list_table(Request(str(path), group_by="patient"))
    scores = load_predictions(table(label=Y, logit=LOGITS[:, 0], **others))
    assert "`group_by='patient_id'`" in scores.reading["Groups"]
    assert scores.test.groups is None


def test_arrays_of_inputs():
    parts = {
        f"{k}_{p}": v for k, v in (("x", LOGITS[:3]), ("y", [0, 1, 0])) for p in ("train", "test")
    }
    path = arrays(
        **parts,
        group_train=[1.0, np.nan, np.nan],
        group_test=[1, 2, 2],
        site_train=["a", "None", "b"],
        site_test=["c", "c", ""],
    )
    auto, site, none = (Request(str(path), group_by=by) for by in ("auto", "site", "none"))
    assert [list(part.groups) for part in read_npz(auto).parts] == [["1", "", ""], [], [*"122"]]
    assert list(read_npz(site).train.groups) == ["a", "", "b"]
    assert read_npz(none).train.groups is None
    assert list(read_held_out_npz(auto, False).test.groups) == [*"122"]
    assert list(read_held_out_npz(site, False).test.groups) == ["c", "c", ""]
    assert list(groups_of_inputs(path, 3, "site")) == ["c", "c", ""]
    with pytest.raises(InputError, match="one of 'group', 'site'"):
        read_npz(Request(str(path), group_by="folder"))
    with pytest.raises(InputError, match="one of 'group', 'site'"):
        groups_of_inputs(path, 3, "folder")
    assert list(groups_of_inputs(arrays(x=LOGITS[:2], group=[4, 4]), 2)) == ["4", "4"]
    with pytest.raises(InputError, match="each of its 3 rows, and has 2"):
        groups_of_inputs(path, 3)


@pytest.mark.parametrize("patients", [PATIENTS, PATIENTS + 10.5, [f"p{n}" for n in PATIENTS]])
@pytest.mark.parametrize("group_by", [None, "none", "site"])
def test_a_column_of_groups_is_never_a_score(patients, group_by):
    more = {"site": SITES} if group_by == "site" else {}
    rows = load_predictions(table(group=patients, **SCORES, **more), group_by=group_by).test
    np.testing.assert_allclose(rows.outputs, LOGITS, 1e-6)
    if group_by == "none":
        assert rows.groups is None
    else:
        assert_same_groups(rows.groups, SITES if group_by else PATIENTS)


def test_a_column_called_group_may_still_be_a_class_or_the_split():
    rows = load_predictions(table(label=Y, alone=LOGITS[:, 0], group=LOGITS[:, 1])).test
    assert (rows.num_classes, rows.groups) == (2, None)
    assert len(load_predictions(table(**SCORES, group=["val", "test"] * 30)).validation) == 30


def test_top_labels_and_folders():
    paths = [f"photos/{'ab'[k]}/p{n}/1.png" for k, n in zip(Y, PATIENTS, strict=True)]
    path = table(
        path=paths, label=["ab"[k] for k in Y], predicted=[*"abc"] * 20, confidence=[0.7] * 60
    )
    assert_same_groups(load_predictions(path, group_by="folder").test.groups, PATIENTS)


def test_a_group_in_both_parts_of_the_scores_is_named():
    whole = {"logits": LOGITS, "labels": Y, "groups": PATIENTS}
    parts = {"val": slice(31), "test": slice(31, None)}
    path = arrays(**{f"{p}_{k}": v[at] for k, v in whole.items() for p, at in parts.items()})
    with pytest.warns(CalibrationWarning, match="share the groups 10\\."):
        file = load_predictions(path)
    assert_same_groups(file.validation.groups, PATIENTS[:31])
    assert_same_groups(file.test.groups, PATIENTS[31:])
    assert file.reading["Groups"] == "val_groups and test_groups: 20 groups"


@pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
def test_new_scores_have_their_groups_where_the_calibrations_were():
    calibrate_file(table(**SCORES, patient=PATIENTS), Path("c"), group_by="patient")
    assert json.loads(Path("c/metrics.json").read_text())["groups"]["by"] == "patient"
    assert "--group-by patient" in json.loads(Path("c/config.json").read_text())["command"]

    def groups(path, group_by=None):
        (batch,) = ScorePredictor(PredictionSettings(Path("c")), group_by).batches([str(path)])
        return batch.groups

    new = table(patient=SITES, group=PATIENTS, a=LOGITS[:, 0], b=LOGITS[:, 1])
    assert_same_groups(groups(new), SITES)
    assert_same_groups(groups(new, "group"), PATIENTS)
    assert groups(new, "none") is None
    assert_same_groups(groups(arrays(logits=LOGITS, patient=SITES)), SITES)
    assert_same_groups(groups(arrays(logits=LOGITS, group=PATIENTS)), PATIENTS)
