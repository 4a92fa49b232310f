"""`rows.npz`: the part and the group of each row, from which a run's data is dealt again."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.dataset import Dataset, Grouping
from keras_mixcal.data.grouping import with_places
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

NAME = "rows.npz"
_PARTS = ("train", "validation", "test")
_REMARKS = ("notes", "reading", "already_trained_on", "copies_left_out")


def write(folder: Path, dataset: Dataset, folds: Sequence[np.ndarray] = ()) -> None:
    """Write or replace the file. `folds` are masks of the training rows."""
    assert dataset.grouping is not None
    rows, sizes = dataset.all_rows(), list(map(len, dataset.parts))
    about = {
        "rows_read": dataset.rows_read,
        "grouping": asdict(dataset.grouping),
        "remarks": {key: getattr(dataset, key) for key in _REMARKS},
    }
    fold = np.full(len(rows), -1)
    for number, mask in enumerate(folds):
        fold[np.flatnonzero(mask)] = number
    arrays: dict[str, Any] = {
        "place": rows.places,
        "part": np.repeat(_PARTS, sizes),
        "look_alikes": rows.look_alikes,
        "group": rows.units(),
        "fold": fold,
        "about": np.array(json.dumps(about)),
    }
    if rows.names is not None:
        arrays["name"] = rows.names.astype(str)
    with written_whole(folder / NAME) as partial:
        np.savez_compressed(partial, **arrays)


def read(folder: Path) -> bytes:
    """Return the bytes of a folder's file, for `dealt`, or none if it has no such file."""
    path = folder / NAME
    if not path.exists():
        return b""
    content = path.read_bytes()
    try:
        _parsed(content)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or is another run's. Restore it.") from error
    return content


def dealt(source: Dataset, content: bytes) -> Dataset | None:
    """Return a reader's rows in their stored parts and groups, or None if they are not as many."""
    about, places, part_of_row, look_alikes = _parsed(content)
    source = with_places(source)
    if source.rows_read != about["rows_read"]:
        return None
    rows, masks = source.all_rows(), [part_of_row == part for part in _PARTS]
    parts = [replace(rows.take(places[mask]), look_alikes=look_alikes[mask]) for mask in masks]
    single_scene_classes = tuple(about["grouping"].pop("single_scene_classes"))
    grouping = Grouping(**about["grouping"], single_scene_classes=single_scene_classes)
    return replace(source.with_parts(parts), grouping=grouping, **about["remarks"])


def _parsed(content: bytes) -> tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        about = json.loads(stored["about"].item())
        return about, stored["place"], stored["part"], stored["look_alikes"]
