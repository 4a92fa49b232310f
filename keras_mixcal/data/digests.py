"""The 64-bit digests by which a row is known again. Models store them, so they never change."""

import base64
import hashlib

import numpy as np


def row_digests(rows: np.ndarray) -> np.ndarray:
    """Return a digest of each row's values. 8-bit pixels have the same in any type and shape."""
    return np.frombuffer(b"".join(map(_digest, rows)), "<u8")


def file_digest(path: str) -> bytes:
    """Return the digest of a file's bytes, which no new decoder or image size can change."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:8]


def as_text(digests: np.ndarray) -> str:
    """Return digests as a model's config holds them."""
    return base64.b64encode(digests.astype("<u8").tobytes()).decode()


def from_text(text: str) -> np.ndarray:
    """Return the digests that `as_text` wrote."""
    return np.frombuffer(base64.b64decode(text), "<u8")


def _digest(row: np.ndarray | str) -> bytes:
    if isinstance(row, str) or row.dtype == object:
        text = row if isinstance(row, str) else "\x1f".join(row)
        return hashlib.sha256(text.encode()).digest()[:8]
    if row.dtype != np.uint8:
        with np.errstate(invalid="ignore"):
            pixels = row.astype(np.uint8)
        row = pixels if np.array_equal(pixels, row) else row.astype("<f4")
    return hashlib.sha256(row.tobytes()).digest()[:8]
