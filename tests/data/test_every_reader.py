"""What each row of `READERS` must do. A new one needs only an entry in `SAMPLES`."""

import numpy as np
import pytest
from PIL import Image

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.data.held_out import for_classes, load_held_out
from keras_mixcal.data.readers import READERS, reader_for
from keras_mixcal.data.request import Request
from support import write_images

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def folder():
    return write_images("photos", {"ant": 15, "bee": 15})


def table():
    lines = [f"{path},{path.parent.name}" for path in sorted(folder().glob("*/*"))]
    np.savetxt("photos.csv", ["path,label", *lines], "%s")
    return "photos.csv"


def written():
    words = np.random.default_rng(0).choice(list("abcdefghij"), (30, 4, 6))
    lines = [f"{' '.join(map(''.join, text))},{row % 2}" for row, text in enumerate(words)]
    np.savetxt("texts.csv", ["text,label", *lines], "%s")
    return "texts.csv"


def npz():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 8, 8), "uint8")
    np.savez("data.npz", x_train=pixels, y_train=np.arange(30) % 2)
    return "data.npz"


def tiny_imagenet():
    root = write_images("tiny/train", {"n1": 9, "n2": 9}, side=64).parent
    write_images(root / "val", {"images": 4}, side=64, seed=1)
    for path in list(root.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".JPEG"))
    (root / "wnids.txt").write_text("n1\nn2\n")
    lines = (f"{number}.JPEG\tn{number % 2 + 1}\n" for number in range(4))
    (root / "val/val_annotations.txt").write_text("".join(lines))
    return root


SAMPLES = {"digits": lambda: "digits", "folder": folder, "table": table, "npz": npz}
SAMPLES |= {"tiny-imagenet": tiny_imagenet, "written": written}


# TFDS needs TensorFlow and a prepared set, which `images/test_tfds.py` has.
@pytest.fixture(params=[kind for kind in READERS if kind != "tfds"])
def sample(request, in_empty_folder):
    name = str(SAMPLES[request.param]())
    assert reader_for(name) is READERS[request.param]
    return name


def test_the_three_parts_hold_each_row_once_and_every_class(sample):
    brought, data = reader_for(sample).read(Request(sample)), load_dataset(sample)
    before, after = (np.concatenate([p.pixel_digests for p in d.parts]) for d in (brought, data))
    is_written = reader_for(sample) is READERS["written"]
    assert sorted(before) == sorted(after)
    for part in data.parts:
        assert part.images.shape == (len(part), *data.image_shape)
        assert set(part.labels) == set(range(len(data.class_names)))
        assert (part.names is not None) == (reader_for(sample).reads_files or is_written)
    if not is_written:
        black, white = data.value_range
        assert black <= data.train.images.min() < white / 2 < data.train.images.max() <= white
    assert load_dataset(sample).fingerprint() == data.fingerprint()


def test_it_resizes_or_says_that_it_does_not(sample):
    if reader_for(sample).resizes:
        assert load_dataset(sample, image_size=5).image_shape[:2] == (5, 5)
    else:
        with pytest.raises(InputError, match="are resized"):
            load_dataset(sample, image_size=5)


@pytest.mark.parametrize(("option", "value"), [("class_level", 1), ("label_column", "label")])
def test_it_takes_its_own_option_and_no_other(sample, option, value):
    if option in reader_for(sample).options:
        assert (
            load_dataset(sample, **{option: value}).fingerprint()
            == load_dataset(sample).fingerprint()
        )
    else:
        with pytest.raises(InputError, match=f"`{option}` is for"):
            load_dataset(sample, **{option: value})


def test_a_models_classes_in_another_order_renumber_the_held_out_rows(sample):
    data, _ = load_held_out(Request(sample, to_train_on=False))
    names = np.array(data.class_names)
    matched, _ = for_classes(data, len(names), names[::-1].tolist())
    assert not matched.validation
    assert names[::-1][matched.test.labels].tolist() == names[data.test.labels].tolist()
