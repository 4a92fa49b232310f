"""The one attack loop, on a batch of tensors, and the hooks by which a search steers it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from keras import ops

from keras_mixcal.robustness.attacks import backends
from keras_mixcal.robustness.attacks.ball import Ball, any_in_row, select_rows
from keras_mixcal.tensor_types import Nested, Tensor

State = dict[str, Tensor]  # each tensor has a row for each input; "point" is the next to try
Plan = dict[str, Tensor]  # shared by all rows


@dataclass(frozen=True)
class Seen:
    """Each row's loss at the current point, and its gradient if the search uses one."""

    loss: Tensor
    gradient: Tensor


class Walk:
    """How a search moves through the ball. A subclass gives `move`."""

    uses_gradient: ClassVar[bool] = True
    stops_when_fooled: ClassVar[bool] = True  # or goes on, to make the mistake more confident

    def start(self, ball: Ball, plan: Plan) -> State:
        """Return the first point, and whatever the search remembers of each row."""
        return {"point": ball.project(ball.centre + ball.eps * plan["offset"])}

    def objective(self, logits: Tensor, is_label: Tensor) -> Tensor:
        """Return the `(rows,)` loss to raise."""
        return cross_entropy(logits, is_label)

    def move(self, state: State, seen: Seen, index: Tensor, ball: Ball, plan: Plan) -> State:
        """Return the state after move number `index`, counted from 0."""
        raise NotImplementedError


@dataclass(frozen=True)
class Loop:
    """A walk on labelled rows.

    The loop's state holds the walk's under `walk`, and for each row: whether it is `fooled`, the
    `adversarial` point so far, and whether a gradient was `flat` or `not_finite`.
    """

    walk: Walk
    plan: Plan
    ball: Ball
    labels: Tensor

    def start(self, fooled: Tensor) -> Nested:
        """Return the first state, for rows of which some are classified wrongly already."""
        faults = dict.fromkeys(("flat", "not_finite"), ops.zeros_like(fooled))
        walk_state = self.walk.start(self.ball, self.plan)
        return {"walk": walk_state, "fooled": fooled, "adversarial": self.ball.centre, **faults}

    def advance(
        self, state: Nested, logits_at: Callable[[Tensor], Tensor], first: Tensor, end: Tensor
    ) -> Nested:
        """Make the moves from `first` up to `end`, or until no row needs more."""

        def objective(point: Tensor) -> tuple[Tensor, Tensor]:
            logits = logits_at(point)
            is_label = ops.one_hot(self.labels, logits.shape[-1]) > 0
            return self.walk.objective(logits, is_label), logits

        def goes_on(index: Tensor, state: Nested) -> Tensor:
            done = ops.all(state["fooled"]) if self.walk.stops_when_fooled else False
            return ops.logical_and(index < end, ops.logical_not(done))

        def step(index: Tensor, state: Nested) -> tuple[Tensor, Nested]:
            if self.walk.uses_gradient:
                loss, logits, gradient = backends.with_gradient(objective, state["walk"]["point"])
                state, gradient = _noting_faults(state, gradient)
            else:
                loss, logits = objective(state["walk"]["point"])
                gradient = None
            moved = self.walk.move(state["walk"], Seen(loss, gradient), index, self.ball, self.plan)
            return index + 1, {**self.record(state, logits), "walk": moved}

        return ops.while_loop(goes_on, step, (first, state))[1]

    def record(self, state: Nested, logits: Tensor) -> Nested:
        """Note the logits of the current point. A row that was fooled once stays fooled."""
        wrong = is_wrong(logits, self.labels)
        takes_point = ops.logical_not(state["fooled"])
        if not self.walk.stops_when_fooled:
            takes_point = ops.logical_or(takes_point, wrong)
        point = select_rows(takes_point, state["walk"]["point"], state["adversarial"])
        return {**state, "adversarial": point, "fooled": ops.logical_or(state["fooled"], wrong)}


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each row is misclassified. NaN is no right answer."""
    other_class = ops.not_equal(ops.cast(ops.argmax(logits, axis=1), "int32"), labels)
    return ops.logical_or(other_class, any_in_row(ops.isnan(logits)))


def cross_entropy(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return −log p(label). Its gradient rounds to zero where p(label) rounds to 1."""
    return -ops.sum(ops.where(is_label, ops.log_softmax(logits), 0.0), axis=1)


def margin(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return the best other logit minus the label's. No confidence takes its gradient away."""
    best_other = ops.max(ops.where(is_label, float("-inf"), logits), axis=1)
    return best_other - ops.sum(ops.where(is_label, logits, 0.0), axis=1)


def _noting_faults(state: State, gradient: Tensor) -> tuple[State, Tensor]:
    """Return the state with this gradient's faults, and the gradient with 0 for NaN or infinity."""
    finite = ops.isfinite(gradient)
    flat = state["flat"] | ~any_in_row(ops.not_equal(gradient, 0))
    not_finite = state["not_finite"] | any_in_row(~finite)
    return {**state, "flat": flat, "not_finite": not_finite}, ops.where(finite, gradient, 0.0)
