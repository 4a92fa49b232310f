"""Labelled rows, in memory or streamed from disk, and the one data set that every reader gives."""

import copy
import functools
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.data.disk_images import DiskImages
from keras_mixcal.data.groups.search import merged
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.data.memory import require_fits_in_memory

PART_NAMES = ("training", "validation", "test")
_CHUNK_VALUES = 2**22
PAPER_DATASETS = ("cifar10", "cifar100", "svhn_cropped", "tiny-imagenet")
_STREAMED_ROWS_FOR_MOMENTS = 2000
_COLUMNS = (
    *("labels", "names", "digests", "groups", "look_alikes", "places"),
    *("segments", "only_trains"),
)


@dataclass(frozen=True)
class Split:
    """Rows of one kind of input, and their class ids. Images and vectors are uint8 or float32.

    Texts, and the cells of a table, are `str` objects.

    Attributes:
        inputs: An array or, for many image files, a stand-in that reads the rows it is indexed
            with. `EpochBatches` and `batches` take either.
        names: The file of each row, or its id in a table.
        digests: A 64-bit digest of that file's bytes.
        groups: The patient, site or the like of each row, or "". No split parts a group.
        look_alikes: A number that the near-copies, runs or scenes which were found share.
        places: The position of each row among all that were read.
        input_kind: The name of their kind, where the shape of a row does not show it.
        segments: Each row's cell in the column that figures are given `by`.
        only_trains: Whether each row was picked for being hard, and so is unlike new rows.
    """

    inputs: Any
    labels: np.ndarray
    names: np.ndarray | None = None
    digests: np.ndarray | None = None
    groups: np.ndarray | None = None
    look_alikes: np.ndarray | None = None
    places: np.ndarray | None = None
    input_kind: str | None = None
    segments: np.ndarray | None = None
    only_trains: np.ndarray | None = None

    @property
    def kind(self) -> InputKind:
        """The row of `INPUT_KINDS` that these inputs belong to."""
        return kind_of(self.inputs.shape[1:], self.input_kind)

    @property
    def images(self) -> Any:
        """The `inputs` of a data set of images."""
        return self.inputs

    @property
    def is_streamed(self) -> bool:
        """Whether the images stay on disk."""
        return isinstance(self.inputs, DiskImages)

    @property
    def is_ordinary(self) -> np.ndarray:
        """A mask of the rows that calibration and claims may rest on."""
        if self.only_trains is None:
            return np.ones(len(self), bool)
        equal = self.equal_rows()  # a user may have copied a picked file to its class's folder
        return ~np.isin(equal, equal[self.only_trains])

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        """Return the given rows."""
        inputs = self.inputs.subset(rows) if self.is_streamed else self.inputs[rows]
        columns = {name: values[rows] for name, values in self._columns().items()}
        return Split(inputs, input_kind=self.input_kind, **columns)

    def joined(self, other: "Split") -> "Split":
        """Return these rows, and then those of another part of the same data."""
        if self.is_streamed:
            inputs = self.inputs.joined(other.inputs)
        else:
            inputs = np.concatenate([self.inputs, other.inputs])
        first, second = self._columns(), other._columns()
        columns = {name: np.append(first[name], second[name]) for name in first if name in second}
        return Split(inputs, input_kind=self.input_kind, **columns)

    def with_column(self, name: str, values: np.ndarray) -> "Split":
        """Return the same inputs with other `places`, `look_alikes` or the like."""
        changed = copy.copy(self)  # unlike `replace`, this keeps the digests that were computed
        object.__setattr__(changed, name, values)
        return changed

    def _columns(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return {name: values for name, values in columns.items() if values is not None}

    def units(self) -> np.ndarray:
        """Number the rows so that look-alikes, and the rows of a group, share a number.

        The numbers follow from the rows' values, so that a file's name decides no fold.
        """
        equal = self.equal_rows()
        links = (self.look_alikes, group_ids(self.groups, len(self)))
        ids = merged(equal, *(link for link in links if link is not None))
        lowest = np.full(len(self), len(self))
        np.minimum.at(lowest, ids, equal)
        return np.unique(lowest[ids], return_inverse=True)[1]

    def equal_rows(self) -> np.ndarray:
        """Number the rows so that exact copies share a number."""
        if self.repeats_are_chance:
            return np.arange(len(self))
        return np.unique(self.pixel_digests, return_inverse=True)[1]

    @functools.cached_property
    def repeats_are_chance(self) -> bool:
        """In a table of a few categories, new rows equal old ones without being copies."""
        return self.kind.repeats_are_chance(self.inputs)

    def emptied(self) -> "Split":
        """Return no rows, of the same shape and type."""
        return self.take(np.arange(0))

    def in_memory(self) -> "Split":
        """Return the rows with their inputs as an array."""
        if self.is_streamed:
            require_fits_in_memory(self.inputs.nbytes, "This part", "Name fewer images.")
        return replace(self, inputs=np.asarray(self.inputs))

    def batches(self, size: int = 128) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (x, y) in order, as `mixcal.calibrate` and `mixcal.evaluate` take them."""
        for start in range(0, len(self), size):
            yield self.inputs[start : start + size], self.labels[start : start + size]

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the inputs in order, a few megabytes at a time, or one by one if streamed."""
        size = 1 if self.is_streamed else max(_CHUNK_VALUES // math.prod(self.inputs.shape[1:]), 1)
        return (np.ascontiguousarray(x) for x, _ in self.batches(size))

    @functools.cached_property
    def pixel_digests(self) -> np.ndarray:
        """A 64-bit digest of each row's values."""
        return np.concatenate([np.empty(0, np.uint64), *map(self.kind.digests, self.chunks())])

    def fingerprints(self) -> np.ndarray:
        """Return what each row is known by later: its values, and its file if it has one."""
        if self.repeats_are_chance:
            return np.empty(0, np.uint64)
        if self.digests is None:
            return np.unique(self.pixel_digests)
        return np.union1d(self.pixel_digests, self.digests)

    def is_among(self, known: np.ndarray | None) -> np.ndarray:
        """Return for each row whether some `fingerprints` hold it."""
        if known is None or self.repeats_are_chance:
            return np.zeros(len(self), bool)
        by_file = False if self.digests is None else np.isin(self.digests, known)
        return np.isin(self.pixel_digests, known) | by_file


@dataclass(frozen=True)
class Grouping:
    """How the rows of a data set came into groups.

    Attributes:
        by: `"none"`, `"copies"`, `"runs"`, `"scenes"`, `"folder"`, or the name of a column.
        seeks_scenes: Whether scenes are still to be found, once a backbone has given features.
        single_scene_classes: The classes that show only one scene or group.
        distinct_pictures: The training and validation rows that are left if near-copies count once.
    """

    by: str = "none"
    seeks_scenes: bool = False
    single_scene_classes: tuple[str, ...] = ()
    distinct_pictures: int | None = None


@dataclass(frozen=True)
class Dataset:
    """Three disjoint parts: to train on, to fit the calibrator on, and to report on.

    As a reader gives it, a part that the source lacks is empty. `load_dataset` fills those,
    unless the data is to be cross-fitted.

    Attributes:
        unreadable: The files that were left out, each with its fault.
        notes: What else the source holds that is not used.
        reading: Sentences on how the source was understood, and where each part came from.
        bit_depth: How many bits the 16-bit files use, if there are any.
        already_trained_on: How many of the rows the model has seen before.
        stated_range: The values of black and white, where the source has its own.
        crop: Whether image files kept only their centres.
        grouping: None until look-alikes have been looked for.
        rows_read: How many rows the source has, with those that are left out.
        copies_left_out: How many of the source's held-out rows were copies of earlier ones.
        column_names: The columns of the table that the rows came from.
    """

    name: str
    class_names: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    unreadable: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    reading: Sequence[str] = ()
    bit_depth: int | None = None
    already_trained_on: int = 0
    stated_range: tuple[float, float] | None = None
    crop: bool = False
    grouping: Grouping | None = None
    rows_read: int = 0
    copies_left_out: int = 0
    column_names: tuple[str, ...] | None = None

    @property
    def kind(self) -> InputKind:
        """The row of `INPUT_KINDS` that the inputs belong to."""
        return self.train.kind

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The values of black and white, or None where the data does not tell."""
        return self.stated_range or ((0.0, 255.0) if self.test.inputs.dtype == np.uint8 else None)

    @property
    def parts(self) -> tuple[Split, Split, Split]:
        """Training, validation and test."""
        return self.train, self.validation, self.test

    def all_rows(self) -> Split:
        """Return the rows of the three parts, one after the other."""
        return functools.reduce(Split.joined, [part for part in self.parts if part] or [self.train])

    def with_parts(self, parts: Iterable[Split]) -> "Dataset":
        """Return a copy with other training, validation and test rows."""
        train, validation, test = parts
        return replace(self, train=train, validation=validation, test=test)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels; or the length of a vector."""
        return self.train.inputs.shape[1:]

    def channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each channel over the training part.

        Of a streamed part, about 2,000 evenly spaced images count.
        """
        rows = self.train
        if rows.is_streamed:
            step = math.ceil(len(rows) / _STREAMED_ROWS_FOR_MOMENTS)
            rows = rows.take(np.arange(0, len(rows), step))
        # In chunks, because a float64 copy of uint8 images is eight times their size.
        pixels = np.prod(rows.inputs.shape[:3])
        mean = sum(chunk.sum(axis=(0, 1, 2), dtype=np.float64) for chunk in rows.chunks()) / pixels
        squares = sum(np.square(chunk - mean).sum(axis=(0, 1, 2)) for chunk in rows.chunks())
        return np.asarray(mean), np.asarray(squares / pixels)

    def fingerprint(self) -> str:
        """Return a SHA-256 over the three parts, which shows whether two runs had the same data."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for split in self.parts:
            for chunk in split.chunks():
                digest.update((split.kind.digests(chunk) if chunk.dtype == object else chunk).data)
            digest.update(split.labels.astype("<i8").tobytes())
            if split.only_trains is not None:
                digest.update(split.only_trains.tobytes())
        return digest.hexdigest()
