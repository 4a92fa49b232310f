"""The one attack loop, on a batch of tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks import backends
from keras_mixcal.robustness.attacks.ball import RANGE_SLACK, Ball, any_in_row, select_rows
from keras_mixcal.robustness.attacks.target import Target, Weights
from keras_mixcal.tensor_types import Nested, Tensor

if TYPE_CHECKING:
    from keras_mixcal.robustness.attacks.attack import Attack, Search

State = dict[str, Tensor]  # each tensor has a row for each input; "point" is the next to try
Plan = dict[str, Tensor]  # shared by all rows


@dataclass(frozen=True)
class Seen:
    """Each row's loss at the current point, and its gradient if the search uses one."""

    loss: Tensor
    gradient: Tensor


@dataclass(frozen=True)
class Loop:
    """A search on labelled rows.

    Its state has the search's own under `search`, and beside it for each row: whether it is
    `fooled`, the point that is `kept`, and whether a gradient was `flat` or `not_finite`.
    """

    search: Search
    plan: Plan
    inputs: Nested
    labels: Tensor

    @property
    def ball(self) -> Ball:
        """The points that the search may try."""
        centre = ops.cast(attacked_part(self.inputs, self.search), "float32")
        return Ball(centre, self.plan["eps"], self.search.norm, self.search.value_range)

    def start(self, fooled: Tensor) -> Nested:
        """Return the first state, for rows of which some are classified wrongly already."""
        ball, no = self.ball, ops.zeros_like(fooled)
        own = self.search.start(ball, self.plan)
        return {"search": own, "fooled": fooled, "kept": ball.centre, "flat": no, "not_finite": no}

    def advance(
        self, state: Nested, logits_of: Callable[[Nested], Tensor], first: Tensor, end: Tensor
    ) -> Nested:
        """Make the moves from `first` up to `end`, or until no row needs more."""
        search, ball = self.search, self.ball

        def objective(point: Tensor) -> tuple[Tensor, Tensor]:
            logits = logits_of(with_attacked_part(self.inputs, search, point))
            is_label = ops.one_hot(self.labels, logits.shape[-1]) > 0
            return search.objective(logits, is_label), logits

        def goes_on(index: Tensor, state: Nested) -> Tensor:
            done = ops.all(state["fooled"]) if search.stops_when_fooled else False
            return ops.logical_and(index < end, ops.logical_not(done))

        def step(index: Tensor, state: Nested) -> tuple[Tensor, Nested]:
            point, gradient = state["search"]["point"], None
            if search.uses_gradient:
                loss, logits, gradient = backends.current().with_gradient(objective, point)
                state, gradient = _noting_faults(state, gradient)
            else:
                loss, logits = objective(point)
            own = search.move(state["search"], Seen(loss, gradient), index, ball, self.plan)
            return index + 1, {**self.record(state, logits), "search": own}

        return ops.while_loop(goes_on, step, (first, state))[1]

    def record(self, state: Nested, logits: Tensor) -> Nested:
        """Note the logits of the current point. A row that was fooled once stays fooled."""
        wrong, open_rows = is_wrong(logits, self.labels), ops.logical_not(state["fooled"])
        takes = open_rows if self.search.stops_when_fooled else ops.logical_or(open_rows, wrong)
        kept = select_rows(takes, state["search"]["point"], state["kept"])
        return {**state, "kept": kept, "fooled": ops.logical_or(state["fooled"], wrong)}


def make_plan(search: Search, restart: int, row_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """ε is part of the plan, so that one compiled loop serves every ε."""
    rng = np.random.default_rng([search.seed, restart, *search.title.encode()])
    return {"eps": np.asarray(search.eps, np.float32), **search.plan(row_shape, rng)}


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each row is misclassified. NaN is no right answer."""
    other_class = ops.not_equal(ops.cast(ops.argmax(logits, axis=1), "int32"), labels)
    return ops.logical_or(other_class, any_in_row(ops.isnan(logits)))


def attacked_part(inputs: Nested, attack: Attack) -> Tensor:
    """Return the input that the attack changes."""
    if not tree.is_nested(inputs):
        return inputs
    return inputs[_key_of_attacked(inputs, attack)]


def with_attacked_part(inputs: Nested, attack: Attack, point: Tensor) -> Nested:
    """Return the inputs with `point` in place of the attacked one."""
    if not tree.is_nested(inputs):
        return point
    changed = dict(inputs) if isinstance(inputs, dict) else list(inputs)
    changed[_key_of_attacked(inputs, attack)] = point  # type: ignore[index]
    return changed


def survival_function(
    attack: Attack, model: keras.Model, from_logits: bool | None
) -> Callable[[Nested, Tensor, Weights], Tensor]:
    """Return the whole attack as tensor operations, for use inside a compiled step."""
    target = Target(model, from_logits)

    def survives(inputs: Nested, labels: Tensor, weights: Weights) -> Tensor:
        def logits_at(point: Tensor) -> Tensor:
            return target.logits(with_attacked_part(inputs, attack, point), weights)

        centre = ops.cast(attacked_part(inputs, attack), "float32")
        row_shape = tuple(centre.shape[1:])
        attack.require_eps_in_range(row_shape)
        fooled = is_wrong(logits_at(centre), labels)
        for search, restart in attack.passes() if attack.eps else ():
            plan = tree.map_structure(ops.convert_to_tensor, make_plan(search, restart, row_shape))
            loop = Loop(search, plan, inputs, labels)
            bounds = (ops.convert_to_tensor(n, "int32") for n in (0, search.moves))
            state = loop.advance(loop.start(fooled), lambda x: target.logits(x, weights), *bounds)
            fooled = loop.record(state, logits_at(state["search"]["point"]))["fooled"]
        survived = ops.cast(ops.logical_not(fooled), "float32")
        return survived + _nan_outside_range(centre, attack)

    return survives


def _nan_outside_range(centre: Tensor, attack: Attack) -> Tensor:
    """Compiled code cannot raise on a value."""
    if attack.value_range is None:
        return 0.0
    low, high = attack.value_range
    outside = ops.abs(centre - ops.clip(centre, low, high)) > RANGE_SLACK * (high - low)
    return ops.where(any_in_row(outside), float("nan"), 0.0)


def _noting_faults(state: State, gradient: Tensor) -> tuple[State, Tensor]:
    finite = ops.isfinite(gradient)
    faults = {
        "flat": ops.logical_not(any_in_row(ops.not_equal(gradient, 0))),
        "not_finite": any_in_row(ops.logical_not(finite)),
    }
    noted = {key: ops.logical_or(state[key], fault) for key, fault in faults.items()}
    return {**state, **noted}, ops.where(finite, gradient, 0.0)


def _key_of_attacked(inputs: Nested, attack: Attack) -> int | str:
    keys = list(inputs) if isinstance(inputs, dict) else list(range(len(inputs)))
    key = keys[0] if attack.attacked_input is None and len(keys) == 1 else attack.attacked_input
    if key is None or key not in keys:
        raise InputError(
            "The model has several inputs, and ε is in the units of one. Pass `attacked_input`, "
            f"one of {keys}. Received: attacked_input={key!r}"
        )
    return key
