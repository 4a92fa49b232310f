"""Notes, stray quotes, gaps and other forms of labels, in every reader that can meet them."""

import re
from pathlib import Path

import numpy as np
import pytest

from keras_mixcal import CalibrationWarning, InputError, calibration
from keras_mixcal.calibration import inputs
from keras_mixcal.data import load_class_shares, load_costs, load_predictions
from keras_mixcal.data.images.npz import read_npz
from keras_mixcal.data.images.table import list_table
from keras_mixcal.data.predictions.new_scores import KnownScores, read_new_scores
from keras_mixcal.data.request import Request

pytestmark = pytest.mark.usefixtures("in_empty_folder")
PETS = ["cat", "dog", "fox"]


def saved(*lines):
    Path("t.csv").write_text("\n".join(lines) + "\n")
    return Path("t.csv")


def images(header, *rows):
    for number in range(len(rows)):
        Path(f"{number}.png").touch()
    path = saved(f"filename,{header}", *(f"{n}.png,{row}" for n, row in enumerate(rows)))
    return list_table(Request(str(path)))


def labels_in(listing):
    return [file.label for file in listing.files]


def noted(notes):
    return [f"{n % 2},0.{n % 9 + 1},{notes.get(n + 1, 'fine')}" for n in range(200)]


COUNTERS = {
    "scores": lambda rows: len(load_predictions(saved("label,prob,note", *rows)).test),
    "new scores": lambda rows: sum(
        len(part.ids)
        for part in read_new_scores(saved("label,prob,note", *rows), KnownScores("01", False))
    ),
    "images": lambda rows: len(images("label,size,note", *rows).files),
}


@pytest.mark.parametrize("count", COUNTERS.values(), ids=COUNTERS)
@pytest.mark.parametrize(
    "note", ["x" * 140_000, '"two\nlines, with, commas" ', '12" pipe', '"big" one'], ids=len
)
def test_a_note_costs_no_row(count, note):
    assert count(noted({61: note})) == 200


@pytest.mark.parametrize("count", COUNTERS.values(), ids=COUNTERS)
@pytest.mark.parametrize(
    "notes", [{61: '"12 inch'}, {200: '"12'}, {150: '"12', 160: '"14'}, {3: '"12', 4: '14"'}]
)
def test_an_unclosed_quote_is_refused_with_its_line(count, notes):
    with pytest.raises(InputError, match=f"Line {min(notes) + 1} of t.csv opens a quote"):
        count(noted(notes))


def top_labels(labels):
    rows = (f'"{label}",{PETS[n % 3]},0.7' for n, label in enumerate(labels))
    return load_predictions(saved("label,predicted,confidence", *rows))


def vectors(labels):
    np.savez("d.npz", x_train=np.eye(len(labels)), y_train=labels)
    return read_npz(Request("d.npz"))


def top_label_arrays(labels):
    np.savez(
        "d.npz", labels=labels, predicted=["cat"] * len(labels), confidence=[0.7] * len(labels)
    )
    return load_predictions("d.npz")


LABEL_READERS = [
    lambda labels: images("label", *(f'"{label}"' for label in labels)),
    top_labels,
    vectors,
    top_label_arrays,
    lambda labels: inputs.named_labels(labels, len(labels), None),
]


@pytest.mark.parametrize("read", LABEL_READERS)
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["cat;dog", "dog;cat"], "a row has one class"),
        (["dog|cat"], "a row has one class"),
        (["['cat', 'dog']"], "a row has one class"),
        (["cat dog", "dog cat"], "a row has one class"),
        *(([gap], "missing value") for gap in ("NA", "nan", "NULL", "?", "#N/A", "<NA>")),
    ],
)
def test_a_list_or_a_gap_is_no_class(read, labels, cause):
    with pytest.raises(InputError, match=f"{re.escape(labels[0])}.*{cause}"):
        read(["cat", "dog", *labels])


@pytest.mark.parametrize(
    "labels",
    [
        ["none", "mild", "severe"],
        ["EU", "NA", "AS"],
        ["a", "!", "?"],
        ["blue", "green", "blue green"],
        ["3+4", "4+3"],
        ["1", "5", "1,5"],
        ["animal;cat", "animal;dog", "animal"],
        ["crane", "crane, bird"],
    ],
)
def test_classes_that_only_look_so_are_kept(labels):
    assert labels_in(LABEL_READERS[0](labels)) == labels
    assert set(vectors(labels).class_names) == set(labels)


@pytest.mark.parametrize("label", ["cat.", "\N{FULLWIDTH LATIN SMALL LETTER C}at"])
def test_a_slip_of_the_keyboard_makes_no_class(label):
    with pytest.raises(InputError, match=r"Line 4 .* beside 'cat'"):
        images("label", "cat", "dog", label)


def test_a_folder_or_an_output_proves_a_class_and_a_doubt_is_said():
    assert "'none' is taken for a class" in images("label", "none", "mild").notes[0]
    with pytest.raises(InputError, match="missing value"):
        images("label", "0", "1", "None")
    Path("null").mkdir()
    Path("null/1.png").touch()
    listing = list_table(Request(str(saved("path,label", "null/1.png,null", "0.png,cat"))))
    assert labels_in(listing) == ["null", "cat"]
    scores = load_predictions(saved("label,prob_NA,prob_spam", "NA,.9,.1", "spam,.2,.8"))
    assert scores.class_names == ["NA", "spam"]
    with pytest.raises(InputError, match=r"Line 2 .* missing value"):
        load_predictions(saved("label,prob_spam", "NA,.1", "spam,.8"))


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_gap_is_no_part(gap):
    with pytest.raises(InputError, match=r"Line 4 .* neither true nor false"):
        images("label,is_valid", "cat,1", "dog,0", f"cat,{gap}")
    with pytest.raises(InputError, match="Line 2 has the split"):
        load_predictions(saved("label,prob,stage", f"0,.1,{gap}", "1,.8,val", "0,.3,test"))
    with pytest.raises(InputError, match="Line 2 is neither"):
        load_predictions(saved("label,prob,is_train", f"0,.1,{gap}", "1,.8,0"))


@pytest.mark.parametrize(
    ("labels", "probs"),
    [
        (np.ma.array([0, 1], mask=[0, 1]), [0.2, 0.7]),
        ([0, 1], np.ma.array([0.2, 0.7], mask=[0, 1])),
        (np.ma.array(["cat", "dog"], mask=[0, 1]), [0.2, 0.7]),
        ([0, None], [0.2, 0.7]),
        (["cat", np.nan], [0.2, 0.7]),
    ],
)
def test_a_masked_or_absent_value_from_python_is_refused(labels, probs):
    with pytest.raises(InputError, match=r"[Rr]ow 1"):
        calibration.evaluate_predictions(labels, probs, from_logits=False)


@pytest.mark.parametrize(
    ("header", "classes"),
    [("cat, dog, fox", PETS), ("label_cat,label_dog,label_fox", PETS), ("x,y,z", [*"xyz"])],
)
def test_a_column_for_each_class(header, classes):
    listing = images(f"{header},is_valid,unused", "N,Y,N,0,0", "1.000e+00,,0,1,0", "0,0,TRUE,0,0")
    assert labels_in(listing) == [classes[1], classes[0], classes[2]]
    assert [file.part for file in listing.files] == ["train", "validation", "train"]


def test_scores_may_have_such_labels_too_and_a_row_has_one_class():
    header, first = "id,cat,dog,prob_dog,prob_cat", "a,True,False,1,0"
    file = load_predictions(saved(header, first, "b,0,1,.4,.6"))
    assert (file.class_names, file.test.labels.tolist()) == (["dog", "cat"], [1, 0])
    with pytest.raises(InputError, match=r"Line 3 .* 'cat' and 'dog' .* one class"):
        load_predictions(saved(header, first, "b,1,1,.4,.6"))
    with pytest.raises(InputError, match=r"Line 4 .* none of"):
        images("cat,dog", "1,0", "0,1", "0,0")


@pytest.mark.parametrize(
    "lines",
    [
        [",cat,dog,notes", "cat,0,1,cheap", "dog,9,0,"],
        [",cat,dog", "cat,0,1,cheap", "dog,9,0"],
        ["Costs", "notes,true,dog,cat", "bad,dog,0,9", ",cat,1,0"],
    ],
)
def test_notes_beside_costs_are_left_out_and_named(lines):
    with pytest.warns(CalibrationWarning, match="'notes'|column 4"):
        assert load_costs(saved(*lines), PETS[:2]).tolist() == [[0, 1], [9, 0]]


@pytest.mark.parametrize(
    "lines",
    [
        ["class,share,notes", "cat,3,many", "dog,1,"],
        ["cat,3", "dog,1,few"],
        ["notes,dog,cat", "of 2024,1,3"],
    ],
)
def test_so_are_notes_beside_shares(lines):
    with pytest.warns(CalibrationWarning, match="'notes'|column 3"):
        assert load_class_shares(saved(*lines), PETS[:2]).tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("load", "lines", "cause"),
    [
        (load_costs, [",kat,dog", "cat,0,1", "dog,9,0"], "unknown class 'kat'"),
        (load_costs, [",kat,dgo", "cat,0,1", "dog,9,0"], "unknown class 'kat', 'dgo'"),
        (load_costs, [",cat,dog", "kat,0,1", "dog,9,0"], "unknown class 'kat'"),
        (load_costs, [",cat,dog", "cat,0,1,5", "dog,9,0"], "unknown class ''"),
        (load_costs, [",cat,dog", "cat,0,NA", "dog,9,0"], "Line 2 .* 'NA'"),
        (load_costs, [",cat,dog,", 'cat,0,1,"12', "dog,9,0"], "Line 2 .* quote"),
        (load_class_shares, ["kat,3", "dog,1"], "unknown class 'kat'"),
        (load_class_shares, ["class,share", "kat,3", "dog,1"], "unknown class 'kat'"),
        (load_class_shares, ["cat,3", "dgo,1"], "unknown class 'dgo'"),
        (load_class_shares, ["kat,dog", "3,1"], "unknown class 'kat'"),
        (load_class_shares, ["cat,0,75", "dog,0,25"], "one number"),
        (load_class_shares, ["cat,", "dog,1"], "Line 1 .* nothing"),
        (load_class_shares, ["cat,dog", "nan,1"], "Line 2 .* 'nan'"),
    ],
)
def test_a_fault_in_costs_or_shares_is_named(load, lines, cause):
    with pytest.raises(InputError, match=cause):
        load(saved(*lines), PETS[:2])
