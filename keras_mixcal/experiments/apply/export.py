"""Exports a run's model, or any saved one."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.experiments import store
from keras_mixcal.serving import export
from keras_mixcal.serving.export_check import CHECKED_ROWS
from keras_mixcal.serving.exporting import description_path


def export_saved(
    target: Path, out: Path, format: str | None = None, lam: float | None = None
) -> dict[str, Any]:
    """Export a run's model or a `.keras` file, and return the content of its description.

    A run's export is checked on the test images that it keeps, filled up with random ones.
    """
    images, sample = store.predictions.read_mistake_images(target), None
    model = store.model.read(target)
    if images is not None and len(images) and images.shape[1:] == model.input_shape[1:]:
        noise = np.random.default_rng(0).random((CHECKED_ROWS, *images.shape[1:]))
        low, high = float(images.min()), float(images.max())
        sample = np.concatenate([images, low + (high - low) * noise])
    export(model, out, format=format, lam=lam, sample=sample)
    return dict(json.loads(description_path(out).read_bytes()))
