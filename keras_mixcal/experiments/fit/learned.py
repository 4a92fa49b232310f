"""What either kind of recipe hands over for a run to be finished."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Dataset, Split
from keras_mixcal.serving.finishing import HeldOut


@dataclass(frozen=True)
class Learned:
    """A network that gives logits, with its logits on rows that it has not learned from.

    Attributes:
        dataset: The plan's data, with any groups that were found on the way.
        calibrator: The `method` of the calibrator to fit on the `held_out` rows.
        logits_of: Returns the network's logits for more rows, such as the test part.
        seconds: How long the learning took.
        cross_fitted: If the training rows are the held-out ones, returns their logits and
            probabilities, with every choice made without the row.
        history: What was logged in each epoch.
        group_figures: More entries for the `groups` of `metrics.json`.
        metrics: More entries for `metrics.json`.
        facts: More lines for the report.
    """

    dataset: Dataset
    logits_model: keras.Model
    held_out: HeldOut
    calibrator: str | None
    logits_of: Callable[[Split], np.ndarray]
    seconds: float
    cross_fitted: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    history: dict[str, list[float]] = field(default_factory=dict)
    group_figures: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)


def predictions_for(rows: Split, logits: np.ndarray) -> Predictions:
    """Return the logits together with the rows' labels, groups and names."""
    predictions = Predictions.of(rows.labels, logits, groups=rows.units())
    return replace(predictions, row_names=None if rows.names is None else rows.names.tolist())
