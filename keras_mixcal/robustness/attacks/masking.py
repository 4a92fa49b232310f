"""Says in plain words when an attack failed for another reason than robustness.

Each check returns its name with a sentence if it finds a fault, and otherwise nothing.
"""

import math
import warnings
from collections.abc import Iterable

from keras_mixcal.errors import MaskedGradientWarning
from keras_mixcal.robustness.attacks.attack import Attack
from keras_mixcal.robustness.attacks.attacker import Outcome

CHECKED_ROWS = 100  # that Square attacks alone


def gradient_faults(outcome: Outcome, attack: Attack, total: int | None = None) -> dict[str, str]:
    """Name gradients that were zero or not finite, on at least 1% of `total` rows."""
    if not all(search.uses_gradient for search, _ in attack.passes()):
        return {}  # the survivors have also withstood an attack that needs none
    total = total or len(outcome.survived)
    faults = {
        "zero, as when a model is saturated or rounds its input": outcome.flat_gradient,
        "NaN or infinite": outcome.non_finite_gradient,
    }
    return {
        fault: f"On {rows.sum():,} of {total:,} rows the gradient was {fault}, so the attack "
        "could not follow it. They count as robust, and may not be: go by the strong attack."
        for fault, rows in faults.items()
        if rows.sum() >= total / 100
    }


def lead_that_counts(rows: int) -> int:
    """By how many of `rows` Square must win. Luck alone may give it one in a hundred."""
    return math.ceil(rows / 50)


def square_wins(by_square: int, by_gradient: int, rows: int) -> dict[str, str]:
    """Compare how many of `rows` survive Square alone, and how many the gradient attacks."""
    if by_gradient - by_square < lead_that_counts(rows):
        return {}
    return {
        "square": f"The gradient attacks leave {by_gradient} of {rows} rows right, and Square, "
        f"which uses no gradient, leaves {by_square}. The model's gradients mislead: it is less "
        "robust than any gradient attack shows."
    }


def strong_wins(strong: float, pgd: float) -> dict[str, str]:
    """Name a strong figure that is 5 points below PGD's, or 2 points if that is half of PGD's."""
    gap = round(pgd - strong, 9)
    if gap < 0.05 and not (gap >= 0.02 and gap >= pgd / 2):
        return {}
    return {
        "strong": f"The strong attack leaves {strong:.1%} right, where PGD leaves {pgd:.1%}. PGD "
        "overstates this model's robustness: go by the strong figure."
    }


def warn_of(sentences: Iterable[str], stacklevel: int) -> None:
    """Give a `MaskedGradientWarning` for each. `stacklevel` counts from the caller."""
    for sentence in sentences:
        warnings.warn(sentence, MaskedGradientWarning, stacklevel=stacklevel + 1)
