"""Tells from a folder's name, or a table's cell, which part of a data set it stands for."""

import re
from collections.abc import Iterable

PARTS = ("train", "validation", "test")
PLAIN_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_HEADINGS = ("split", "set", "subset", "part", "partition")
HELD_OUT = "held-out"  # the test part if there is no other, and else the validation part

_WORDS = {
    **PLAIN_NAMES,
    **dict.fromkeys(("validate", "validating", "calib", "calibration"), "validation"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), HELD_OUT),
}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?:set|data|dataset|images|imgs)?(?![a-z])")


def part_named(name: str) -> str | None:
    """Return the one part that a name speaks of, as `seg_train`, `TestSet` and `val2017` do."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    found = {_WORDS[word] for word in _WORD.findall(re.sub(r"(h[oe]ld)[\W_]out", r"\1out", words))}
    return found.pop() if len(found) == 1 else None


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """Return the part of each name that has one. Beside `train`, `train_old` has none."""
    named = {name: part for name in names if (part := part_named(name))}
    plain = {part for name, part in named.items() if name.casefold() in PLAIN_NAMES}
    free = next((part for part in ("test", "validation") if part not in named.values()), None)
    parts = {
        name: free if part == HELD_OUT else part
        for name, part in named.items()
        if name.casefold() in PLAIN_NAMES or part not in plain
    }
    return {name: part for name, part in parts.items() if part}


def in_words(parts: dict[str, str]) -> str:
    """Say which part each name became."""
    roles = {"train": "training", "validation": "validation", "test": "test"}
    ordered = sorted(parts, key=lambda name: (PARTS.index(parts[name]), name))
    return ", ".join(f"{name} is {roles[parts[name]]}" for name in ordered)
