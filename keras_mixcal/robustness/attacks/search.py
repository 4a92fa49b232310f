"""The hooks by which an attack steers the one loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from keras_mixcal.robustness.attacks.attack import Attack, require_count
from keras_mixcal.robustness.attacks.ball import Ball, draw_offset
from keras_mixcal.tensor_types import Tensor

State = dict[str, Tensor]  # each tensor has a row for each input; "point" is the next to try
Plan = dict[str, Tensor]  # shared by all rows


@dataclass(frozen=True)
class Seen:
    """Each row's loss at the current point, and its gradient if the search uses one."""

    loss: Tensor
    gradient: Tensor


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
