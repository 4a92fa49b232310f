"""Classifies image files, or files of vectors, with a run's model, or any saved one."""

import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.decisions.rule import DECISIONS, Rule
from keras_mixcal.calibration.inputs import as_scores, class_names_or_numbers, require_finite
from keras_mixcal.calibration.measures import softmax
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.images.file_tree import as_text, is_image, walk
from keras_mixcal.data.images.files import ImageShape, Unreadable, decode, header_of, read_each
from keras_mixcal.data.npz_arrays import read_arrays
from keras_mixcal.errors import InputError, advice, some_of
from keras_mixcal.experiments import store
from keras_mixcal.files import written_whole
from keras_mixcal.serving.calibrated_classifier import held_out_scores
from keras_mixcal.serving.model_file import ModelFile
from keras_mixcal.serving.post_hoc import uncalibrated

_BATCH = 64


@dataclass(frozen=True)
class PredictionSettings:
    """What a user asks for. Each field is a flag of `mixcal-cli predict`."""

    target: Path
    top_k: int = 1
    coverage: float | None = None
    max_error: float | None = None
    image_size: int | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    class_order: Sequence[str] | None = None
    bit_depth: int | None = None


class FilePredictor:
    """Opens a model, and raises now if it cannot give what is asked for.

    Attributes:
        least_confidence: That below which it abstains, if `max_error` is given.
        reading: A sentence on how the images and the outputs are understood.
    """

    def __init__(self, settings: PredictionSettings) -> None:
        self._settings, path = settings, store.model.path_of(settings.target)
        file = self._file = ModelFile(path, settings.input_range or _range_of_run(settings.target))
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
        self.class_names = class_names_or_numbers(names, classes)
        if not described.get("calibrator"):
            warnings.warn(f"{path} holds no calibrator, so its confidence is raw.", stacklevel=2)
        self.reading = f"{prepared} " + (
            f"The outputs are {some_of(self.class_names, 12)}."
            if names
            else advice(
                "The model keeps no class names, so a class is the position of its output, "
                "from 0. Name them by `class_order`."
            )
        )

        asked = {key: getattr(settings, key) for key in DECISIONS}
        self._rule = Rule.fit(held_out_scores(file.model), **asked)
        abstention = self._rule.decisions.get("max_error")
        self.least_confidence = getattr(abstention, "least_confidence", None)

    def predict(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield a record for each file, in order. That of an unreadable one has only an `error`."""
        if self._takes_vectors:
            yield from itertools.chain.from_iterable(map(self._of_vectors, paths))
            return
        shallow: list[str] = []
        images = read_each(functools.partial(self._read, shallow=shallow), paths, "Predicting")
        named = zip(paths, images, strict=True)
        while batch := list(itertools.islice(named, _BATCH)):
            records = self._records([image for _, image in batch if isinstance(image, np.ndarray)])
            for path, image in batch:
                found = {"error": image.cause} if isinstance(image, Unreadable) else next(records)
                yield {"path": as_text(path), **found}
        if shallow:
            warnings.warn(
                f"{len(shallow):,} 16-bit files, such as {as_text(min(shallow))}, use 12 bits or "
                "fewer, and were read as nearly black. Pass `bit_depth` with the camera's depth.",
                stacklevel=2,
            )

    def write(self, out: Path, records: Iterable[dict[str, Any]]) -> None:
        """Write the records as a CSV file."""
        ranks = range(2, min(self._settings.top_k, len(self.class_names)) + 1)
        header = ["path", "class", "confidence"]
        header += [f"{column}_{rank}" for rank in ranks for column in ("class", "confidence")]
        header += [*(each.output for each in self._rule.decisions.values()), "error"]

        def cells(record: dict[str, Any]) -> list[Any]:
            flat = {
                k: " | ".join(v) if k != "top" and isinstance(v, list) else v
                for k, v in record.items()
            }
            for rank, entry in enumerate(record.get("top", ()), 1):
                flat |= {f"{key}_{rank}": value for key, value in entry.items()}
            return [flat.get(column) for column in header]

        out.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(out) as partial:
            write_csv(partial, header, map(cells, records))

    def _of_vectors(self, path: str) -> Iterator[dict[str, Any]]:
        """A row's `path` is that of the file, with the row's number in brackets."""
        if not path.lower().endswith(".npz"):
            raise InputError(
                f"The model takes vectors of {self._shape[0]} values, so name an .npz with such "
                "rows as `x`. If they are flattened images, pass `image_size`."
            )
        arrays, listing = read_arrays(Path(path), {"x": "x", "x_test": "x"}, "Save fewer rows.")
        if (rows := as_scores(arrays.get("x", [0]), "x")).shape[
            1:
        ] != self._shape or "x" not in arrays:
            raise InputError(
                f"{path} needs rows of {self._shape[0]} values as `x`. It has {listing}."
            )
        require_finite(rows, "x")
        batches = (
            self._records(list(rows[at : at + _BATCH])) for at in range(0, len(rows), _BATCH)
        )
        for row, record in enumerate(itertools.chain.from_iterable(batches)):
            yield {"path": f"{as_text(path)}[{row}]", **record}

    def _read(self, path: str, shallow: list[str]) -> np.ndarray:
        """The depth is never taken from these files: a batch must not change an answer."""
        if self._bit_depth is None and (header_of(path).bit_depth or 16) <= 12:
            shallow.append(path)
        return decode(path, self._shape, self._bit_depth)

    def _records(self, images: Sequence[np.ndarray]) -> Iterator[dict[str, Any]]:
        if not images:
            return
        x = self._file.as_inputs(np.stack(images))
        _, logits = self._reader.read(iter([(x, np.empty(len(images)))]))
        raw = softmax(logits)
        calibrated = raw if self._calibrator is None else self._calibrator(logits)
        answers = self._rule(raw, calibrated)
        for row, after in enumerate(calibrated):
            order = np.argsort(-after, kind="stable")
            top = [
                {"class": self.class_names[k], "confidence": round(float(after[k]), 6)}
                for k in order[: self._settings.top_k]
            ]
            record: dict[str, Any] = {**top[0], "top": top}
            for output, by_row in answers.items():
                own = by_row[row]  # a value, or whether each class is in
                record[output] = (
                    [self.class_names[k] for k in order if own[k]] if own.ndim else own.item()
                )
            yield record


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


def _range_of_run(target: Path) -> tuple[float, float] | None:
    """The values that black and white had in a run's data, where they were not 0 and 255."""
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
