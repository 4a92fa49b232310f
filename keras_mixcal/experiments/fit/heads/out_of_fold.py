"""Chooses a head and a calibrator from out-of-fold logits, and scores that choice honestly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.errors import no_calibration_warnings

Rows = np.ndarray | slice
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class OutOfFold:
    """Each head's logits for each row, from a fit on the other folds.

    Attributes:
        logits: By the head's name.
        folds: A mask of each fold's rows.
        asked_calibrator: A `method` of `fit_calibrator`.
        weights: How many rows each row counts as, for the choice and the calibrator.
        groups: A number for each row, which the rows of a group share, if there are any.
    """

    labels: np.ndarray
    logits: Mapping[str, np.ndarray]
    folds: Sequence[np.ndarray]
    asked_calibrator: str | None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def losses(self, rows: Rows = ALL_ROWS) -> dict[str, float]:
        """Return each head's NLL under its own temperature, since it will be calibrated."""
        losses = {}
        with no_calibration_warnings():
            for name in self.logits:
                fitted_on = self._rows_of(name)[rows]
                temperature = CalibratorFitter("temperature")(fitted_on)
                by_row = nll_by_row(fitted_on.labels, temperature(fitted_on.logits))
                losses[name] = float(np.average(by_row, weights=fitted_on.weights))
        return losses

    def accuracy(self, name: str) -> float:
        """Return the accuracy of one head, before calibration."""
        return float(np.mean(self.logits[name].argmax(axis=1) == self.labels))

    def best(self, rows: Rows = ALL_ROWS) -> str:
        """Name the head with the lowest of the `losses` on some rows."""
        losses = self.losses(rows)
        return min(losses, key=losses.__getitem__)

    @property
    def unlearned(self) -> np.ndarray:
        """A mask of the rows whose class lies in one fold, so that their head never saw it."""
        classes = np.concatenate([np.unique(self.labels[fold]) for fold in self.folds])
        return np.bincount(classes)[self.labels] == 1

    @property
    def calibrator(self) -> str | None:
        """The `method` of the calibrator to fit on these logits."""
        # A bias would make up for an unlearned class, which the shipped head has learned.
        if self.asked_calibrator in (None, "auto") and self.unlearned.any():
            return "temperature"
        return self.asked_calibrator

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's logits and probabilities, by the other folds' head and calibrator."""
        logits, probs = np.empty((2, *next(iter(self.logits.values())).shape))
        fitter = CalibratorFitter(self.calibrator)
        with no_calibration_warnings():
            for fold in self.folds:
                of_best = self._rows_of(self.best(~fold))
                logits[fold] = of_best.logits[fold]
                probs[fold] = fitter(of_best[~fold])(logits[fold])
        return logits, probs

    def _rows_of(self, name: str) -> WeightedRows:
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        return WeightedRows(self.labels, self.logits[name], weights, self.groups)
