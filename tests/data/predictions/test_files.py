"""Files of logits and probabilities, as users save them."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mixcal import CalibrationWarning, InputError
from keras_mixcal.data import csv_table, load_predictions

CLEAN = "id,label,prob_café,prob_tea\na,café,0.75,0.25\nb,tea,0.5,0.5\nc,tea,0.125,0.875\n"
PROBS = [[0.75, 0.25], [0.5, 0.5], [0.125, 0.875]]
SAVED = {
    "clean": CLEAN,
    "excel utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Results, second run,,\n,,,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,,\n\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "letter case": CLEAN.replace("label", "Label")
    .replace("prob_", "PROB ")
    .replace(",tea", ",TEA"),
    "percentages": "label,P(café),P(tea)\ncafé,75%,25%\ntea,50.0 %,50%\ntea,12.5%,87.5%",
    "bare headings": ",y,café,tea,note\n0,0,.75,.25,ok\n1,1.0,.5,.5,\n2,1,1.25E-01,.875,odd",
    "joined files": CLEAN.replace("\nc,", "\nid,label,prob_café,prob_tea\nc,"),
    "one column": "label,prob_tea\ncafé,0.25\ntea,0.5\ntea,0.875",
}


def load_csv(folder, content, **options):
    (folder / "file.CSV").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_predictions(folder / "file.CSV", **options)


def load_npz(folder, arrays, **options):
    np.savez(folder / "file.npz", **arrays)
    return load_predictions(folder / "file.npz", **options)


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_as_a_spreadsheet_saves_it_equals_the_clean_one(content, tmp_path):
    file = load_csv(tmp_path, content)
    assert (list(file.class_names), file.validation) == (["café", "tea"], None)
    assert (file.test.labels.tolist(), file.test.outputs.tolist()) == ([0, 1, 1], PROBS)
    assert not file.test.from_logits


@given(st.lists(st.text('aé猫қ😀<>&=",;|$(', min_size=1, max_size=9), min_size=2, unique=True))
def test_class_names_come_back_as_they_were_written(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("names") / "file.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        header = ["label", *(f"logit_{name}" for name in names)]
        csv.writer(file).writerows([header, *([name, *range(len(names))] for name in names)])
    content = load_predictions(path)
    assert (list(content.class_names), content.test.labels.tolist()) == (
        names,
        [*range(len(names))],
    )


def test_a_split_column_and_a_label_column_of_another_name(tmp_path):
    content = "Gold,Split,logit\nTRUE,Validation,2\nFALSE,test,−1\nTRUE,TEST,0.5"
    file = load_csv(tmp_path, content, label_column="gold")
    assert (file.validation.labels.tolist(), file.validation.logits.tolist()) == ([1], [[0, 2]])
    assert (file.test.labels.tolist(), file.test.logits.tolist()) == ([0, 1], [[0, -1], [0, 0.5]])


def test_numbered_columns_are_matched_by_number_and_not_by_place(tmp_path):
    file = load_csv(tmp_path, "label,logit_2,logit_1\n1,0,3\n2,3,0")
    assert file.test.mistakes == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5,0.5", "NaN,0.5"), "Line 3 has 'NaN'.* 'prob_café'"),
        (CLEAN.replace("0.5,0.5", "0.5,"), "Line 3 has nothing in the column 'prob_tea'"),
        (CLEAN.replace("0.5,0.5", "0.5,0.4"), "Line 3 sums to 0.9"),
        (CLEAN.replace("0.5,0.5", "1.5,-0.5"), "Line 3 holds 1.5"),
        (CLEAN.replace("0.5,0.5", "0,5,0,5"), "Line 3 .* has 6 cells"),
        (CLEAN.replace("b,tea", "b,2"), "Line 3 has the label '2'"),
        (CLEAN.replace("b,tea", "b,"), "Line 3 has no label"),
        (CLEAN.replace("label", "answer"), "no column named 'label'.* id, answer"),
        (CLEAN.replace("prob_café", "prob_tea"), "Two columns are for the class 'tea'"),
        ("label,id\n0,a", "No column holds logits or probabilities"),
        ("label,split,logit\n0,train,1", "Line 2 has the split 'train'"),
        ("label,a,b\n0,75,25\n1,40,60", "sum to 100"),
        ("label,case,a,b\n0,17,2.5,-1.5\n1,18,0.5,1.5", "'case' is unlike the others"),
        ("label,logit\n", "no rows"),
        ("", "It is empty"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line_and_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_csv(tmp_path, content)


def test_an_npz_may_use_other_words_text_labels_and_probabilities(tmp_path):
    arrays = {"Y_Val": ["b"], "valid_probs": PROBS[:1], "test_probs": PROBS, "y_test": [0, 1, 1]}
    file = load_npz(tmp_path, {**arrays, "class_names": ["a", "b"]})
    assert (file.validation.labels.tolist(), file.class_names) == ([1], ("a", "b"))
    np.testing.assert_allclose(file.test.logits, np.log(PROBS))


def test_logits_that_look_like_probabilities_are_believed_with_a_warning(tmp_path):
    arrays = {"logits": PROBS, "labels": [0, 1, 1]}
    with pytest.warns(CalibrationWarning, match="`from_logits=False`"):
        assert load_npz(tmp_path, arrays).test.from_logits
    assert not load_npz(tmp_path, arrays, from_logits=False).test.from_logits


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"logits": [[0, 2], [np.nan, 1]], "labels": [0, 1]},
            "logits has NaN or infinity in row 1",
        ),
        ({"logits": [[0, 2], [3, 1]], "labels": [1, 2]}, "Row 1 of labels has the label '2'"),
        ({"probs": [[0.5, 0.5], [0.5, 0.1]], "labels": [0, 1]}, "Row 1 of probs sums to 0.6"),
        ({"logits": [[0, 2]], "labels": [0, 1]}, "logits has 1 rows, but labels has 2"),
        ({"val_logits": [[0, 2]], "val_labels": [0], "test_logits": [[0, 2]]}, "lacks test_labels"),
        ({"arr_0": [[0, 2]]}, "lacks logits; it has arr_0"),
        ({"logits": np.array([{}]), "labels": [0]}, "never unpickled"),
    ],
)
def test_a_faulty_npz_is_refused_with_its_row_and_cause(arrays, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_npz(tmp_path, arrays)


def test_input_past_the_limits_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(csv_table.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="A random sample"):
        load_predictions(tmp_path / "huge.csv")
    monkeypatch.setattr(csv_table, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="A random sample"):
        load_csv(tmp_path, CLEAN)
    with pytest.raises(InputError, match="more than 2 rows"):
        load_npz(tmp_path, {"probs": PROBS, "labels": [0, 1, 1]})
