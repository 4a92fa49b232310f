"""The errors and warnings that callers may want to tell from others.

A message names an argument in backticks, as `class_order` or `from_logits=True`.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# How the sentences in a folder's files name arguments. A program with flags sets its own spelling.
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
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Drop the warnings of one category within the block."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        yield


def no_calibration_warnings() -> contextlib.AbstractContextManager[None]:
    """For fits that are only a step towards a figure, and whose calibrator no user gets."""
    return ignoring(CalibrationWarning)
