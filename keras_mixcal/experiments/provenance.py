"""Records how a result came about: the command that repeats it, and the versions that made it."""

import contextlib
import csv
import importlib.metadata
import io
import os
import platform
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from keras_mixcal.version import __version__


def command_line(command: str, arguments: Iterable[Any], settings: Mapping[str, Any]) -> str:
    """Return the call of `mixcal-cli` that has these settings."""
    flags = (word for name, value in settings.items() for word in flag_words(name, value))
    return shlex.join(["mixcal-cli", command, *map(str, arguments), *flags])


def flag_words(name: str, value: Any) -> list[str]:
    """Return the words that give a setting this value. A tuple is several, and a list is one."""
    if name == "from_logits" and value is not None:
        return ["--outputs", "logits" if value else "probs"]
    if name == "refresh_batch_norm" and value is False:
        return ["--no-refresh-batch-norm"]
    if value is None or value is False or value == []:
        return []
    if name == "labels":  # the flag is repeated
        return [word for file in value for word in ("--labels", str(file))]
    if isinstance(value, list):
        csv.writer(text := io.StringIO(), lineterminator="").writerow(value)
        value = text.getvalue()
    values = () if value is True else value if isinstance(value, tuple) else (value,)
    return [f"--{name.removeprefix('num_').replace('_', '-')}", *map(str, values)]


def versions() -> dict[str, str]:
    """Return the version of Python and of each library that a result depends on. None is loaded."""
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND", "tensorflow")
    by_name = {"python": platform.python_version(), "keras_mixcal": __version__}
    for name in ("keras", backend, "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            loaded = getattr(sys.modules.get(name), "__version__", None)
            by_name[name] = str(loaded or importlib.metadata.version(name))
    return by_name
