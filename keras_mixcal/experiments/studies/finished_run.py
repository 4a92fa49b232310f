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
from keras_mixcal.reporting.samples import OverSeeds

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
    """A run's folder, whose files are read when they are needed."""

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
        """Return the raw logits on the validation and test rows."""
        return store.predictions.read(self.folder)

    def model(self) -> keras.Model:
        """Return the calibrated model."""
        return store.model.read(self.folder)


def sample_of(scores: Sequence[Mapping[str, Any]], key: str) -> OverSeeds | None:
    """Return one figure of results in the form of `metrics.json`, or None if there are none."""
    if not scores:
        return None
    ends = [metrics["intervals"][key.replace("optimal", "calibrated")] for metrics in scores]
    noise = float(np.mean([high - low for low, high in ends])) / 2
    style = ".3f" if key.endswith("nll") else ".2%"
    return OverSeeds([metrics["test"][key] for metrics in scores], style, noise)


def curve_of(runs: Sequence[FinishedRun], key: str) -> dict[float, OverSeeds | None]:
    """Return a column of the histories, at the epochs where every run measured it."""
    by_epoch = zip(*(run.history.get(key, ()) for run in runs), strict=False)
    return {
        epoch: OverSeeds(values)
        for epoch, values in enumerate(by_epoch, 1)
        if not any(map(math.isnan, values))
    }
