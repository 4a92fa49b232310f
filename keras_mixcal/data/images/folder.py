"""Lists a folder of class folders, with the folders of its parts above them or inside them."""

import collections
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from keras_mixcal.data import declared_groups
from keras_mixcal.data.file_tree import Route, as_text, is_image, walk
from keras_mixcal.data.images.listing import Labelled, Listing
from keras_mixcal.data.part_names import in_words, part_named, parts_among
from keras_mixcal.data.request import Request
from keras_mixcal.data.words import PLAIN_PARTS
from keras_mixcal.errors import InputError, advice, some_of

# The position of a route's class folder, and its part. None leaves the route out.
Place = tuple[int, str] | None
Placed = tuple[Route, int, str]  # a route, and its place
# The place of each route, and the part that each folder became, by the folder's name.
Arrangement = tuple[list[Place], dict[str, str]]


def list_folder(request: Request) -> Listing:
    """Return each image with the class and the part that its place gives it."""
    folder = request.path
    if request.group_by not in ("auto", "none", "folder"):
        raise InputError(
            f"{folder} is a folder, and has no column {request.group_by!r}. Pass "
            "`group_by='folder'` for the folders inside each class's, or name a CSV file of paths, "
            "labels and groups."
        )
    by_folder = request.group_by == "folder"
    every = list(walk(folder))
    routes = [route for route in every if is_image(route[-1])]
    others = [route for route in every if not is_image(route[-1])]
    if not any(route[1:] for route in routes):
        content = "its images directly in it" if routes else "no images"
        raise InputError(
            f"{folder} has {content}. Give each class a folder, as in {folder / 'cat' / '1.jpg'}, "
            "or name a CSV file of paths and labels."
        )
    depth = _wrapping_folders(routes)
    inner = [route[depth:] for route in routes]
    if request.class_level is not None:
        places, parts = _at_level(inner, request.class_level - 1 - depth)
    else:
        places, parts = _arranged(inner, depth, by_folder)

    placed, unplaced = [], []
    for route, within, place in zip(routes, inner, places, strict=True):
        if place and place[0] < len(within) - 1:
            placed.append((route, depth + place[0], place[1]))
        else:
            unplaced.append(within or route)
    if not placed:
        raise InputError(f"{folder} has no class folders at that level. Lower `class_level`.")
    labels = _labels({route[level] for route, level, _ in placed})
    groups = _groups(folder, placed, parts) if by_folder else [""] * len(placed)
    files = []
    for (route, level, part), group in zip(placed, groups, strict=True):
        path = os.path.join(folder, *route)
        files.append(Labelled(path, _named(route[depth:]), labels[route[level]], part, group))
    class_folders = {route[: level + 1] for route, level, _ in placed}
    notes = [
        f"Left out, because {why}: {some_of(names)}."
        for why, names in (
            ("they are in no class's folder of a known part", _by_folder(unplaced)),
            ("their endings are not an image's", [_named(route) for route in others if route[-1]]),
            ("these folders hold no image", _without_images(others, routes, class_folders)),
        )
        if names
    ]
    route, level, _ = placed[0]
    reading = [f"A folder names the class: {_named(route)} is {labels[route[level]]!r}."]
    return Listing(files, notes, [*reading, *_other_folders(placed, parts, groups)])


def _other_folders(placed: list[Placed], parts: dict[str, str], groups: list[str]) -> Iterator[str]:
    """Yield sentences on the folders that are not the classes'."""
    if any(groups):
        counted = declared_groups.counted(groups)
        yield f"Photos in folders of one name stay together, under any class: {counted}."
    elif not parts and all(len(route) > level + 2 for route, level, _ in placed):
        _, level, _ = placed[0]
        yield advice(
            f"If the folders inside these are the classes, pass `class_level={level + 2}`. "
            "If each holds one patient, site or the like, pass `group_by='folder'`."
        )
    if parts:
        yield in_words({f"{as_text(name)}/": part for name, part in parts.items()}) + "."


def _groups(folder: Path, placed: list[Placed], parts: Collection[str]) -> list[str]:
    """The groups are the folders inside the classes' or, if there are none, those above them."""
    inside = [route[level + 1 : -1] for route, level, _ in placed]
    above = [route[:level] for route, level, _ in placed]
    for routes in (inside, above):
        folders = [[as_text(n) for n in route if n not in parts] for route in routes]
        if any(groups := declared_groups.names_of_folders(folders, deepest=1)):
            return groups
    raise InputError(
        f"The classes of {folder} hold no folders that tell groups apart. Give each group one, as "
        f"in {folder / 'cat' / 'patient-1' / '1.jpg'}, or leave out `group_by`."
    )


def _wrapping_folders(routes: list[Route]) -> int:
    """Count the lone folders above the classes or parts, such as unpacking an archive leaves."""
    depth = 0
    while (
        all(len(route) > depth + 2 for route in routes)
        and len({route[depth] for route in routes}) == 1
        and routes[0][depth].casefold() not in PLAIN_PARTS
    ):
        depth += 1
    return depth


def _arranged(routes: list[Route], depth: int, holds_groups: bool) -> Arrangement:
    """Raise where either of two levels could be the classes."""
    inside = _folders_inside(routes)
    parts = parts_among(inside)
    with_classes = [name for name in parts if inside[name]]
    # `train` beside `bus` and `car` is a class, unless it holds folders alone and they are few.
    is_class = len(parts) == 1 and any(len(r) == 2 and r[0] in parts for r in routes)
    if with_classes and (len(parts) == len(inside) or not is_class):
        if len(parts) > 1 or len(inside) <= 2:
            return _under_parts(routes, parts)
        raise _unclear(inside, inside[with_classes[0]], depth)
    if len(parts) == len(inside) and len(set(parts.values())) > 1:
        raise InputError(
            f"The folders {some_of(map(as_text, parts))} hold images, but no folder for each "
            "class. Sort the images into such folders, or name a CSV file of paths and labels. If "
            f"these are the classes, pass `class_level={depth + 1}`."
        )
    places, parts_inside = _at_level(routes, 0)
    # Parts under names that are not known here, or sites, would all hold the same folders.
    folded = [sorted({name.casefold() for name in names}) for names in inside.values()]
    holders = collections.Counter(name for names in folded for name in names)
    is_shared = max(holders.values(), default=0) > 1
    if is_shared and max(map(len, inside.values())) > 1 and not (parts_inside or holds_groups):
        raise _unclear(inside, holders, depth)
    return places, parts_inside


def _under_parts(routes: list[Route], parts: dict[str, str]) -> Arrangement:
    """A part may hold its classes in one more folder, as `seg_train/seg_train/forest` does."""
    within = {name: [route[1:] for route in routes if route[0] == name] for name in parts}
    inside = {name: set(_folders_inside(below)) for name, below in within.items()}
    lone = {
        name: folders.pop()
        for name, folders in inside.items()
        if len(folders) == 1 and all(len(route) > 2 for route in within[name])
    }
    # A lone folder may also be the only class that a test part has.
    of_training = {folder for name, folder in lone.items() if parts[name] == "train"}
    wrapped = {name for name, folder in lone.items() if folder in of_training or part_named(folder)}
    by_folder = {name: (2 if name in wrapped else 1, part) for name, part in parts.items()}
    return [by_folder.get(route[0]) for route in routes], parts


def _at_level(routes: list[Route], level: int) -> Arrangement:
    """The parts are the first folders above the classes that name any, or else those inside."""
    if level < 0:
        raise InputError("There is only one folder at that level. Raise `class_level`.")
    for at in range(level):
        if parts := parts_among({route[at] for route in routes if route[at + 1 :]}):
            by_folder = {name: (level, part) for name, part in parts.items()}
            return [by_folder.get(route[at]) if route[at:] else None for route in routes], parts
    inside = {(route[level], name) for route in routes for name in route[level + 1 : -1]}
    parts = parts_among({name for _, name in inside})
    # One folder such as `tools/test_tube` is no part: several classes have it, or one has two.
    holders = collections.Counter(name for _, name in inside if parts.get(name, "train") != "train")
    pairs = {(label, parts[name]) for label, name in inside if name in parts}
    kinds = collections.Counter(label for label, _ in pairs)
    if max([0, *holders.values(), *kinds.values()]) < 2:
        return [(level, "train")] * len(routes), {}

    def place(route: Route) -> Place:
        folders = route[level + 1 : -1]
        if part := next(filter(None, map(parts.get, folders)), None):
            return level, part
        is_stray = bool(folders) and ("train" in parts.values() or any(map(part_named, folders)))
        return None if is_stray else (level, "train")

    return list(map(place, routes)), parts


def _folders_inside(routes: Iterable[Route]) -> dict[str, set[str]]:
    """Return each first folder with the folders inside."""
    inside: dict[str, set[str]] = {}
    for route in routes:
        if route[1:]:
            inside.setdefault(route[0], set()).update(route[1:-1][:1])
    return inside


def _unclear(upper: Iterable[str], lower: Iterable[str], depth: int) -> InputError:
    first, second = (some_of(sorted(map(as_text, names))) for names in (upper, lower))
    return InputError(
        f"The classes could be the folders {first}, or those inside them: {second}. Pass "
        f"`class_level={depth + 1}` for the former, or {depth + 2} for the latter. If the former "
        "are parts, name them train, val and test. If the latter are groups, such as patients, "
        "pass `group_by='folder'`."
    )


def _labels(folders: set[str]) -> dict[str, str]:
    """A byte that is not UTF-8 becomes a mark, unless it is all that tells two folders apart."""
    marked = {name: as_text(name, "replace") for name in folders}
    spellings = collections.Counter(mark for mark, _ in {(marked[n], as_text(n)) for n in folders})
    return {name: mark if spellings[mark] == 1 else as_text(name) for name, mark in marked.items()}


def _by_folder(routes: Sequence[Route]) -> list[str]:
    """Name the first file in each folder, two levels down, and count the others there."""
    folders: dict[Route, list[Route]] = {}
    for route in routes:
        folders.setdefault(route[:-1][:2], []).append(route)
    return [
        f"{_named(first)} with {len(more):,} more" if more else _named(first)
        for first, *more in folders.values()
    ]


def _without_images(others: list[Route], images: list[Route], classes: set[Route]) -> list[str]:
    """Name the highest folders that hold no image, except those inside a class's."""
    filled = {route[:end] for route in images for end in range(len(route))}
    empty = (
        next((route[:end] for end in range(len(route)) if route[:end] not in filled), None)
        for route in others
        if not any(route[:end] in classes for end in range(len(route)))
    )
    return [f"{_named(route)}/" for route in dict.fromkeys(empty) if route]


def _named(route: Route) -> str:
    return as_text("/".join(route))
