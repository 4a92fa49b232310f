"""Decides for the class whose expected cost is least."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.decision import Decision, HeldOutScores, Policy, Truth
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
    field = "labels"

    @classmethod
    def fit(cls, rows: HeldOutScores, policy: Policy) -> Self | None:
        if policy.costs is None:
            return None
        return cls(cost_table(policy.costs, rows.class_names).tolist())

    def __call__(self, rows: ModelOutputs, ops: Any = np) -> Any:
        regrets = np.array(self.costs) - np.min(self.costs, axis=1, keepdims=True)
        expected = ops.matmul(rows.calibrated, ops.array(regrets, dtype=rows.calibrated.dtype))
        is_least = ops.less_equal(expected, ops.min(expected, axis=1, keepdims=True) * (1 + _TIE))
        ids = ops.array(np.arange(len(regrets)), dtype="int32")  # argmin does not convert to ONNX
        return ops.min(ops.where(is_least, ids, len(regrets)), axis=1)

    def outcome(self, answers: np.ndarray, truth: Truth) -> dict[str, Any]:
        costs = np.array(self.costs)
        return {
            "mean_cost": float(costs[truth.labels, answers].mean()),
            "mean_cost_of_likeliest": float(costs[truth.labels, truth.predicted].mean()),
            "changed": float(np.mean(answers != truth.predicted)),
            "accuracy": float(np.mean(answers == truth.labels)),
        }


def cost_table(table: Any, names: Sequence[str]) -> np.ndarray:
    """Return costs as a checked array. A DataFrame, or a dict of dicts, is matched by its names."""
    count = len(names)
    if hasattr(table, "columns") and list(table.columns) != list(range(count)):
        if table.shape == (count, count + 1):  # as `read_csv` gives it
            table = table.set_index(table.columns[0])
        table = table.iloc[
            _places(table.index, names, "row"), _places(table.columns, names, "column")
        ]
    elif isinstance(table, Mapping):
        table = [_in_order(row, names, "column") for row in _in_order(table, names, "row")]
    try:
        costs = as_array(table).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError("`costs` must be a square table of numbers.") from error
    if costs.shape != (count, count):
        raise InputError(
            f"`costs` must have a row and a column for each of the {count} classes. "
            f"Received: shape {costs.shape}"
        )
    require_finite(costs, "`costs`")
    return costs


def _in_order(by_name: Any, names: Sequence[str], place: str) -> Any:
    if not isinstance(by_name, Mapping):
        return by_name
    values = list(by_name.values())
    return [values[at] for at in _places(by_name, names, place)]


def _places(edge: Any, names: Sequence[str], place: str) -> list[int]:
    """Return where each class stands along one edge of the costs."""
    given = list(map(str, edge))
    require_classes(given, names, "`costs`", place)
    return [given.index(name) for name in names]


def require_classes(given: Sequence[str], names: Sequence[str], table: str, place: str) -> None:
    """Raise, naming the classes, unless a table has one row or column for each and no other."""
    at_fault = {
        f"has no {place} for": [name for name in names if name not in given],
        f"has a {place} for the unknown class": [name for name in given if name not in names],
        f"has two {place}s for": [name for name in names if given.count(name) > 1],
    }
    faults = [f"{fault} {some_of(map(repr, some), 5)}" for fault, some in at_fault.items() if some]
    if faults:
        raise InputError(f"{table} {', and '.join(faults)}. The classes are {some_of(names, 12)}.")
