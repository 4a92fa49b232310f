"""Classifies image files, or files of vectors, with a run's model, or any saved one."""

import functools
import itertools
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.decisions.unknown import NO_DESCRIPTION
from keras_mixcal.calibration.inputs import class_names_or_numbers
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.declared_groups import groups_of_inputs
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.image_files import (
    ImageShape,
    Unreadable,
    decode,
    header_of,
    in_shape,
    read_each,
)
from keras_mixcal.data.npz_arrays import array_names, read_arrays
from keras_mixcal.errors import InputError, advice, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.apply.predictor import Predictor
from keras_mixcal.experiments.apply.records import Batch, PredictionSettings
from keras_mixcal.serving.calibrated_classifier import CalibratedClassifier
from keras_mixcal.serving.logits_reader import LogitsReader
from keras_mixcal.serving.model_file import ModelFile
from keras_mixcal.serving.model_scorer import ModelScorer

_BATCH = 64


class FilePredictor(Predictor):
    """Opens a model, and raises now if it cannot give what is asked for."""

    def __init__(
        self, settings: PredictionSettings, group_by: str = "none", model: keras.Model | None = None
    ) -> None:
        self._completing = threading.Lock()
        self._group_by = group_by
        path = store.model.path_of(settings.target)
        file = self._file = ModelFile(path, settings.input_range or range_of_run(settings.target))
        if model is not None:
            file.__dict__["model"] = model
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
        described = file.description
        if isinstance(file.model, CalibratedClassifier):
            classes = max(file.model.logits_model.output_shape[-1], 2)
        else:
            sample = file.as_inputs(np.zeros((1, *self._shape), np.uint8))
            reader = LogitsReader(file.model, sample, settings.from_logits, own_weights=False)
            classes = reader.num_classes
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

        if isinstance(file.model, CalibratedClassifier):
            scorer = file.model.scorer(class_names)
            if scorer.known is None:
                reading += f" It cannot flag unknown inputs. {NO_DESCRIPTION}"
        else:
            held_out = HeldOutScores(class_names=class_names)
            scorer = ModelScorer(reader.model, reader.probabilities, held_out)
        super().__init__(scorer, settings, reading)

    def scorer_for(self, policy: Policy) -> Scorer:
        if isinstance(model := self._file.model, CalibratedClassifier):
            with self._completing:
                store.model.complete(self.settings.target, model, policy)
                self.scorer = model.scorer(self.class_names)
        return self.scorer

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """A row of an `.npz` goes by the file's name, with its number in brackets."""
        if isinstance(inputs, np.ndarray):
            yield from self.of_arrays(inputs, "inputs")
            return
        paths = list(map(str, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
        for are_arrays, some in itertools.groupby(paths, lambda p: p.lower().endswith(".npz")):
            if are_arrays:
                for path in some:
                    rows = self.arrays_in(path)
                    yield from self.of_arrays(rows, as_text(path), self._groups_in(path, len(rows)))
            elif self._takes_vectors:
                raise InputError(
                    f"The model takes vectors of {self._shape[0]} values, so name an .npz with "
                    "such rows as `x`. If they are flattened images, pass `image_size`."
                )
            else:
                yield from self._of_files(list(some))

    def of_arrays(
        self, rows: np.ndarray, name: str, groups: np.ndarray | None = None
    ) -> Iterator[Batch]:
        """Score rows in memory. 8-bit images are brought to the model's size, as files are."""
        for start in range(0, len(rows), _BATCH):
            part = slice(start, start + _BATCH)
            x = self._in_shape(np.asarray(rows[part]), name)
            _require_usable(x, name, start)
            ids = [f"{name}[{start + n}]" for n in range(len(x))]
            names = None if groups is None else groups[part]
            yield Batch(ids, self._scored(x), inputs=x, groups=names)

    def _groups_in(self, path: str, rows: int) -> np.ndarray | None:
        if self._group_by == "folder":
            return np.repeat(_folders([path]), rows)
        return groups_of_inputs(Path(path), rows, self._group_by)

    def _of_files(self, paths: Sequence[str]) -> Iterator[Batch]:
        if self._group_by not in ("auto", "none", "folder"):
            raise InputError(
                f"Image files have no column {self._group_by!r}. Give each group a folder, and "
                "pass `group_by='folder'`."
            )
        self._file.require_pixel_range()
        shallow: list[str] = []
        images = read_each(functools.partial(self._read, shallow=shallow), paths, "Predicting")
        named = zip(paths, images, strict=True)
        while batch := list(itertools.islice(named, _BATCH)):
            errors = {at: x.cause for at, (_, x) in enumerate(batch) if isinstance(x, Unreadable)}
            x = np.array([image for _, image in batch if isinstance(image, np.ndarray)])
            ids = [as_text(path) for path, _ in batch]
            groups = None
            if self._group_by == "folder":
                groups = _folders([path for at, (path, _) in enumerate(batch) if at not in errors])
            yield Batch(ids, self._scored(x) if len(x) else None, errors, inputs=x, groups=groups)
        if shallow:
            warnings.warn(
                f"{len(shallow):,} 16-bit files, such as {as_text(min(shallow))}, use 12 bits or "
                "fewer, and were read as nearly black. Pass `bit_depth` with the camera's depth.",
                stacklevel=2,
            )

    def arrays_in(self, path: str) -> np.ndarray:
        """Return the rows of an `.npz` file: its `x`, or else its `x_test` or `x_train`."""
        present = {name.lower() for name in array_names(Path(path))}
        key = next((key for key in ("x", "x_test", "x_train") if key in present), "x")
        arrays, listing = read_arrays(Path(path), {key: "x"}, "Save fewer rows.")
        rows = arrays.get("x", np.empty(0))
        if not rows.size or rows.dtype.kind not in "biuf" or rows.ndim < 2:
            raise InputError(f"{path} needs rows of numbers as `x`. It has {listing}.")
        return rows

    def _in_shape(self, x: np.ndarray, name: str) -> np.ndarray:
        if [n for n in x.shape[1:] if n > 1] == [n for n in self._shape if n > 1]:
            return x.reshape(len(x), *self._shape)
        if (
            self._takes_vectors
            or x.dtype != np.uint8
            or x.ndim < 3
            or x.shape[3:] not in ((), (1,), (3,))
        ):
            raise InputError(
                f"The model needs rows of shape {self._shape}, and {name} has {x.shape[1:]}."
            )
        images = (Image.fromarray(each.squeeze()) for each in x)
        return np.array([in_shape(image, self._shape, self._file.crop) for image in images])

    def _read(self, path: str, shallow: list[str]) -> np.ndarray:
        """The depth is never taken from these files: a batch must not change an answer."""
        if self._bit_depth is None and (header_of(path).bit_depth or 16) <= 12:
            shallow.append(path)
        return decode(path, self._shape, self._bit_depth, self._file.crop)

    def _scored(self, rows: np.ndarray) -> ModelOutputs:
        return self.scorer.outputs(self._file.as_inputs(rows))


def _folders(paths: Sequence[str]) -> np.ndarray:
    return np.array([as_text(os.path.dirname(os.path.abspath(path))) for path in paths], object)


def _require_usable(x: np.ndarray, name: str, start: int) -> None:
    """A number that is too large for float32 would reach the model as infinity."""
    if x.dtype.kind == "f":
        is_usable = np.abs(x.reshape(len(x), -1)) <= np.finfo(np.float32).max
        for row in np.flatnonzero(~is_usable.all(axis=1)):
            raise InputError(
                f"{name} has NaN or infinity in row {start + row}. Remove or fill such rows."
            )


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
