"""Classifies image files, or files of vectors, with a run's model, or any saved one."""

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.inputs import as_scores, class_names_or_numbers, require_finite
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.data.images.file_tree import as_text, is_image, walk
from keras_mixcal.data.images.files import ImageShape, Unreadable, decode, header_of, read_each
from keras_mixcal.data.npz_arrays import read_arrays
from keras_mixcal.errors import InputError, advice, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.records import PredictionSettings, Predictor
from keras_mixcal.serving.calibrated_classifier import held_out_scores
from keras_mixcal.serving.model_file import ModelFile
from keras_mixcal.serving.post_hoc import uncalibrated

_BATCH = 64


class FilePredictor(Predictor):
    """Opens a model, and raises now if it cannot give what is asked for."""

    def __init__(self, settings: PredictionSettings) -> None:
        path = store.model.path_of(settings.target)
        file = self._file = ModelFile(path, settings.input_range or range_of_run(settings.target))
        self._takes_vectors = len(file.row_shape or ()) == 1 and not settings.image_size
        if self._takes_vectors:
            self._shape: Any = file.row_shape or ()
            prepared = f"Each row of `x` is a vector of {self._shape[0]} values."
        else:
            self._shape, (black, white) = (
                _image_shape(file.row_shape, settings.image_size),
                file.range_for((0, 255)),
            )
            size = "x".join(map(str, self._shape))
            prepared = f"Images become {size} values from {black:g} to {white:g}."
        sample = file.as_inputs(np.zeros((1, *self._shape), np.uint8))
        self._reader, self._calibrator = uncalibrated(file.model, sample, settings.from_logits)
        described, classes = file.description, self._reader.num_classes
        self._bit_depth = settings.bit_depth or described.get("bit_depth")
        names = described.get("class_names")
        if settings.class_order is not None:
            names = stated_order(settings.class_order, classes)
        class_names = class_names_or_numbers(names, classes)
        if not described.get("calibrator"):
            warnings.warn(f"{path} holds no calibrator, so its confidence is raw.", stacklevel=2)
        reading = f"{prepared} " + (
            f"The outputs are {some_of(class_names, 12)}."
            if names
            else advice(
                "The model keeps no class names, so a class is the position of its output, "
                "from 0. Name them by `class_order`."
            )
        )

        store.model.complete(settings.target, file.model, settings)
        rule = Rule.fit(held_out_scores(file.model, class_names), settings.policy(class_names))
        super().__init__(class_names, rule, settings.top_k, reading)

    def predict(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield a record for each file, in order. That of an unreadable one has only an `error`."""
        if self._takes_vectors:
            yield from itertools.chain.from_iterable(map(self._of_vectors, paths))
            return
        shallow: list[str] = []
        images = read_each(functools.partial(self._read, shallow=shallow), paths, "Predicting")
        named = zip(paths, images, strict=True)
        while batch := list(itertools.islice(named, _BATCH)):
            records = self._classify([image for _, image in batch if isinstance(image, np.ndarray)])
            for path, image in batch:
                found = {"error": image.cause} if isinstance(image, Unreadable) else next(records)
                yield {"path": as_text(path), **found}
        if shallow:
            warnings.warn(
                f"{len(shallow):,} 16-bit files, such as {as_text(min(shallow))}, use 12 bits or "
                "fewer, and were read as nearly black. Pass `bit_depth` with the camera's depth.",
                stacklevel=2,
            )

    def _of_vectors(self, path: str) -> Iterator[dict[str, Any]]:
        """A row's `path` is that of the file, with the row's number in brackets."""
        if not path.lower().endswith(".npz"):
            raise InputError(
                f"The model takes vectors of {self._shape[0]} values, so name an .npz with such "
                "rows as `x`. If they are flattened images, pass `image_size`."
            )
        arrays, listing = read_arrays(Path(path), {"x": "x", "x_test": "x"}, "Save fewer rows.")
        rows = as_scores(arrays.get("x", [0]), "x")
        if "x" not in arrays or rows.shape[1:] != self._shape:
            raise InputError(
                f"{path} needs rows of {self._shape[0]} values as `x`. It has {listing}."
            )
        require_finite(rows, "x")
        batches = (
            self._classify(list(rows[at : at + _BATCH])) for at in range(0, len(rows), _BATCH)
        )
        for row, record in enumerate(itertools.chain.from_iterable(batches)):
            yield {"path": f"{as_text(path)}[{row}]", **record}

    def _read(self, path: str, shallow: list[str]) -> np.ndarray:
        """The depth is never taken from these files: a batch must not change an answer."""
        if self._bit_depth is None and (header_of(path).bit_depth or 16) <= 12:
            shallow.append(path)
        return decode(path, self._shape, self._bit_depth)

    def _classify(self, images: Sequence[np.ndarray]) -> Iterator[dict[str, Any]]:
        if not images:
            return
        x = self._file.as_inputs(np.stack(images))
        _, logits = self._reader.read(iter([(x, np.empty(len(images)))]))
        raw = softmax(logits)
        yield from self._records(raw, raw if self._calibrator is None else self._calibrator(logits))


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


def _image_shape(row_shape: tuple[int | None, ...] | None, side: int | None) -> ImageShape:
    if row_shape is not None and len(row_shape) == 1 and side and row_shape[0]:
        row_shape = (side, side, row_shape[0] // side**2)
    height, width, channels, *more = (*(row_shape or (None, None, 3)), 1, 1)
    height, width = height or side, width or side
    if more[2:] or (row_shape and len(row_shape) < 2) or channels not in (1, 3):
        raise InputError(
            f"The model takes rows of shape {row_shape}, which are no grey or RGB images. If they "
            "are flattened ones, pass `image_size`."
        )
    if not (height and width):
        raise InputError("The model takes images of any size. Pass `image_size`.")
    if side not in (None, height):
        raise InputError(f"The model takes {height}×{width} pixels. Leave out `image_size`.")
    return height, width, channels


def range_of_run(target: Path) -> tuple[float, float] | None:
    """Return the values that black and white had in a run's data, where they were not 0 and 255."""
    data = store.config.fitted_on(target) or {}
    known = (
        data["value_range"]
        if data.get("image_shape", ())[1:] and "value_range" in data
        else [0, 255]
    )
    if known is None:
        raise InputError(
            f"{target} was fitted on numbers that are not 8-bit pixels. Pass their values for "
            "black and white, such as `input_range=(0, 1)`."
        )
    return None if known == [0, 255] else (known[0], known[1])
