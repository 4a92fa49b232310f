"""Image files with their labels, before any of them is opened."""

import collections
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mixcal.data.dataset import Dataset, Split
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.images.pixel_cache import decoded
from keras_mixcal.data.part_names import PARTS
from keras_mixcal.data.relabelling import Relabelling, Row
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError, advice, some_of

STREAMED_FROM_BYTES = 256 * 2**20


class Labelled(NamedTuple):
    """One file, with the `name` that messages and reports give it."""

    path: str
    name: str
    label: str
    part: str
    group: str = ""
    segment: str = ""
    only_trains: bool = False


@dataclass(frozen=True)
class Listing:
    """What a folder or a table names, what it holds besides, and how it was understood."""

    files: Sequence[Labelled]
    notes: Sequence[str]
    reading: Sequence[str]

    def with_labels(self, label_files: Sequence[str] | None) -> "Listing":
        """Return the listing with the files that some files of labels add, correct and drop."""
        if not label_files:
            return self
        edit = Relabelling(
            [Row(file.name, os.path.realpath(file.path), file.label) for file in self.files],
            lambda answer: answer.file if os.path.isfile(answer.file) else None,
        )
        edit.apply(label_files)
        files = list(self.files)
        for row in edit.rows:
            if answer := row.added_by:
                files.append(Labelled(answer.file, row.name, "", "train", answer.group))
        kept = [
            file._replace(label=row.label, only_trains=row.only_trains)
            for file, row in zip(files, edit.rows, strict=True)
            if row.label
        ]
        return Listing(kept, [*self.notes, *edit.notes()], [*self.reading, *edit.reading])

    def read(self, request: Request) -> Dataset:
        """Decode the files as the request asks."""
        source = request.path
        files = sorted(self.files, key=lambda file: (file.name, file.part))
        class_names, ids = _classes(files)
        if request.to_train_on:
            _require_trainable(source, files, ids, class_names)
        pixels = decoded(request, [file.path for file in files])
        faults = pixels.faults
        notes = list(self.notes)
        spellings = {(file.label, class_names[k]) for file, k in zip(files, ids, strict=True)}
        if merged := [f"{old!r} is {new!r}" for old, new in sorted(spellings) if old != new]:
            notes.append(f"Letter case makes no new class: {some_of(merged)}.")
        if (pixels.bit_depth or 0) >= pixels.usual_depth + 4:
            notes.append(
                f"Most 16-bit files use only {pixels.usual_depth} bits, so they become dark at "
                f"{pixels.bit_depth}. "
                + advice("If the brighter ones are faulty, pass `bit_depth`.")
            )
        if pixels.with_frames:
            names = some_of(files[position].name for position in pixels.with_frames)
            notes.append(f"Only the first of several frames or pages is used: {names}.")
        unreadable = {files[position].name: cause for position, cause in faults.items()}
        ids = np.delete(ids, list(faults))
        files = [file for position, file in enumerate(files) if position not in faults]
        if request.to_train_on and faults:
            name, cause = next(iter(unreadable.items()))
            hint = f" {len(faults):,} files cannot be read, such as {name}: {cause}."
            _require_trainable(source, files, ids, class_names, hint)

        is_streamed = pixels.images.nbytes > STREAMED_FROM_BYTES
        groups = np.array([file.group for file in files], object)
        rows = Split(
            pixels.images if is_streamed else pixels.images[:],
            ids,
            np.array([file.name for file in files], object),
            pixels.digests,
            groups if any(groups) else None,
            segments=np.array([file.segment for file in files], object) if request.by else None,
            only_trains=np.array([file.only_trains for file in files]) if request.labels else None,
        )
        parts = np.array([file.part for file in files])
        train, validation, test = (rows.take(parts == part) for part in PARTS)
        name = as_text(source.resolve().name if source.is_dir() else source.stem, "replace")
        reading = list(self.reading)
        if depth := pixels.bit_depth:
            reading.append(
                f"The 16-bit files are read as {depth} bits deep: {2**depth - 1:,} is white."
            )
        return Dataset(
            name, class_names, train, validation, test, unreadable, notes, reading, depth
        )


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
    """Classes that are numbers come first, by value: 10 comes after 9."""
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
