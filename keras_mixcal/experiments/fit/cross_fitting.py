"""Chooses a head and a calibrator from out-of-fold logits, and scores that choice honestly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_mixcal.calibration import Calibrator, fit_calibrator, nll
from keras_mixcal.errors import no_calibration_warnings

_FINER = 8


@dataclass(frozen=True)
class OutOfFold:
    """Each candidate's logits for each row, from a network that was trained on the other folds.

    Attributes:
        logits: By the candidate's name.
        folds: A mask of each fold's rows.
        calibrator: A `method` of `fit_calibrator`.
    """

    labels: np.ndarray
    logits: Mapping[str, np.ndarray]
    folds: Sequence[np.ndarray]
    calibrator: str

    def losses(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Return each candidate's NLL under its own temperature, since it will be calibrated."""
        labels, losses = self.labels[rows], {}
        with no_calibration_warnings():
            for name, logits in self.logits.items():
                losses[name] = nll(labels, fit_calibrator(labels, logits[rows])(logits[rows]))
        return losses

    def best(self, rows: np.ndarray | slice = slice(None)) -> str:
        """Return the candidate with the lowest of the `losses` on some rows."""
        losses = self.losses(rows)
        return min(losses, key=losses.__getitem__)

    def choice(self, rows: np.ndarray | slice = slice(None)) -> tuple[str, Calibrator]:
        """Return the best candidate on some rows, and its calibrator."""
        name = self.best(rows)
        return name, fit_calibrator(self.labels[rows], self.logits[name][rows], self.calibrator)

    def weighted_choice(self, weights: np.ndarray) -> tuple[str, Calibrator]:
        """The `choice` on rows drawn by their weights. A finer draw then fits its calibrator."""
        if np.ptp(weights) == 0:
            return self.choice()
        shares = np.cumsum(weights, dtype=float) / weights.sum(dtype=float)
        coarse, rows = (
            np.searchsorted(shares, (np.arange(n) + 0.5) / n)
            for n in (len(shares), _FINER * len(shares))
        )
        name, calibrator = self.choice(coarse)
        again = fit_calibrator(
            self.labels[rows], self.logits[name][rows], calibrator.method, penalty=_FINER
        )
        return name, replace(again, cross_validated_nll=calibrator.cross_validated_nll)

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's logits and probabilities, by the `choice` of the other folds."""
        logits, probs = np.empty((2, *next(iter(self.logits.values())).shape))
        with no_calibration_warnings():
            for fold in self.folds:
                name, calibrator = self.choice(~fold)
                logits[fold] = self.logits[name][fold]
                probs[fold] = calibrator(logits[fold])
        return logits, probs
