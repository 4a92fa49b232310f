"""Describes the hardware and software that a run used."""

import importlib
import os
import platform
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.version import __version__


def has_gpu() -> bool:
    """Whether the Keras backend can train on a GPU."""
    backend = importlib.import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        return bool(backend.config.list_physical_devices("GPU"))
    if backend.__name__ == "jax":
        return bool(backend.default_backend() == "gpu")
    return bool(backend.cuda.is_available() or backend.backends.mps.is_available())


def describe_machine() -> dict[str, Any]:
    """Return what, besides its settings, decides a run's result and time."""
    return {
        "backend": keras.backend.backend(),
        "device": "gpu" if has_gpu() else "cpu",
        "processor": _processor(),
        "cores": os.cpu_count(),
        "versions": versions(),
    }


def versions() -> dict[str, str]:
    """Return the version of Python and of each library that a result depends on."""
    backend = keras.backend.backend()
    return {
        "python": platform.python_version(),
        "keras_mixcal": __version__,
        "keras": keras.version(),
        backend: importlib.import_module(backend).__version__,
        "numpy": np.__version__,
    }


def _processor() -> str:
    # On Linux, `platform.processor` gives the architecture at best.
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
