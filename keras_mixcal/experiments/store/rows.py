"""`rows.npz`: the part and the group of each row, from which a run's data is dealt again."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.dataset import Dataset, Grouping
from keras_mixcal.data.stored_split import StoredSplit
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config
from keras_mixcal.files import written_whole

NAME = "rows.npz"
_PARTS = ("train", "validation", "test")
_REMARKS = ("notes", "reading", "already_trained_on", "copies_left_out")


def write(folder: Path, dataset: Dataset, folds: Sequence[np.ndarray] = ()) -> None:
    """Write or replace it. `folds` are masks of the training rows."""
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


def read(folder: Path) -> StoredSplit:
    """Return the split of a run's folder."""
    path = folder / NAME
    try:
        return parsed(config.read(folder)["data"], path.read_bytes() if path.exists() else b"")
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is damaged, or is another run's. Restore it.") from error


def parsed(data: dict[str, Any], content: bytes) -> StoredSplit:
    """Return the split that the `data` of a `config.json` and the file's bytes describe."""
    rules = (
        data["sha256"],
        config.edition_of(data),
        data.get("crop", True),
        data.get("cross_fitted", False),
    )
    if not content:
        return StoredSplit(*rules)
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        about, masks = json.loads(stored["about"].item()), [stored["part"] == p for p in _PARTS]
        places, look_alikes = ([stored[key][m] for m in masks] for key in ("place", "look_alikes"))
    single = tuple(about["grouping"].pop("single_scene_classes"))
    grouping = Grouping(**about["grouping"], single_scene_classes=single)
    return StoredSplit(*rules, grouping, about["rows_read"], places, look_alikes, about["remarks"])
