"""Attacks that follow the gradient of the cross-entropy in steps of one size."""

import math
from dataclasses import dataclass
from typing import ClassVar

import keras

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.attack import Search
from keras_mixcal.robustness.attacks.ball import Ball
from keras_mixcal.robustness.attacks.loop import Plan, Seen, State
from keras_mixcal.tensor_types import Tensor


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
        if self.step_size == 0 < self.eps:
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

    def move(self, state: State, seen: Seen, index: Tensor, ball: Ball, plan: Plan) -> State:
        step = self.step_at(ball.eps) * ball.steepest(seen.gradient)
        return {"point": ball.project(state["point"] + step)}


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
