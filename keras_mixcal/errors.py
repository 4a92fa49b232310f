"""The errors and warnings that callers may want to tell from others, and the words of messages.

A message names an argument in backticks, as `class_order` or `from_logits=True`.
"""

import contextlib
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar

# A program with flags sets this, to name them in place of the arguments.
spelling: ContextVar[Callable[[str], str]] = ContextVar("spelling", default=str)


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the cause and the way out."""


class NonFiniteLossError(FloatingPointError):
    """The training loss became NaN or infinite."""


class ExportError(RuntimeError):
    """An export cannot be written in its format, or does not give its source's probabilities."""


class CalibrationWarning(UserWarning):
    """The held-out rows do not determine a useful calibrator."""


class MaskedGradientWarning(UserWarning):
    """A gradient attack may have failed for want of a gradient, not because the model is robust."""


def warn(message: str) -> None:
    """Give a `CalibrationWarning` that points at the caller of the calling function."""
    warnings.warn(message, CalibrationWarning, stacklevel=3)


@contextlib.contextmanager
def ignoring(category: type[Warning], module: str = "") -> Iterator[None]:
    """Drop the warnings of one category within the block, from any module that starts so."""
    # `catch_warnings` would leave the wrong filters in place where two threads overlap.
    filters = warnings.filters
    entry = ("ignore", None, category, re.compile(module), 0)
    assert isinstance(filters, list)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the block may have reset the filters
            filters.remove(entry)


def no_calibration_warnings() -> contextlib.AbstractContextManager[None]:
    """Drop the warnings of fits that are only a step to a figure, and that no user gets."""
    return ignoring(CalibrationWarning)


def require_among(value: object, known: Collection[str], what: str) -> None:
    """Raise, listing the choices, unless `value` is one of them."""
    if value not in known:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(known)}.")


def advice(sentence: str) -> str:
    """Return a sentence for a note or a report, with its arguments in the caller's `spelling`."""
    return spelling.get()(sentence)


def capital(words: str) -> str:
    """Return the words as a title."""
    return words[0].upper() + words[1:]


def count_of(number: int, thing: str) -> str:
    """Return a count with its noun, as "1 group" or "1,200 groups"."""
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"


def some_of(names: Iterable[str], shown: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def listed(names: Iterable[str]) -> str:
    """Return `some_of` the names, with as many shown as a message can bear."""
    return some_of(names, 30)


def first_line(error: BaseException) -> str:
    """Return the start of what another library has raised."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
