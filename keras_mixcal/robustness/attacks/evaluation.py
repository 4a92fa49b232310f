"""Accuracy against ε, with the checks that tell whether to believe it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.robustness.attacks import ATTACKS
from keras_mixcal.robustness.attacks.attack import Attack
from keras_mixcal.robustness.attacks.attacker import Attacker, warn_of_masking
from keras_mixcal.robustness.attacks.ball import Bounds
from keras_mixcal.robustness.attacks.gradient import FGSM, PGD
from keras_mixcal.robustness.attacks.square_search import Square
from keras_mixcal.robustness.attacks.worst_case import Strong
from keras_mixcal.robustness.results import Example, Findings
from keras_mixcal.robustness.rows import (
    classes_of,
    fixed_subset,
    gather,
    require_no_written_rows,
    take,
)
from keras_mixcal.tensor_types import Nested

_QUERIES_OF_THE_CHECK = 1000  # when Square is not part of the attack itself
_CHECKED_ROWS = 100  # that Square attacks alone
_SHOWN_ROWS = 4


def evaluate_attacks(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    eps: float | Sequence[float],
    value_range: Bounds,
    attack: str = "pgd",
    limit: int | None = None,
    from_logits: bool | None = None,
    batch_size: int = 128,
    groups: ArrayLike | None = None,
    **options: Any,
) -> Findings:
    """Measure accuracy under attack at each ε, and check for masked gradients.

    Each fault that the check finds is a `MaskedGradientWarning`, and is in the result's `warnings`.
    Other arguments are as for `mixcal.evaluate`.

    Args:
        y: Class ids or one-hot rows, when `x` holds arrays.
        eps: One or several, in the units of the model's input.
        value_range: The lowest and highest value of an input; None if it has no bounds.
        attack: `"fgsm"`, `"pgd"`, or `"strong"`, which gives PGD's figure and its own. A row that
            fell to PGD, or at a smaller ε, does not count as robust in the strong figure.
        limit: Attack only a fixed subset of so many rows.
        groups: A value for each row. Intervals widen as far as rows that share one fare alike.
        options: `PGD`'s, whose `step_size` may be a function of ε; and `queries`, the budget of
            Square. That is 5,000 in the strong attack, and otherwise 1,000, for the check at the
            largest ε. 0 leaves that check out.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> x, y = np.array([[0.9, 0.1], [0.6, 0.4]]), [0, 0]
        >>> found = evaluate_attacks(base, x, y, eps=[0.2, 0.5], value_range=(0, 1))
        >>> [row["pgd"]["accuracy"] for row in found.metrics["by_eps"]]
        [0.5, 0.0]
    """
    schedules = plan_attacks(eps, value_range, attack, **options)
    require_no_written_rows(model)
    inputs, y, ids = gather(x, y, limit, groups)
    attacker = Attacker(model, from_logits=from_logits, batch_size=batch_size)
    last, second = schedules[-1]
    correct = attacker.check(last, inputs, y)
    rounds = _Rounds(attacker, inputs, classes_of(y).astype(int), ids, correct)
    by_eps = [rounds.run(*schedule) for schedule in schedules]
    warnings = list(rounds.faults.values())
    warn_of_masking(warnings, stacklevel=2)
    low, high = last.value_range or (0, 0)
    if 0 < last.eps < (high - low) / 2550:
        tiny_eps = (
            f"ε = {last.eps:.4g} is under a tenth of one of 255 levels between {low:g} and "
            f"{high:g}. It is in the units of the model's input: check that it was not meant for "
            "0 to 1."
        )
        warnings.insert(0, tiny_eps)
    metrics = {
        "attack": attack,
        "norm": last.norm,
        "value_range": None if last.value_range is None else list(last.value_range),
        "steps": last.moves,
        "restarts": last.restarts,
        "queries": second.queries if second else 0,
        "seed": last.seed,
        "rows": len(y),
        "clean": rounds.accuracy(correct),
        "by_eps": by_eps,
        "warnings": warnings,
    }
    return Findings("attacks", metrics, rounds.examples(last))


def plan_attacks(
    eps: float | Sequence[float],
    value_range: Bounds,
    attack: str,
    queries: int | None = None,
    step_size: float | Callable[[float], float] | None = None,
    **options: Any,
) -> list[tuple[PGD, Strong | Square | None]]:
    """Check the settings, and return for each ε, rising, an attack and one for its survivors."""
    require_among(attack, ATTACKS, "attack")
    if not np.size(eps):
        raise InputError("There is no ε. Give at least one.")
    schedules: list[tuple[PGD, Strong | Square | None]] = []
    for radius in np.unique(eps):
        step = step_size(radius) if callable(step_size) else step_size
        first = (FGSM if attack == "fgsm" else PGD)(radius, value_range, step_size=step, **options)
        shared = {key: getattr(first, key) for key in Attack.__dataclass_fields__}
        if attack == "strong":
            strong = Strong(**shared) if queries is None else Strong(**shared, queries=queries)
            schedules.append((first, strong))
        elif radius == np.max(eps) and queries != 0 and first.norm == "linf":
            schedules.append((first, Square(**shared, queries=queries or _QUERIES_OF_THE_CHECK)))
        else:
            schedules.append((first, None))
    return schedules


@dataclass
class _Rounds:
    """Attacks the same rows at one ε after another."""

    attacker: Attacker
    inputs: Nested
    labels: np.ndarray
    groups: np.ndarray | None
    correct: np.ndarray

    def __post_init__(self) -> None:
        self.faults: dict[str, str] = {}  # each check's sentence, at the largest ε where it fails
        self._unbroken = self.correct  # by any attack so far
        self._checked = np.zeros_like(self.correct)  # the rows that Square attacks alone
        self._checked[fixed_subset(self.labels, _CHECKED_ROWS)] = True

    def accuracy(self, right: np.ndarray) -> dict[str, Any]:
        """Return the accuracy and Clopper and Pearson's 95% interval, which has a width at 0%."""
        interval = share_interval(right, self.groups)
        return {"accuracy": float(right.mean()), "interval": list(interval)}

    def run(self, first: PGD, second: Strong | Square | None) -> dict[str, Any]:
        """Return the figures at one ε, and note the checks that fail there."""
        left = self._attack(first, self.correct)
        figures: dict[str, Any] = {"eps": first.eps, "step_size": float(first.step_at(first.eps))}
        figures[first.title.lower()] = self.accuracy(left)
        if isinstance(second, Strong):
            *by_gradient, square = second.searches()
            left = left & self._unbroken
            for attack in by_gradient:
                left = self._attack(attack, left)
            self._unbroken = self._attack(square, left)
            figures["square_check"] = self._square_alone(square, left, self._unbroken)
            figures["strong"] = self.accuracy(self._unbroken)
            self._note(first.eps, strong_wins(self._unbroken.mean(), figures["pgd"]["accuracy"]))
        elif second is not None:
            after_square = self._attack(second, left & self._checked)
            figures["square_check"] = self._square_alone(second, left, after_square)
        return figures

    def examples(self, attack: Attack) -> list[Example]:
        """Return the first few rows that were right, each before and after the attack."""
        rows = np.flatnonzero(self.correct)[:_SHOWN_ROWS]
        if not len(rows):
            return []
        inputs, labels = take((self.inputs, self.labels), rows)
        clean = attack.attacked_part(inputs)
        changed = self.attacker.run(attack, inputs, labels).adversarial
        said = self.attacker.logits(attack.with_attacked_part(inputs, changed)).argmax(axis=1)
        low, high = attack.value_range or (changed.min(), changed.max())
        return [
            Example(np.clip((image - low) / (high - low or 1), 0, 1), caption, label, predicted)
            for row, label in enumerate(labels.tolist())
            for image, caption, predicted in (
                (clean[row], "clean", label),
                (changed[row], f"ε = {attack.eps:.4g}", int(said[row])),
            )
        ]

    def _note(self, eps: float, faults: dict[str, str]) -> None:
        for check, text in faults.items():
            self.faults[check] = f"At ε = {eps:.4g}, {text[0].lower()}{text[1:]}"

    def _attack(self, attack: Attack, chosen: np.ndarray) -> np.ndarray:
        """Return which of all rows are among the chosen and survive."""
        survived = np.zeros_like(chosen)
        if chosen.any():
            inputs, labels = take((self.inputs, self.labels), chosen)
            outcome = self.attacker.run(attack, inputs, labels, reports_progress=True)
            survived[chosen] = outcome.survived
            if isinstance(attack, PGD):
                self._note(attack.eps, outcome.gradient_faults(attack, len(chosen)))
        return survived

    def _square_alone(
        self, square: Attack, after_gradients: np.ndarray, after_both: np.ndarray
    ) -> dict[str, Any]:
        """Check whether Square alone beats the gradients. No row is attacked twice."""
        checked = self._checked
        rows = int(checked.sum())
        by_gradient, by_both = (int(a[checked].sum()) for a in (after_gradients, after_both))
        figures = {"rows": rows, "left_by_gradients": by_gradient, "left_by_both": by_both}
        lead = math.ceil(rows / 50)  # luck alone may give Square one row in a hundred
        if by_gradient - by_both < lead:  # no other row can make it win
            return {**figures, "left_by_square": None}
        others = self._attack(square, checked & self.correct & ~after_gradients)
        by_square = by_both + int(others.sum())
        if by_gradient - by_square >= lead:
            sentence = (
                f"The gradient attacks leave {by_gradient} of {rows} rows right, and Square, which "
                f"uses no gradient, leaves {by_square}. The model's gradients mislead: it is less "
                "robust than any gradient attack shows."
            )
            self._note(square.eps, {"square": sentence})
        return {**figures, "left_by_square": by_square}


def strong_wins(strong: float, pgd: float) -> dict[str, str]:
    """Name a strong figure that is 5 points below PGD's, or 2 points if that is half of PGD's."""
    gap = round(pgd - strong, 9)
    if gap < 0.05 and not (gap >= 0.02 and gap >= pgd / 2):
        return {}
    return {
        "strong": f"The strong attack leaves {strong:.1%} right, where PGD leaves {pgd:.1%}. PGD "
        "overstates this model's robustness: go by the strong figure."
    }
