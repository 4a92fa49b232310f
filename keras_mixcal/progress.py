"""Long stages report how far they are, and whoever listens shows it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

SECONDS_BETWEEN_LINES = 4.0  # for whoever shows a stage in a log
# Is told a stage's name, how much of it is done, and how much there is.
StageListener = Callable[[str, float, float], object]

_listener: ContextVar[StageListener | None] = ContextVar("listener", default=None)


def report_progress(stage: str, done: float, total: float) -> None:
    """Tell the listener, if there is one. A stage ends when `done` reaches `total`."""
    listener = _listener.get()
    if listener is not None:
        listener(stage, done, total)


@contextlib.contextmanager
def progress_reported_to(listener: StageListener) -> Iterator[None]:
    """Within the block, and in this thread, every stage reports to the listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
