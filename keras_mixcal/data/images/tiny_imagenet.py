"""Reads Tiny-ImageNet from the folder that its archive unpacks to."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError

SHAPE = (64, 64, 3)
_ANNOTATIONS = Path("val", "val_annotations.txt")


def is_tiny_imagenet(folder: str) -> bool:
    """Whether a folder has either of the data set's own lists."""
    return Path(folder, "wnids.txt").is_file() or Path(folder, _ANNOTATIONS).is_file()


def read_tiny_imagenet(request: Request) -> Dataset:
    """Read the folder. The `test` images have no labels, so `val` is the part to report on."""
    folder = request.path
    wnids = sorted({fields[0] for _, fields in _lines(folder / "wnids.txt")})
    if len(wnids) < 2:
        raise InputError(f"{folder / 'wnids.txt'} names fewer than two classes. Restore it.")
    ids = {wnid: index for index, wnid in enumerate(wnids)}
    train = [(path, ids[wnid]) for wnid in wnids for path in _images_in(folder / "train" / wnid)]

    labels: dict[str, str] = {}
    for number, (name, *rest) in _lines(folder / _ANNOTATIONS):
        if not rest or rest[0] not in ids or labels.setdefault(name.lower(), rest[0]) != rest[0]:
            raise InputError(
                f"Line {number} of {folder / _ANNOTATIONS} must give an image its one class from "
                "wnids.txt, after a tab. Restore the file."
            )
    # Many set-up scripts move these images into class folders, so they are searched for.
    images = {path.name.lower(): path for path in _images_in(folder / "val")}
    if odd := sorted(labels.keys() ^ images.keys()):
        fault = "has no line in" if odd[0] in images else "is missing, but is listed in"
        raise InputError(f"The image {odd[0]} {fault} {folder / _ANNOTATIONS}. Unpack it again.")
    test = [(images[name], ids[labels[name]]) for name in sorted(labels)]
    require_fits_in_memory((len(train) + len(test)) * int(np.prod(SHAPE)), str(folder), "")
    reading = ["train/ is training, and val/ is test. The images of test/ have no labels."]
    parts = _decoded(train), _decoded([]), _decoded(test)
    return Dataset("tiny-imagenet", _class_names(folder, wnids), *parts, reading=reading)


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    """Return the words of each line that has any, with its number."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Unpack it again.") from error
    return [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.split()]


def _class_names(folder: Path, wnids: Sequence[str]) -> tuple[str, ...]:
    """The first synonym in `words.txt`, with the WordNet id where two classes share it."""
    path = folder / "words.txt"
    if not path.exists():
        return tuple(wnids)
    words = {wnid: " ".join(rest).split(",")[0] for _, (wnid, *rest) in _lines(path)}
    if unnamed := [wnid for wnid in wnids if not words.get(wnid)]:
        raise InputError(
            f"{path} has no line that names {unnamed[0]} after a tab. Restore the file, or remove "
            "it to call the classes by their ids."
        )
    counts = collections.Counter(words[wnid] for wnid in wnids)
    words |= {wnid: f"{words[wnid]} ({wnid})" for wnid in wnids if counts[words[wnid]] > 1}
    return tuple(words[wnid] for wnid in wnids)


def _images_in(folder: Path) -> list[Path]:
    paths = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in (".jpeg", ".jpg")]
    if not paths:
        raise InputError(f"{folder} has no images. Unpack the archive again.")
    return sorted(paths, key=lambda path: path.name.lower())


def _decoded(labelled: Sequence[tuple[Path, int]]) -> Split:
    images = np.empty((len(labelled), *SHAPE), np.uint8)
    for row, (path, _) in enumerate(labelled):
        try:
            with Image.open(path) as image:
                if image.size != SHAPE[:2]:
                    raise OSError("it is not 64×64 pixels")
                images[row] = np.asarray(image.convert("RGB"))  # some are grey
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read {path}: {error}. Unpack the archive again.") from error
    return Split(images, np.array([label for _, label in labelled], np.int64))
