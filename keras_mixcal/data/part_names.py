"""Tells from a folder's name, or a table's cell, which part of a data set it stands for."""

import re
from collections.abc import Iterable

from keras_mixcal.data.words import PARTS_WITHIN, PLAIN_PARTS, heading_key

PARTS = ("train", "validation", "test")
_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(PARTS_WITHIN)})(?:set|data|dataset|images|imgs)?(?![a-z])"
)


def part_named(name: str) -> str | None:
    """Return the one part that a name speaks of, as `seg_train`, `TestSet` and `val2017` do."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = _WORD.findall(re.sub(r"(h[oe]ld)[\W_]out", r"\1out", spaced))
    parts = {PARTS_WITHIN[word] for word in words}
    return parts.pop() if len(parts) == 1 else None


def part_marked_by(heading: str) -> str | None:
    """Return the part whose rows are true under a heading such as `is_valid`."""
    return part_named(heading) if re.match(r"(is|in|for)_?[a-z]", heading_key(heading)) else None


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """Return the part of each name that has one. Beside `train`, `train_old` has none."""
    named = {name: part for name in names if (part := part_named(name))}
    plain = {part for name, part in named.items() if name.casefold() in PLAIN_PARTS}
    free = next((part for part in ("test", "validation") if part not in named.values()), None)
    parts = {
        name: free if part == "held-out" else part
        for name, part in named.items()
        if name.casefold() in PLAIN_PARTS or part not in plain
    }
    return {name: part for name, part in parts.items() if part}


def in_words(parts: dict[str, str]) -> str:
    """Say which part each name became."""
    roles = {"train": "training", "validation": "validation", "test": "test"}
    ordered = sorted(parts, key=lambda name: (PARTS.index(parts[name]), name))
    return ", ".join(f"{name} is {roles[parts[name]]}" for name in ordered)
