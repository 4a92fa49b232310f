"""Accuracy against ε, with the checks that tell whether to believe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.inputs import as_class_ids
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.robustness.attacks import ATTACKS, masking
from keras_mixcal.robustness.attacks.attack import Attack
from keras_mixcal.robustness.attacks.attacker import Attacker, Outcome
from keras_mixcal.robustness.attacks.ball import ValueRange
from keras_mixcal.robustness.attacks.gradient import FGSM, PGD
from keras_mixcal.robustness.attacks.square_search import Square
from keras_mixcal.robustness.attacks.worst_case import Strong
from keras_mixcal.robustness.results import Example, Findings, accuracy_with_interval
from keras_mixcal.robustness.rows import fixed_subset, gather_grouped, take
from keras_mixcal.tensor_types import Nested

_QUERIES_OF_THE_CHECK = 1000  # when Square is not part of the attack itself
_SHOWN_ROWS = 4


@dataclass(frozen=True)
class _Schedule:
    """What is run at one ε. Each attack after the first gets the rows that are left."""

    first: PGD
    further: Sequence[Attack]
    square: Square | None


def evaluate_attacks(
    model: keras.Model,
    x: Nested,
    y: Nested = None,
    *,
    eps: float | Sequence[float],
    value_range: ValueRange | None,
    attack: str = "pgd",
    limit: int | None = None,
    from_logits: bool | None = None,
    batch_size: int = 128,
    groups: ArrayLike | None = None,
    **options: Any,
) -> Findings:
    """Measure accuracy under attack at each ε, and check for masked gradients.

    Each fault that the check finds is a `MaskedGradientWarning`, and is in the result's `warnings`.

    Args:
        model: Any Keras classifier, wrapper or calibrated model.
        x: Test inputs, or batches of (x, y).
        y: Class ids or one-hot rows, when `x` holds arrays.
        eps: One or several, in the units of the model's input.
        value_range: The lowest and highest value of an input; None if it has no bounds.
        attack: `"fgsm"`, `"pgd"`, or `"strong"`, which gives PGD's figure and its own. A row that
            fell to PGD, or at a smaller ε, does not count as robust in the strong figure.
        limit: Attack only a fixed subset of so many rows.
        from_logits: As for `mixcal.calibrate`.
        batch_size: The rows in one pass.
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
    inputs, y, ids = gather_grouped(x, y, groups, limit)
    attacker = Attacker(model, from_logits=from_logits, batch_size=batch_size)
    last = schedules[-1].first
    last.require_eps_in_range(last.attacked_part(inputs).shape[1:])
    correct = attacker.run(replace(last, eps=0.0), inputs, y).correct
    labels = as_class_ids(y, attacker.logits(take(inputs, slice(1))).shape[1], "y")
    rounds = _Rounds(attacker, inputs, labels, ids, correct)

    by_eps = []
    warnings: dict[str, str] = {}  # each check is told once, at the largest ε where it fails
    for schedule in schedules:
        figures, faults = rounds.run(schedule, attack == "strong" or schedule is schedules[-1])
        by_eps.append(figures)
        warnings |= {
            check: f"At ε = {figures['eps']:.4g}, {text[0].lower()}{text[1:]}"
            for check, text in faults.items()
        }
    masking.warn_of(warnings.values(), stacklevel=2)
    square = schedules[0].square
    metrics = {
        "attack": attack,
        "norm": last.norm,
        "value_range": None if last.value_range is None else list(last.value_range),
        "steps": last.moves,
        "restarts": last.restarts,
        "queries": square.queries if square else 0,
        "seed": last.seed,
        "rows": len(labels),
        "clean": accuracy_with_interval(correct, ids),
        "by_eps": by_eps,
        "warnings": [*_tiny_eps(last), *warnings.values()],
    }
    return Findings("attacks", metrics, rounds.examples(last))


def plan_attacks(
    eps: float | Sequence[float],
    value_range: ValueRange | None,
    attack: str,
    queries: int | None = None,
    step_size: float | Callable[[float], float] | None = None,
    **options: Any,
) -> list[_Schedule]:
    """Check the settings of `evaluate_attacks`, and return what to run at each ε, rising."""
    require_among(attack, ATTACKS, "attack")
    if not np.size(eps):
        raise InputError("There is no ε. Give at least one.")
    schedules = []
    for radius in np.unique(eps):
        step = step_size(radius) if callable(step_size) else step_size
        first = (FGSM if attack == "fgsm" else PGD)(radius, value_range, step_size=step, **options)
        shared = {key: getattr(first, key) for key in Attack.__dataclass_fields__}
        if attack == "strong":
            strong = Strong(**shared) if queries is None else Strong(**shared, queries=queries)
            schedules.append(_Schedule(first, *strong.searches()))
        elif queries != 0 and first.norm == "linf":
            square = Square(**shared, queries=queries or _QUERIES_OF_THE_CHECK)
            schedules.append(_Schedule(first, [], square))
        else:
            schedules.append(_Schedule(first, [], None))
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
        self._unbroken = self.correct  # by any attack so far
        self._checked = np.zeros_like(self.correct)  # the rows that Square attacks alone
        self._checked[fixed_subset(self.labels, masking.CHECKED_ROWS)] = True

    def run(self, schedule: _Schedule, with_square: bool) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the figures at one ε, and the sentence of each check that failed."""
        first = schedule.first
        left, outcome = self._attack(first, self.correct)
        figures: dict[str, Any] = {"eps": first.eps, "step_size": float(first.step_at(first.eps))}
        figures[first.title.lower()] = accuracy_with_interval(left, self.groups)
        faults = masking.gradient_faults(outcome, first, len(self.labels)) if outcome else {}
        if schedule.further:
            left = left & self._unbroken
        for attack in schedule.further:
            left, _ = self._attack(attack, left)
        if schedule.square is None or not with_square:
            return figures, faults

        tried = left if schedule.further else left & self._checked
        after_square, _ = self._attack(schedule.square, tried)
        figures["square_check"], verdict = self._square_alone(schedule.square, left, after_square)
        faults |= verdict
        if schedule.further:
            self._unbroken = after_square
            figures["strong"] = accuracy_with_interval(after_square, self.groups)
            faults |= masking.strong_wins(after_square.mean(), figures["pgd"]["accuracy"])
        return figures, faults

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

    def _attack(self, attack: Attack, chosen: np.ndarray) -> tuple[np.ndarray, Outcome | None]:
        """Return which of all rows are among the chosen and survive."""
        survived = np.zeros_like(chosen)
        if not chosen.any():
            return survived, None
        inputs, labels = take((self.inputs, self.labels), chosen)
        outcome = self.attacker.run(attack, inputs, labels, reports_progress=True)
        survived[chosen] = outcome.survived
        return survived, outcome

    def _square_alone(
        self, square: Square, after_gradients: np.ndarray, after_square: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Check whether Square alone beats the gradients. No row is attacked twice."""
        checked = self._checked
        rows = int(checked.sum())
        by_gradient, by_both = (int(a[checked].sum()) for a in (after_gradients, after_square))
        figures = {"rows": rows, "left_by_gradients": by_gradient, "left_by_both": by_both}
        if by_gradient - by_both < masking.lead_that_counts(rows):  # no other row can make it win
            return {**figures, "left_by_square": None}, {}
        others, _ = self._attack(square, checked & self.correct & ~after_gradients)
        by_square = by_both + int(others.sum())
        verdict = masking.square_wins(by_square, by_gradient, rows)
        return {**figures, "left_by_square": by_square}, verdict


def _tiny_eps(attack: Attack) -> list[str]:
    low, high = attack.value_range or (0, 0)
    if not 0 < attack.eps < (high - low) / 2550:
        return []
    return [
        f"ε = {attack.eps:.4g} is under a tenth of one of 255 levels between {low:g} and {high:g}. "
        "It is in the units of the model's input: check that it was not meant for 0 to 1."
    ]
