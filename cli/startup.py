"""Loads Keras, which takes seconds, and turns the library's errors into messages."""

import contextlib
import importlib
import importlib.util
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator

import click

from keras_mixcal import errors

from .flags import in_flags

BACKENDS = ("tensorflow", "jax", "torch")


class BadInput(click.ClickException):
    exit_code = 2


@contextlib.contextmanager
def library(backend: str | None, verbose: bool, onednn: bool | None = None) -> Iterator[None]:
    """Load Keras on a backend, for a block that gives `messages`."""
    os.environ["KERAS_BACKEND"] = _choose_backend(backend)
    # TensorFlow leaves oneDNN off on some processors where it is much the faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if onednn is not None:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    if not verbose:
        _load_keras_quietly()
    with messages(verbose):
        yield


@contextlib.contextmanager
def messages(verbose: bool) -> Iterator[None]:
    """Report what the block raises in one message, and name flags in all that it says."""
    before = errors.spelling.set(in_flags)
    if not verbose:
        logging.getLogger("bs4").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        if not verbose:
            warnings.showwarning = lambda text, *_: click.echo(
                in_flags(f"Warning: {text}"), file=sys.stderr
            )
        try:
            yield
        except KeyboardInterrupt as error:
            click.echo(_with_notes(error), err=True, nl=False)
            raise
        except (errors.InputError, errors.NonFiniteLossError, errors.ExportError, OSError) as error:
            if verbose:
                traceback.print_exc()
            report = BadInput if isinstance(error, errors.InputError) else click.ClickException
            raise report(_with_notes(error)) from error
        finally:
            errors.spelling.reset(before)


def _with_notes(error: BaseException) -> str:
    return in_flags("\n".join([str(error), *getattr(error, "__notes__", ())]))


@contextlib.contextmanager
def quietly(wanted: bool) -> Iterator[None]:
    """Drop what converters print and log within the block. Our own warnings come after it."""
    if not wanted:
        yield
        return
    with (
        warnings.catch_warnings(record=True) as given,
        _native_stderr_discarded(),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield
    for warning in given:
        if "keras_mixcal" in warning.filename:
            warnings.warn(warning.message, stacklevel=3)


def _load_keras_quietly() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")  # TFDS's bars would fill a log file
    with _native_stderr_discarded():
        importlib.import_module("keras")
    for name in ("tensorflow", "absl", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _choose_backend(asked: str | None) -> str:
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    backend = asked or os.environ.get("KERAS_BACKEND") or next(iter(installed), BACKENDS[0])
    if backend not in installed:
        raise BadInput(f"The backend {backend} is not installed. Run `pip install {backend}`.")
    return backend


@contextlib.contextmanager
def _native_stderr_discarded() -> Iterator[None]:
    """TensorFlow prints notices that look like errors before it reads its own log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)
