"""The folder that keeps decoded images and features, and the limit on its size.

A small ledger adds up what every process writes, so the files are listed only when that sum passes
the limit. Any file may go at any time, and whoever misses one makes it again.
"""

import atexit
import contextlib
import glob
import math
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import filelock

from keras_mixcal.errors import InputError

CACHE_VARIABLE = "MIXCAL_CACHE"
LIMIT_VARIABLE = "MIXCAL_CACHE_GB"
DEFAULT_GIGABYTES = 5
_BLOCK = 4096  # the least that a file takes of a disk
_SHARE_LEFT = 0.9  # of the limit, so that many writes pass before the files are listed again
_LEDGER_SECONDS = 24 * 3600  # then it is counted again, since a killed process does not add to it
# Nothing else is counted or removed, because the folder may also hold files of the user's.
_DIGEST = "[0-9a-f]" * 16
_ENTRIES = (
    f"features/{_DIGEST}/{_DIGEST}",
    *(f"{_DIGEST}-*-{_DIGEST}.{ending}" for ending in ("pixels", "digests", "json")),
)


def cache_folder() -> Path:
    """Return where decoded images and their features are kept."""
    return Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/keras-mixcal").expanduser()


def cache_limit() -> float:
    """Return how many bytes the cache may take."""
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(
        f"{LIMIT_VARIABLE} is the size of the cache in gigabytes, such as 20 or 0.5, or 0 to keep "
        f"nothing. Received: {text!r}"
    )


@contextlib.contextmanager
def keeping(content: str, folder: Path) -> Iterator[None]:
    """Make a folder of the cache, and give the way out if the block cannot write there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OSError(
            f"Cannot keep {content} in {folder}: {error.strerror}. Free some space, or "
            f"set {CACHE_VARIABLE} to another folder."
        ) from error


def source_lock(folder: Path, source_digest: str, timeout: float = -1) -> filelock.BaseFileLock:
    """Return the lock under which a source's decoded images are written, opened or removed."""
    return filelock.FileLock(folder / f"{source_digest}.lock", timeout)


def mark_used(file: Path) -> None:
    """Make a file the last to be removed, where the cache can be written to."""
    with contextlib.suppress(OSError):
        os.utime(file)


def count_new(files: Iterable[Path], needed: Collection[Path] = ()) -> None:
    """Count files that were just written and, past the limit, remove the least recently used.

    The `needed` files stay even then, until this process ends.
    """
    folder, limit = cache_folder(), cache_limit()
    if added := sum(_use_and_size(file)[1] for file in files):
        total = _settle(folder, limit, added, needed)
        if total > limit:
            atexit.unregister(_settle)
            atexit.register(_settle, folder.absolute(), limit, 0, ())


def _settle(folder: Path, limit: float, added: int, needed: Collection[Path]) -> int:
    """Add to the ledger, make room if that is due, and return the size of the cache."""
    ledger, total = folder / "ledger", 0
    # The second error is that of a file system without locks.
    with (
        contextlib.suppress(OSError, NotImplementedError),
        filelock.FileLock(folder / "ledger.lock", timeout=30),
    ):
        try:
            total, counted_at = map(int, ledger.read_bytes().split())
        except (OSError, ValueError):
            total, counted_at = 0, 0
        total += added
        if total > limit or abs(time.time() - counted_at) > _LEDGER_SECONDS:
            total, counted_at = _make_room(folder, limit, needed), int(time.time())
        ledger.write_text(f"{total} {counted_at}", encoding="ascii")
    return total


def _make_room(folder: Path, limit: float, needed: Collection[Path]) -> int:
    """List the files, remove some if they take more than the limit, and return what is left."""
    names = (name for pattern in _ENTRIES for name in glob.iglob(pattern, root_dir=folder))
    entries = [(*_use_and_size(os.path.join(folder, name)), name) for name in names]
    total = sum(size for _, size, _ in entries)
    if total <= limit:
        return total
    # A file that can never fit goes first, so that it does not drive out all the others.
    entries.sort(key=lambda entry: -1 if entry[1] > _SHARE_LEFT * limit else entry[0])
    for _, size, name in entries:
        if total <= _SHARE_LEFT * limit:
            break
        file = folder / name
        if file not in needed:
            with contextlib.suppress(OSError):  # it is being written, or is open on Windows
                _remove(file)
                total -= size
    return total


def _remove(file: Path) -> None:
    if not file.suffix:  # features
        file.unlink(missing_ok=True)
        return
    with source_lock(file.parent, file.name.split("-")[0], timeout=0):
        file.unlink(missing_ok=True)


def _use_and_size(file: str | Path) -> tuple[int, int]:
    """Return when a file was last used and the room that it takes, or zeros if it is gone."""
    try:
        status = os.stat(file)
    except OSError:
        return 0, 0
    return status.st_mtime_ns, math.ceil(status.st_size / _BLOCK) * _BLOCK
