"""Keeps stdout and stderr from ending a command: by a narrow code page, or by a closed pipe."""

import codecs
import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

_SPELLED = "mixcal-spelled"
_SPELLINGS = {
    **{"λ": "lambda", "α": "alpha", "ε": "eps", "Δ": "delta ", "₁": "1", "₂": "2"},
    **{"−": "-", "–": "-", "×": "x", "±": "+/-", "…": "...", "≥": ">=", "≤": "<=", "∞": "inf"},
}


class _Steady:
    """Drops what is written once the reader has gone, as `head` does after its lines."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.is_unread = stream, False

    def write(self, text: str) -> int:
        with self._outliving_the_reader():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._outliving_the_reader():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _outliving_the_reader(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the latter on Windows
                raise
            self.is_unread = True
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), self._stream.fileno())


@contextlib.contextmanager
def steady_streams() -> Iterator[None]:
    """Within the block, printing does not fail."""
    codecs.register_error(_SPELLED, _spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELLED)
    out, err = (
        stream and _Steady(stream) for stream in (sys.stdout, sys.stderr)
    )  # pythonw has none
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def nobody_reads() -> bool:
    """Whether stdout is a pipe that has been closed."""
    return bool(getattr(sys.stdout, "is_unread", False))


def _spelled(error: UnicodeError) -> tuple[str, int]:
    """Our own signs become words. Any other, as in a class's name, keeps its number."""
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(sign) or ascii(sign)[1:-1] for sign in signs), error.end
