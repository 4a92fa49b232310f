"""Decodes a set of image files once, into one file that later runs read."""

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import filelock
import numpy as np

from keras_mixcal.data.disk_images import DiskImages
from keras_mixcal.data.image_files import ImageShape, Unreadable, decode, read_each, shape_of
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

CACHE_VARIABLE = "MIXCAL_CACHE"
LARGEST_KEPT_SIDE = 224
_DECODING = 1  # raise it when `decode` gives other pixels


@dataclass(frozen=True)
class ShapeRule:
    """What shape the images get. None leaves it to the files.

    Attributes:
        resized_side: The most pixels a side for images that differ in size, or are large.
    """

    size: tuple[int, int] | None = None
    channels: int | None = None
    resized_side: int = 64

    def choose(self, shapes: Sequence[ImageShape]) -> ImageShape:
        """Return the one shape for files of these."""
        sizes = {shape[:2] for shape in shapes}
        if self.size:
            height, width = self.size
        elif len(sizes) == 1 and max(shapes[0][:2]) <= LARGEST_KEPT_SIDE:
            height, width = shapes[0][:2]
        else:
            typical = int(np.median([min(shape[:2]) for shape in shapes]))
            height = width = min(typical, self.resized_side)
        return height, width, self.channels or max(shape[2] for shape in shapes)


def decoded(
    source: Path, paths: Sequence[str], rule: ShapeRule
) -> tuple[DiskImages, dict[int, str]]:
    """Return the pixels of the readable files, and what is wrong with the others, by position.

    One cache is kept for each source and shape. All are made anew when any file has changed.
    """
    folder = Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/keras-mixcal").expanduser()
    name = _digest([source.resolve()])
    version = f"{name}-{_digest(itertools.chain([_DECODING], map(_stamp, paths)))}"
    own = folder / f"{version}-{_digest(astuple(rule))}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{name}.lock"):
            for index in folder.glob(f"{version}-*.json"):
                with contextlib.suppress(OSError, ValueError, KeyError):  # damaged
                    images, faults = _opened(index, len(paths))
                    if index == own or images.shape[1:] == (*(rule.size or ()), rule.channels):
                        return images, faults
            for stale in folder.glob(f"*{name}-*"):
                if not stale.name.startswith(version):
                    stale.unlink()
            _write(own, source, paths, rule)
            return _opened(own, len(paths))
    except OSError as error:
        raise OSError(
            f"Cannot keep the decoded images in {folder}: {error.strerror}. Free some space, or "
            f"set {CACHE_VARIABLE} to another folder."
        ) from error


def _opened(index: Path, files: int) -> tuple[DiskImages, dict[int, str]]:
    content = json.loads(index.read_bytes())
    images = DiskImages(index.with_suffix(".pixels"), tuple(content["shape"]))
    faults = dict(content["faults"])
    if len(images) != files - len(faults):
        raise ValueError("The cache is cut short.")
    return images, faults


def _write(index: Path, source: Path, paths: Sequence[str], rule: ShapeRule) -> None:
    # All headers first, so that an image past the limit is refused before any is decoded.
    headers = list(read_each(shape_of, paths, "Checking images"))
    shapes = [header for header in headers if not isinstance(header, Unreadable)]
    if not shapes:
        assert isinstance(headers[0], Unreadable)
        raise InputError(f"No image of {source} can be read. {paths[0]}: {headers[0].cause}.")
    shape, faults = rule.choose(shapes), []
    if (needed := len(shapes) * math.prod(shape)) > shutil.disk_usage(index.parent).free:
        raise OSError(errno.ENOSPC, f"they take {needed / 2**30:.1f} GiB, and the disk has less")
    with written_whole(index.with_suffix(".pixels")) as partial, partial.open("wb") as file:
        images = read_each(functools.partial(decode, shape=shape), paths, "Decoding images")
        for position, image in enumerate(images):
            if isinstance(image, Unreadable):
                faults.append((position, image.cause))
            else:
                file.write(image.tobytes())
    with written_whole(index) as partial:
        partial.write_text(json.dumps({"shape": shape, "faults": faults}), encoding="utf-8")


def _stamp(path: str) -> tuple[object, ...]:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return (path,)


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()[:16]
