"""Reading texts and tables: labelled ones to train on, and new ones for a model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from keras_mixcal import InputError
from keras_mixcal.data import records
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.readers import READERS, read_data, reader_for
from keras_mixcal.data.request import Request

pytestmark = pytest.mark.usefixtures("in_empty_folder")

MESSAGES = [
    "Where is my card?",
    'He said "no", twice; then | he left',
    "two\nlines, and a third\none",
    "",
    "🙂 привет 世界 مرحبا",
    "text",
    "=1+1 is what I typed",
    "a, b, c, d; e; f; label; g",
]
LABELS = ["lost", "other"] * 4
ONE_TEXT = TEXTS.form_of(["text"])
CUSTOMERS = pd.DataFrame(
    {
        "customerID": [f"C-{n}" for n in range(6)],
        "age": [31, 45, None, 28, 52, 39],
        "plan": ["basic", "gold", "basic", None, "gold", "basic"],
        "since": pd.to_datetime([f"2020-0{month}-15" for month in range(1, 7)]),
        "Churn": [True, False] * 3,
    }
)


def saved(frame, name):
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        frame.to_csv(name, index=False, sep="\t" if name.endswith(".tsv") else ",")
    return name


def read(content, **asked):
    if isinstance(content, pd.DataFrame):
        saved(content, "data.csv")
    else:
        Path("data.csv").write_text(content, encoding="utf-8")
    return read_data(Request("data.csv", **asked))


def new_rows(inputs, form=ONE_TEXT):
    batches = list(form.kind.read(inputs, form))
    ids = [name for batch in batches for name in batch.ids]
    return ids, [row for batch in batches for row in batch.inputs.tolist()]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.parquet", "a.jsonl"])
def test_each_format_gives_the_texts_as_they_were_written(name):
    frame = pd.DataFrame({"question": MESSAGES, "intent": LABELS})
    data = read_data(Request(saved(frame.rename(columns={"question": "text"}), name)))
    assert (data.kind, data.column_names, data.class_names) == (TEXTS, ("text",), ("lost", "other"))
    assert (data.train.inputs.tolist(), data.train.labels.tolist()) == (MESSAGES, [0, 1] * 4)
    alone = pd.DataFrame({"text": ["", *MESSAGES, ""]})
    assert new_rows(saved(alone, f"new-{name}"))[1] == ["", *MESSAGES, ""]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_each_format_gives_a_table_the_same_cells(name):
    data = read_data(Request(saved(CUSTOMERS, name), label_column="churn"))
    assert (data.kind, data.column_names) == (TABLES, ("age", "plan", "since"))
    assert data.train.inputs[2:4, 1:].tolist() == [["basic", "2020-03-15"], ["", "2020-04-15"]]
    assert [float(cell or 0) for cell in data.train.inputs[:, 0]] == [31, 45, 0, 28, 52, 39]
    assert (data.class_names, data.train.names[1]) == (("False", "True"), "C-1")
    assert "'customerID'" in data.notes[0]


LINES = ["plan,age,label", "Café,31,yes", "gold,45,no", "basic,28,yes"]
OBJECTS = [
    json.dumps(dict(zip(LINES[0].split(","), line.split(","), strict=True)), ensure_ascii=False)
    for line in LINES[1:]
]
SAVED_OTHERWISE = {
    "doubled-returns.csv": "\r\r\n".join(LINES).encode(),
    "returns.csv": "\r".join(LINES).encode(),
    "hint.csv": "\r\n".join(["sep=;", *(line.replace(",", ";") for line in LINES)]).encode(),
    "title.csv": "\n".join(["Customers,,", "", *LINES]).encode(),
    "joined.csv": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]).encode(),
    "spaces.csv": "\n".join([*LINES[:2], "   ", *LINES[2:], ",,"]).encode(),
    "windows.csv": "\r\n".join(LINES).encode("cp1252"),
    "unicode.txt": "\r\n".join(LINES).replace(",", "\t").encode("utf-16"),
    "marked.JSONL": "\r\n\r\n".join(OBJECTS).encode("utf-8-sig"),
    "list.json": ("[\n" + ",\n".join(OBJECTS) + "\n]").encode(),
    "tab.jsonl": "\n".join(OBJECTS).replace("gold", "gold\t").encode(),
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(name):
    Path(name).write_bytes(SAVED_OTHERWISE[name])
    rows = [["Café", "31"], ["gold", "45"], ["basic", "28"]]
    train = read_data(Request(name)).train
    assert (train.inputs.tolist(), train.labels.tolist()) == (rows, [1, 0, 1])
    assert new_rows(name, TABLES.form_of(["plan", "age"]))[1] == rows


def test_a_negative_label_is_one_class_with_or_without_decimals():
    assert read("text,label\none,-1.0\ntwo,1.0\nthree,-1\n").class_names == ("-1", "1")


def test_two_columns_need_no_known_headings():
    texts = [
        f"this is what the customer number {n} wrote; it has, say, {n} words" for n in range(8)
    ]
    data = read(pd.DataFrame({"queue": ["review", "class"] * 4, "what they wrote": texts}))
    assert (data.kind, data.train.inputs.tolist()) == (TEXTS, texts)


def test_a_lone_column_of_short_names_holds_texts_and_no_ids():
    names = [f"{colour}-{thing}" for colour in ("red", "blue", "tan") for thing in "abcdefgh"]
    assert (
        read(pd.DataFrame({"id": range(24), "product": names, "label": LABELS * 3})).kind is TEXTS
    )


def test_ids_groups_parts_and_twins_of_the_label_leave_a_file_texts():
    frame = pd.DataFrame({"id": range(8), "text": MESSAGES, "label": [0, 1] * 4, "name": LABELS})
    frame = frame.assign(user=list("aabbccdd"), split=["train"] * 6 + ["test"] * 2, source="web")
    data = read(frame, group_by="user")
    assert (data.kind, data.test.inputs.tolist()) == (TEXTS, MESSAGES[6:])
    assert (data.train.groups.tolist(), data.test.names.tolist()) == (list("aabbcc"), ["6", "7"])
    as_table = read(frame)
    assert as_table.kind is TABLES
    assert "drop_columns=['name', 'user', 'source']" in as_table.notes[-1]
    assert read(frame, drop_columns=["user"]).kind is TEXTS
    rarely_noted = pd.concat([frame[["text", "label"]]] * 2).assign(note=["call back"] + [""] * 15)
    assert read(rarely_noted).kind is TEXTS


def test_a_column_is_an_input_unless_its_cells_fit_the_role_of_its_heading():
    frame = CUSTOMERS.assign(
        part=["door", "roof"] * 3, group=list("ABABAA"), category=list("xxyyzz")
    )
    data = read(frame.rename(columns={"Churn": "label"}))
    assert data.column_names == ("age", "plan", "since", "part", "group", "category")


def test_rows_without_a_label_are_left_out_and_spellings_are_one_class():
    data = read("text,label\none,Spam\ntwo,\nthree,spam\nfour,N/A\nfive,ham\nsix,spam\n")
    assert (data.class_names, data.train.labels.tolist()) == (("ham", "spam"), [1, 1, 0, 1])
    assert data.train.names.tolist() == [f"data.csv:{line}" for line in (2, 4, 6, 7)]
    assert data.notes == ["Left out, because they have no label: 2 rows of data.csv, from line 3."]


def test_a_folder_has_a_file_for_each_part_with_columns_in_any_order():
    Path("set").mkdir()
    frame = pd.DataFrame({"id": range(8), "text": MESSAGES, "label": LABELS})
    saved(frame, "set/train.csv")
    saved(frame[["label", "text", "id"]][1:2], "set/test.parquet")
    saved(frame[["text"]], "set/val.csv")
    data = read_data(Request("set"))
    assert (data.name, data.test.inputs.tolist()) == ("set", MESSAGES[1:2])
    assert (data.test.labels.tolist(), data.test.names.tolist()) == ([1], ["test.parquet[0]"])
    assert data.notes[-1] == "val.csv has no labels, and is not used."


def test_image_files_make_a_table_of_images_but_links_and_mentions_do_not():
    for cells, reader in (("a.png,b.png", "table"), ("http://x/a.png,http://x/b.png", "written")):
        saved(pd.DataFrame({"image": cells.split(","), "label": LABELS[:2]}), "a.csv")
        assert reader_for("a.csv") is READERS[reader]
    assert read(CUSTOMERS.assign(id=range(6), avatar="a.png"), label_column="Churn").kind is TABLES
    assert read("text,label\nsee a.png,x\nb.png,y\n").kind is TEXTS


@pytest.mark.parametrize(
    ("content", "asked", "message"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "no rows"),
        ("a,b,c\n1,2,x\n3,4,y\n", {}, "`label_column`. It has 'a', 'b', 'c'"),
        ("a,b\n1,x\n2,y\n", {"label_column": "c"}, "lacks the column 'c'"),
        ("a,label\n1,x\n2,y\n", {"drop_columns": ["c"]}, "lacks the column 'c' to drop"),
        ("a,label\n1,x\n2,y\n", {"drop_columns": ["a"]}, "no column to learn from"),
        ("a,a,label\n1,2,x\n2,1,y\n", {}, "Two columns"),
        ("text,label\none,x\ntwo,x\n", {}, "two classes or more"),
        ("text,label\none,x\ntwo, three,y\n", {}, "Line 3 .* has 3 cells"),
        ('text,label\n"one,x\ntwo,y\n', {}, "Line 2 .* opens a quote"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), {}, "they are no classes"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, asked, message):
    with pytest.raises(InputError, match=message):
        read(content, **asked)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "Line 2 of a.jsonl is no JSON"),
        ("a.jsonl", '"a"\n', "holds no object"),
        ("a.parquet", "text,label\n", "Cannot read a.parquet as Parquet"),
    ],
)
def test_a_damaged_file_is_refused(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_data(Request(name))


def test_parquet_past_a_limit_is_refused_before_it_is_decoded(monkeypatch):
    name = Path(saved(pd.DataFrame({"text": ["long " * 200] * 3000, "label": 1}), "a.parquet"))
    monkeypatch.setattr(records, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(InputError, match="the limit"):  # the one text is stored only once
        next(records.open_records(name, bool).rows)
    monkeypatch.setattr(records, "MAX_CELLS", 5999)
    with pytest.raises(InputError, match="6,000 cells"):
        records.open_records(name, bool)


def test_a_blank_line_among_new_texts_keeps_its_row():
    Path("new.csv").write_bytes(b"Text\r\nyes, please\r\n\r\nno, thanks\r\n\r\n")
    ids = ["new.csv:2", "new.csv:3", "new.csv:4"]
    assert new_rows("new.csv") == (ids, ["yes, please", "", "no, thanks"])
    Path("new.txt").write_text('"yes", please\n\nno\n')
    assert new_rows("new.txt")[1] == ['"yes", please', "", "no"]


def test_a_string_is_a_text_unless_it_names_a_file():
    for text in ("hello", "see report.csv", "", "x" * 5000):
        assert new_rows(text) == (["inputs[0]"], [text])
    assert new_rows(pd.Series([" a ", None]))[1] == ["a", ""]
    with pytest.raises(InputError, match=r"no file absent\.csv"):
        new_rows("absent.csv")
    with pytest.raises(InputError, match="takes texts"):
        new_rows(np.ones((3, 1)))


def test_new_rows_are_matched_by_name_and_go_by_their_ids():
    form = TABLES.form_of(["plan", "age"])
    rows = [["basic", "31"], ["gold", "45"]]
    assert new_rows(CUSTOMERS[:2].rename(columns={"age": "Age"}), form) == (["C-0", "C-1"], rows)
    for inputs in (CUSTOMERS[:2].to_dict("records"), CUSTOMERS[:2].to_dict("list"), rows):
        assert new_rows(inputs, form)[1] == rows
    for one_row in (CUSTOMERS.iloc[0], {"age": 31, "plan": "basic"}):
        assert new_rows(one_row, form)[1] == rows[:1]
    with pytest.raises(InputError, match="lacks the column 'age'"):
        new_rows(saved(CUSTOMERS.drop(columns="age"), "new.csv"), form)
