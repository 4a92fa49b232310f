"""A run's folder as a study reads it, and the figures and notes over several such runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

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
    """A run's folder, with the content of its `config.json` and `metrics.json`."""

    folder: Path
    config: dict[str, Any]
    metrics: dict[str, Any]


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
    by_epoch = zip(*(store.history.read(run.folder).get(key, ()) for run in runs), strict=False)
    return {
        epoch: OverSeeds(values)
        for epoch, values in enumerate(by_epoch, 1)
        if not any(map(math.isnan, values))
    }


def how_to_read(rows: Sequence[Sequence[FinishedRun]], headings: Sequence[str]) -> list[str]:
    """Say what a table's signs and figures mean."""
    notes = []
    if any(len(runs) > 1 for runs in rows):
        notes.append(
            "± is the standard deviation over seeds. A difference is within noise unless it passes "
            "both Welch's test at 95% and one run's 95% margin over the test rows."
        )
    if HEADINGS["optimal_ece"] in headings:
        notes.append("Optimal ECE fits the temperature on the test rows: a bound, never a result.")
    return notes


def doubts(rows: Sequence[Sequence[FinishedRun]]) -> list[str]:
    """Say why a table may mislead."""
    rows = [runs for runs in rows if runs]
    cautions = []
    if rows and all(len(runs) == 1 for runs in rows):
        cautions.append(
            "Every row is one seed, so noise here counts the test rows only, and not the luck of "
            "training. Run three seeds before you choose a method."
        )
    elif any(len(runs) == 1 for runs in rows):
        cautions.append("A row of one seed has no spread of its own, and is judged by the others'.")
    machines = {
        tuple(run.config[key] for key in ("backend", "device", "processor", "cores"))
        for runs in rows
        for run in runs
    }
    if len(machines) > 1:
        cautions.append("The runs come from several machines or backends, so their times differ.")
    return cautions
