"""A run's folder as a study reads it, and figures over several such runs."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.experiments import store
from keras_mixcal.reporting.samples import Sample

# What a table calls each figure of `metrics.json`.
HEADINGS = {
    "accuracy": "accuracy",
    "ece": "raw ECE",
    "ece_mass": "raw ECE, equal-mass",
    "calibrated_ece": "calibrated ECE",
    "optimal_ece": "optimal ECE",
    "calibrated_nll": "calibrated NLL",
}


@dataclass(frozen=True)
class FinishedRun:
    """Reads each file once, when it is needed."""

    folder: Path

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return store.config.read(self.folder)

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        return store.evidence.read_metrics(self.folder)

    @functools.cached_property
    def history(self) -> Mapping[str, list[float]]:
        return store.history.read(self.folder)

    def predictions(self) -> PredictionFile:
        """Return its raw logits on the validation and test rows."""
        return store.predictions.read(self.folder)

    def model(self) -> keras.Model:
        """Return its calibrated model."""
        return store.model.read(self.folder)


def sample_of(scores: Sequence[Mapping[str, Any]], key: str) -> Sample | None:
    """Return one figure of results in the form of `metrics.json`, or None if there are none."""
    if not scores:
        return None
    ends = [each["intervals"].get(key.replace("optimal", "calibrated")) for each in scores]
    noise = float(np.mean([high - low for low, high in ends])) / 2
    style = ".3f" if key.endswith("nll") else ".2%"
    return Sample([each["test"][key] for each in scores], style, noise)


def curve_of(runs: Sequence[FinishedRun], key: str) -> dict[float, Sample | None]:
    """Return a column of the histories, at the epochs where every run measured it."""
    by_epoch = zip(*(run.history.get(key, ()) for run in runs), strict=False)
    return {
        epoch: Sample(values)
        for epoch, values in enumerate(by_epoch, 1)
        if not any(map(math.isnan, values))
    }
