"""Walks through a folder, and spells the names of its files."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from keras_mixcal.data.image_files import IMAGE_ENDINGS
from keras_mixcal.errors import InputError

MAX_FILES = 5_000_000
_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "__pycache__"),
    *("$recycle.bin", "system volume information", "lost+found"),
}

Route = tuple[str, ...]  # the names from the data's folder down to a file


def walk(folder: Path) -> Iterator[Route]:
    """Yield the files at any depth, in order, without hidden and system files. Links count.

    A folder with nothing in it gives a route that ends in "".
    """

    def below(path: str, above: frozenset[str]) -> Iterator[Route]:
        if (real := os.path.realpath(path)) in above:  # a link that leads back up
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"Cannot list {path}: {error.strerror}.") from error
        entries = [entry for entry in entries if not entry.name.startswith(".")]
        entries = [entry for entry in entries if entry.name.casefold() not in _SYSTEM_NAMES]
        if not entries:
            yield ("",)
        for entry in entries:
            if entry.is_dir():
                yield from ((entry.name, *route) for route in below(entry.path, above | {real}))
            elif entry.is_file() or not os.path.exists(entry.path):  # no pipes, but broken links
                yield (entry.name,)

    for count, route in enumerate(below(str(folder), frozenset()), 1):
        if count > MAX_FILES:
            raise InputError(f"{folder} has more than {MAX_FILES:,} images, which is the limit.")
        yield route


def is_image(name: str) -> bool:
    """Whether a file's ending, in any letter case, is that of an image."""
    return os.path.splitext(name)[1].lower() in IMAGE_ENDINGS


def as_text(name: str, errors: str = "backslashreplace") -> str:
    """Return a file's name in one Unicode form, with each byte that is not UTF-8 spelled out."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors=errors))
