"""Folders and tables of image files, as users have them."""

import os
import struct
import tracemalloc
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from keras_mixcal import InputError
from keras_mixcal.data import EpochBatches, Split, data_warnings, load_dataset
from keras_mixcal.data.image_files import decode, header_of
from keras_mixcal.data.images import listing, pixel_cache
from support import write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")
THREE = {"a": 10, "b": 10, "c": 10}


def labels_by_name(data):
    pairs = (zip(part.names, part.labels, strict=True) for part in data.parts)
    return {name: data.class_names[label] for part in pairs for name, label in part}


def test_a_class_keeps_its_id_where_a_part_lacks_another():
    write_images("data/Train", THREE)
    write_images("data/TEST", {"a": 2, "C": 2, ".hidden": 2}, seed=1)
    data = load_dataset("data")
    assert data.class_names == ("a", "b", "c")
    assert data.test.labels.tolist() == [2, 2, 0, 0]
    (warning,) = data_warnings(data)
    assert "No test image is of the class 'b'" in warning


def test_a_fifth_of_files_sorted_by_class_is_two_of_each_and_none_trains():
    write_images("data/train", THREE)
    write_images("data/test", THREE, seed=1)
    data = load_dataset("data")
    assert np.bincount(data.validation.labels).tolist() == [2, 2, 2]
    assert len({*data.train.names, *data.validation.names}) == len(data.train) + 6 == 30
    for name, pixels in zip(data.validation.names, data.validation.images, strict=True):
        np.testing.assert_array_equal(pixels, Image.open(f"data/{name}"))


def test_stray_files_and_an_archives_folder_change_nothing(tmp_path):
    clean = load_dataset(write_images("clean", THREE))
    inner = write_images("messy/photos", THREE)
    write_images("messy/__MACOSX/photos", {"a": 1})
    write_images(inner / "a", {".ipynb_checkpoints": 1, "@eaDir": 1})
    for name in (".DS_Store", "a/._0.png", "b/Thumbs.db", "b/desktop.ini", "c/notes.txt"):
        (inner / name).write_text("no image")
    (inner / "empty").mkdir()
    (inner / "a" / "loop").symlink_to(tmp_path / inner)
    messy = load_dataset("messy")
    assert (messy.fingerprint(), messy.class_names) == (clean.fingerprint(), clean.class_names)
    assert [note.split(": ")[1] for note in messy.notes] == [
        "photos/c/notes.txt.",
        "photos/empty/.",
    ]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["train", "bus", "Car"], ("bus", "Car", "train")),
        (["10", "9", "0"], ("0", "9", "10")),
        (["A", "a"], ("A", "a")),
        ([unicodedata.normalize("NFD", "Bär"), "猫"], ("Bär", "猫")),
        ([os.fsdecode(b"caf\xe9"), "tea"], ("caf\ufffd", "tea")),
        (["cat/2023", "cat/2024", "dog"], ("cat", "dog")),
    ],
)
def test_class_names(folders, classes):
    assert load_dataset(write_images("d", dict.fromkeys(folders, 5))).class_names == classes


def test_an_unlabelled_test_folder_is_named_and_not_used():
    write_images("d/train", THREE)
    write_images("d", {"test": 4}, seed=1)
    data = load_dataset("d")
    assert sum(map(len, data.parts)) == 30
    assert "test/0.png" in data.notes[0]


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("a.JPG", "RGB", (200, 100, 50), (200, 100, 50)),
        ("a.jpeg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.PNG", "RGBA", (0, 0, 0, 0), (255, 255, 255)),
        ("a.png", "LA", (40, 255), (40, 40, 40)),
        ("a.png", "I;16", 100 * 257, (100, 100, 100)),
        ("a.tif", "I;16", 100 * 257, (100, 100, 100)),
        ("a.bmp", "1", 1, (255, 255, 255)),
        ("a.gif", "P", (10, 20, 30), (10, 20, 30)),
        ("a.webp", "RGB", (200, 100, 50), (200, 100, 50)),
    ],
)
def test_formats_and_colour_modes(name, mode, colour, expected):
    Image.new(mode, (70, 40), colour).save(name)
    np.testing.assert_allclose(decode(name, (8, 8, 3)), np.tile(expected, (8, 8, 1)), atol=3)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png"])
def test_exif_rotation_and_the_crop_about_the_centre(name):
    upright = np.zeros((32, 96), "uint8")
    upright[:16], upright[:, :24] = 255, 128  # the top is white, and the left edge is cropped
    exif = Image.Exif()
    exif[274] = 6  # "turn it clockwise"
    Image.fromarray(np.rot90(upright)).save(name, exif=exif)
    loaded = Image.open(name).copy()
    for source in (name, Path(name).read_bytes(), loaded):
        assert header_of(source).shape == (32, 96, 1)
        np.testing.assert_array_equal(decode(source, (32, 96, 1)), decode(name, (32, 96, 1)))
    assert loaded.size == (32, 96)
    centre = decode(name, (32, 32, 1), crop=True)[..., 0]
    np.testing.assert_allclose(centre, upright[:, 32:64], atol=4)
    whole = decode(name, (32, 32, 1))[..., 0]
    np.testing.assert_allclose(whole[:, [0, 4, 12, 31]], upright[:, [0, 12, 36, 95]], atol=4)


def test_the_shape_follows_the_files_unless_it_is_given():
    folder = write_images("d", THREE, side=100)
    assert load_dataset(folder).image_shape == (100, 100, 3)
    Image.new("L", (300, 200)).save(folder / "a" / "wide.jpg")
    assert load_dataset(folder).image_shape == (64, 64, 3)
    assert load_dataset(folder, resized_side=224).image_shape == (100, 100, 3)
    assert load_dataset(folder, image_size=(6, 9), channels=1).image_shape == (6, 9, 1)


def test_unreadable_files_are_named_and_shift_no_label():
    folder = write_images("d", THREE, side=32)
    (folder / "a" / "3.png").write_bytes((folder / "a" / "3.png").read_bytes()[:200])
    (folder / "b" / "0.png").write_bytes(b"")
    (folder / "b" / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (folder / "c" / "gone.jpg").symlink_to("nowhere")
    data = load_dataset(folder)
    assert list(data.unreadable) == ["a/3.png", "b/0.png", "b/phone.HEIC", "c/gone.jpg"]
    assert [warning.split()[0] for warning in data_warnings(data)] == list(data.unreadable)
    assert labels_by_name(data) == {name: name[0] for name in labels_by_name(data)}
    for name, pixels in zip(data.train.names, data.train.images, strict=True):
        np.testing.assert_array_equal(pixels, Image.open(folder / name))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_an_image_past_the_limit_is_refused_before_any_is_decoded(side, monkeypatch):
    folder = write_images("d", THREE)
    png = bytearray((folder / "a" / "0.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (folder / "c" / "map.png").write_bytes(png)
    monkeypatch.delattr(pixel_cache, "decode")
    with pytest.raises(InputError, match=r"map\.png has more than 150 million pixels"):
        load_dataset(folder)


def test_warnings_of_a_small_class_and_of_copies_across_parts():
    folder = write_images("d/train", {**THREE, "rare": 1})
    write_images("d/test", {**THREE, "rare": 1}, seed=1)
    Image.open(folder / "rare" / "0.png").save("d/test/rare/copy.bmp")
    small, copies = data_warnings(load_dataset("d", keeps_parts_whole=True))
    assert "No validation image is of the class 'rare'" in small
    assert "1 of the test images" in copies
    assert "test/rare/copy.bmp and train/rare/0.png" in copies
    assert "test/rare/copy.bmp" not in load_dataset("d").test.names


def test_files_are_decoded_once_until_one_changes(monkeypatch, tmp_path):
    monkeypatch.setenv("MIXCAL_CACHE", "cache")
    folder, calls = write_images("d", THREE), []
    monkeypatch.setattr(pixel_cache, "decode", lambda p, *how: calls.append(p) or decode(p, *how))
    first = load_dataset(folder).fingerprint()
    assert load_dataset(folder, image_size=8, channels=3).fingerprint() == first
    assert len(calls) == 30
    (pixels,) = (tmp_path / "cache").glob("*.pixels")
    os.truncate(pixels, 100)
    assert load_dataset(folder).fingerprint() == first
    for damaged in (pixels, pixels.with_suffix(".digests")):
        whole = damaged.read_bytes()
        damaged.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
        assert load_dataset(folder).fingerprint() == first
        assert damaged.read_bytes() == whole
    write_images(folder, {"a": 1}, seed=5)
    assert load_dataset(folder).fingerprint() != first
    assert len([*(tmp_path / "cache").glob("*.pixels")]) == 1


def test_streamed_data_equals_that_in_memory_and_is_not_held(monkeypatch):
    folder = write_images("d", THREE)
    held = load_dataset(folder, image_size=200)
    monkeypatch.setattr(listing, "STREAMED_FROM_BYTES", 0)
    tracemalloc.start()
    streamed = load_dataset(folder, image_size=200)
    batches = [x.sum() for x, _ in EpochBatches(streamed.train, 2)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < held.train.images.nbytes / 2
    assert batches == [x.sum() for x, _ in EpochBatches(held.train, 2)]
    assert streamed.fingerprint() == held.fingerprint()
    np.testing.assert_allclose(streamed.channel_moments(), held.channel_moments())


def test_each_epoch_has_every_row_in_an_order_of_its_own():
    rows = Split(np.arange(33), np.arange(33) % 2)

    def order(epoch, **options):
        batches = EpochBatches(rows, 8, **options)
        batches.callback.on_epoch_begin(epoch, {})
        return [x.tolist() for x, _ in batches]

    assert sorted(np.concatenate(order(0))) == list(range(33))
    assert order(3) == order(3) != order(4) != order(4, seed=1)
    halves = [order(3, replicas=4, share=(process, 2)) for process in (0, 1)]
    joined = [a + b for a, b in zip(*halves, strict=True)]
    assert joined == [*order(3)[:4], order(3)[4] + order(3)[0][:3]]


def table_of(folder, line="{path},{label}", header="path,label"):
    paths = sorted(folder.rglob("*.png"), reverse=True)
    rows = (line.format(path=p.relative_to(folder), label=p.parent.name) for p in paths)
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("line", "header", "encoding"),
    [
        ("{path},{label}", "path,label", "utf-8"),
        ("x;{label} ; {path}\r\n;;\r", "Photos of May\r\n\r\nID;CLASS;File Name\r", "cp1252"),
        ('"./{path}"\t{label}', "image_path\tLabel", "utf-16"),
    ],
)
def test_a_table_gives_what_its_folder_does(line, header, encoding):
    folder = write_images("d", {"bär": 10, "cat": 10})
    text = table_of(folder, line, header).replace("cat/3", "cat\\3")
    text = text.replace("4.png,cat", "4.png,CAT")
    (folder / "labels.CSV").write_text(text, encoding=encoding, newline="")
    table, plain = load_dataset(folder / "labels.CSV"), load_dataset(folder)
    assert (table.fingerprint(), table.class_names) == (plain.fingerprint(), plain.class_names)


def test_a_tables_split_column():
    folder = write_images("d", THREE)
    text = table_of(folder, "{path},{label},Train", "path,label,split")
    text = text.replace("0.png,a,Train", "0.png,a,test").replace("1.png,b,Train", "1.png,b,valid")
    (folder / "t.csv").write_text(text)
    data = load_dataset(folder / "t.csv")
    assert ([*data.test.names], [*data.validation.names]) == (["a/0.png"], ["b/1.png"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/0.png,a\nb/0.png,b", "no header with the columns `path` and `label`"),
        ("photo,label\na/0.png,a", "It has: photo, label"),
        ("path,label\n", "no rows"),
        ("path,label\na/0.png,a\n\nb/77.png,b", r"Line 4 .* names b/77\.png"),
        ("path,label\na/0.png,", "Line 2 .* has no label"),
        ("path,label\na/0.png,a\na/0.png,b", "Line 3 .* another label or split than line 2"),
        ("path,label,split\na/0.png,a,later", "'later'"),
        ("path,label\na/0.png,a\na/1.png,a", "only 'a'"),
        ("path,label,split\na/0.png,a,train\nb/0.png,b,test", "no training image of the class 'b'"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, message):
    (write_images("d", THREE) / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_dataset("d/t.csv")


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({".": 3}, "its images directly in it"),
        ({"a": 0}, "no images"),
        ({"train": 3, "test": 3}, "no folder for each class"),
        ({"test/a": 3, "test/b": 3}, "no images to train on"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(counts, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_images("d", counts))


def write_grey_tiff(path, values, order, white_is_zero):
    """By hand, so that Pillow's writer has no say in what is stored."""
    height, width = values.shape
    pixels = values.astype(values.dtype.newbyteorder(order)).tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: int(not white_is_zero)}
    tags |= {273: 8, 277: 1, 278: height, 279: len(pixels)}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, v) for tag, v in tags.items())
    start = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(pixels))
    with open(path, "wb") as file:
        file.write(start + pixels + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [16, 12])
def test_a_deep_tiff_in_which_white_is_zero_is_read_as_its_8_bit_twin(bits, order):
    shown = np.arange(256, dtype=np.uint8).reshape(16, 16)
    write_grey_tiff("twin.tif", 255 - shown, order, white_is_zero=True)
    write_grey_tiff("deep.tif", np.uint16(255 - shown) << bits - 8, order, white_is_zero=True)
    for name in ("twin.tif", "deep.tif"):
        np.testing.assert_array_equal(decode(name, (16, 16, 1), bits)[..., 0], shown)
