"""An attack that needs no gradient, so that masking one does not stop it."""

import math
from dataclasses import dataclass
from typing import ClassVar

import keras
import numpy as np
from keras import ops

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.robustness.attacks.attack import Plan, Search, State
from keras_mixcal.robustness.attacks.ball import Ball, any_in_row, select_rows
from keras_mixcal.tensor_types import Tensor

_FIRST_SHARE = 0.8  # of the image that a square covers
_HALVED_AFTER = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # shares of the queries


@keras.saving.register_keras_serializable(package="keras_mixcal")
@dataclass(frozen=True, kw_only=True)
class Square(Search):
    """The Square attack, in L∞: paints ever smaller squares ±ε, and keeps those that help.

    The search starts from vertical stripes. In a table or a signal, a square is a run of values.

    Attributes:
        queries: How often the model sees each row.

    References:
        Andriushchenko et al., "Square Attack: a query-efficient black-box adversarial attack via
        random search", ECCV 2020.
    """

    queries: int = 5000

    loss = "margin"
    uses_gradient: ClassVar[bool] = False
    moves_per_call: ClassVar[int] = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self.queries, "queries", lowest=2)
        if self.norm != "linf":
            raise InputError("Square and Strong are for the norm 'linf'. In 'l2', use APGD or PGD.")

    @property
    def moves(self) -> int:
        return self.queries - 1

    def plan(self, row_shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
        shape = np.array(row_shape)
        spatial = np.ones(len(shape), bool)
        if len(shape) >= 3:
            spatial[0 if keras.config.image_data_format() == "channels_first" else -1] = False
        halvings = np.searchsorted(_HALVED_AFTER, np.arange(self.moves) / self.queries)
        side = (_FIRST_SHARE / 2.0**halvings * shape[spatial].prod()) ** (1 / spatial.sum())
        # Never a whole axis, or a square could not move along it.
        sides = np.clip(side.round()[:, None], 1, np.maximum(shape - 1, 1))
        sides = np.where(spatial, sides, shape).astype(np.int32)
        corners = rng.integers(shape - sides + 1).astype(np.int32)
        stripes = shape.copy()
        stripes[np.flatnonzero(spatial)[:-1]] = 1
        signs = np.array([-1, 1], np.float32)
        return {
            "offset": rng.choice(signs, stripes),
            "corners": corners,
            "ends": corners + sides,
            "signs": rng.choice(signs, (self.moves, *np.where(spatial, 1, shape))),
        }

    def start(self, ball: Ball, plan: Plan) -> State:
        point = super().start(ball, plan)["point"]
        worst = ops.full(ops.shape(point)[:1], -math.inf, "float32")
        return {"point": point, "best": point, "best_loss": worst}

    def move(self, walk: State, index: Tensor, ball: Ball, plan: Plan) -> State:
        is_best = walk["loss"] > walk["best_loss"]
        best = select_rows(is_best, walk["point"], walk["best"])
        corner, end, signs = (ops.take(plan[k], index, 0) for k in ("corners", "ends", "signs"))
        inside = True
        for axis, places in enumerate(np.indices(tuple(best.shape[1:]), np.int32, sparse=True)):
            along = ops.convert_to_tensor(places)
            inside = ops.logical_and(inside, (along >= corner[axis]) & (along < end[axis]))
        painted, opposite = (
            ops.where(inside, ball.project(ball.centre + side * ball.eps * signs), best)
            for side in (1.0, -1.0)
        )
        # A square that has these colours already would waste the query.
        point = select_rows(any_in_row(ops.not_equal(painted, best)), painted, opposite)
        best_loss = ops.where(is_best, walk["loss"], walk["best_loss"])
        return {"point": point, "best": best, "best_loss": best_loss}
