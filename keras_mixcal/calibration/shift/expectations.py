"""Estimates the accuracy and the class shares of rows that have no labels."""

from typing import Any

import numpy as np

from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.shift.class_shares import adapted, estimated_shares, held_to_shares
from keras_mixcal.calibration.shift.known_data import KnownData

_TAIL = 0.05
_FEW_ROWS = 10
_LOOKS_DIFFERENT = 0.1  # in standard deviations of the strangeness within a class


def estimates(
    known: KnownData, probs: np.ndarray, strangeness: np.ndarray, luck: float
) -> dict[str, Any]:
    """Return the estimates. `luck` is the variance of a gap in means, over that of one row.

    The rows that are taken to be of no known class count as mistakes, and have no part in the rest.
    """
    foreign = _foreign_share(known, strangeness, luck)
    native = np.argsort(strangeness)[: max(round((1 - foreign) * len(probs)), _FEW_ROWS)]
    probs = probs[native]
    predicted = probs.argmax(axis=1)
    shares = estimated_shares(probs, known.mean_probabilities, known.class_shares)
    # Damaged inputs often pour into a few classes, with confidence. So where inputs look
    # different, the shares are taken to be the known ones, and not the estimated ones.
    if _looks_different(known, predicted, strangeness[native], luck):
        allowed = held_to_shares(probs, known.mean_probabilities)
    else:
        allowed = adapted(probs, shares / np.maximum(known.class_shares, 1e-12))
    accuracy = np.clip(of_label(predicted, allowed).mean() - known.overconfidence, 0, 1)
    return {
        "estimated_accuracy": float((1 - foreign) * accuracy),
        "foreign_share": foreign,
        "class_shares": shares.tolist(),
    }


def _foreign_share(known: KnownData, strangeness: np.ndarray, luck: float) -> float:
    """Return the share of the rows that seem to be of no known class.

    Those are the very unfamiliar rows, beyond the usual number. Damage such as blur makes rows
    unfamiliar too, and leaves many right. But it moves all of them, so that the others are no
    longer as familiar as usual. Where hardly any others are left, nothing speaks for damage.
    """
    familiarity = known.familiarity(strangeness)
    tail = max(_TAIL, 1 / (len(known.strangeness) + 1)) + 1e-12
    excess = (np.mean(familiarity <= tail) - tail) / (1 - tail)
    if excess < min(2 * np.sqrt(tail * luck), 0.5):
        return 0.0
    usual = np.mean(known.familiarity(known.strangeness) > 0.5)
    others = (1 - excess) * len(strangeness)
    ordinary = (np.sum(familiarity > 0.5) / usual + _FEW_ROWS) / (others + _FEW_ROWS)
    return float(excess * np.interp(ordinary, [0.5, 0.8], [0, 1]))


def _looks_different(
    known: KnownData, predicted: np.ndarray, strangeness: np.ndarray, luck: float
) -> bool:
    """Say whether rows are stranger than is usual for the class that they are given."""
    classes = len(known.class_shares)
    held = np.minimum(known.strangeness, np.quantile(known.strangeness, 0.99, method="lower"))
    totals = np.bincount(known.predicted, held, classes)
    usual = (totals + held.mean()) / (np.bincount(known.predicted, minlength=classes) + 1)
    spread = np.std(held - usual[known.predicted])
    rise = np.mean(np.minimum(strangeness, held.max()) - usual[predicted])
    return bool(rise > spread * (_LOOKS_DIFFERENT + np.sqrt(luck)))
