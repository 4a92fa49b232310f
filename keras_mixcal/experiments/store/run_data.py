"""Finds the data that a stored model was fitted on, and the images that it has learned from."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.data import ImageDataset, digests, load_dataset
from keras_mixcal.data.readers import DATA_OPTIONS, reader_for
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, model

if TYPE_CHECKING:
    from keras_mixcal.serving.model_file import ModelFile

Loader = Callable[..., ImageDataset]  # `load_dataset`, perhaps with a cache


def as_split_by_run(
    source: str, fitted_on: Mapping[str, Any], trained_on: np.ndarray | None, load: Loader
) -> ImageDataset:
    """Read `source` as a run did, whose model has `trained_on`. Raise unless it is the same."""
    reading: dict[str, Any] = {name: fitted_on.get(name) for name in DATA_OPTIONS}
    if (reader := reader_for(source)).reads_files:
        height, width, channels = fitted_on["image_shape"]
        reading |= {"image_size": (height, width), "channels": channels}
    elif not reader.resizes:  # the model did
        reading["image_size"] = None
    reading["cross_fitted"] = fitted_on.get("cross_fitted", False)
    if fitted_on.get("already_trained_on"):
        load = functools.partial(load_dataset, trained_on=trained_on)  # this split is its own
    dataset = load(source, **reading, edition=config.edition_of(fitted_on))
    if dataset.fingerprint() != fitted_on["sha256"]:
        raise InputError("It has changed since.")
    return dataset


def trained_on(file: "ModelFile", data: str, load: Loader = load_dataset) -> np.ndarray | None:
    """Return the fingerprints of what a `.keras` file was trained on, or None if that is unknown.

    A run of the first edition keeps none. Its images are read again, from `data` or from where
    they were, if they are unchanged.
    """
    if (stored := file.stored["config"].get("trained_on")) is not None:
        return digests.from_text(stored)
    with contextlib.suppress(InputError):  # it is not in a run's folder
        if file.path.name == model.NAME and (fitted_on := config.fitted_on(file.path.parent)):
            for source in dict.fromkeys([data, fitted_on["source"]]):
                with contextlib.suppress(InputError):
                    if source == data or Path(source).exists():  # nothing is downloaded for this
                        return as_split_by_run(source, fitted_on, None, load).train.fingerprints()
    return None
