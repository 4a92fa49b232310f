"""Turns image files of any size, format and colour mode into pixels of one shape."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from rich.console import Console
from rich.progress import track

from keras_mixcal.errors import InputError, ignoring

MAX_PIXELS = 150_000_000
ImageShape = tuple[int, int, int]

_ENDINGS = {
    "AVIF": "avif",
    "BMP": "bmp",
    "GIF": "gif",
    "JPEG": "jpg jpeg jpe jfif",
    "JPEG2000": "jp2",
    "PNG": "png",
    "PPM": "ppm pgm pbm pnm",
    "TIFF": "tif tiff",
    "WEBP": "webp",
}
# These are listed too, so that they are named as unreadable, and not passed over.
_UNSUPPORTED = "heic heif jxl dng cr2 nef arw dcm svg psd"
IMAGE_ENDINGS = frozenset(f".{e}" for e in " ".join([*_ENDINGS.values(), _UNSUPPORTED]).split())
_GREY_MODES = ("1", "L", "LA", "I")
_ON_ITS_SIDE = (5, 6, 7, 8)  # of the EXIF orientations
_FILES_IN_FLIGHT = 64
_THREADS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Unreadable:
    """Stands in for the result of a file that cannot be read."""

    cause: str


def shape_of(path: str) -> ImageShape:
    """Return the upright height and width and the channels, from the file's header alone."""
    with _opened(path) as image:
        # A PNG's own `getexif` decodes the pixels first.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _ON_ITS_SIDE
        width, height = image.size[:: -1 if turned else 1]
        return height, width, 1 if image.mode.split(";")[0] in _GREY_MODES else 3


def decode(path: str, shape: ImageShape) -> np.ndarray:
    """Return the upright image, cropped about its centre and resized. Transparency is white."""
    height, width, channels = shape
    with _opened(path) as stored:
        stored.draft(None, (2 * max(height, width),) * 2)  # a JPEG is shrunk as it is decoded
        image = _as_8_bit(ImageOps.exif_transpose(stored)).convert("L" if channels == 1 else "RGB")
    fitted = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(fitted).reshape(shape)


def read_each(
    read: Callable[[str], Result], paths: Sequence[str], title: str
) -> Iterator[Result | Unreadable]:
    """Yield the result for each file in order, from several threads, with a bar on a terminal."""

    def attempt(path: str) -> Result | Unreadable:
        try:
            return read(path)
        except (InputError, MemoryError):
            raise
        except UnidentifiedImageError:
            return Unreadable("not an image in a known format, such as JPEG or PNG")
        # Each of Pillow's decoders has its own errors for a damaged file.
        except Exception as error:
            return Unreadable(getattr(error, "strerror", None) or str(error))

    Image.init()
    console = Console(stderr=True)
    with ThreadPoolExecutor(_THREADS) as pool:

        def read_some(start: int) -> list[Result | Unreadable]:
            # Pillow warns of odd metadata, and of sizes that are within our limit.
            with ignoring(Warning):
                return list(pool.map(attempt, paths[start : start + _FILES_IN_FLIGHT]))

        starts = range(0, len(paths), _FILES_IN_FLIGHT)
        shown = console.is_terminal and len(starts) > 1
        steps = track(starts, title, console=console, transient=True) if shown else starts
        yield from itertools.chain.from_iterable(map(read_some, steps))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    too_large = InputError(
        f"{path} has more than {MAX_PIXELS // 10**6} million pixels, which is the limit. "
        "Shrink it, or move it away."
    )
    try:
        with Image.open(path, formats=[name for name in _ENDINGS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error


def _as_8_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):  # `convert` would clip 16 bits at 255
        return Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
