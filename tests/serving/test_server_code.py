"""The docs' code for a server gives what `mixcal-cli predict` does, on files of every kind."""

import json
import re
import struct
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_mixcal as mixcal
from support import ROOT, run_cli

PAGE = (ROOT / "docs/reference/exports.md").read_text(encoding="utf-8")
CODE = re.search(r"## On the server.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning"),
]


def write_deep_png(path, values):
    """Pillow does not write 16-bit colour."""
    height, width, channels = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def write_photos(folder, bit_depth):
    folder.mkdir()
    rng = np.random.default_rng(0)
    rgba = Image.fromarray(rng.integers(0, 256, (9, 13, 4), "uint8"))
    rgba.save(folder / "transparent.png")
    rgba.convert("LA").save(folder / "grey-alpha.png")
    rgba.convert("RGB").quantize(4).save(folder / "palette.png", transparency=1)
    rgba.convert("RGB").quantize(4).save(folder / "palette.gif")
    rgba.convert("CMYK").save(folder / "cmyk.jpg")
    rgba.convert("RGB").resize((403, 301), Image.Resampling.NEAREST).save(folder / "large.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    for ending in ("jpg", "tif"):
        rgba.convert("RGB").save(folder / f"turned.{ending}", exif=exif)
    deep = rng.integers(0, 2 ** (bit_depth or 16), (9, 13, 4), "uint16")
    for ending in ("png", "tif"):
        Image.fromarray(deep[..., 0]).save(folder / f"deep-grey.{ending}")
    Image.fromarray(deep[..., 0]).save(folder / "deep-negative.tif", tiffinfo={262: 0})
    write_deep_png(folder / "deep-colour.png", deep[..., :3])
    write_deep_png(folder / "deep-alpha.png", deep | np.uint16([0, 0, 0, 0x9000]))


@pytest.mark.parametrize(("channels", "bit_depth", "crop"), [(3, 12, False), (1, None, True)])
def test_the_server_agrees_with_predict(channels, bit_depth, crop):
    write_photos(Path("photos"), bit_depth)
    stack = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), keras.layers.Dense(3)]
    logits = keras.Sequential([keras.Input((6, 5, channels)), *stack])
    model = mixcal.CalibratedClassifier(logits, mixcal.layers.TemperatureScaling(), list("abc"))
    model.bit_depth, model.crop = bit_depth, crop
    model.save("model.keras")
    served = mixcal.export(model, "served.keras")
    exec(CODE, server := {})
    assert server["described"]["bit_depth"] == bit_depth

    printed = run_cli("predict", "model.keras", "photos", "--top-k", 3, "--json").stdout
    records = json.loads(printed)["predictions"]
    assert len(records) == 13
    for record in records:
        expected = [e["confidence"] for e in sorted(record["top"], key=lambda e: e["class"])]
        (found,) = served.predict_on_batch(server["pixels_of"](record["path"]))
        np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=record["path"])
