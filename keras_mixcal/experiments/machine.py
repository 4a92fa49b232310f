"""Describes the hardware and software that a run used."""

import importlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import keras

from keras_mixcal.experiments.provenance import versions

CPUINFO = Path("/proc/cpuinfo")
_CUDA_BUILDS = {
    "tensorflow": 'Install the extra `gpu`, or run `pip install "tensorflow[and-cuda]"`.',
    "jax": 'Run `pip install "jax[cuda12]"`.',
    "torch": "Install a CUDA build of torch that suits the driver.",
}


def has_gpu() -> bool:
    """Whether the Keras backend can train on a GPU."""
    return bool(_gpus())


def compute_capability() -> int:
    """Return the major version of the first NVIDIA GPU, or 0 for another maker's."""
    return _gpus()[0][1]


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


def device_in_words() -> str:
    """Say what does the work."""
    if not (names := [name for name, _ in _gpus()]):
        return f"CPU ({_processor()}, {os.cpu_count()} cores), on {keras.backend.backend()}"
    count = f"{len(names)} GPUs" if names[1:] else "GPU"
    return f"{count} ({', '.join(dict.fromkeys(names))}), on {keras.backend.backend()}"


def unused_gpu() -> str | None:
    """Say how to use an NVIDIA GPU that the driver lists, if the backend cannot."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or has_gpu() or not (program := shutil.which("nvidia-smi")):
        return None
    try:
        listed = subprocess.run([program, "-L"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not (gpu := re.search(r"(?m)^GPU \d+: ([^(\n]+)", listed.decode(errors="replace"))):
        return None
    backend = keras.backend.backend()
    way_out = _CUDA_BUILDS[backend]
    if platform.system() == "Windows" and backend != "torch":
        way_out = "On Windows that takes WSL2, or the backend torch with a CUDA build of torch."
    return f"{backend} cannot use this machine's {gpu[1].strip()}, so the CPU works. {way_out}"


def _gpus() -> list[tuple[str, int]]:
    """The name and the `compute_capability` of each that the backend trains on."""
    backend = importlib.import_module(keras.backend.backend())
    if backend.__name__ == "tensorflow":
        devices = backend.config.list_physical_devices("GPU")
        details = map(backend.config.experimental.get_device_details, devices)
        return [(d.get("device_name", ""), d.get("compute_capability", (0,))[0]) for d in details]
    if backend.__name__ == "jax":
        devices = backend.local_devices() if backend.default_backend() == "gpu" else []
        gpus = []
        for device in devices:
            version = str(getattr(device, "compute_capability", "")).partition(".")[0]
            gpus.append((device.device_kind, int(version) if version.isdigit() else 0))
        return gpus
    if (cuda := backend.cuda).is_available():
        major = cuda.get_device_capability()[0] if backend.version.cuda else 0
        return [(cuda.get_device_name(), major)]
    return [("Apple", 0)] if backend.backends.mps.is_available() else []


def _processor() -> str:
    # On Linux, `platform.processor` gives the architecture at best.
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def _cpuinfo(key: str) -> str:
    text = CPUINFO.read_text() if CPUINFO.exists() else ""
    line = re.search(rf"^{key}\s*: (.+)", text, re.MULTILINE)
    return line[1] if line else ""
