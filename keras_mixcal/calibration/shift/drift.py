"""Compares a stream of unlabelled rows with the known data."""

from typing import Any

import numpy as np
import scipy

from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.shift.class_shares import adapted, estimated_shares, held_to_shares
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.calibration.shift.scored import Scored
from keras_mixcal.errors import InputError

# All batches meet the same held-out rows, whose own luck must not carry false alarms past 5%.
LEVEL = 0.01
FEWEST_ROWS = 20
_TAIL = 0.05
_KEPT_VALUES = 5_000_000
_LOOKS_DIFFERENT = 0.1  # in standard deviations of the strangeness within a class


class Watch:
    """Sums up batches in fixed memory."""

    def __init__(self, known: KnownData, unknown_rate: float) -> None:
        self._known, self._rate, classes = known, unknown_rate, len(known.class_shares)
        self._sample = Sample(_KEPT_VALUES // classes)
        self._sums: dict[str, Any] = {}

    def add(self, rows: Scored) -> None:
        """Count some more rows."""
        known, classes = self._known, len(self._known.class_shares)
        assert rows.strangeness is not None
        familiarity, predicted = known.familiarity(rows.strangeness), rows.calibrated.argmax(axis=1)
        sums = {
            "familiarity": familiarity.sum(),
            "in_tail": np.sum(familiarity <= _TAIL),
            "unknown": np.sum(familiarity <= self._rate + 1e-12),
            "strangeness": np.minimum(rows.strangeness, known.strangeness.max()).sum(dtype=float),
            "confidence": rows.calibrated.max(axis=1).sum(),
            "predicted": np.bincount(predicted, minlength=classes),
        }
        if known.distance is not None:
            sums["features"] = known.distance.prepared(rows.features).sum(axis=0, dtype=float)
        self._sums = {key: self._sums.get(key, 0) + value for key, value in sums.items()}
        self._sample.add(rows.calibrated)

    def result(self) -> dict[str, Any]:
        """Return the figures. `p_value` allows for the number of tests."""
        known, sums, rows = self._known, self._sums, self._sample.seen
        if rows < FEWEST_ROWS:
            raise InputError(
                f"Only {rows} rows can be read, and it takes {FEWEST_ROWS} to compare a batch with "
                "the known data. Collect more. For single inputs, `predict` gives the familiarity."
            )
        tests = self._tests(rows)
        p_value = min(len(tests) * min(tests.values()), 1.0)
        probs = self._sample.taken()[1]
        shares = estimated_shares(probs, known.mean_probabilities, known.class_shares)
        return {
            "rows": rows,
            "drift": bool(p_value < LEVEL),
            "p_value": p_value,
            "tests": tests,
            "unknown_share": float(sums["unknown"] / rows),
            "unknown_rate": self._rate,
            "estimated_accuracy": self._accuracy(probs, shares),
            "mean_confidence": float(sums["confidence"] / rows),
            "class_shares": shares.tolist(),
        }

    def _tests(self, rows: int) -> dict[str, float]:
        """Each allows for the luck of the held-out rows too."""
        known, sums, held = self._known, self._sums, len(self._known.strangeness)
        luck, ranks = 1 / rows + 1 / held, int(_TAIL * (held + 1))
        tests = {
            "familiarity": scipy.special.ndtr(
                (sums["familiarity"] / rows - 0.5) / np.sqrt(luck / 12)
            ),
            "predicted_classes": _same_shares(
                sums["predicted"], np.bincount(known.predicted, minlength=len(known.class_shares))
            ),
        }
        if ranks:
            tests["least_familiar"] = scipy.stats.betabinom.sf(
                sums["in_tail"] - 1, rows, ranks, held + 1 - ranks
            )
        if known.variances is not None and known.variances.any():
            # A sum of weighted chi-squares, as one chi-square with its first three moments.
            first, second, third = (np.sum(known.variances**power) for power in (1, 2, 3))
            excess, freedom = (
                np.sum((sums["features"] / rows) ** 2) / luck - first,
                second**3 / third**2,
            )
            tests["features"] = scipy.special.chdtrc(
                freedom, max(freedom + excess * second / third, 0)
            )
        return {name: float(p) for name, p in tests.items()}

    def _accuracy(self, probs: np.ndarray, shares: np.ndarray) -> float:
        """The mean probability of the model's answers, once it allows for the class shares.

        Damaged inputs often pour into a few classes, with confidence. So where inputs look
        different, the shares are taken to be the known ones, and not the estimated ones.
        """
        known = self._known
        if self._looks_different():
            allowed = held_to_shares(probs, known.mean_probabilities)
        else:
            allowed = adapted(probs, shares / np.maximum(known.class_shares, 1e-12))
        expected = of_label(probs.argmax(axis=1), allowed).mean() - known.overconfidence
        return float(np.clip(expected, 0, 1))

    def _looks_different(self) -> bool:
        """Whether the rows are stranger than is usual for the class that they are given."""
        known, sums, rows = self._known, self._sums, self._sample.seen
        classes, held = len(known.class_shares), len(known.predicted)
        totals = np.bincount(known.predicted, known.strangeness, classes)
        sizes = np.bincount(known.predicted, minlength=classes)
        usual = (totals + known.strangeness.mean()) / (sizes + 1)
        spread = np.std(known.strangeness - usual[known.predicted])
        rise = (sums["strangeness"] - sums["predicted"] @ usual) / rows
        return bool(rise > spread * (_LOOKS_DIFFERENT + np.sqrt(1 / rows + 1 / held)))


def _same_shares(new: np.ndarray, old: np.ndarray) -> float:
    """Pearson's test, in which the classes that are too small for it count as one."""
    table = np.array([new, old])
    is_small = table.sum(axis=0) * table.sum(axis=1).min() / table.sum() < 5
    table = np.column_stack([table[:, ~is_small], table[:, is_small].sum(axis=1)])
    return float(scipy.stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue)
