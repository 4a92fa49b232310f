"""PGD that finds its own step size."""

import math
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.attack import Search, cross_entropy, margin
from keras_mixcal.robustness.attacks.ball import Ball, by_row, select_rows
from keras_mixcal.robustness.attacks.loop import Plan, Seen, State
from keras_mixcal.tensor_types import Tensor

_LOSSES = {"ce": cross_entropy, "margin": margin}
_MOMENTUM = 0.25
_SHARE_THAT_MUST_GAIN = 0.75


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
        if self.loss not in _LOSSES:
            raise InputError(f"`loss` must be 'ce' or 'margin'. Received: loss={self.loss!r}")

    @property
    def title(self) -> str:
        return f"APGD-{self.loss}"

    @property
    def moves(self) -> int:
        return self.steps

    def objective(self, logits: Tensor, is_label: Tensor) -> Tensor:
        return _LOSSES[self.loss](logits, is_label)

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        checks = checkpoints(self.steps)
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

    def move(self, state: State, seen: Seen, index: Tensor, ball: Ball, plan: Plan) -> State:
        is_best = seen.loss > state["best_loss"]
        best = select_rows(is_best, state["point"], state["best"])
        best_gradient = select_rows(is_best, seen.gradient, state["best_gradient"])
        best_loss = ops.where(is_best, seen.loss, state["best_loss"])
        gains = state["gains"] + ops.cast(seen.loss > state["last_loss"], "float32")

        window = ops.take(plan["since_last_check"], index)
        is_check, is_first = window > 0, ops.equal(index, 0)
        stalled = (best_loss <= state["best_at_check"]) & ~state["just_halved"]
        halves = is_check & ((gains < _SHARE_THAT_MUST_GAIN * window) | stalled)
        size = ops.where(halves, state["size"] / 2, state["size"])
        point = select_rows(halves, best, state["point"])
        gradient = select_rows(halves, best_gradient, seen.gradient)

        plain = ball.project(point + by_row(size, point) * ball.steepest(gradient))
        momentum = ops.where(is_first, 0.0, _MOMENTUM)
        carried = point + (1 - momentum) * (plain - point) + momentum * (point - state["previous"])
        return {
            "point": ball.project(carried),
            "previous": point,
            "best": best,
            "best_loss": best_loss,
            "best_at_check": ops.where(is_check | is_first, best_loss, state["best_at_check"]),
            "best_gradient": best_gradient,
            "last_loss": seen.loss,
            "size": size,
            "gains": ops.where(is_check, 0.0, gains),
            "just_halved": ops.where(is_check, halves, state["just_halved"]),
        }


def checkpoints(steps: int) -> list[int]:
    """Return the steps at which progress is checked: at 22%, then ever sooner, down to every 6%.

    >>> checkpoints(100)
    [22, 41, 57, 70, 80, 87, 93, 99]
    """
    percents = np.cumsum([22, 19, 16, 13, 10, 7, 6, 6])
    return sorted({math.ceil(percent * steps / 100) for percent in percents} - {steps})
