"""Opens a run, a `.keras` file or a calibration, to apply it to new inputs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.file_tree import is_image, walk
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.predictor import Predictor
from keras_mixcal.experiments.apply.records import PredictionSettings
from keras_mixcal.experiments.apply.scores import ScorePredictor

if TYPE_CHECKING:
    import keras


def open_predictor(
    settings: PredictionSettings, group_by: str = "none", model: "keras.Model | None" = None
) -> Predictor:
    """Return the predictor that suits the target, whose `model` may be loaded already."""
    if store.calibration.is_one(settings.target):
        return ScorePredictor(settings, group_by)
    from keras_mixcal.experiments.apply.prediction import FilePredictor  # this loads Keras

    return FilePredictor(settings, group_by, model)


def predictor_and_files(
    settings: PredictionSettings, places: Sequence[Path], group_by: str = "none"
) -> tuple[Predictor, list[str]]:
    """Return what suits the target, and the files to give it. Only a model loads Keras."""
    if store.calibration.is_one(settings.target):
        return ScorePredictor(settings, group_by), list(map(str, places))
    for table in (place for place in places if place.suffix.lower() in TABLE_ENDINGS[:2]):
        raise InputError(
            f"{settings.target} is a model, which takes images or vectors, and {table} is a table. "
            "For a file of scores, name a folder from `calibrate`."
        )
    files = image_paths(places)
    return open_predictor(settings, group_by), files


def image_paths(places: Sequence[Path]) -> list[str]:
    """Return the files that are named, and the images at any depth of the folders."""
    paths = []
    for place in places:
        if not (place.is_dir() or place.is_file()):
            raise InputError(f"{place} is no file or folder.")
        routes = [r for r in walk(place) if is_image(r[-1])] if place.is_dir() else [()]
        if not routes:
            raise InputError(f"{place} has no images.")
        paths += [os.path.join(place, *route) for route in routes]
    return paths
