"""Image files with their labels, before any of them is opened."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mixcal.data.dataset import Source, Split
from keras_mixcal.data.pixel_cache import ShapeRule, decoded
from keras_mixcal.errors import InputError

MAX_FILES = 5_000_000
STREAMED_FROM_BYTES = 256 * 2**20
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Labelled(NamedTuple):
    """One file. Its `name` is what messages and reports call it."""

    path: str
    name: str
    label: str
    part: str


@dataclass(frozen=True)
class Listing:
    """What a folder or a table names, and remarks on what it holds besides."""

    source: Path
    files: Sequence[Labelled]
    notes: Sequence[str] = field(default_factory=list)

    def read(self, rule: ShapeRule, to_train_on: bool = True) -> Source:
        """Decode the files. Data that is not `to_train_on` may have any classes and parts."""
        files = sorted(self.files, key=lambda file: (file.name, file.part))
        class_names, ids = _classes(files)
        if to_train_on:
            _require_trainable(self.source, files, ids, class_names)
        images, faults = decoded(self.source, [file.path for file in files], rule)
        unreadable = {files[position].name: cause for position, cause in faults.items()}
        ids = np.delete(ids, list(faults))
        files = [file for position, file in enumerate(files) if position not in faults]
        if to_train_on and faults:
            name, cause = next(iter(unreadable.items()))
            hint = f" {len(faults):,} files cannot be read, such as {name}: {cause}."
            _require_trainable(self.source, files, ids, class_names, hint)

        names = np.array([file.name for file in files], object)
        rows = Split(images if images.nbytes > STREAMED_FROM_BYTES else images[:], ids, names)
        parts = np.array([file.part for file in files])
        train, validation, test = (rows.take(parts == p) for p in ("train", "validation", "test"))
        name = self.source.resolve().name if self.source.is_dir() else self.source.stem
        return Source(
            as_text(name),
            class_names,
            train,
            validation or None,
            test or None,
            unreadable,
            self.notes,
        )


def as_text(name: str) -> str:
    """Return a file's name in one Unicode form, with a mark for each byte that is not UTF-8."""
    return unicodedata.normalize(
        "NFC", name.encode(errors="surrogateescape").decode(errors="replace")
    )


def require_few_files(count: int, source: object) -> None:
    """Raise as soon as a listing is past the limit."""
    if count > MAX_FILES:
        raise InputError(f"{source} has more than {MAX_FILES:,} images, which is the limit.")


def some_of(names: Iterable[str], shown: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - shown:,} more" if names[shown:] else ""
    return ", ".join(names[:shown]) + more


def _classes(files: Sequence[Labelled]) -> tuple[tuple[str, ...], np.ndarray]:
    """Labels that differ only in letter case are one class, unless each has its own folder."""
    labels = collections.Counter(file.label for file in files)
    folders = {(file.part, file.label) for file in files if f"/{file.label}/" in f"/{file.name}"}
    keeps_case = len(folders) > len({(part, label.casefold()) for part, label in folders})
    key = str if keeps_case else str.casefold
    trained = {file.label for file in files if file.part == "train"}
    preferred_last = sorted(labels, key=lambda label: (label in trained, labels[label], label))
    spelling = {key(label): label for label in preferred_last}
    ordered = sorted(spelling, key=_natural_order)
    ids = {name: index for index, name in enumerate(ordered)}
    return tuple(map(spelling.__getitem__, ordered)), np.array([ids[key(f.label)] for f in files])


def _natural_order(name: str) -> tuple[bool, int, str]:
    """Classes that are numbers keep their numbers as ids: 10 comes after 9."""
    is_number = bool(re.fullmatch(r"[0-9]{1,18}", name))
    return not is_number, int(name) if is_number else 0, name


def _require_trainable(
    source: Path, files: Sequence[Labelled], ids: np.ndarray, names: Sequence[str], hint: str = ""
) -> None:
    trained = set(ids[[file.part == "train" for file in files]].tolist())
    if not trained:
        raise InputError(f"{source} has no images to train on. Give it a part `train`.{hint}")
    if untrained := [repr(name) for index, name in enumerate(names) if index not in trained]:
        raise InputError(
            f"{source} has no training image of the class {some_of(untrained)}. Add some, or "
            f"remove the class.{hint}"
        )
    if len(names) < 2:
        raise InputError(
            f"A classifier needs two classes or more, and {source} has only {names[0]!r}."
        )
