"""Attacks that follow the gradient: in steps of one size, or in steps that they size themselves."""

import math
from dataclasses import dataclass
from typing import ClassVar

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.attack import LOSSES, Plan, Search, State
from keras_mixcal.robustness.attacks.ball import Ball, by_row, select_rows
from keras_mixcal.tensor_types import Tensor

_MOMENTUM = 0.25
_SHARE_THAT_MUST_GAIN = 0.75


@keras.saving.register_keras_serializable(package="keras_mixcal")
@dataclass(frozen=True, kw_only=True)
class PGD(Search):
    """Projected gradient descent: `steps` steps up the cross-entropy, each brought back within ε.

    Attributes:
        step_size: In the units of ε. The default is 2.5·ε / steps, enough to cross the ball.
        random_start: Whether to start anywhere in the ball, or at the input itself.

    References:
        Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.
    """

    steps: int = 10
    step_size: float | None = None
    random_start: bool = True

    stops_when_fooled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.steps, "steps")
        if self.step_size is not None and not 0 <= self.step_size < math.inf:
            raise InputError(f"The step size must not be negative. Received: {self.step_size}")
        if self.step_size == 0 and self.eps > 0:
            raise InputError("Steps of size 0 attack nothing. Leave out the step size.")
        if self.restarts > 1 and not self.random_start:
            raise InputError("Without a random start, every restart is the same. Leave one out.")

    @property
    def moves(self) -> int:
        return self.steps

    def step_at(self, eps: Tensor) -> Tensor:
        """Return the size of a step."""
        return eps * (2.5 / self.steps) if self.step_size is None else float(self.step_size)

    def start(self, ball: Ball, plan: Plan) -> State:
        return super().start(ball, plan) if self.random_start else {"point": ball.centre}

    def move(self, walk: State, index: Tensor, ball: Ball, plan: Plan) -> State:
        step = self.step_at(ball.eps) * ball.steepest(walk["gradient"])
        return {"point": ball.project(walk["point"] + step)}


@keras.saving.register_keras_serializable(package="keras_mixcal")
@dataclass(frozen=True, kw_only=True)
class FGSM(PGD):
    """The fast gradient sign method: one step of length ε, from the input itself.

    References:
        Goodfellow et al., "Explaining and Harnessing Adversarial Examples", ICLR 2015.
    """

    steps: int = 1
    random_start: bool = False

    def __post_init__(self) -> None:
        if (self.steps, self.step_size) != (1, None):
            raise InputError("FGSM takes one step of size ε. Leave out the steps, or choose PGD.")
        super().__post_init__()

    def step_at(self, eps: Tensor) -> Tensor:
        return eps


@keras.saving.register_keras_serializable(package="keras_mixcal")
@dataclass(frozen=True, kw_only=True)
class APGD(Search):
    """Auto-PGD: steps of 2ε with momentum. A row that stalls halves them, from its best point.

    Attributes:
        loss: `"ce"`, the cross-entropy; or `"margin"`, the best other logit minus the label's.

    References:
        Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
        Parameter-free Attacks", ICML 2020.
    """

    steps: int = 100
    loss: str = "ce"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.steps, "steps")
        if self.loss not in LOSSES:
            raise InputError(f"`loss` must be 'ce' or 'margin'. Received: loss={self.loss!r}")

    @property
    def title(self) -> str:
        return f"APGD-{self.loss}"

    @property
    def moves(self) -> int:
        return self.steps

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        # Progress is checked at 22% of the steps, then ever sooner, down to every 6%.
        percents = (22, 41, 57, 70, 80, 87, 93, 99)
        checks = sorted({math.ceil(share * self.steps / 100) for share in percents} - {self.steps})
        since_last_check = np.zeros(self.steps, np.float32)
        since_last_check[checks] = np.diff([0, *checks])
        return {**super().plan(row_shape, rng), "since_last_check": since_last_check}

    def start(self, ball: Ball, plan: Plan) -> State:
        point = super().start(ball, plan)["point"]
        zero = ops.zeros(ops.shape(point)[:1], "float32")
        return {
            **dict.fromkeys(("point", "previous", "best"), point),
            **dict.fromkeys(("best_loss", "best_at_check"), zero - math.inf),
            "best_gradient": ops.zeros_like(point),
            "last_loss": zero + math.inf,
            "size": zero + 2 * ball.eps,
            "gains": zero,
            "just_halved": zero > 0,
        }

    def move(self, walk: State, index: Tensor, ball: Ball, plan: Plan) -> State:
        is_best = walk["loss"] > walk["best_loss"]
        best = select_rows(is_best, walk["point"], walk["best"])
        best_gradient = select_rows(is_best, walk["gradient"], walk["best_gradient"])
        best_loss = ops.where(is_best, walk["loss"], walk["best_loss"])
        gains = walk["gains"] + ops.cast(walk["loss"] > walk["last_loss"], "float32")

        window = ops.take(plan["since_last_check"], index)
        is_check = window > 0
        is_first = ops.equal(index, 0)
        stalled = (best_loss <= walk["best_at_check"]) & ~walk["just_halved"]
        halves = is_check & ((gains < _SHARE_THAT_MUST_GAIN * window) | stalled)
        size = ops.where(halves, walk["size"] / 2, walk["size"])
        point = select_rows(halves, best, walk["point"])
        gradient = select_rows(halves, best_gradient, walk["gradient"])

        plain = ball.project(point + by_row(size, point) * ball.steepest(gradient))
        momentum = ops.where(is_first, 0.0, _MOMENTUM)
        carried = point + (1 - momentum) * (plain - point) + momentum * (point - walk["previous"])
        return {
            "point": ball.project(carried),
            "previous": point,
            "best": best,
            "best_loss": best_loss,
            "best_at_check": ops.where(is_check | is_first, best_loss, walk["best_at_check"]),
            "best_gradient": best_gradient,
            "last_loss": walk["loss"],
            "size": size,
            "gains": ops.where(is_check, 0.0, gains),
            "just_halved": ops.where(is_check, halves, walk["just_halved"]),
        }
