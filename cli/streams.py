"""Keeps stdout and stderr from ending a command: by a narrow code page, or by a closed pipe."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


class _Steady:
    """A stream that outlives its reader. click and rich would exit before a run is saved."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.is_unread = False
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the latter on Windows
                raise
            self.is_unread = True
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), self._stream.fileno())


@contextlib.contextmanager
def steady_streams() -> Iterator[None]:
    """Within the block, printing does not fail."""
    # A stream is None under pythonw, and where the shell has closed it.
    out, err = (None if stream is None else _Steady(stream) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def nobody_reads() -> bool:
    """Whether stdout is a pipe that has been closed."""
    return bool(getattr(sys.stdout, "is_unread", False))
