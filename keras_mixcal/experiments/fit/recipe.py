"""What both kinds of recipe have: a schedule, a calibrator, and a way to learn."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.errors import advice


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. A subclass gives `learn`, `holds_out`, `check` and `adapted`.

    Attributes:
        model: The name of the `Backbone`.
        learning_rate: The highest rate of the schedule.
        warmup: The share of the run over which the rate rises, before it falls to 0.
        calibrator: The `method` of `calibration.fit_calibrator`. None is its default.
        objective: What a plain temperature minimises.
        precision: The dtype policy of the network, or `"auto"` to let the device decide.
        class_weight: `"balanced"`, or None for equal rows.
        method_options: Overrides the defaults of the methods that have these options.
        learn: Takes a `RunPlan`, its folder and Keras callbacks, and returns what was `Learned`.
        holds_out: Whether rows are held out to calibrate on. Otherwise all are cross-fitted.
    """

    model: str
    epochs: int
    learning_rate: float
    batch_size: int = 128
    warmup: float = 0.0
    calibrator: str | None = None
    objective: str = "nll"
    precision: str = "float32"
    class_weight: str | None = None
    method_options: Mapping[str, Any] = field(default_factory=dict)

    learn: ClassVar[Callable[..., Any]]
    holds_out: ClassVar[bool]

    def check(self, asked: Mapping[str, Any]) -> None:
        """Raise if one of the user's settings, by name, does not go with this kind of recipe."""
        raise NotImplementedError

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        """Return the recipe with the `asked` fields, and with the others fitted to the data."""
        raise NotImplementedError

    def cautions(self, dataset: Dataset) -> list[str]:
        """Say what makes this recipe's result on the data less trustworthy."""
        if self.class_weight and self.calibrator == "temperature":
            harm = "A temperature cannot undo class weights, so rare classes will look too likely."
            return [advice(f"{harm} Leave out `calibrator`.")]
        return []

    def in_words(self) -> str:
        """Return the main settings, for a line of the terminal."""
        return f"model {self.model}, epochs {self.epochs}"

    def steps_per_epoch(self, rows: int) -> int:
        """Return the batches in one pass over so many rows."""
        return math.ceil(rows / self.batch_size)

    def class_weights(self, dataset: Dataset) -> np.ndarray | None:
        """Return the weights with which all classes count alike, and a row 1 on average."""
        if self.class_weight is None:
            return None
        counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
