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

CPUINFO = Path("/proc/cpuinfo")


def has_gpu() -> bool:
    """Whether the Keras backend can train on a GPU."""
    backend = importlib.import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        return bool(backend.config.list_physical_devices("GPU"))
    if backend.__name__ == "jax":
        return bool(backend.default_backend() == "gpu")
    return bool(backend.cuda.is_available() or backend.backends.mps.is_available())


def compute_capability() -> int:
    """Return the major version of the first NVIDIA GPU, or 0 for another maker's."""
    backend = importlib.import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        gpu = backend.config.list_physical_devices("GPU")[0]
        details = backend.config.experimental.get_device_details(gpu)
        return int(details.get("compute_capability", (0,))[0])
    if backend.__name__ == "jax":
        major = str(getattr(backend.local_devices()[0], "compute_capability", "")).partition(".")[0]
        return int(major) if major.isdigit() else 0
    is_nvidia = backend.version.cuda and backend.cuda.is_available()
    return int(backend.cuda.get_device_capability()[0]) if is_nvidia else 0


def has_cpu_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 in hardware. Only Linux says so."""
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpuinfo("flags").split())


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
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def _cpuinfo(key: str) -> str:
    text = CPUINFO.read_text() if CPUINFO.exists() else ""
    found = re.search(rf"^{key}\s*: (.+)", text, re.MULTILINE)
    return found[1] if found else ""
