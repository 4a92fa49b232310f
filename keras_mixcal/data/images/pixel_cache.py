"""Decodes a set of image files once, into one file that later runs read."""

import contextlib
import errno
import hashlib
import json
import math
import os
import shutil
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mixcal.data.cache import (
    cache_folder,
    cache_limit,
    count_new,
    keeping,
    mark_used,
    source_lock,
)
from keras_mixcal.data.digests import file_digest
from keras_mixcal.data.disk_images import DiskImages
from keras_mixcal.data.image_files import Header, Unreadable, decode, header_of, read_each
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

LARGEST_KEPT_SIDE = 224
_DECODING = 4  # raise it when `decode` gives other pixels


class Decoded(NamedTuple):
    """The pixels and the digests of the readable files.

    Attributes:
        faults: What is wrong with each of the others, by position.
        with_frames: The positions of the files that hold several pictures.
        bit_depth: The depth at which 16-bit files were read, if there are any.
        usual_depth: The depth that the median 16-bit file needs.
    """

    images: DiskImages
    digests: np.ndarray
    faults: dict[int, str]
    with_frames: list[int]
    bit_depth: int | None
    usual_depth: int


def decoded(request: Request, paths: Sequence[str]) -> Decoded:
    """Decode the files, or open what an earlier call has decoded.

    One cache is kept for each source and shape. All are made anew when any file has changed.
    """
    cache_limit()  # a bad one is refused before the slow work
    folder = cache_folder()
    name = _digest([request.path.resolve()])
    version = f"{name}-{_DECODING}-{_digest(map(_stamp, paths))}"
    framed = f"{version}-{'centre' if request.crop else 'whole'}"
    asked = request.size, request.channels, request.resized_side, request.bit_depth
    exact = folder / f"{framed}-{_digest(asked)}.json"
    with keeping("the decoded images", folder), source_lock(folder, name):
        for index in folder.glob(f"{framed}-*.json"):
            with contextlib.suppress(OSError, ValueError, KeyError):  # damaged
                cached = _opened(index)
                has_shape = cached.images.shape[1:] == (*(request.size or ()), request.channels)
                has_depth = cached.bit_depth in (None, request.bit_depth)
                fits = index == exact or (has_shape and has_depth)
                if fits and json.loads(index.read_bytes())["checksum"] == _checksum(index):
                    for file in _files_of(index):
                        mark_used(file)
                    return cached
        for stale in folder.glob(f"*{name}-*"):
            if not stale.name.startswith(version):
                stale.unlink()
        _write(exact, request, paths)
        written = _opened(exact)
    count_new(_files_of(exact))  # the pixels are open, so they outlive their removal
    return written


def _files_of(index: Path) -> list[Path]:
    return [index, index.with_suffix(".pixels"), index.with_suffix(".digests")]


def _opened(index: Path) -> Decoded:
    content = json.loads(index.read_bytes())
    images = DiskImages(index.with_suffix(".pixels"), tuple(content["shape"]))
    digests = np.fromfile(index.with_suffix(".digests"), "<u8")
    faults = dict(content["faults"])
    return Decoded(images, digests, faults, *(content[key] for key in Decoded._fields[3:]))


def _write(index: Path, request: Request, paths: Sequence[str]) -> None:
    # All headers first, so that an image past the limit is refused before any is decoded.
    results = list(read_each(header_of, paths, "Checking images"))
    headers = {at: result for at, result in enumerate(results) if isinstance(result, Header)}
    if not headers:
        raise InputError(f"No image of {request.path} can be read. {paths[0]}: {results[0]}.")
    shape = _one_shape(request, [header.shape for header in headers.values()])
    used = sorted(header.bit_depth for header in headers.values() if header.bit_depth)
    depth = (request.bit_depth or used[-1]) if used else None
    if (needed := len(headers) * math.prod(shape)) > shutil.disk_usage(index.parent).free:
        raise OSError(errno.ENOSPC, f"they take {needed / 2**30:.1f} GiB, and the disk has less")

    def read(path: str) -> tuple[np.ndarray, bytes]:
        return decode(path, shape, depth, request.crop), file_digest(path)

    faults = []
    digests = bytearray()
    with written_whole(index.with_suffix(".pixels")) as partial, partial.open("wb") as file:
        for position, result in enumerate(read_each(read, paths, "Decoding images")):
            if isinstance(result, Unreadable):
                faults.append((position, str(result)))
            else:
                file.write(result[0].tobytes())
                digests += result[1]
    index.with_suffix(".digests").write_bytes(digests)
    with_frames = [position for position, header in headers.items() if header.has_frames]
    content = {"shape": shape, "faults": faults, "with_frames": with_frames, "bit_depth": depth}
    content["usual_depth"] = used[len(used) // 2] if used else 0
    content["checksum"] = _checksum(index)
    with written_whole(index) as partial:
        partial.write_text(json.dumps(content), encoding="utf-8")


def _one_shape(request: Request, shapes: Sequence[tuple[int, int, int]]) -> tuple[int, int, int]:
    """Return the shape that is asked for, and leave the rest to the files."""
    sizes = [shape[:2] for shape in shapes]
    if request.size:
        height, width = request.size
    elif len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_KEPT_SIDE:
        height, width = sizes[0]
    else:
        height = width = min(int(np.median(np.min(sizes, axis=1))), request.resized_side)
    return height, width, request.channels or max(shape[2] for shape in shapes)


def _checksum(index: Path) -> int:
    """A crash can leave zeros in a file of the right size."""
    checksum = 0
    for ending in (".pixels", ".digests"):
        with index.with_suffix(ending).open("rb") as file:
            while block := file.read(2**18):
                checksum = zlib.crc32(block, checksum)
    return checksum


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
