"""Writes files so that they are whole or absent, whatever stops the process, and digests them."""

import contextlib
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial-"


@contextlib.contextmanager
def written_whole(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a name to write a file or folder to, which becomes `path` if the block ends well.

    Args:
        path: Where the result goes.
        shared: Whether other processes may write the same path meanwhile, as in a cache. Otherwise
            the name is always the same, so that the next writer clears what a killed one left.
    """
    writer = f"{secrets.token_hex(8)}-" if shared else ""
    partial = path.with_name(PARTIAL + writer + path.name)  # Keras goes by the ending
    shutil.rmtree(partial, ignore_errors=True)  # a killed process leaves its folder
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    """Return the digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
