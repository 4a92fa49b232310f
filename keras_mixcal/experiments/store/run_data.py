"""Finds the data that a stored model was fitted on, and the images that it has learned from."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.data import Dataset, Split, digests, load_dataset
from keras_mixcal.data.dataset import PAPER_DATASETS
from keras_mixcal.data.readers import DATA_OPTIONS, reader_for
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, model, predictions, rows

if TYPE_CHECKING:
    from keras_mixcal.serving.model_file import ModelFile

Loader = Callable[..., Dataset]  # `load_dataset`, perhaps with a cache


def source_of(folder: Path, fitted_on: Mapping[str, Any]) -> str:
    """Return the name under which a run's data is found from here, or raise if it is gone."""
    source, path = fitted_on["source"], fitted_on.get("path")
    # A run that has moved with its data was most likely fitted from a folder above it.
    places = [Path(source), *(parent / source for parent in folder.resolve().parents)]
    for place in [Path(path), *places] if path else places:
        if place.exists():
            return source if place.resolve() == Path(source).resolve() else str(place)
    had_files = path or predictions.read(folder).test.row_names is not None
    if had_files or not reader_for(source).is_published:
        raise InputError(f"There is no {path or source} any more.")
    return source


def as_split_by_run(
    source: str,
    fitted_on: Mapping[str, Any],
    trained_on: np.ndarray | None,
    load: Loader,
    folder: Path,
) -> Dataset:
    """Read `source` as the run in `folder` did, whose model has `trained_on`.

    Raises unless it is the same data.
    """
    stored = rows.read(folder)
    reading = _reading(source, fitted_on) | {"cross_fitted": fitted_on.get("cross_fitted", False)}
    if fitted_on.get("already_trained_on") and stored.places is None:
        load = functools.partial(load_dataset, trained_on=trained_on)  # this split is its own
    return load(source, **reading, stored=stored)


def training_rows(folder: Path, trained_on: np.ndarray) -> Split | None:
    """Return what a run has learned from, as far as its data is still where it was."""
    with contextlib.suppress(InputError, OSError):  # it is no run's folder, or the data is gone
        if (fitted_on := config.fitted_on(folder)) and fitted_on["name"] not in PAPER_DATASETS:
            source = source_of(folder, fitted_on)
            if reader_for(source).is_published:
                return None
            reading = _reading(source, fitted_on)
            reading.update(train_size=None, validation_size=None)
            reading.update(crop=fitted_on.get("crop", True), edition=config.edition_of(fitted_on))
            if reading["group_by"] != "folder":  # which may be what tells the classes' folders
                reading["group_by"] = "none"
            every_row = load_dataset(source, **reading, cross_fitted=True).train
            return every_row.take(every_row.is_among(trained_on))
    return None


def _reading(source: str, fitted_on: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `load_dataset` that give the images which a run saw."""
    reading: dict[str, Any] = {name: fitted_on.get(name) for name in DATA_OPTIONS}
    if (reader := reader_for(source)).reads_files:
        height, width, channels = fitted_on["image_shape"]
        reading |= {"image_size": (height, width), "channels": channels}
    elif not reader.resizes:  # the model did
        reading["image_size"] = None
    return reading


def trained_on(file: "ModelFile", data: str, load: Loader = load_dataset) -> np.ndarray | None:
    """Return the fingerprints of what a `.keras` file was trained on, or None if that is unknown.

    A run of the first edition keeps none. Its images are read again, from `data` or from where
    they were, if they are unchanged.
    """
    if (stored := file.stored["config"].get("trained_on")) is not None:
        return digests.from_text(stored)
    with contextlib.suppress(InputError):  # it is not in a run's folder
        is_of_run = file.path == model.file_in(file.path.parent)
        if is_of_run and (fitted_on := config.fitted_on(file.path.parent)):
            for source in dict.fromkeys([data, fitted_on["source"]]):
                with contextlib.suppress(InputError):
                    if source == data or Path(source).exists():  # nothing is downloaded for this
                        found = as_split_by_run(source, fitted_on, None, load, file.path.parent)
                        return found.train.fingerprints()
    return None
