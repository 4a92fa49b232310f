"""The candidates' out-of-fold logits, and the choice among them that scores no row it has seen."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.progress import report_progress

Rows = np.ndarray | slice
ALL_ROWS = slice(None)
Shares = Mapping[str, float]  # by the names of the heads in a mean; they add up to 1
_LEAST_SHARE = 0.05  # a head with less is not worth its layers
_LEAST_GAIN = 0.005  # of the NLL, for which further heads are worth their time
_EVEN_PRIOR = 10.0  # spreads the shares over heads that few rows cannot tell apart
_SLIGHT_PRIOR = 0.1  # keeps a temperature finite where every row is right
# A few numbers are fitted well on a sample of this many logits, or of this many rows.
_SAMPLED_LOGITS, _SAMPLED_ROWS = 250_000, 1000


@dataclass(frozen=True)
class OutOfFold:
    """Each candidate's logits for each row, from a fit on the other folds.

    Attributes:
        logits: By the candidate's name.
        folds: A mask of each fold's rows.
        asked_calibrator: A `method` of `fit_calibrator`.
        weights: How many rows each row counts as, for the choice and the calibrator.
        groups: A number for each row, which the rows of a group share, if there are any.
        takes_mean: Whether several candidates may be chosen together.
        counted: The rows that calibration and claims rest on. All rows have a say in the choice.
    """

    labels: np.ndarray
    logits: Mapping[str, np.ndarray]
    folds: Sequence[np.ndarray]
    asked_calibrator: str | None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    takes_mean: bool = True
    counted: Rows = field(default_factory=lambda: ALL_ROWS)

    def shares(self, rows: Rows = ALL_ROWS) -> dict[str, float]:
        """Return the weighted mean of logits that, after a temperature, fits some rows best."""
        names = list(self.logits)
        if len(names) > 1 and self.takes_mean:
            factors = self._best_factors(names, rows)
            if factors.any():
                factors[factors < min(_LEAST_SHARE * factors.sum(), factors.max())] = 0
                shares = (factors / factors.sum()).tolist()
                return {name: share for name, share in zip(names, shares, strict=True) if share}
        elif len(names) > 1:
            names.sort(key=lambda name: self.loss({name: 1.0}, rows))
        return {names[0]: 1.0}

    @functools.cached_property
    def chosen(self) -> dict[str, float]:
        """The `shares` by all the rows, which are those of the shipped model."""
        return self.shares()

    @functools.cached_property
    def chosen_without_each_fold(self) -> list[dict[str, float]]:
        """The `shares` by which each fold is scored."""
        return [self.shares(~fold) for fold in self.folds]

    def needed(self) -> set[str]:
        """Name the best candidate and any that add to it, by all rows or without any one fold."""
        names = set[str]()
        parts: list[Rows] = [ALL_ROWS, *(~fold for fold in self.folds)]
        for rows in parts:
            best, mean = replace(self, takes_mean=False).shares(rows), self.shares(rows)
            gains = self.loss(mean, rows) < (1 - _LEAST_GAIN) * self.loss(best, rows)
            names.update(mean if gains else best)
        return names

    def mean(self, shares: Shares) -> np.ndarray:
        """Return the logits of a mean of candidates."""
        return np.asarray(sum(share * self.logits[name] for name, share in shares.items()))

    def loss(self, shares: Shares, rows: Rows = ALL_ROWS) -> float:
        """Return a mean's NLL under its own temperature, since it will be calibrated."""
        logits = self.mean(shares)
        sample = self._sample(rows)
        labels, weights = self.labels[sample], self._weights[sample]
        (factor,) = _best_factors(logits[None, sample], labels, weights, _SLIGHT_PRIOR)
        losses, _ = _losses_and_probabilities(float(factor) * logits[rows], self.labels[rows])
        return float(np.average(losses, weights=self._weights[rows]))

    def accuracy(self, shares: Shares) -> float:
        """Return a mean's accuracy, before calibration."""
        return float(np.mean((self.mean(shares).argmax(axis=1) == self.labels)[self.counted]))

    @property
    def unlearned(self) -> np.ndarray:
        """A mask of the rows whose class lies in one fold, so that their head never saw it."""
        classes = np.concatenate([np.unique(self.labels[fold]) for fold in self.folds])
        return np.bincount(classes)[self.labels] == 1

    @property
    def calibrator(self) -> str | None:
        """The `method` of the calibrator to fit on these logits."""
        # A bias would make up for an unlearned class, which the shipped head has learned.
        # It would also silence a class that no counted row has.
        lacks_class = not np.isin(self.labels, self.labels[self.counted]).all()
        if self.asked_calibrator in (None, "auto") and (self.unlearned.any() or lacks_class):
            return "temperature"
        return self.asked_calibrator

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the counted rows' logits and probabilities, by the other folds' choices."""
        logits, probs = np.empty((2, *next(iter(self.logits.values())).shape))
        fitter = CalibratorFitter(self.calibrator)
        with no_calibration_warnings():
            for turn, fold in enumerate(self.folds):
                mean = self.mean(self.chosen_without_each_fold[turn])
                rows = WeightedRows(self.labels, mean, self._weights, self.groups)[self.counted]
                others = rows[~fold[self.counted]]
                logits[fold] = mean[fold]
                probs[fold] = fitter(others)(logits[fold])
                report_progress("Calibrating", turn + 1, len(self.folds))
        return logits[self.counted], probs[self.counted]

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def _sample(self, rows: Rows) -> np.ndarray:
        classes = next(iter(self.logits.values())).shape[1]
        shuffled = np.random.default_rng(0).permutation(np.arange(len(self.labels))[rows])
        return shuffled[: max(_SAMPLED_LOGITS // classes, _SAMPLED_ROWS)]

    def _best_factors(self, names: list[str], rows: Rows) -> np.ndarray:
        sample = self._sample(rows)
        stacked = np.stack([self.logits[name][sample] for name in names])
        return _best_factors(stacked, self.labels[sample], self._weights[sample], _EVEN_PRIOR)


def _best_factors(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, prior: float
) -> np.ndarray:
    """Return factors of 0 or more for `(candidates, rows, classes)`, whose sum has the least NLL.

    That NLL is convex. `prior` is the precision of a Gaussian prior on each factor.
    """
    by_candidate = logits.reshape(len(logits), -1)
    shares = (weights / weights.sum()).astype(logits.dtype)
    penalty = prior / len(labels)

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        summed = (factors.astype(logits.dtype) @ by_candidate).reshape(logits.shape[1:])
        losses, slopes = _losses_and_probabilities(summed, labels)
        slopes[np.arange(len(labels)), labels] -= 1
        slopes *= shares[:, None]
        loss = losses.astype(float) @ shares + penalty / 2 * factors @ factors
        return loss, by_candidate @ slopes.ravel() + penalty * factors

    return scipy.optimize.minimize(
        loss_and_gradient,
        np.full(len(logits), 1 / len(logits)),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0, np.inf),
        options={"ftol": 1e-6, "gtol": 1e-4, "maxiter": 50},
    ).x


def _losses_and_probabilities(
    logits: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities overwrite the logits, and keep their dtype."""
    logits -= logits.max(axis=1, keepdims=True)
    of_labels = of_label(labels, logits)
    totals = np.exp(np.maximum(logits, -50, out=logits), out=logits).sum(axis=1)
    logits /= totals[:, None]
    return np.log(totals) - of_labels, logits
