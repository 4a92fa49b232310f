"""Chooses the settings that decide how fast a run trains on this device."""

import os
from typing import Any

import keras

from keras_mixcal import devices
from keras_mixcal.experiments import machine

# Under this many images in all, compiling takes longer than half precision could save.
SHORT_RUN = 100_000
# On a GPU one step can take less time than Python needs to start it.
GPU_STEPS_PER_EXECUTION = 16


def choose_precision(images_trained_on: int) -> str:
    """Return the fastest dtype policy. Emulated bfloat16 is ten times slower than float32."""
    if images_trained_on < SHORT_RUN:
        return "float32"
    if machine.has_gpu():
        if (generation := machine.compute_capability()) >= 8:
            return "mixed_bfloat16"
        return "mixed_float16" if generation == 7 else "float32"
    has_kernels = keras.backend.backend() == "torch" or uses_onednn()
    return "mixed_bfloat16" if has_kernels and machine.has_cpu_bfloat16() else "float32"


def compile_options(
    xla: bool | None, steps_per_execution: int | None, steps: int = GPU_STEPS_PER_EXECUTION
) -> dict[str, Any]:
    """Return the arguments of `compile` for epochs of so many steps, with each None chosen."""
    # JAX would compile once more for the steps that are left over.
    divisors = [size for size in range(8, 33) if steps % size == 0] or [GPU_STEPS_PER_EXECUTION]
    bundle = min(divisors, key=lambda size: abs(size - GPU_STEPS_PER_EXECUTION))
    in_bundles = (
        machine.has_gpu() and keras.backend.backend() != "torch" and devices.replicas() == 1
    )
    return {
        # Keras takes XLA on JAX, and on TensorFlow with one GPU. On a CPU, oneDNN is faster.
        "jit_compile": "auto" if xla is None else xla,
        "steps_per_execution": steps_per_execution or (bundle if in_bundles else 1),
    }


def uses_onednn() -> bool | None:
    """Whether TensorFlow was told to use oneDNN; None if it was not told, or is not the backend."""
    told = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    if keras.backend.backend() != "tensorflow" or told is None:
        return None
    return told.lower() in ("1", "true")


def speed_settings_of(model: keras.Model) -> dict[str, Any]:
    """Return what `config.json` says of a compiled model's speed settings."""
    return {
        "jit_compile": bool(model.jit_compile),
        "steps_per_execution": model.steps_per_execution,
        "onednn": uses_onednn(),
        "devices": devices.replicas(),
    }
