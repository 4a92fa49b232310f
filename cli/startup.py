"""Loads the library, which takes seconds, and turns its errors into messages."""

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
from types import ModuleType

import click

from .flags import in_flags

BACKENDS = ("tensorflow", "jax", "torch")


class BadInput(click.ClickException):
    exit_code = 2


@contextlib.contextmanager
def library(backend: str | None, verbose: bool, onednn: bool | None = None) -> Iterator[None]:
    """Import `keras_mixcal` on a backend, and report what the block raises in one message."""
    os.environ["KERAS_BACKEND"] = _choose_backend(backend)
    # TensorFlow leaves oneDNN off on some processors where it is much the faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if onednn is not None:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    mixcal = importlib.import_module("keras_mixcal") if verbose else _import_quietly()
    with warnings.catch_warnings():
        if not verbose:
            warnings.showwarning = lambda text, *_: click.echo(
                in_flags(f"Warning: {text}"), file=sys.stderr
            )
        try:
            yield
        except KeyboardInterrupt as error:
            click.echo("\n".join(["", *getattr(error, "__notes__", ())]), err=True, nl=False)
            raise
        except (mixcal.InputError, mixcal.NonFiniteLossError, mixcal.ExportError, OSError) as error:
            if verbose:
                traceback.print_exc()
            report = BadInput if isinstance(error, mixcal.InputError) else click.ClickException
            raise report(
                in_flags("\n".join([str(error), *getattr(error, "__notes__", ())]))
            ) from error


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


def _import_quietly() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")  # TFDS's bars would fill a log file
    with _native_stderr_discarded():
        importlib.import_module("keras")
        mixcal = importlib.import_module("keras_mixcal")
    for name in ("tensorflow", "absl", "urllib3", "bs4"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return mixcal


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
