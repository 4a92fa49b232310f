"""What every attack is told, and the hooks by which a search steers the one loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.ball import (
    NORMS,
    Ball,
    ValueRange,
    as_value_range,
    draw_offset,
)
from keras_mixcal.robustness.attacks.loop import Plan, Seen, State, survival_function
from keras_mixcal.tensor_types import Tensor


@dataclass(frozen=True)
class Attack:
    """The settings of an attack. `Attacker.run` carries it out.

    Attributes:
        eps: How far an input may move, in the units of the model's input.
        value_range: The lowest and highest value of an input; None if it has no bounds.
        norm: How that distance is measured: `"linf"` or `"l2"`.
        seed: For the random choices. All rows share them, so a row's result does not depend on
            its batch or on the backend's generator.
        attacked_input: For a model with several inputs, the key or position of the one to change.
    """

    eps: float
    value_range: ValueRange | None
    _: KW_ONLY
    norm: str = "linf"
    seed: int = 0
    attacked_input: int | str | None = None

    def __post_init__(self) -> None:
        if self.norm not in NORMS:
            raise InputError(f"`norm` must be 'linf' or 'l2'. Received: norm={self.norm!r}")
        if np.ndim(self.eps) or not (math.isfinite(self.eps) and self.eps >= 0):
            raise InputError(f"ε must be a number, and not negative. Received: eps={self.eps}")
        require_count(self.seed, "seed", lowest=0)
        object.__setattr__(self, "eps", float(self.eps))
        if self.value_range is not None:
            object.__setattr__(self, "value_range", as_value_range(self.value_range))
        if self.norm == "linf":
            self.require_eps_in_range(())

    def passes(self) -> Sequence[tuple["Search", int]]:
        """Return each search with its restart, in order. Each gets the rows that are left."""
        raise NotImplementedError

    def require_eps_in_range(self, row_shape: Sequence[int]) -> None:
        """Raise if ε is more than any two inputs differ by, which means it is in other units."""
        if self.value_range is None:
            return
        low, high = self.value_range
        widest = (high - low) * (1 if self.norm == "linf" else math.sqrt(math.prod(row_shape)))
        if self.eps > widest:
            raise InputError(
                f"ε = {self.eps:g} is more than the whole value range, {low:g} to {high:g}. It is "
                f"in the units of the model's input: {self.eps:g} of 255 levels is "
                f"{self.eps * (high - low) / 255:.4g} here."
            )

    def in_step(self, model: keras.Model, from_logits: bool | None) -> Callable[..., Tensor]:
        """Return a function for a compiled step, as `RobustAccuracy` needs it.

        It takes inputs, class ids and weights, and returns whether each row withstands the attack.
        """
        return survival_function(self, model, from_logits)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls(**config)


def require_attack(attack: Attack) -> None:
    """Raise if something else, such as a function or a name, was passed."""
    if not isinstance(attack, Attack):
        raise InputError(
            f"`attack` must be such as `PGD(eps=8, value_range=(0, 255))`. Received: {attack!r}"
        )


@dataclass(frozen=True, kw_only=True)
class Search(Attack):
    """An attack that walks from a starting point. A subclass gives `moves` and `move`.

    Attributes:
        restarts: The runs in all. Each further one gets the rows that are still classified right.
    """

    restarts: int = 1

    uses_gradient: ClassVar[bool] = True
    stops_when_fooled: ClassVar[bool] = True  # or goes on, to make the mistake more confident
    moves_per_call: ClassVar[int] = 10  # between calls, rows that are done leave the batch

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.restarts, "restarts")

    @property
    def title(self) -> str:
        """What a progress bar calls it."""
        return type(self).__name__

    @property
    def moves(self) -> int:
        """How often `move` is called. The model also sees the point after the last."""
        raise NotImplementedError

    def passes(self) -> Sequence[tuple["Search", int]]:
        return [(self, restart) for restart in range(self.restarts)]

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the random draws and schedules of one run."""
        return {"offset": draw_offset(rng, row_shape, self.norm)}

    def start(self, ball: Ball, plan: Plan) -> State:
        """Return the first point, and whatever the search remembers of each row."""
        return {"point": ball.project(ball.centre + ball.eps * plan["offset"])}

    def objective(self, logits: Tensor, is_label: Tensor) -> Tensor:
        """Return the `(rows,)` loss to raise."""
        return cross_entropy(logits, is_label)

    def move(self, state: State, seen: Seen, index: Tensor, ball: Ball, plan: Plan) -> State:
        """Return the state after move number `index`, counted from 0."""
        raise NotImplementedError


def cross_entropy(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return −log p(label). Its gradient rounds to zero where p(label) rounds to 1."""
    return -ops.sum(ops.where(is_label, ops.log_softmax(logits), 0.0), axis=1)


def margin(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return the best other logit minus the label's. No confidence takes its gradient away."""
    best_other = ops.max(ops.where(is_label, float("-inf"), logits), axis=1)
    return best_other - ops.sum(ops.where(is_label, logits, 0.0), axis=1)
