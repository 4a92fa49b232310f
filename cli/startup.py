"""Starts a command: loads Keras, which takes seconds, and turns errors into messages with flags."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import io
import logging
import os
import re
import shlex
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click

from keras_mixcal import errors
from keras_mixcal.experiments.provenance import flag_words
from keras_mixcal.files import NO_ROOM
from keras_mixcal.progress import SECONDS_BETWEEN_LINES

BACKENDS = ("tensorflow", "jax", "torch")
_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")


class BadInput(click.ClickException):
    exit_code = 2


def command(
    body: Callable[..., None], needs_keras: bool | Callable[[dict[str, Any]], bool] = True
) -> Callable[..., None]:
    """Add the flags of every command, and run its body with Keras loaded and errors reported."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @click.option("--verbose", is_flag=True, help="Show the backend's logs, and tracebacks.")
    @functools.wraps(body)
    def run(verbose: bool, **flags: Any) -> None:
        backend = flags.pop("backend", None)
        onednn = flags.pop("onednn", None)
        if needs_keras(flags) if callable(needs_keras) else needs_keras:
            _load_keras(backend, onednn, verbose)
        with _messages(verbose):
            body(**flags)

    backend = click.option(
        "--backend",
        type=click.Choice(BACKENDS, case_sensitive=False),
        envvar="KERAS_BACKEND",
        help="The default is KERAS_BACKEND, or else the first of these that is installed.",
    )
    return backend(run) if needs_keras else run


@contextlib.contextmanager
def _messages(verbose: bool) -> Iterator[None]:
    """Report what the block raises in one message, and name flags in all that the block says."""
    before = errors.spelling.set(in_flags)
    with warnings.catch_warnings():
        if not verbose:
            for library in ("bs4", "imagecodecs"):
                logging.getLogger(library).setLevel(logging.CRITICAL)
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
    message = str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM and error.filename:
        way_out = "Free some space, or write to another disk."
        message = f"Cannot write {error.filename}: {error.strerror}. {way_out}"
    return in_flags("\n".join([message, *getattr(error, "__notes__", ())]))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drop what converters print and log within the block. Our own warnings come after it."""
    if click.get_current_context().params["verbose"]:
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


def _load_keras(asked: str | None, onednn: bool | None, verbose: bool) -> None:
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    backend = asked or os.environ.get("KERAS_BACKEND") or next(iter(installed), BACKENDS[0])
    if backend not in installed:
        raise BadInput(f"The backend {backend} is not installed. Run `pip install {backend}`.")
    os.environ["KERAS_BACKEND"] = backend
    # TensorFlow leaves oneDNN off on some processors where it is much the faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if onednn is not None:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    if verbose:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")  # TFDS's bars would fill a log file
    if "keras" not in sys.modules:
        with _timed_aloud(f"Loading {backend}"), _native_stderr_discarded():
            importlib.import_module("keras")
    for name in ("tensorflow", "absl", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _timed_aloud(work: str) -> Iterator[None]:
    """Print the time now and then and at the end, past `_native_stderr_discarded`."""
    ended, started, stderr = threading.Event(), time.monotonic(), os.dup(2)

    def print_until_ended() -> None:
        with contextlib.suppress(OSError), open(stderr, "w", buffering=1) as file:
            while not ended.wait(SECONDS_BETWEEN_LINES):
                print(f"  {work}: {time.monotonic() - started:.0f} s so far", file=file)
            print(f"  {work}: {time.monotonic() - started:.0f} s", file=file)

    printer = threading.Thread(target=print_until_ended, daemon=True)
    printer.start()
    try:
        yield
    finally:
        ended.set()
        printer.join()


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


def in_flags(text: str) -> str:
    """Return a sentence with `--bins 9` for `num_bins=9`.

    Only the flags of the running command count, and those of any command that the sentence names.
    """
    context = click.get_current_context()
    program = context.find_root().command
    assert isinstance(program, click.Group)
    named = [other for name, other in program.commands.items() if name in text]
    options = (option for command in (context.command, *named) for option in command.params)
    flags = {option.name: option.opts[0] for option in options if isinstance(option, click.Option)}

    def spelled(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags or value is None:
            return flags.get(name, match[0])
        try:
            return shlex.join(flag_words(name, ast.literal_eval(value)))
        except (ValueError, SyntaxError):  # such as `inf`, or a user's own text
            return f"{flags[name]} {re.sub('[(,)]', '', value)}"

    return _ARGUMENT.sub(spelled, text)
