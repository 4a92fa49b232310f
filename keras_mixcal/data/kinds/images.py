"""Pictures, which give the same pixels as files, as PIL images and as arrays."""

import itertools
import math
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_mixcal.data.file_tree import as_text, is_image, walk
from keras_mixcal.data.groups.copies import ImageSearch, thumbnails
from keras_mixcal.data.image_files import (
    Unreadable,
    decode,
    decoding_in_words,
    header_of,
    read_each,
)
from keras_mixcal.data.kinds.base import (
    BATCH_ROWS,
    InputBatch,
    InputForm,
    InputKind,
    as_list,
    folder_of,
    has_shape,
    is_npz,
    is_path,
)
from keras_mixcal.errors import InputError

_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_SHARED_IMAGES = threading.Lock()  # a PIL image reads its file through one open stream


class Images(InputKind):
    """Rows are `(height, width, channels)`."""

    name = "images"
    noun = "images"
    row_word = "image"
    default_encoder = "facebook/dinov2-small"
    row_axes = 3
    has_scenes = True
    search = ImageSearch

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        return rows if rows.dtype.names else thumbnails(rows)  # a log holds thumbnails already

    def previews(self, rows: Any, column_names: Sequence[str] | None = None) -> Any:
        rows = rows["grey"][..., None] if rows.dtype.names else rows
        height, width, channels = rows.shape[1:]
        return rows if channels in _CHANNELS and min(height, width) > 1 else None

    def preprocessing(self, form: InputForm) -> dict[str, Any]:
        shape = _grey_or_rgb(form.shape)
        if shape is None or not form.value_range:
            return super().preprocessing(form)
        height, width, channels = shape
        low, high = np.asarray(form.value_range).tolist()
        scaling = (
            f"Pass float32 values of {low:g} + pixel · {high - low:g} / 255, in the shape "
            f"(rows, {', '.join(map(str, form.shape))})."
        )
        return {
            "kind": "image",
            "height": height,
            "width": width,
            "color_mode": "L" if channels == 1 else "RGB",
            "exif_transpose": True,
            "background": "white",
            "crop": "center" if form.crop else None,
            "resample": "bilinear",
            "value_range": [low, high],
            "steps": [*decoding_in_words(shape, form.bit_depth, form.crop), scaling],
        }

    def completed(self, form: InputForm, image_size: int | None = None) -> InputForm:
        stated = form.shape or (None, None, 3)
        if len(stated) == 1 and stated[0] and image_size:
            stated = (image_size, image_size, stated[0] // image_size**2)
        shape = _grey_or_rgb(stated)
        if shape is None:
            raise InputError(
                f"The model takes rows of shape {stated}, which are no grey or RGB images. If they "
                "are flattened ones, pass `image_size`."
            )
        height = shape[0] or image_size
        width = shape[1] or image_size
        if not (height and width):
            raise InputError("The model takes images of any size. Pass `image_size`.")
        if image_size not in (None, height):
            raise InputError(f"The model takes {height}×{width} pixels. Leave out `image_size`.")
        return replace(form, shape=(height, width, shape[2]))

    def reading(self, form: InputForm) -> str:
        ends = "" if form.value_range is None else " from {:g} to {:g}".format(*form.value_range)
        return f"Images become {'x'.join(map(str, form.shape))} values{ends}."

    def files_in(self, places: Sequence[str | os.PathLike[str]]) -> list[str]:
        """A folder stands for its images, at any depth."""
        paths = []
        for place in super().files_in(places):
            if not os.path.isdir(place):
                paths.append(place)
            elif routes := [route for route in walk(Path(place)) if is_image(route[-1])]:
                paths += [os.path.join(place, *route) for route in routes]
            else:
                raise InputError(f"{place} has no images.")
        return paths

    def read(self, inputs: Any, form: InputForm, group_by: str = "none") -> Iterator[InputBatch]:
        """A list may mix paths, files' bytes, PIL images and 8-bit arrays, in any sizes."""
        inputs = [inputs] if isinstance(inputs, Image.Image) else as_list(inputs)
        if not (isinstance(inputs, list) and all(map(_is_source, inputs))):
            yield from super().read(inputs, form, group_by)
            return
        named: list[tuple[str, Any]] = []
        for place, source in enumerate(inputs):
            if is_path(source):
                named += [(as_text(path), path) for path in self.files_in([source])]
            else:
                named.append((f"inputs[{place}]", source))
        for are_arrays, some in itertools.groupby(named, lambda pair: is_npz(pair[1])):
            ids, sources = zip(*some, strict=True)
            if are_arrays:
                yield from super().read(sources, form, group_by)
            else:
                yield from _decoded_batches(ids, sources, form, group_by)

    def as_rows(self, inputs: Any, form: InputForm) -> np.ndarray:
        rows = super().as_rows(inputs, form)
        is_batch = has_shape(rows.shape[1:], form) or rows.shape[1:] == (math.prod(form.shape),)
        # One picture of another size must not pass for a batch of narrow ones.
        return rows[None] if _has_axes_of_picture(rows) and not is_batch else rows

    def in_form(self, rows: np.ndarray, form: InputForm, name: str) -> np.ndarray:
        """Pixels are brought to the model's size, as those of files are. Other numbers are not."""
        if rows.dtype == np.uint16 and form.bit_depth:
            if rows.max() >> form.bit_depth:
                raise InputError(f"{name} has values past the bit depth of {form.bit_depth}.")
            rows = (rows >> (form.bit_depth - 8)).astype(np.uint8)
        if has_shape(rows.shape[1:], form) or not _are_pixels(rows[0]):
            return super().in_form(rows, form, name)
        return np.array([decode(_decodable(row), form.shape, crop=form.crop) for row in rows])


IMAGES = Images()


def _grey_or_rgb(shape: tuple[Any, ...]) -> tuple[Any, Any, int] | None:
    """Return the height, width and channels. A model of grey images may lack the last axis."""
    if len(shape) == 2:
        return shape[0], shape[1], 1
    return shape if len(shape) == 3 and shape[2] in (1, 3) else None


def _has_axes_of_picture(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)


def _are_pixels(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and _has_axes_of_picture(value)


def _is_source(value: object) -> bool:
    return is_path(value) or isinstance(value, Image.Image | bytes) or _are_pixels(value)


def _decodable(source: Any) -> Any:
    """Return what `decode` takes. A PIL image that is still unread is decoded as its file is."""
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if is_path(source) or isinstance(source, bytes):
        return source
    with _SHARED_IMAGES:
        if not getattr(source, "tile", None) or source.tell() > 0:
            source.load()
            return source
        if source.fp is None:
            raise ValueError("its file was closed before its pixels were loaded")
        source.fp.seek(0)
        return source.fp.read()


def _decoded_batches(
    ids: Sequence[str], sources: Sequence[Any], form: InputForm, group_by: str
) -> Iterator[InputBatch]:
    if group_by not in ("auto", "none", "folder"):
        raise InputError(
            f"Image files have no column {group_by!r}. Give each group a folder, and pass "
            "`group_by='folder'`."
        )
    if form.value_range is None:
        raise InputError(
            "The model takes numbers that are not 8-bit pixels. Pass their values for black and "
            "white, such as `input_range=(0, 1)`."
        )
    too_dark: list[str] = []

    def pixels_at(place: int) -> np.ndarray:
        source = _decodable(sources[place])
        # The depth is never taken from these files: a batch must not change an answer.
        if form.bit_depth is None and (header_of(source).bit_depth or 16) <= 12:
            too_dark.append(ids[place])
        return decode(source, form.shape, form.bit_depth, form.crop)

    decoded = read_each(pixels_at, range(len(sources)), "Predicting")
    rows = zip(ids, sources, decoded, strict=True)
    while batch := list(itertools.islice(rows, BATCH_ROWS)):
        images, errors, folders = [], {}, []
        for at, (_, source, pixels) in enumerate(batch):
            if isinstance(pixels, Unreadable):
                errors[at] = str(pixels)
            else:
                images.append(pixels)
                folders.append(folder_of(source) if is_path(source) else "")
        groups = np.array(folders, object) if group_by == "folder" else None
        x = np.array(images, np.uint8).reshape(-1, *form.shape)
        yield InputBatch([name for name, _, _ in batch], x, errors, groups)
    if too_dark:
        warnings.warn(
            f"{len(too_dark):,} 16-bit files, such as {min(too_dark)}, use 12 bits or fewer, and "
            "were read as nearly black. Pass `bit_depth` with the camera's depth.",
            stacklevel=2,
        )
