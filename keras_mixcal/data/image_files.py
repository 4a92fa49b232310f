"""Turns image files of any size, format and colour mode into pixels of one shape."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from keras_mixcal.errors import InputError, ignoring
from keras_mixcal.progress import report_progress

MAX_PIXELS = 150_000_000
ImageShape = tuple[int, int, int]
ImageSource = str | bytes | Image.Image  # a path, the bytes of a file, or a loaded image

_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_SUPPORTED = "avif bmp gif jpg jpeg jpe jfif jp2 png ppm pgm pbm pnm tif tiff webp"
# These are listed too, so that they are named as unreadable, and not passed over.
_UNSUPPORTED = "heic heif jxl dng cr2 nef arw dcm svg psd"
IMAGE_ENDINGS = frozenset(f".{ending}" for ending in f"{_SUPPORTED} {_UNSUPPORTED}".split())
_GREY_MODES = ("1", "L", "LA", "I")
_ONLY_HIGH_BYTES = re.compile(r"'LA;16B'|\('RGB', 65535\)")  # grey with alpha, and PPM
_ON_ITS_SIDE = (5, 6, 7, 8)  # of the EXIF orientations
_FILES_IN_FLIGHT = 64
_THREADS = 8
# Pillow opens a 16-bit TIFF in which white is zero only if it is little-endian. ImageJ's are not.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))

Item = TypeVar("Item")
Result = TypeVar("Result")


class Unreadable(str):
    """The cause why a file cannot be read, in place of its result."""


class Header(NamedTuple):
    """What decides how a file is decoded.

    Attributes:
        shape: The upright height and width, and the channels.
        bit_depth: For a 16-bit file, the even number of bits that its largest value needs.
    """

    shape: ImageShape
    bit_depth: int | None
    has_frames: bool


def header_of(source: ImageSource) -> Header:
    """Look into a file. Only a 16-bit one is decoded for this."""
    with _opened(source) as image:
        # A PNG's own `getexif` decodes the pixels first. A TIFF states its upright size itself.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        turned = orientation in _ON_ITS_SIDE and image.format != "TIFF"
        height, width = image.size if turned else image.size[::-1]
        shape = height, width, 1 if image.mode.split(";")[0] in _GREY_MODES else 3
        # A phone's JPEG may hold a preview as a second frame.
        has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        deep = _deep_values(image)
    bits = None if deep is None else int(deep[..., :3].max()).bit_length()
    return Header(shape, None if bits is None else max(bits + bits % 2, 8), has_frames)


def decode(
    source: ImageSource, shape: ImageShape, bit_depth: int | None = None, crop: bool = False
) -> np.ndarray:
    """Return the upright image, squeezed, or with `crop` only its centre. Transparency is white.

    A 16-bit file keeps the highest 8 of the `bit_depth` bits that it uses, by default all 16.
    """
    with _opened(source) as image:
        image.draft(None, (2 * max(shape[:2]),) * 2)  # a JPEG is shrunk as it is decoded
        if (deep := _deep_values(image)) is not None:
            image = _shallow(image, deep, bit_depth or 16)
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    height, width, channels = shape
    image = image.convert("L" if channels == 1 else "RGB")
    resize = ImageOps.fit if crop else Image.Image.resize
    return np.asarray(resize(image, (width, height), Image.Resampling.BILINEAR)).reshape(shape)


def decoding_in_words(
    shape: tuple[int | None, int | None, int], bit_depth: int | None, crop: bool
) -> list[str]:
    """Return the steps of `decode`, as calls of Pillow, for a server that must repeat them."""
    height, width, channels = shape
    size = f"({width or 'width'}, {height or 'height'})"
    side = 2 * max(height, width) if height and width else "2 * max(width, height)"
    resizing = "Resize it with image.resize("
    if crop:
        resizing = "Crop and resize it with ImageOps.fit(image, "
    return [
        f"Open the file with Pillow, and call image.draft(None, ({side}, {side})).",
        "Turn it upright with ImageOps.exif_transpose(image).",
        f"Shift the values of a 16-bit file right by {(bit_depth or 16) - 8} bits, and invert a "
        "16-bit TIFF in which white is zero.",
        "If it has transparency, lay it over white with Image.alpha_composite.",
        f"Call image.convert('{'L' if channels == 1 else 'RGB'}').",
        f"{resizing}{size}, Image.Resampling.BILINEAR).",
    ]


def read_each(
    read: Callable[[Item], Result], files: Sequence[Item], title: str
) -> Iterator[Result | Unreadable]:
    """Yield the result for each file in order, from several threads. Many files are a stage."""

    def attempt(file: Item) -> Result | Unreadable:
        try:
            return read(file)
        except (InputError, MemoryError):
            raise
        except UnidentifiedImageError:
            return Unreadable("not an image in a known format, such as JPEG or PNG")
        # Each of Pillow's decoders has its own errors for a damaged file.
        except Exception as error:
            return Unreadable(getattr(error, "strerror", None) or str(error))

    Image.init()
    are_many = len(files) > _FILES_IN_FLIGHT
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(files), _FILES_IN_FLIGHT):
            if are_many:
                report_progress(title, start, len(files))
            # Pillow warns of odd metadata, and of sizes that are within our limit.
            with ignoring(Warning, "PIL"):
                results = list(pool.map(attempt, files[start : start + _FILES_IN_FLIGHT]))
            yield from results
    if are_many:
        report_progress(title, len(files), len(files))


@contextlib.contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    name = source if isinstance(source, str) else "The image"
    too_large = InputError(
        f"{name} has more than {MAX_PIXELS // 10**6} million pixels, which is the limit. "
        "Shrink it, or move it away."
    )
    try:
        formats = [name for name in _FORMATS if name in Image.OPEN]
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
            Image.open(file, formats=formats) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error


def _deep_values(image: Image.Image) -> np.ndarray | None:
    """Return the height × width × channels values of a 16-bit file, and None for any other."""
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        if values.min() < 0 or values.max() >= 2**16:
            raise ValueError(f"its values run from {values.min()} to {values.max()}, past 16 bits")
        return values
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return None
    # Pillow has no mode for 16-bit colour. Only its description of the stored pixels tells of it.
    stored_as, tags = str(image.tile), getattr(image, "tag_v2", {})
    if _ONLY_HIGH_BYTES.search(stored_as):
        if np.asarray(image)[..., :3].max() <= 16:
            raise ValueError("its format gives only the high 8 of 16 bits. Save it as a plain PNG")
        return None
    is_deep = ";16B" in stored_as or 16 in tags.get(ExifTags.Base.BitsPerSample, ())
    is_premultiplied = tags.get(ExifTags.Base.ExtraSamples) == (1,)  # only Pillow undoes that
    if not is_deep or is_premultiplied or image.mode not in ("RGB", "RGBA"):
        return None
    image.fp.seek(0)
    values = imagecodecs.imread(image.fp.read(), image.format)
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2:
        values = np.moveaxis(values, 0, -1)
    return values[..., : len(image.mode)]


def _shallow(deep: Image.Image, values: np.ndarray, bit_depth: int) -> Image.Image:
    """Return the 8-bit twin of a 16-bit image that has these values."""
    if (largest := int(values[..., :3].max())) >> bit_depth:
        raise ValueError(f"its values reach {largest:,}, past the bit depth of {bit_depth}")
    colour, alpha = values[..., :3] >> (bit_depth - 8), values[..., 3:] >> 8
    if getattr(deep, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        colour = 255 - colour  # white is zero, which Pillow sees to only up to 8 bits
    pixels = np.concatenate([colour, alpha], axis=-1).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = deep.getexif().get(ExifTags.Base.Orientation, 1)
    return image
