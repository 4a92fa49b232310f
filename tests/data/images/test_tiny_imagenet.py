"""A few images in Tiny-ImageNet's layout."""

import numpy as np
import pytest
from PIL import Image

from keras_mixcal import InputError
from keras_mixcal.data import load_dataset
from keras_mixcal.experiments import RunSettings, machine, plan_run

WNIDS = ["n03", "n01", "n02"]  # as in the real list, they are not sorted
VAL = ["n02", "n03", "n01", "n03"]


def write_image(path, wnid, mode="RGB", side=64):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (side, side), 60 * int(wnid[1:])).convert(mode).save(path, "jpeg")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wnids.txt").write_text("\n".join(WNIDS) + "\n")
    (tmp_path / "words.txt").write_text(
        "n00\tentity\nn01\tgold fish, carp\nn02\tcrane\nn03\tcrane\n"
    )
    for wnid in WNIDS:
        for n in range(5):
            write_image(
                tmp_path / f"train/{wnid}/images/{wnid}_{n}.JPEG", wnid, "RGB" if n else "L"
            )
        (tmp_path / f"train/{wnid}/{wnid}_boxes.txt").write_text("")
    for n, wnid in enumerate(VAL):
        write_image(tmp_path / f"val/images/val_{n}.JPEG", wnid)
    lines = (f"val_{n}.JPEG\t{wnid}\t0\t3\t44\t62\n" for n, wnid in enumerate(VAL))
    (tmp_path / "val/val_annotations.txt").write_text("".join(lines))
    write_image(tmp_path / "test/images/test_0.JPEG", "n01")
    return tmp_path


def test_val_is_labelled_by_its_annotations_and_reported_on(folder, monkeypatch):
    data = load_dataset(folder)
    assert data.class_names == ("gold fish", "crane (n02)", "crane (n03)")
    assert (len(data.train), len(data.validation), data.test.labels.tolist()) == (
        12,
        3,
        [1, 2, 0, 2],
    )
    for part in (data.train, data.validation, data.test):
        assert part.images.shape[1:] == (64, 64, 3)
        np.testing.assert_allclose(part.images.mean(axis=(1, 2, 3)), 60 * (part.labels + 1), atol=1)
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    assert plan_run(RunSettings(str(folder), "lambda")).recipe_name == "lambda-paper"


def test_a_copy_that_windows_and_a_sorting_script_have_touched_reads_the_same(folder):
    clean, path = load_dataset(folder).fingerprint(), folder / "val/val_annotations.txt"
    lines = path.read_text().replace("\t", " ").splitlines()[::-1]
    path.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    for n, wnid in enumerate(VAL):
        (folder / "val" / wnid).mkdir(exist_ok=True)
        (folder / f"val/images/val_{n}.JPEG").rename(folder / f"val/{wnid}/val_{n}.jpeg")
    (folder / "train/n01/images/._n01_0.JPEG").write_bytes(b"left by a file manager")
    assert load_dataset(folder).fingerprint() == clean


def test_without_words_the_classes_are_called_by_their_ids(folder):
    (folder / "words.txt").unlink()
    assert load_dataset(folder).class_names == ("n01", "n02", "n03")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "val/val_annotations.txt").unlink(), "Cannot read .*val_annotations"),
        (lambda f: (f / "val/val_annotations.txt").write_text("\nval_0.JPEG\tn09"), "Line 2 of"),
        (lambda f: (f / "val/images/val_1.JPEG").unlink(), "val_1.jpeg is missing"),
        (lambda f: write_image(f / "val/images/val_9.JPEG", "n01"), "val_9.jpeg has no line"),
        (lambda f: (f / "val/images/val_1.JPEG").write_bytes(b"x"), "Cannot read .*val_1"),
        (lambda f: write_image(f / "val/images/val_1.JPEG", "n01", side=32), "not 64×64"),
        (lambda f: (f / "train/n02").rename(f / "n02"), "n02 has no images"),
        (lambda f: (f / "words.txt").write_text("n01;fish\nn02;crane"), "no line that names n01"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_dataset(folder)
