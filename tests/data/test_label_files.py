"""Files of labels add, correct and drop rows of every kind of data."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.label_files import Question, as_table
from keras_mixcal.data.readers import read_data
from keras_mixcal.data.request import Request
from support import write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def read(data, *contents):
    files = [f"labels{number}.csv" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        Path(file).write_text(content, encoding="utf-8")
    return read_data(Request(data, labels=files))


def labels_in(data, part="train"):
    rows = getattr(data, part)
    return {name: data.class_names[k] for name, k in zip(rows.names, rows.labels, strict=True)}


@pytest.fixture
def photos():
    write_images("photos", {"cat": 2, "dog": 2})
    write_images(".", {"pool": 4}, seed=1)
    return "photos"


@pytest.fixture
def texts():
    lines = ["where is my card,card", "my card is lost,card", "pay me back,refund", "refund,refund"]
    Path("texts.csv").write_text("\n".join(["text,label", *lines]))
    return "texts.csv"


def test_photos_are_added_corrected_and_dropped_and_no_file_changes(photos):
    before = {path: path.read_bytes() for path in Path().rglob("*.png")}
    data = read(
        photos,
        "path,chosen,label,drop\npool/0.png,unsure,CAT,\npool/1.png,random,dogs,\n"
        "pool/2.png,random,,\npool/3.png,unsure,cat,x\n"
        f"cat/0.png,suspect,dog,\n{Path('photos/dog/1.png').resolve()},suspect,,yes\n",
    )
    assert labels_in(data) == {
        **{"cat/0.png": "dog", "cat/1.png": "cat", "dog/0.png": "dog"},
        **{"pool/0.png": "cat", "pool/1.png": "dogs"},
    }
    assert list(data.train.names[~data.train.is_ordinary]) == ["pool/0.png"]
    assert "labels0.csv adds 2 rows, corrects 1 and drops 1." in data.reading
    assert "'dogs' is a new class, of 1 row. If it stands for 'dog', spell it so." in data.notes
    assert any("up to 16.7 points less" in note for note in data.notes)  # one row of six
    assert {path: path.read_bytes() for path in Path().rglob("*.png")} == before


def test_a_hard_photo_stays_hard_when_it_is_copied_into_the_data(photos):
    shutil.copy("pool/0.png", "photos/cat/copied.png")
    rows = read(photos, "path,chosen,label\npool/0.png,unsure,cat").train
    assert set(rows.names[~rows.is_ordinary]) == {"cat/copied.png", "pool/0.png"}


def test_a_later_file_overrules_an_earlier_one_and_a_hard_row_stays_hard(texts):
    added = "path,text,chosen,label\nm1,is it lost,unsure,refund\nm2,hello,random,card"
    reviewed = "path,text,chosen,label,drop\nm1,is it lost,suspect,card,\nm2,hello,suspect,,1"
    data = read(texts, added, reviewed)
    assert list(data.train.inputs[4:]) == ["is it lost"]
    assert labels_in(data)["m1"] == "card"
    assert list(data.train.is_ordinary) == [True] * 4 + [False]


def test_a_text_is_found_by_its_words_after_its_line_has_moved(texts):
    data = read(texts, "path,text,chosen,label\ntexts.csv:2,pay me back,suspect,card")
    assert list(labels_in(data).values()) == ["card", "card", "card", "refund"]


def test_a_new_row_does_not_overwrite_an_old_one_of_the_same_id():
    Path("t.csv").write_text("id,text,label\n1,where is it,card\n2,pay me back,refund")
    data = read("t.csv", "path,text,label\n1,I want a refund,refund")
    assert list(labels_in(data).values()) == ["card", "refund", "refund"]


def test_one_of_several_equal_customers_is_corrected_alone():
    lines = (f"{'ab'[n % 2]},{'xy'[n // 2 % 2]},{'uv'[n % 2]}" for n in range(200))
    Path("t.csv").write_text("\n".join(["plan,region,label", *lines]))
    plain = labels_in(read("t.csv"))
    data = read("t.csv", "path,plan,region,chosen,label\nt.csv:2,a,x,suspect,v\nnew:2,a,x,random,v")
    assert labels_in(data) == {**plain, "t.csv:2": "v", "new:2": "v"}


def test_a_tables_cells_come_back_as_they_were_under_headings_like_ours():
    rows = [[f"{n}.50", "=A1" if n % 2 else "007", "ab"[n % 3 % 2]] for n in range(12)]
    write_csv(Path("t.csv"), ["confidence", "drop", "label"], rows)
    question = Question("r1", "a", 0.5, "random", ("-3.10", "=A1"), group="ward 3")
    header, (line,) = as_table([question], ["confidence", "drop"])
    write_csv(Path("labels.csv"), header, [[*line[:-2], "b", ""]])
    rows = read_data(Request("t.csv", labels=["labels.csv"])).train
    assert (tuple(rows.inputs[-1]), rows.groups[-1]) == (question.cells, "ward 3")


def test_rows_of_arrays_go_by_their_numbers_in_every_part():
    x, y = np.arange(24.0).reshape(8, 3), np.arange(8) % 2
    np.savez("data.npz", x_train=x[:4], y_train=y[:4], x_test=x[4:], y_test=y[4:])
    np.savez("pool.npz", x=-x)
    data = read("data.npz", "path,label,drop\npool.npz[7],0,\nrow 0,,yes\nrow 5,0.0,")
    np.testing.assert_array_equal(data.train.inputs, [*x[1:4], -x[7]])
    assert (list(data.train.labels), list(data.test.labels)) == ([1, 0, 1, 0], [0, 0, 0, 1])


def test_a_network_from_scratch_holds_out_no_hard_row():
    write_images("photos", {"cat": 10, "dog": 10})
    write_images(".", {"pool": 30}, seed=1)
    lines = (f"pool/{n}.png,unsure,{('cat', 'dog')[n % 2]}" for n in range(30))
    Path("labels.csv").write_text("\n".join(["path,chosen,label", *lines]))
    data, plain = load_dataset("photos", labels=["labels.csv"]), load_dataset("photos")
    assert list(data.test.names) == list(plain.test.names)
    assert list(data.validation.names) == list(plain.validation.names)
    assert len(data.train) == len(plain.train) + 30


@pytest.mark.parametrize(
    "content",
    [
        "Path;Text;Chosen;Label;Drop\r\nm1;is it lost;Unsure;Card;FALSE\r\n;;;;\r\n",
        "My labels\n\npath\ttext\tchosen\tlabel\tmy notes\nm1\tis it lost\tunsure\t card \tsure?",
        "\ufefflabel,chosen,text,path\ncard,unsure,is it lost,m1\n",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_rows(texts, content):
    clean = read(texts, "path,text,chosen,label\nm1,is it lost,unsure,card")
    assert read(texts, content).fingerprint() == clean.fingerprint()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,text,label,drop\nm1,hello,,", "No row of labels0.csv has a `label`"),
        ("path,text,class\nm1,hello,card", "lacks the column 'label'"),
        ("path,text,label,drop\nm1,hello,card,maybe", "Line 2 of labels0.csv has 'maybe'"),
        ("path,text,chosen,label\nm1,hello,hard,card", "'hard' under `chosen`"),
        ("path,text,label\nm1,hello,?", "marks a missing value"),
        ("path,text,label\nm1,hello,card;refund", "lists several classes"),
        ("path,text,label\nm1,hello,card\nm2,hello,refund", "Line 3 .* contradicts Line 2"),
        ("path,label\n/photos/1.jpg,card", "neither a new input"),
        ("path,text,labelled,chosen,label\ntexts.csv:2,gone,refund,suspect,new", "neither a new"),
        ("path,label,drop\ntexts.csv:2,,yes\ntexts.csv:3,,yes", "leave one class"),
    ],
)
def test_a_file_that_cannot_be_meant_is_refused_with_its_cause(texts, content, cause):
    with pytest.raises(InputError, match=cause):
        read(texts, content)


def test_a_photo_that_is_gone_is_refused_by_its_line(photos):
    with pytest.raises(InputError, match=r"Line 2 of labels0\.csv names 'pool/9\.png'"):
        read(photos, "path,label\npool/9.png,cat")
