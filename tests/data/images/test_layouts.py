"""However the parts and classes of image files are arranged, none is misread in silence."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from keras_mixcal import InputError
from keras_mixcal.data import data_warnings, load_dataset
from keras_mixcal.data.image_files import decode, header_of
from support import write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def arranged(*patterns):
    """The nth pattern gets 10 − 3n images of each class."""
    for number, pattern in enumerate(patterns):
        counts = {pattern.format(name): 10 - 3 * number for name in ("cat", "dog")}
        write_images("d", counts, seed=number)
    return "d"


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("seg_train/{}", "seg_test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/TrainSet/{}", "archive/Test Data/{}"),
        ("train2017/images/{}", "test2017/images/{}"),
        ("train/{}", "eval/{}"),
        ("train/{}", "Hold-Out/{}"),
        ("{}/train", "{}/test"),
        ("{}", "{}/test"),
        ("{}/2024/training", "{}/2024/holdout"),
    ],
)
def test_the_users_own_test_part_is_honoured_and_said(train, test):
    data = load_dataset(arranged(train, test))
    assert data.class_names == ("cat", "dog")
    assert np.bincount(data.test.labels).tolist() == [7, 7]
    assert len(data.train) + len(data.validation) == 20
    for name, label in zip(data.test.names, data.test.labels, strict=True):
        assert test.format(data.class_names[label]).endswith(name.rpartition("/")[0])
    assert "/ is test" in " ".join(data.reading)


def test_eval_beside_a_test_part_is_the_validation_part():
    data = load_dataset(arranged("train/{}", "eval/{}", "test/{}"))
    assert list(map(len, data.parts)) == [20, 14, 8]


@pytest.mark.parametrize("other", ["prueba", "train_old"])
def test_a_folder_of_no_known_part_is_named_and_counted(other):
    data = load_dataset(arranged("train/{}", other + "/{}"))
    assert sum(map(len, data.parts)) == 20
    assert f"{other}/cat/0.png with 6 more, {other}/dog/0.png with 6 more" in data.notes[0]


@pytest.mark.parametrize("other", ["test_2", "unlabelled"])
def test_so_is_one_beside_the_parts_inside_a_class(other):
    data = load_dataset(arranged("{}/train", "{}/test", "{}/" + other))
    assert sum(map(len, data.parts)) == 34
    assert f"cat/{other}/0.png with 3 more" in data.notes[0]


def test_one_shared_folder_is_enough_for_a_doubt():
    write_images("d", dict.fromkeys(["lernen/cat", "lernen/dog", "prüfen/cat"], 5))
    with pytest.raises(InputError, match="`class_level"):
        load_dataset("d")


@pytest.mark.parametrize(
    ("patterns", "first", "second"),
    [
        (["lernen/{}", "prüfen/{}"], ("lernen", "prüfen"), ("cat", "dog")),
        (["{}/2023", "{}/2024"], ("cat", "dog"), ("2023", "2024")),
    ],
)
def test_two_levels_that_could_be_the_classes_are_refused_until_one_is_named(
    patterns, first, second
):
    with pytest.raises(InputError, match="`class_level=1` for the former, or 2"):
        load_dataset(arranged(*patterns))
    assert load_dataset("d", class_level=1).class_names == first
    assert load_dataset("d", class_level=2).class_names == second


@pytest.mark.parametrize(
    "folders",
    [
        ["freight_train", "test_tube", "bus"],
        ["lab/test_tube", "lab/beaker", "kitchen/pan"],
        ["lab/test_tube", "lab/beaker", "car/test_drive"],
        ["contest", "strain", "medieval"],
    ],
)
def test_a_class_with_a_parts_word_in_its_name_stays_a_class(folders):
    data = load_dataset(write_images("d", dict.fromkeys(folders, 10)))
    assert set(data.class_names) == {folder.partition("/")[0] for folder in folders}
    assert list(map(len, data.parts)) == [20, 4, 6]


def test_a_class_called_train_with_folders_of_its_own_is_not_taken_for_the_data():
    write_images("d", dict.fromkeys(["bus", "car", "train/steam", "train/diesel"], 5))
    with pytest.raises(InputError, match="`class_level"):
        load_dataset("d")
    assert load_dataset("d", class_level=1).class_names == ("bus", "car", "train")


def test_a_class_folder_without_images_is_named():
    folder = write_images("d", {"cat": 5, "dog": 5, "fox": 0, "owl": 0, "cat/spare": 0})
    (folder / "owl" / "list.txt").write_text("")
    assert "these folders hold no image: fox/, owl/." in load_dataset(folder).notes[-1]


def test_one_image_under_two_classes_is_named():
    folder = write_images("d", {"cat": 5, "dog": 5})
    Image.open(folder / "cat/1.png").save(folder / "dog/copy.bmp")
    warning = data_warnings(load_dataset(folder))[-1]
    assert "cat/1.png is 'cat', and the identical dog/copy.bmp is 'dog'" in warning


def test_names_that_differ_in_one_latin_1_byte_stay_apart():
    folder = write_images("d", {os.fsdecode(name): 5 for name in (b"caf\xe9", b"caf\xe8")})
    for name in (b"\xe4.png", b"\xf6.png"):
        (folder / os.fsdecode(b"caf\xe9/" + name)).write_bytes(b"")
    data = load_dataset(folder)
    assert data.class_names == (r"caf\xe8", r"caf\xe9")
    assert len(data.unreadable) == 2


def test_spellings_that_are_merged_are_named():
    write_images("d", {"train/cat": 5, "train/dog": 5, "test/Cat": 2})
    assert "'Cat' is 'cat'" in load_dataset("d").notes[0]


def test_further_pages_are_named():
    folder = write_images("d", {"cat": 5, "dog": 5})
    pages = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    pages[0].save(folder / "cat/stack.tif", save_all=True, append_images=pages[1:])
    assert "cat/stack.tif" in load_dataset(folder).notes[0]


def table(header, cells):
    """`cells` takes an image's number and class, and gives those after its path."""
    write_images("d", {"cat": 10, "dog": 10})
    rows = [f"{k}/{n}.png,{cells(n, k)}" for k in ("cat", "dog") for n in range(10)]
    Path("d/t.csv").write_text("\n".join([f"path,{header}", *rows]))
    return "d/t.csv"


@pytest.mark.parametrize(
    ("heading", "held_out", "others", "part"),
    [
        ("is_valid", "True", "False", "validation"),
        ("isTest", "1", "0", "test"),
        ("is_training_image", "0", "1", "test"),
        ("Is Valid", "WAHR", "FALSCH", "validation"),
        ("data set", "test", "train", "test"),
        ("Usage", "Validation", "Training", "validation"),
        ("split", "holdout", "train", "test"),
    ],
)
def test_a_column_that_tells_the_part_is_honoured_and_said(heading, held_out, others, part):
    data = load_dataset(table(f"label,{heading}", lambda n, k: f"{k},{others if n else held_out}"))
    assert [*getattr(data, part).names] == ["cat/0.png", "dog/0.png"]
    assert f"In the column {heading!r}" in data.reading[1]


def test_without_such_a_column_the_paths_tell_the_parts():
    paths = sorted(Path(arranged("train/{}", "test/{}")).rglob("*.png"))
    rigs = ["dev board", "test rig", "field"]
    rows = [f"{path},{path.parent.name},{rigs[n % 3]}" for n, path in enumerate(paths)]
    Path("t.csv").write_text("\n".join(["path,label,rig", *rows]))
    data = load_dataset("t.csv")
    assert [Path(name).parts[1] for name in data.test.names] == ["test"] * 14
    assert data.notes == ["These columns are not used: 'rig'."]


def test_every_other_column_is_named():
    data = load_dataset(table("label,fold,is_blurred,", lambda n, k: f"{k},{n % 5},{n % 2},"))
    assert data.notes == ["These columns are not used: 'fold', 'is_blurred'."]


def test_two_columns_that_disagree_are_refused():
    guessed = table("label,ground_truth", lambda n, k: f"{k if n else 'cat'},{k}")
    with pytest.raises(InputError, match=r"'label' or 'ground_truth'.*`label_column`"):
        load_dataset(guessed)
    data = load_dataset(guessed, label_column="Ground Truth")
    assert np.bincount(np.concatenate([part.labels for part in data.parts])).tolist() == [10, 10]
    assert (
        load_dataset(table("label,class", lambda n, k: f"{k},{ord(k[0])}")).class_names[0] == "cat"
    )
    words = ["train", "test"]
    with pytest.raises(InputError, match="different splits"):
        load_dataset(table("label,split,old", lambda n, k: f"{k},{words[n < 2]},{words[n > 7]}"))


def test_an_array_of_no_known_part_is_named():
    x, y = np.zeros((20, 4, 4), "uint8"), np.arange(20) % 2
    np.savez("d.npz", x_train=x, y_train=y, x_holdout=x, y_holdout=y)
    assert "x_holdout, y_holdout" in load_dataset("d.npz").notes[0]


def save_16_bit_png(path, values, exif=b""):
    """By the specification, because Pillow writes no 16-bit colour."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = {b"IHDR": header, b"eXIf": exif, b"IDAT": rows}
    body = b"".join(chunk(kind, content) for kind, content in chunks.items() if content)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + body + chunk(b"IEND", b""))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_16_bit_files_are_read_at_the_depth_of_the_whole_data_set(bits, channels):
    rng, written = np.random.default_rng(0), {}
    for name, brightest in (("dark", 2 ** (bits - 3)), ("light", 2**bits)):
        Path("d", name).mkdir(parents=True)
        for number in range(5):
            written[f"{name}/{number}.png"] = rng.integers(brightest, size=(8, 8, channels))
            save_16_bit_png(f"d/{name}/{number}.png", written[f"{name}/{number}.png"])
    data = load_dataset("d")
    assert data.bit_depth == bits
    for name, pixels in zip(data.train.names, data.train.images, strict=True):
        np.testing.assert_array_equal(pixels, written[name] // 2 ** (bits - 8))
    as_told = load_dataset("d", bit_depth=16, image_size=8, channels=channels).train
    np.testing.assert_array_equal(as_told.images[0], written[as_told.names[0]] // 256)


def test_a_turned_png_of_12_bit_colour_is_upright():
    upright, exif = np.random.default_rng(0).integers(4096, size=(4, 6, 3)), Image.Exif()
    exif[274] = 6  # "turn it clockwise"
    save_16_bit_png("a.png", np.rot90(upright), exif.tobytes().removeprefix(b"Exif\0\0"))
    for source in ("a.png", Path("a.png").read_bytes()):
        np.testing.assert_array_equal(decode(source, (4, 6, 3), 12), upright // 16)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_turned_tiff_of_12_bit_colour_is_read_in_every_storage(planar, compressed):
    upright = np.random.default_rng(0).integers(4096, size=(4, 6, 3))
    stored = np.rot90(upright).astype("<u2")
    strips = [plane.tobytes() for plane in (np.moveaxis(stored, 2, 0) if planar else [stored])]
    strips = [zlib.compress(strip) for strip in strips] if compressed else strips
    sizes = [len(strip) for strip in strips]
    tags = {256: [4], 257: [6], 258: [16] * 3, 259: [8 if compressed else 1], 262: [2]}
    tags |= {273: np.cumsum([8, *sizes[:-1]]), 274: [6], 277: [3], 278: [6], 279: sizes}
    tags[284] = [2 if planar else 1]
    body, entries = b"".join(strips), b""
    for tag, values in tags.items():
        value_or_place = values[0] if len(values) == 1 else 8 + len(body)
        entries += struct.pack("<HHII", tag, 3, len(values), value_or_place)
        body += np.array(values, "<u2").tobytes()
    start, count = struct.pack("<2sHI", b"II", 42, 8 + len(body)), struct.pack("<H", len(tags))
    tiff = start + body + count + entries + bytes(4)
    assert header_of(tiff) == ((4, 6, 3), 12, False)
    for depth in (12, 16):
        np.testing.assert_array_equal(decode(tiff, (4, 6, 3), depth), upright >> (depth - 8))


def test_16_bits_that_would_leave_few_levels_are_named():
    folder = write_images("d", {"cat": 5, "dog": 5})
    for number in range(4):
        save_16_bit_png(folder / f"cat/{number}.png", np.full((8, 8, 1), 1000 if number else 65535))
    save_16_bit_png(folder / "dog/alpha.png", np.full((8, 8, 2), 1000))
    (folder / "dog/a.ppm").write_bytes(b"P6 8 8 65535\n" + np.full(192, 1000, ">u2").tobytes())
    data = load_dataset(folder)
    assert list(data.unreadable) == ["dog/a.ppm", "dog/alpha.png"]
    assert "use only 10 bits" in data.notes[0]


def test_values_past_the_depth_are_never_clipped():
    save_16_bit_png("bright.png", np.full((4, 4, 1), 5000))
    with pytest.raises(ValueError, match="5,000, past the bit depth of 12"):
        decode("bright.png", (4, 4, 1), 12)
    Image.fromarray(np.full((4, 4), -1000, "int32")).save("signed.tif")
    with pytest.raises(ValueError, match="from -1000"):
        decode("signed.tif", (4, 4, 1))


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_tiff_is_upright_in_every_orientation(dtype, options):
    upright = np.random.default_rng(0).integers(256, size=(4, 6)).astype(dtype)
    turned = np.rot90(upright)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [upright.T, turned, turned[:, ::-1], turned[::-1, ::-1]]
    for orientation, pixels in enumerate(stored, 1):
        Image.fromarray(pixels).save("a.tif", tiffinfo={274: orientation}, **options)
        assert header_of("a.tif").shape == (4, 6, 1)
        np.testing.assert_array_equal(decode("a.tif", (4, 6, 1), 8)[..., 0], upright)
