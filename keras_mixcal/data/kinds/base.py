"""What every kind of input can do. The defaults hold for arrays of numbers in any shape."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data.csv_table import TABLE_ENDINGS
from keras_mixcal.data.declared_groups import groups_of_inputs, require_no_declared_groups
from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.groups.search import LookAlikeSearch
from keras_mixcal.data.npz_arrays import Archive
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.errors import InputError

BATCH_ROWS = 64


@dataclass(frozen=True)
class InputForm:
    """What a model takes.

    Attributes:
        shape: A row's shape. None stands for any size, until the kind has `completed` the form.
        value_range: What black and white are to the model, if that is known.
        bit_depth: How many bits are in use in 16-bit files, if that is known.
        crop: Whether the model takes the centre of a picture, and not the whole.
        column_names: The columns of the table that the model was fitted on, in its order.
        preparation: What makes numbers of its texts or cells.
    """

    kind: "InputKind"
    shape: tuple[Any, ...]
    value_range: tuple[float, float] | None = (0, 255)
    bit_depth: int | None = None
    crop: bool = False
    column_names: Sequence[str] | None = None
    preparation: Preparation | None = field(default=None, compare=False)


@dataclass(frozen=True)
class InputBatch:
    """Some new rows, in the form that a model takes, before any scaling.

    Attributes:
        ids: A file's path for each row, or the name of its array with the row's number.
        errors: Why a row cannot be read, by its place among the `ids`. The other fields lack it.
        groups: The name of each row's group, where groups are declared.
    """

    ids: Sequence[str]
    inputs: np.ndarray
    errors: Mapping[int, str] = field(default_factory=dict)
    groups: np.ndarray | None = None


class InputKind:
    """All that the package knows of one kind of input. A kind has no state, so threads share it.

    `rows` are always a batch, as `Split.inputs` and `InputBatch.inputs` hold one.

    Attributes:
        name: What a model stores as its `input_kind`.
        noun: The word after a row's shape, as in "32x32x3 images".
        row_word: What a message calls one row.
        default_encoder: The pretrained network that gives the rows their features, or "none".
        row_axes: The axes of a row by which an array shows this kind, if it can.
        has_scenes: Whether rows that are near in an encoder's features belong together.
        search: Takes the `sketches` of some rows, and finds their copies and look-alikes.
    """

    name: str | None = None
    noun = "values"
    row_word = "row"
    default_encoder = "none"
    row_axes: int | None = None
    has_scenes = False
    search = LookAlikeSearch

    def digests(self, rows: Any) -> np.ndarray:
        """Return a 64-bit digest of each row, by which a model knows its training rows again."""
        return row_digests(rows)

    def repeats_are_chance(self, rows: Any) -> bool:
        """Say whether new rows would often equal these without being copies of them."""
        return False

    def sketches(self, rows: Any) -> np.ndarray:
        """Return as little of each row as `search` needs."""
        return self.digests(rows)

    def previews(self, rows: Any, column_names: Sequence[str] | None = None) -> Any:
        """Return the rows as pictures `(rows, height, width, channels)`, as texts, or None."""
        return None

    def preparation_from(self, stored: Mapping[str, Any]) -> Preparation:
        """Return the preparation whose `as_json` a model has stored."""
        raise NotImplementedError

    def preprocessing(self, form: InputForm) -> dict[str, Any]:
        """Return what an export's description says of how to prepare an input."""
        return {"kind": "arrays", "steps": ["Pass each input as the model got it in training."]}

    def completed(self, form: InputForm, image_size: int | None = None) -> InputForm:
        """Return the form with the one shape that new rows are brought to."""
        if None in form.shape:
            raise InputError("The model takes rows of any length. Call it from Python.")
        return form

    def reading(self, form: InputForm) -> str:
        """Say in a sentence what becomes of new inputs."""
        return f"Each row of `x` is a vector of {math.prod(form.shape)} values."

    def blank_rows(self, form: InputForm) -> np.ndarray:
        """Return a batch of one row, to try a model on."""
        return np.zeros((1, *form.shape), np.uint8)

    def read(self, inputs: Any, form: InputForm, group_by: str = "none") -> Iterator[InputBatch]:
        """Yield new, unlabelled inputs in order, a few at a time.

        Args:
            inputs: One path or a list of them, or rows in memory.
            form: What the model takes, `completed`.
            group_by: `"none"`, `"auto"`, `"folder"`, or the name of an array of the files.
        """
        inputs = as_list(inputs)
        if not (isinstance(inputs, list) and all(map(is_path, inputs))):
            require_no_declared_groups(group_by, "`inputs`")
            yield from self.read_rows(self.as_rows(inputs, form), form, "inputs")
            return
        for path in self.files_in(inputs):
            if not is_npz(path):
                raise InputError(
                    f"{self.reading(form)} Name an .npz with such rows, and not {path}. If they "
                    "are flattened images, pass `image_size`."
                )
            rows = rows_of_npz(path)
            groups: np.ndarray | None
            if group_by == "folder":
                groups = np.full(len(rows), folder_of(path), object)
            else:
                groups = groups_of_inputs(Path(path), len(rows), group_by)
            yield from self.read_rows(rows, form, as_text(path), groups)

    def files_in(self, places: Sequence[str | os.PathLike[str]]) -> list[str]:
        """Return the files that some paths stand for, and refuse those that cannot be inputs."""
        for place in map(Path, places):
            if not (place.is_dir() or place.is_file()):
                raise InputError(f"{place} is no file or folder.")
            if place.suffix.lower() in (*TABLE_ENDINGS[:2], ".parquet", ".jsonl"):
                raise InputError(
                    f"The model takes images or vectors, and {place} is a table. For a file of "
                    "scores, name a folder from `calibrate`."
                )
        return [os.fspath(place) for place in places]

    def as_rows(self, inputs: Any, form: InputForm) -> np.ndarray:
        """Return what a user has in memory as a batch. One row alone becomes a batch of one."""
        try:
            rows = np.asarray(inputs)
            if rows.dtype == object:  # as a DataFrame of numbers and truth values gives
                rows = rows.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"`inputs` needs rows of numbers, in one shape: {error}") from error
        if rows.shape == form.shape:
            rows = rows[None]
        if rows.dtype.kind not in "biuf" or rows.ndim < 2:
            raise InputError(
                f"`inputs` needs rows of numbers, of shape {form.shape}. "
                f"Received: {rows.dtype} of shape {rows.shape}"
            )
        return rows

    def read_rows(
        self, rows: Any, form: InputForm, name: str, groups: np.ndarray | None = None
    ) -> Iterator[InputBatch]:
        """Yield the rows of an array. Each goes by `name`, with its number in brackets."""
        for start in range(0, len(rows), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            x = self.in_form(np.asarray(rows[part]), form, name)
            if x.dtype.kind == "f":  # a number past float32 would reach the model as infinity
                is_usable = (np.abs(x.reshape(len(x), -1)) <= np.finfo(np.float32).max).all(axis=1)
                if not is_usable.all():
                    raise InputError(
                        f"{name} has NaN or infinity in row {start + is_usable.argmin()}. "
                        "Remove or fill such rows."
                    )
            ids = [f"{name}[{start + n}]" for n in range(len(x))]
            yield InputBatch(ids, x, groups=None if groups is None else groups[part])

    def in_form(self, rows: np.ndarray, form: InputForm, name: str) -> np.ndarray:
        """Return the rows in the model's shape, from which they may differ by axes of size 1."""
        if not has_shape(rows.shape[1:], form):
            raise InputError(
                f"The model needs rows of shape {form.shape}, and {name} has {rows.shape[1:]}."
            )
        return rows.reshape(len(rows), *form.shape)


def has_shape(row_shape: tuple[int, ...], form: InputForm) -> bool:
    """Say whether a row has the model's shape, but for axes of size 1."""
    return [n for n in row_shape if n != 1] == [n for n in form.shape if n != 1]


def as_list(inputs: Any) -> Any:
    """Return a path, a tuple, an iterator or a column of paths as a list, and the rest as it is."""
    if is_path(inputs):
        return [inputs]
    is_column_of_paths = getattr(inputs, "ndim", 0) == 1 and all(map(is_path, inputs))
    return list(inputs) if is_column_of_paths or isinstance(inputs, tuple | Iterator) else inputs


def is_path(value: object) -> bool:
    """Say whether a value names a file or a folder."""
    return isinstance(value, str | os.PathLike)


def is_npz(value: Any) -> bool:
    """Say whether a value is the path of an `.npz` file."""
    return is_path(value) and os.fspath(value).lower().endswith(".npz")


def folder_of(path: str) -> str:
    """Return the group of a file under `group_by="folder"`."""
    return as_text(os.path.dirname(os.path.abspath(path)))


def rows_of_npz(path: str) -> np.ndarray:
    """Return the rows of an `.npz` file: its `x`, or else its `x_test` or `x_train`."""
    archive = Archive(Path(path))
    part = archive.part_of_inputs()
    rows = archive.take_like(f"x_{part}" if part else "x")
    if rows is None or not rows.size or rows.dtype.kind not in "biuf" or rows.ndim < 2:
        raise InputError(f"{path} needs rows of numbers as `x`. It has {archive.listing()}.")
    return rows
