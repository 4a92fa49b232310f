"""Decides for the class whose expected cost is least."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy
from keras_mixcal.calibration.inputs import as_array, require_finite
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.errors import InputError, some_of

_TIE = 1e-6  # as a share of the least cost; float32 tells no closer ones apart


@dataclass(frozen=True)
class LeastCost(Decision):
    """A row of `costs` is a true class, and a column a decision. A tie goes to the first class.

    Probabilities that are not numbers get the id after the last class.
    """

    costs: list[list[float]]
    output = "decision"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        table: Any = policy.costs
        if table is None:
            return None
        names = list(rows.class_names)
        if hasattr(table, "columns") and [*table.columns] != [*range(len(names))]:  # a DataFrame
            edges = [list(map(str, edge)) for edge in (table.index, table.columns)]
            for edge, place in zip(edges, ("row", "column"), strict=True):
                require_classes(edge, names, "`costs`", place)
            table = table.iloc[tuple([edge.index(name) for name in names] for edge in edges)]
        try:
            costs = as_array(table).astype(float)
        except (TypeError, ValueError) as error:
            raise InputError("`costs` must be a square table of numbers.") from error
        if costs.shape != (len(names), len(names)):
            raise InputError(
                f"`costs` must have a row and a column for each of the {len(names)} classes. "
                f"Received: shape {costs.shape}"
            )
        require_finite(costs, "`costs`")
        return cls(costs.tolist())

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        regrets = np.array(self.costs) - np.min(self.costs, axis=1, keepdims=True)
        expected = ops.matmul(rows.calibrated, ops.array(regrets, dtype=rows.calibrated.dtype))
        is_least = ops.less_equal(expected, ops.min(expected, axis=1, keepdims=True) * (1 + _TIE))
        ids = ops.array(np.arange(len(regrets)), dtype="int32")  # argmin does not convert to ONNX
        return ops.min(ops.where(is_least, ids, len(regrets)), axis=1)

    def outcome(
        self,
        answers: np.ndarray,
        labels: np.ndarray,
        predicted: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> dict[str, Any]:
        costs = np.array(self.costs)
        return {
            "mean_cost": float(costs[labels, answers].mean()),
            "mean_cost_of_likeliest": float(costs[labels, predicted].mean()),
            "changed": float(np.mean(answers != predicted)),
            "accuracy": float(np.mean(answers == labels)),
        }


def require_classes(found: Sequence[str], names: Sequence[str], table: str, place: str) -> None:
    """Raise, naming the classes, unless a table has one row or column for each and no other."""
    faults = {
        f"has no {place} for": [name for name in names if name not in found],
        f"has a {place} for the unknown class": [name for name in found if name not in names],
        f"has two {place}s for": [name for name in names if found.count(name) > 1],
    }
    if said := [f"{fault} {some_of(map(repr, own), 5)}" for fault, own in faults.items() if own]:
        raise InputError(f"{table} {', and '.join(said)}. The classes are {some_of(names, 12)}.")
