"""Lists a folder of class folders, which may stand under `train`, `val` and `test`."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_mixcal.data.image_files import IMAGE_ENDINGS
from keras_mixcal.data.listing import PARTS, Labelled, Listing, as_text, require_few_files, some_of
from keras_mixcal.errors import InputError

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "__pycache__"),
    *("$recycle.bin", "system volume information", "lost+found"),
}

Route = tuple[str, ...]  # the names from the data's folder down to a file


def list_folder(folder: Path) -> Listing:
    """Return each image with the class and the part that its place gives it."""
    routes, others = list[Route](), list[Route]()
    for route in walk(folder):
        (routes if is_image(route[-1]) else others).append(route)
    if not any(route[1:] for route in routes):
        found = "its images directly in it" if routes else "no images"
        raise InputError(
            f"{folder} has {found}. Give each class a folder, as in {folder / 'cat' / '1.jpg'}, "
            "or name a CSV file of paths and labels."
        )
    depth = _wrapping_folders(routes)
    has_parts = _has_parts([route[depth:] for route in routes])
    files, unlabelled = [], []
    for route in routes:
        inner = route[depth:]
        part = PARTS.get(inner[0].casefold()) if has_parts and inner else "train"
        if part is None or len(inner) < 2 + has_parts:
            unlabelled.append(_named(route[depth:] or route))
        else:
            path = os.path.join(folder, *route)
            files.append(Labelled(path, _named(inner), as_text(inner[has_parts]), part))
    notes = [
        f"Left out, because {why}: {some_of(names)}."
        for why, names in (
            ("they are in no class's folder", unlabelled),
            ("their endings are not an image's", list(map(_named, others))),
        )
        if names
    ]
    return Listing(folder, files, notes)


def walk(folder: Path) -> Iterator[Route]:
    """Yield the files at any depth, in order, without hidden and system files. Links count."""

    def below(path: str, above: frozenset[str]) -> Iterator[Route]:
        if (real := os.path.realpath(path)) in above:  # a link that leads back up
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"Cannot list {path}: {error.strerror}.") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name.casefold() in _SYSTEM_NAMES:
                continue
            if entry.is_dir():
                yield from ((entry.name, *route) for route in below(entry.path, above | {real}))
            elif entry.is_file() or not os.path.exists(entry.path):  # no pipes, but broken links
                yield (entry.name,)

    for count, route in enumerate(below(str(folder), frozenset()), 1):
        require_few_files(count, folder)
        yield route


def is_image(name: str) -> bool:
    """Whether a file's ending, in any letter case, is that of an image."""
    return os.path.splitext(name)[1].lower() in IMAGE_ENDINGS


def _wrapping_folders(routes: list[Route]) -> int:
    """Count the lone folders above the classes or parts, such as unpacking an archive leaves."""
    depth = 0
    while (
        all(len(route) > depth + 2 for route in routes)
        and len({route[depth] for route in routes}) == 1
        and routes[0][depth].casefold() not in PARTS
    ):
        depth += 1
    return depth


def _has_parts(routes: list[Route]) -> bool:
    """`train` beside `bus` and `car` is a class: it has no folders, and no other part beside it."""
    folders = {route[0].casefold() for route in routes if route[1:]}
    with_classes = {route[0].casefold() for route in routes if route[2:]} & PARTS.keys()
    parts = folders & PARTS.keys()
    if len(parts) > 1 and not with_classes and parts == folders:
        raise InputError(
            f"The folders {some_of(sorted(parts))} hold images, but no folder for each class. "
            "Sort the images into such folders, or name a CSV file of paths and labels."
        )
    with_images = {route[0].casefold() for route in routes if len(route) == 2}
    return bool(with_classes) and (len(parts) > 1 or parts == folders or not parts & with_images)


def _named(route: Route) -> str:
    return as_text("/".join(route))
