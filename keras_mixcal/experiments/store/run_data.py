"""Finds the data that a stored run was fitted on, and deals it into its parts again."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_mixcal.data import Dataset, Split, digests
from keras_mixcal.data.dataset import PAPER_DATASETS
from keras_mixcal.data.readers import read_data, reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, migration, model, predictions, rows

if TYPE_CHECKING:
    from keras_mixcal.serving.model_file import ModelFile

IN_MEMORY = "DATAFRAME"  # what a run calls data that has no file, as its command does


class DataChangedError(InputError):
    """The data is not that which a stored split was made of."""

    def __str__(self) -> str:
        return "It has changed since."


@dataclass(frozen=True)
class StoredRun:
    """The content of a folder's `config.json`, and the bytes of its `rows.npz` if it has one."""

    config: dict[str, Any]
    rows: bytes

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the two files of a folder."""
        return cls(config.read(folder), rows.read(folder))

    def dataset(self, request: Request, trained_on: np.ndarray | None) -> Dataset:
        """Read data, and return it in the run's parts and groups, or raise if it is other data.

        `trained_on` has the fingerprints of the rows that the run has kept out of its held-out
        parts, and perhaps of its training rows.
        """
        data = self.config["data"]
        depth = request.bit_depth or data["bit_depth"]
        request = replace(request, crop=data["crop"], bit_depth=depth)
        dealt = rows.dealt(read_data(request), self.rows) if self.rows else None
        by_earlier_rules = migration.splits_by_earlier_rules(request, data, trained_on)
        for dataset in itertools.chain([dealt], by_earlier_rules):
            if dataset is not None and dataset.fingerprint() == data["sha256"]:
                return dataset
        raise DataChangedError


def source_of(folder: Path, fitted_on: Mapping[str, Any]) -> str:
    """Return the name under which a run's data is found from here, or raise if it is gone."""
    source, path = fitted_on["source"], fitted_on.get("path")
    if source == IN_MEMORY and not path:
        raise InputError("That was data in memory, which no file holds.")
    # A run that has moved with its data was most likely fitted from a folder above it.
    places = [Path(source), *(parent / source for parent in folder.resolve().parents)]
    for place in [Path(path), *places] if path else places:
        if place.exists():
            return source if place.resolve() == Path(source).resolve() else str(place)
    has_names = predictions.read(folder).test.row_names is not None
    had_files = path or (has_names and not fitted_on.get("labels"))
    if had_files or not reader_for(source).is_published:
        raise InputError(f"There is no {path or source} any more.")
    return source


def as_split_by_run(
    folder: Path, source: str, trained_on: np.ndarray | None, by: str | None = None
) -> Dataset:
    """Read `source` as the run in `folder` did, or raise unless it is the same data.

    `trained_on` has the fingerprints that the run's model keeps.
    """
    run = StoredRun.read(folder)
    return run.dataset(replace(_request(source, run.config["data"]), by=by), trained_on)


def training_rows(folder: Path, trained_on: np.ndarray) -> Split | None:
    """Return what a run has learned from, as far as its data is still where it was."""
    every_row = labelled_rows(folder)
    return None if every_row is None else every_row.take(every_row.is_among(trained_on))


def labelled_rows(folder: Path) -> Split | None:
    """Return all of a run's own data, if it is still where it was."""
    with contextlib.suppress(InputError, OSError):  # it is no run's folder, or the data is gone
        fitted_on = config.fitted_on(folder)
        if fitted_on is None or fitted_on["name"] in PAPER_DATASETS:
            return None
        source = source_of(folder, fitted_on)
        if not reader_for(source).is_published:
            return read_data(_request(source, fitted_on)).all_rows()
    return None


def label_files(fitted_on: Mapping[str, Any]) -> list[str]:
    """Return a run's files of labels where they were or, if they have moved, as they were typed."""
    pairs = zip(fitted_on.get("label_paths", ()), fitted_on.get("labels") or (), strict=True)
    return [path if Path(path).exists() else typed for path, typed in pairs]


def _request(source: str, fitted_on: Mapping[str, Any]) -> Request:
    """Return the request that gives the inputs which a run saw."""
    names = ("class_level", "label_column", "drop_columns", "bit_depth", "group_by", "crop")
    reading = {name: fitted_on[name] for name in names if fitted_on.get(name) is not None}
    reader = reader_for(source)
    if reader.reads_files and len(fitted_on["image_shape"]) == 3:
        height, width, channels = fitted_on["image_shape"]
        reading |= {"image_size": (height, width), "channels": channels}
    elif reader.resizes:  # otherwise the model did
        reading["image_size"] = fitted_on["image_size"]
    return Request(source, labels=label_files(fitted_on), **reading)


def trained_on(file: "ModelFile", data: str) -> np.ndarray | None:
    """Return the fingerprints of what a `.keras` file was trained on, or None if that is unknown.

    Where a run's model keeps none, its images are read again, from `data` or from where they were.
    """
    if (stored := file.stored["config"].get("trained_on")) is not None:
        return digests.from_text(stored)
    folder = file.path.parent
    with contextlib.suppress(InputError):  # it is not in a run's folder
        if file.path != model.file_in(folder) or not (fitted_on := config.fitted_on(folder)):
            return None
        for source in dict.fromkeys([data, fitted_on["source"]]):
            with contextlib.suppress(InputError):
                if source == data or Path(source).exists():  # nothing is downloaded for this
                    return as_split_by_run(folder, source, None).train.fingerprints()
    return None
