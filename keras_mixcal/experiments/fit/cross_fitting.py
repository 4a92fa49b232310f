"""Chooses a head and a calibrator from out-of-fold logits, and scores that choice honestly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keras_mixcal.calibration import Calibrator
from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.errors import no_calibration_warnings


@dataclass(frozen=True)
class OutOfFold:
    """Each candidate's logits for each row, from a network that was trained on the other folds.

    Attributes:
        logits: By the candidate's name.
        folds: A mask of each fold's rows.
        calibrator: A `method` of `fit_calibrator`.
        weights: How many rows each row counts as, for the choice and the calibrator.
        groups: A number for each row, which the rows of a group share, if there are any.
    """

    labels: np.ndarray
    logits: Mapping[str, np.ndarray]
    folds: Sequence[np.ndarray]
    calibrator: str
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def losses(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Return each candidate's NLL under its own temperature, since it will be calibrated."""
        labels, weights, losses = self.labels[rows], self._weights(rows), {}
        with no_calibration_warnings():
            for name, logits in self.logits.items():
                probs = CalibratorFitter()(labels, logits[rows], weights)(logits[rows])
                losses[name] = float(np.average(nll_by_row(labels, probs), weights=weights))
        return losses

    def accuracy(self, name: str) -> float:
        """Return that of one candidate, before calibration."""
        return float(np.mean(self.logits[name].argmax(axis=1) == self.labels))

    def best(self, rows: np.ndarray | slice = slice(None)) -> str:
        """Return the candidate with the lowest of the `losses` on some rows."""
        losses = self.losses(rows)
        return min(losses, key=losses.__getitem__)

    def choice(self, rows: np.ndarray | slice = slice(None)) -> tuple[str, Calibrator]:
        """Return the best candidate on some rows, and its calibrator."""
        name = self.best(rows)
        fitting, groups = CalibratorFitter(self._method), groups_among(self.groups, rows)
        return name, fitting(
            self.labels[rows], self.logits[name][rows], self._weights(rows), groups
        )

    @property
    def unlearned(self) -> np.ndarray:
        """A mask of the rows whose class lies in one fold, so that their head never saw it."""
        classes = np.concatenate([np.unique(self.labels[fold]) for fold in self.folds])
        return np.bincount(classes)[self.labels] == 1

    @property
    def _method(self) -> str:
        """A bias would make up for an `unlearned` class, which the shipped head has learned."""
        if self.calibrator == "auto" and self.unlearned.any():
            return "temperature"
        return self.calibrator

    def _weights(self, rows: np.ndarray | slice) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows].astype(float)

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's logits and probabilities, by the `choice` of the other folds."""
        logits, probs = np.empty((2, *next(iter(self.logits.values())).shape))
        with no_calibration_warnings():
            for fold in self.folds:
                name, calibrator = self.choice(~fold)
                logits[fold] = self.logits[name][fold]
                probs[fold] = calibrator(logits[fold])
        return logits, probs
