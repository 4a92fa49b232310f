"""What every attack is told, and the searches that it is made of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks import ball
from keras_mixcal.robustness.attacks.loop import Loop, Plan, Walk, is_wrong
from keras_mixcal.robustness.attacks.target import Target, Weights
from keras_mixcal.tensor_types import Nested, Tensor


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
    value_range: ball.ValueRange | None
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

    def passes(self) -> Sequence[tuple["Search", int]]:
        """Return each search with its restart, in order. Each gets the rows that are left."""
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
            def logits_at(point: Tensor) -> Tensor:
                return target.logits(self.with_attacked_part(inputs, point), weights)

            centre = ops.cast(self.attacked_part(inputs), "float32")
            row_shape = tuple(centre.shape[1:])
            self.require_eps_in_range(row_shape)
            fooled = is_wrong(logits_at(centre), labels)
            passes = self.passes() if self.eps > 0 else ()
            for search, restart in passes:
                loop = search.loop(search.plan_of_run(restart, row_shape), inputs, labels)
                first, end = (ops.convert_to_tensor(n, "int32") for n in (0, search.moves))
                state = loop.advance(loop.start(fooled), logits_at, first, end)
                fooled = loop.record(state, logits_at(state["walk"]["point"]))["fooled"]
            return ops.cast(~fooled, "float32") + ball.nan_outside(centre, self.value_range)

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
class Search(Attack, Walk):
    """An attack that walks from a starting point. A subclass gives `moves` and `move`.

    Attributes:
        restarts: The runs in all. Each further one gets the rows that are still classified right.
    """

    restarts: int = 1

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

    def passes(self) -> Sequence[tuple["Search", int]]:
        return [(self, restart) for restart in range(self.restarts)]

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the random draws and schedules of one run."""
        return {"offset": ball.draw_offset(rng, row_shape, self.norm)}

    def plan_of_run(self, restart: int, row_shape: tuple[int, ...]) -> Plan:
        """Return one run's plan as tensors. It holds ε, so one compiled loop serves every ε."""
        rng = np.random.default_rng([self.seed, restart, *self.title.encode()])
        plan = {"eps": np.asarray(self.eps, np.float32), **self.plan(row_shape, rng)}
        return {key: ops.convert_to_tensor(values) for key, values in plan.items()}

    def loop(self, plan: Plan, inputs: Nested, labels: Tensor) -> Loop:
        """Return the loop of one run on a batch."""
        centre = ops.cast(self.attacked_part(inputs), "float32")
        return Loop(self, plan, ball.Ball(centre, plan["eps"], self.norm, self.value_range), labels)
