"""Writes files so that they are whole or absent, whatever stops the process, and digests them."""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # the disk, a quota, or a limit on one file


@contextlib.contextmanager
def written_whole(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a name to write a file or folder to, which becomes `path` if the block ends well.

    Args:
        shared: Whether other processes may write the same path meanwhile, as in a cache. Otherwise
            the name is always the same, so that the next writer clears what a killed one left.

    Raises:
        OSError: With `path` as its `filename`, if there was no room, whichever library wrote.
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
    except Exception as error:
        code, named = lack_of_room(error), getattr(error, "filename", None)
        if code is None or (named and PARTIAL not in str(named)):
            raise
        raise OSError(code, os.strerror(code), str(path)) from error
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def lack_of_room(error: BaseException | None) -> int | None:
    """Return the `errno` if a write failed for want of room. HDF5 and TensorFlow only quote it."""
    while error is not None:
        for code in NO_ROOM:
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                return code
        error = error.__cause__ or error.__context__
    return None


def sha256_of(path: Path) -> str:
    """Return the digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
