"""Finds the data that a stored model was fitted on, and the images that it has learned from."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data import ImageDataset, digests, load_dataset
from keras_mixcal.data.sources import kind_of
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import model_file
from keras_mixcal.experiments.fit.settings import DATA_OPTIONS
from keras_mixcal.experiments.store import run_folder

Loader = Callable[..., ImageDataset]  # `load_dataset`, perhaps with a cache


def data_of_run(target: Path) -> Mapping[str, Any] | None:
    """Return what a run's `config.json` says of the data that its model was fitted on."""
    config = run_folder.read_json(target, run_folder.CONFIG) if target.is_dir() else {}
    return config["data"] if "source" in config.get("data", ()) else None


def edition_of(fitted_on: Mapping[str, Any]) -> int:
    """Return that of the rules under which a run was read, split and trained."""
    return int(fitted_on.get("edition", 1))


def as_split_by_run(
    source: str, fitted_on: Mapping[str, Any], trained_on: np.ndarray | None, load: Loader
) -> ImageDataset:
    """Read `source` as a run did, whose model has `trained_on`. Raise unless it is the same."""
    reading: dict[str, Any] = {name: fitted_on.get(name) for name in DATA_OPTIONS}
    if (kind := kind_of(source)) != "tfds":
        height, width, channels = fitted_on["image_shape"]
        of_files = {"image_size": (height, width), "channels": channels}
        reading |= of_files if kind == "files" else {"image_size": None}
    if fitted_on.get("already_trained_on"):
        load = functools.partial(load_dataset, trained_on=trained_on)  # this split is its own
    dataset = load(source, **reading, edition=edition_of(fitted_on))
    if dataset.fingerprint() != fitted_on["sha256"]:
        raise InputError("It has changed since.")
    return dataset


def trained_on(path: Path, data: str, load: Loader = load_dataset) -> np.ndarray | None:
    """Return the fingerprints of what a `.keras` file was trained on, or None if that is unknown.

    A run of the first edition keeps none. Its images are read again, from `data` or from where
    they were, if they are unchanged.
    """
    stored = model_file.stored_config(path)["config"].get("trained_on")
    if stored is not None:
        return digests.from_text(stored)
    with contextlib.suppress(InputError):  # it is not in a run's folder
        if path.name == run_folder.MODEL and (fitted_on := data_of_run(path.parent)):
            for source in dict.fromkeys([data, fitted_on["source"]]):
                with contextlib.suppress(InputError):
                    if source == data or Path(source).exists():  # nothing is downloaded for this
                        return as_split_by_run(source, fitted_on, None, load).train.fingerprints()
    return None
