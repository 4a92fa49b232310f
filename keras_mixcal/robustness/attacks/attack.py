"""What every attack is told, and the one loop that its searches steer."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks import backends, ball
from keras_mixcal.robustness.attacks.ball import Ball, any_in_row, select_rows
from keras_mixcal.robustness.attacks.target import Target, Weights
from keras_mixcal.tensor_types import Nested, Tensor

State = dict[str, Tensor]  # each tensor has a row for each input
Plan = dict[str, Tensor]  # shared by all rows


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
    value_range: ball.Bounds
    _: KW_ONLY
    norm: str = "linf"
    seed: int = 0
    attacked_input: int | str | None = None

    def __post_init__(self) -> None:
        if self.norm not in ("linf", "l2"):
            raise InputError(f"`norm` must be 'linf' or 'l2'. Received: norm={self.norm!r}")
        if np.ndim(self.eps) or not (math.isfinite(self.eps) and self.eps >= 0):
            raise InputError(f"ε must be a number, and not negative. Received: eps={self.eps}")
        require_count(self.seed, "seed", lowest=0)
        object.__setattr__(self, "eps", float(self.eps))
        if self.value_range is not None:
            object.__setattr__(self, "value_range", ball.as_value_range(self.value_range))
        if self.norm == "linf":
            self.require_eps_in_range(())

    def searches(self) -> Sequence["Search"]:
        """Return the attack's searches, in order. Each gets the rows that are left."""
        raise NotImplementedError

    def require_eps_in_range(self, row_shape: Sequence[int]) -> None:
        """Raise if ε is more than any two inputs differ by, and so must be in other units."""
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

    def attacked_part(self, inputs: Nested) -> Tensor:
        """Return the input that the attack changes."""
        return inputs[self._key_in(inputs)] if tree.is_nested(inputs) else inputs

    def with_attacked_part(self, inputs: Nested, point: Tensor) -> Nested:
        """Return the inputs with `point` in place of the attacked one."""
        if not tree.is_nested(inputs):
            return point
        changed: Nested = dict(inputs) if isinstance(inputs, dict) else list(inputs)
        changed[self._key_in(inputs)] = point
        return changed

    def _key_in(self, inputs: Nested) -> int | str:
        keys = list(inputs) if isinstance(inputs, dict) else list(range(len(inputs)))
        key = keys[0] if self.attacked_input is None and len(keys) == 1 else self.attacked_input
        if key is None or key not in keys:
            raise InputError(
                "The model has several inputs, and ε is in the units of one. Pass "
                f"`attacked_input`, one of {keys}. Received: attacked_input={key!r}"
            )
        return key

    def in_step(self, model: keras.Model, from_logits: bool | None) -> Callable[..., Tensor]:
        """Return the whole attack as tensor operations, for `RobustAccuracy`'s compiled step.

        The function takes inputs, class ids and weights, and gives 1 for each row that survives.
        """
        target = Target(model, from_logits)

        def survives(inputs: Nested, labels: Tensor, weights: Weights) -> Tensor:
            classify = functools.partial(target.logits, weights=weights)
            centre = ops.cast(self.attacked_part(inputs), "float32")
            self.require_eps_in_range(centre.shape[1:])
            wrong = is_wrong(classify(self.with_attacked_part(inputs, centre)), labels)
            state = first_results(centre, labels, wrong)
            for search in self.searches() if self.eps > 0 else ():
                span = ops.convert_to_tensor([0, search.moves], "int32")
                for plan in search.plans(tuple(centre.shape[1:])):
                    state["walk"] = search.begin(inputs, plan)
                    state = search.advance(classify, inputs, state, plan, span)
                    last = self.with_attacked_part(inputs, state["walk"]["point"])
                    state = search.record(state, classify(last))
            return ops.cast(~state["fooled"], "float32") + ball.nan_outside(
                centre, self.value_range
            )

        return survives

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

    The loop is `begin`, `advance` and a last `record`, on a batch of tensors. Its state has the
    keys of `first_results`, and under `walk` what `start` and `move` return.

    Attributes:
        restarts: The runs in all. Each further one gets the rows that are still classified right.
    """

    restarts: int = 1

    loss = "ce"  # one of `LOSSES`
    uses_gradient: ClassVar[bool] = True
    stops_when_fooled: ClassVar[bool] = True  # or goes on, to make the mistake more confident
    moves_per_call: ClassVar[int] = 10  # between calls, rows that are done leave the batch

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.restarts, "restarts")

    @property
    def title(self) -> str:
        """The search's name in a progress bar."""
        return type(self).__name__

    @property
    def moves(self) -> int:
        """How often `move` is called. The model also sees the point after the last."""
        raise NotImplementedError

    def searches(self) -> Sequence["Search"]:
        return [self]

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return a run's random draws and schedules. `offset` is uniform in a ball of radius 1."""
        if self.norm == "linf":
            return {"offset": np.asarray(rng.uniform(-1, 1, row_shape), np.float32)}
        direction = rng.normal(size=row_shape)
        radius = rng.random() ** (1 / math.prod(row_shape))
        return {"offset": np.asarray(direction * radius / np.linalg.norm(direction), np.float32)}

    def start(self, ball: Ball, plan: Plan) -> State:
        """Return the first `point` to try, and whatever the search remembers of each row."""
        return {"point": ball.project(ball.centre + ball.eps * plan["offset"])}

    def move(self, walk: State, index: Tensor, ball: Ball, plan: Plan) -> State:
        """Make move number `index`, from 0. `walk` also has its point's `loss` and `gradient`."""
        raise NotImplementedError

    def plans(self, row_shape: tuple[int, ...]) -> Iterator[Plan]:
        """Yield each run's plan as tensors. It holds ε, so one compiled loop serves every ε."""
        for restart in range(self.restarts):
            rng = np.random.default_rng([self.seed, restart, *self.title.encode()])
            plan = {"eps": np.asarray(self.eps, np.float32), **self.plan(row_shape, rng)}
            yield tree.map_structure(ops.convert_to_tensor, plan)

    def begin(self, inputs: Nested, plan: Plan) -> State:
        """Return the `walk` of the loop's first state."""
        return self.start(self._ball(inputs, plan), plan)

    def advance(
        self, classify: backends.Function, inputs: Nested, state: State, plan: Plan, span: Tensor
    ) -> State:
        """Make the moves from `span[0]` up to `span[1]`, or until no row needs more."""
        ball = self._ball(inputs, plan)
        first, end = ops.unstack(span)

        def objective(point: Tensor) -> tuple[Tensor, Tensor]:
            logits = classify(self.with_attacked_part(inputs, point))
            is_label = ops.one_hot(state["labels"], logits.shape[-1]) > 0
            return LOSSES[self.loss](logits, is_label), logits

        def goes_on(index: Tensor, state: State) -> Tensor:
            done = ops.all(state["fooled"]) if self.stops_when_fooled else False
            return ops.logical_and(index < end, ops.logical_not(done))

        def step(index: Tensor, state: State) -> tuple[Tensor, State]:
            walk = dict(state["walk"])
            if self.uses_gradient:
                walk["loss"], logits, gradient = backends.with_gradient(objective, walk["point"])
                finite = ops.isfinite(gradient)
                walk["gradient"] = ops.where(finite, gradient, 0.0)
                flat = state["flat"] | ~any_in_row(ops.not_equal(gradient, 0))
                not_finite = state["not_finite"] | any_in_row(~finite)
                state = {**state, "flat": flat, "not_finite": not_finite}
            else:
                walk["loss"], logits = objective(walk["point"])
            moved = self.move(walk, index, ball, plan)
            return index + 1, {**self.record(state, logits), "walk": moved}

        return ops.while_loop(goes_on, step, (first, state))[1]

    def record(self, state: State, logits: Tensor) -> State:
        """Note the logits of the current point. A row that was fooled once stays fooled."""
        wrong = is_wrong(logits, state["labels"])
        takes_point = ~state["fooled"] if self.stops_when_fooled else ~state["fooled"] | wrong
        point = select_rows(takes_point, state["walk"]["point"], state["adversarial"])
        return {**state, "adversarial": point, "fooled": state["fooled"] | wrong}

    def _ball(self, inputs: Nested, plan: Plan) -> Ball:
        centre = ops.cast(self.attacked_part(inputs), "float32")
        return Ball(centre, plan["eps"], self.norm, self.value_range)


def first_results(centre: Tensor, labels: Tensor, wrong: Tensor) -> State:
    """Return what the loop notes of each row, as it is before any search. Arrays stay arrays.

    That is whether the row is `fooled`, its `adversarial` point so far, and whether a gradient
    was `flat` or `not_finite`.
    """
    faults = {"flat": wrong & False, "not_finite": wrong & False}  # no row has one yet
    return {"labels": labels, "fooled": wrong, "adversarial": centre, **faults}


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each row is misclassified. NaN is no right answer."""
    other_class = ops.not_equal(ops.cast(ops.argmax(logits, axis=1), "int32"), labels)
    return other_class | any_in_row(ops.isnan(logits))


def cross_entropy(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return −log p(label). Its gradient rounds to zero where p(label) rounds to 1."""
    return -ops.sum(ops.where(is_label, ops.log_softmax(logits), 0.0), axis=1)


def margin(logits: Tensor, is_label: Tensor) -> Tensor:
    """Return the best other logit minus the label's. No confidence takes its gradient away."""
    best_other = ops.max(ops.where(is_label, float("-inf"), logits), axis=1)
    return best_other - ops.sum(ops.where(is_label, logits, 0.0), axis=1)


LOSSES = {"ce": cross_entropy, "margin": margin}
