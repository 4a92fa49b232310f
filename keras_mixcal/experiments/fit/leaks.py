"""Finds the columns of a table that give the label away."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from keras_mixcal.calibration.shift.distance import some_rows
from keras_mixcal.data.column_rules import GAP, Category, Column, Number
from keras_mixcal.data.table_preparation import TablePreparation

# Shares of the mistakes of always naming the commonest class, which one column alone avoids.
_NEARLY_ALL, _MOST, _ORDINARY = 0.98, 0.9, 0.5
_FEWEST_ROWS = 10
_IMPURITY = 0.02  # the share of the other classes among some rows, over their share among all


def leaks_among(
    preparation: TablePreparation, rows: np.ndarray, labels: np.ndarray, folds: Sequence[np.ndarray]
) -> list[dict[str, Any]]:
    """Return the `leaks` of `metrics.json`. A column `by` its gaps or values tells the class.

    A strong measurement has others near it. So one that avoids most mistakes, but not nearly all,
    counts only if the other columns are far behind.
    """
    sample = some_rows(len(labels))
    labels = labels[sample]
    half = np.any(folds[::2], axis=0)[sample]
    mistakes = len(labels) - np.bincount(labels).max()
    if mistakes < _FEWEST_ROWS or half.all() or not half.any():
        return []
    columns = [(column, values) for column, _, values in preparation.by_column(rows[sample])]
    errors = np.array([_errors_alone(values, labels, half) for _, values in columns])
    avoided = 1 - errors / mistakes
    has_no_rival = len(columns) > 1 and np.sum((avoided > _ORDINARY) & (avoided < _NEARLY_ALL)) < 2
    leaks = []
    for (column, values), share, wrong in zip(columns, avoided, errors, strict=True):
        record = {"column": column.name, "accuracy": 1 - float(wrong) / len(labels)}
        is_measured = isinstance(column, Number) and len(np.unique(values)) > labels.max() + 3
        if _gaps_tell(_gaps_in(column, values), labels):
            leaks.append({**record, "by": "gaps"})
        elif share >= (_NEARLY_ALL if is_measured and not has_no_rival else _MOST):
            leaks.append({**record, "by": "values"})
    return sorted(leaks, key=lambda leak: -leak["accuracy"])


def _errors_alone(values: np.ndarray, labels: np.ndarray, half: np.ndarray) -> int:
    """Count the mistakes of a tree on one column, where each half of the rows tests the other."""
    tree = DecisionTreeClassifier(min_samples_leaf=2, min_impurity_decrease=2e-4, random_state=0)
    return int(np.sum(cross_val_predict(tree, values, labels, cv=PredefinedSplit(half)) != labels))


def _gaps_in(column: Column, values: np.ndarray) -> np.ndarray:
    if isinstance(column, Category):
        return values[:, 0] == (column.values_of("")[0] or -1)
    return values[:, column.roles.index(GAP)] == 1


def _gaps_tell(is_gap: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the empty cells, or the filled ones, mark a third of a class and hardly any other."""
    counts = np.bincount(labels)
    for side in (labels[is_gap], labels[~is_gap]):
        if len(side) < _FEWEST_ROWS:
            continue
        marked = np.bincount(side).argmax()
        share, strays = counts[marked] / len(labels), np.sum(side != marked)
        is_pure = strays <= _IMPURITY * (1 - share) * len(side)
        if is_pure and len(side) >= counts[marked] / 3 and share ** len(side) < 1e-6:
            return True
    return False
