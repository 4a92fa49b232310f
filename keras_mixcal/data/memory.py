"""The limit on the data that is read into memory."""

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
