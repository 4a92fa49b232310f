"""The limit on the data that is read into memory, and the return of what was freed."""

import ctypes
import platform

from keras_mixcal.errors import InputError

MAX_BYTES = 16 * 2**30


def require_fits_in_memory(
    num_bytes: int, name: str, way_out: str, limit: int | None = None
) -> None:
    """Refuse data past the limit, by default that for images, before any of it is read."""
    limit = limit or MAX_BYTES
    if num_bytes > limit:
        raise InputError(
            f"{name} takes {num_bytes / 2**30:.1f} GiB in memory, and the limit is "
            f"{limit / 2**30:g} GiB. {way_out}"
        )


def return_freed_memory() -> None:
    """Hand freed memory to the system. glibc keeps small pieces, and those of ended threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
