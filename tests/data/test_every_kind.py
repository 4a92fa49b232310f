"""What every row of `INPUT_KINDS` must do, and then what only images or vectors do."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from keras_mixcal import InputError
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.kinds.base import InputForm
from keras_mixcal.data.kinds.table import INPUT_KINDS, NO_KIND, kind_of

ROWS = 70  # more than one batch
# For each kind: distinct rows, as `Split.inputs` holds them.
EXAMPLES = {
    "images": np.random.default_rng(0).integers(0, 256, (ROWS, 12, 10, 3), np.uint8),
    "vectors": np.random.default_rng(0).normal(size=(ROWS, 6)).astype(np.float32),
}
_WORDS = np.random.default_rng(0).integers(16**5, 16**6, (ROWS, 4))
EXAMPLES["texts"] = np.array([" ".join(map("{:x}".format, row)) for row in _WORDS], object)
EXAMPLES["tables"] = EXAMPLES["vectors"].astype(str).astype(object)
COLUMNS = {"texts": ("text",), "tables": tuple("abcdef")}
of_arrays = pytest.mark.parametrize("kind", ["images", "vectors"], indirect=True)
IMAGES, VECTORS = INPUT_KINDS["images"], INPUT_KINDS["vectors"]


@pytest.fixture(params=INPUT_KINDS)
def kind(request):
    return INPUT_KINDS[request.param]


@pytest.fixture
def rows(kind):
    return EXAMPLES[kind.name]


@pytest.fixture
def form(kind, rows):
    return kind.completed(InputForm(kind, rows.shape[1:], column_names=COLUMNS.get(kind.name)))


def read(inputs, form):
    return np.concatenate([batch.inputs for batch in form.kind.read(inputs, form)])


def test_a_data_set_knows_its_kind_in_every_part(kind, rows):
    part = Split(rows, np.arange(ROWS) % 2, input_kind=kind.name if kind.name in COLUMNS else None)
    data = Dataset("rows", ("a", "b"), part, part.emptied(), part.take(np.arange(3)))
    assert {data.kind, data.validation.kind, data.all_rows().kind} == {kind}


def test_a_stated_kind_counts_and_not_the_shape(kind):
    part = Split(np.zeros((4, 2, 2)), np.arange(4), input_kind=kind.name)
    assert part.joined(part.take(np.arange(2))).kind is kind


def test_rows_in_memory_come_back_in_order_with_ids(kind, rows, form):
    batches = list(kind.read(rows, form))
    assert [len(batch.ids) for batch in batches] == ([ROWS] if kind.name in COLUMNS else [64, 6])
    assert [name for batch in batches for name in batch.ids] == [
        f"inputs[{row}]" for row in range(ROWS)
    ]
    np.testing.assert_array_equal(read(rows, form), rows)
    np.testing.assert_array_equal(read(list(rows), form), rows)
    np.testing.assert_array_equal(read(rows[0], form), rows[:1])
    assert not list(kind.read([], form))
    assert kind.blank_rows(form).shape == rows[:1].shape


@of_arrays
def test_a_file_gives_its_rows_and_declared_groups(kind, rows, form, tmp_path):
    np.savez(path := tmp_path / "new.npz", x=rows, site=np.arange(ROWS) // 10)
    np.testing.assert_array_equal(read(path, form), rows)
    for paths in (tmp_path.glob("*.npz"), pd.Series([str(path)]), np.array([str(path)])):
        np.testing.assert_array_equal(read(paths, form), rows)
    last = list(kind.read([path], form, "site"))[-1]
    assert (last.ids[-1], last.groups.tolist()) == (f"{path}[69]", ["6"] * 6)
    assert set(next(kind.read(path, form, "folder")).groups) == {str(tmp_path)}
    assert next(kind.read(path, form)).groups is None


@of_arrays
def test_what_is_no_input_is_refused(kind, form, tmp_path):
    with pytest.raises(InputError, match="is no file or folder"):
        read(tmp_path / "absent.npz", form)
    with pytest.raises(InputError, match="needs rows of"):
        read(np.zeros((2, 3, 5, 7, 2)), form)
    with pytest.raises(InputError, match="needs rows of"):
        read({"x": 1}, form)


def test_only_equal_rows_share_a_digest(kind, rows):
    digests = kind.digests(rows[[0, 1, 2, 0]])
    assert digests.dtype == np.uint64
    assert digests[0] == digests[3]
    assert len(set(digests)) == 3
    assert not kind.repeats_are_chance(rows)


def test_copies_are_the_only_groups_among_independent_rows(kind, rows):
    order = np.r_[np.arange(ROWS), 5, 40]
    labels = order % 2
    ids, by = kind.search(kind.sketches(rows[order])).groups(labels)
    assert by == "copies"
    np.testing.assert_array_equal(ids[:, None] == ids, order[:, None] == order)
    part = Split(rows[order], labels, input_kind=kind.name)
    data = grouped(Dataset("rows", ("a", "b"), part, part.emptied(), part.emptied()), "auto")
    np.testing.assert_array_equal(data.train.look_alikes, order)
    assert data.grouping.seeks_scenes == kind.has_scenes


def test_a_kind_describes_itself(kind, rows, form):
    description = json.loads(json.dumps(kind.preprocessing(form)))
    assert description["kind"]
    assert all(text.endswith(".") for text in (*description["steps"], kind.reading(form)))
    previews = kind.previews(rows[:3])
    assert previews is None or (previews.ndim, len(previews)) == (
        1 if kind.name in COLUMNS else 4,
        3,
    )


def test_the_table_loads_no_keras():
    code = "import sys, keras_mixcal.data.kinds.table; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_other_shapes_are_of_no_kind_and_other_names_are_refused():
    assert {kind_of(shape) for shape in [(), (20, 4), (2, 8, 8, 3)]} == {NO_KIND}
    with pytest.raises(InputError, match="no inputs of the kind 'sounds'"):
        kind_of((5,), "sounds")


def picture(mode):
    pixels = np.random.default_rng(1).integers(0, 256, (90, 120, 4), np.uint8)
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize("shape", [(12, 10, 3), (8, 8, 1)])
@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_picture_in_memory_gives_the_pixels_of_its_file(mode, crop, shape, tmp_path):
    form, image = InputForm(IMAGES, shape, crop=crop), picture(mode)
    image.save(path := tmp_path / "a.png")
    expected, array = read(path, form), np.asarray(image)
    for inputs in (image, array, array[None], [array]):
        np.testing.assert_array_equal(read(inputs, form), expected)
    np.testing.assert_array_equal(read([image, tmp_path, array], form), expected.repeat(3, 0))


@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
def test_an_opened_file_is_turned_upright_and_left_as_it_was(ending, tmp_path):
    form, exif = InputForm(IMAGES, (12, 10, 3)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture("RGB").save(path := tmp_path / f"a.{ending}", exif=exif)
    expected = read(path, form)
    with Image.open(path) as named, Image.open(io.BytesIO(path.read_bytes())) as uploaded:
        np.testing.assert_array_equal(read([named, uploaded] * 8, form), expected.repeat(16, 0))
        with Image.open(path) as untouched:
            np.testing.assert_array_equal(named, untouched)
        if ending != "jpg":  # an unread JPEG is shrunk as it is decoded
            np.testing.assert_array_equal(read(named, form), expected)


def test_deep_pixels_in_memory_keep_the_models_bit_depth(tmp_path):
    form = InputForm(IMAGES, (6, 6, 1), bit_depth=12)
    deep = np.random.default_rng(0).integers(0, 2**12, (6, 6), np.uint16)
    Image.fromarray(deep).save(path := tmp_path / "a.png")
    for inputs in (path, Image.fromarray(deep), deep, deep[None]):
        np.testing.assert_array_equal(read(inputs, form)[0, ..., 0], deep // 16)
    with pytest.raises(InputError, match="past the bit depth of 10"):
        read(deep, replace(form, bit_depth=10))


def test_an_unreadable_picture_costs_only_its_own_row(tmp_path):
    picture("RGB").save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("no picture")
    with Image.open(tmp_path / "a.png") as closed:
        pass
    form = InputForm(IMAGES, (4, 4, 3))
    (batch,) = IMAGES.read([tmp_path, closed, picture("L")], form, "folder")
    assert batch.ids == [str(tmp_path / "a.png"), str(tmp_path / "b.png"), "inputs[1]", "inputs[2]"]
    assert list(batch.errors) == [1, 2]
    assert "closed before" in batch.errors[2]
    assert (len(batch.inputs), batch.groups.tolist()) == (2, [str(tmp_path), ""])


def test_a_data_frame_is_matched_by_the_models_columns():
    form = InputForm(VECTORS, (2,), column_names=("age", "smokes"))
    table = pd.DataFrame({"smokes": [True, False], "name": ["A", "B"], "age": [30, 41]})
    assert read(table, form).tolist() == [[30, 1], [41, 0]]
    assert read(table.iloc[1], form).tolist() == [[41, 0]]
    with pytest.raises(InputError, match="lacks the column 'age'"):
        read(table[["smokes", "name"]], form)
    with pytest.raises(InputError, match="NaN or infinity in row 1"):
        read(table.assign(age=[30, np.nan]), form)
