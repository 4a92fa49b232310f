"""Checks labels, logits and probabilities, and brings each to one form."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_mixcal.calibration.label_text import is_missing, require_one_class_each
from keras_mixcal.errors import CalibrationWarning, InputError, some_of

NUM_BINS = 15
COVERAGE = 0.9
# Wide enough for a softmax that was computed in bfloat16.
ROW_SUM_TOLERANCE = 0.02
# How far arithmetic in low precision may carry a probability outside [0, 1].
OVERSHOOT = 1e-3


class ProbabilitiesAsLogitsWarning(CalibrationWarning):
    """What was given as logits seems to be probabilities."""


def as_array(values: Any) -> np.ndarray:
    """Return any backend's tensor, or a list of them, as an array of one of NumPy's own types.

    A masked value, and pandas's NA, become NaN.
    """
    if np.ma.is_masked(values):
        values = values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(as_array, values))
    if hasattr(values, "detach"):  # torch hands over no gradient, other device or bfloat16
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.double()
    array = np.asarray(values)
    if array.dtype == object:
        is_absent = [type(cell).__name__ in ("NAType", "MaskedConstant") for cell in array.flat]
        array = np.where(np.reshape(is_absent, array.shape), np.nan, array)
    return array.astype(np.float64) if array.dtype.name == "bfloat16" else array


def first_row(flags: np.ndarray) -> int | None:
    """Return the first row in which any flag is set, or None."""
    rows = flags.any(axis=tuple(range(1, flags.ndim)))
    return int(rows.argmax()) if rows.any() else None


def require_finite(values: np.ndarray, name: str) -> None:
    """Raise, naming the row, if a float array holds NaN or infinity."""
    if values.dtype.kind != "f" or np.isfinite(np.einsum("i->", values.ravel(order="K"))):
        return  # one quick pass: only a sum that is not finite needs a search for the row
    if (row := first_row(~np.isfinite(values))) is not None:
        raise InputError(f"{name} has NaN or infinity in row {row}. Remove or fill such rows.")


def require_class_ids(ids: np.ndarray, num_classes: int, name: str) -> None:
    """Raise, naming the row, unless every value is a whole number in [0, num_classes)."""
    require_finite(ids, name)
    row = first_row((ids < 0) | (ids >= num_classes) | (ids % 1 != 0))
    if row is not None:
        raise InputError(
            f"{name} has the label {ids[row].item()} in row {row}, but with {num_classes} classes "
            f"a label is a whole number from 0 to {num_classes - 1}. Renumber the labels."
        )


def as_class_ids(labels: ArrayLike, num_classes: int, name: str = "y_true") -> np.ndarray:
    """Turn class ids, `(rows,)` or `(rows, 1)`, or one-hot rows into `(rows,)` integers."""
    values = as_array(labels)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must be class ids or one-hot rows. Received: {values.dtype}")
    if values.ndim == 2 and values.shape[1] == num_classes > 1:
        require_finite(values, name)
        row = first_row(((values != 0) & (values != 1)).any(axis=1) | (values.sum(axis=1) != 1))
        if row is not None:
            raise InputError(f"Row {row} of {name} is not one-hot. Give each row one class.")
        return values.argmax(axis=1)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} must be class ids, or one-hot rows of {num_classes} classes. "
            f"Received: shape {values.shape}"
        )
    require_class_ids(values.reshape(-1), num_classes, name)
    return values.reshape(-1).astype(np.int64)


def as_logits(logits: ArrayLike, name: str = "logits") -> np.ndarray:
    """Return `(rows, classes)` logits. A single column is the log-odds of class 1."""
    values = as_scores(logits, name)
    require_finite(values, name)
    return np.hstack([np.zeros_like(values), values]) if values.shape[1] == 1 else values


def as_probabilities(probs: ArrayLike, name: str = "probs") -> np.ndarray:
    """Return `(rows, classes)` probabilities. A single column is the probability of class 1."""
    values = as_scores(probs, name)
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    lowest = values.min()
    if fault := find_non_distribution(values, lowest):
        require_finite(values, name)
        raise InputError(
            f"Row {fault[0]} of {name} {fault[1]}, but probabilities lie in [0, 1] and sum to 1. "
            "If these are logits, say so."
        )
    return values.clip(0, 1) if lowest < 0 else values


def find_non_distribution(probs: np.ndarray, lowest: float) -> tuple[int, str] | None:
    """Return the first row that is no distribution, and what is wrong, given the lowest value."""
    sums = np.einsum("rc->r", probs)
    faulty = ~(np.abs(sums - 1) <= ROW_SUM_TOLERANCE)
    if faulty.any():
        faulty = ~(np.abs(sums - 1) <= sum_allowance(probs))
    if not lowest >= -OVERSHOOT:
        faulty |= probs.min(axis=1) < -OVERSHOOT
    if (row := first_row(faulty)) is None:
        return None
    lowest, highest = probs[row].min(), probs[row].max()
    if highest > 1 or lowest < 0:
        return row, f"holds {highest if highest > 1 else lowest:.6g}"
    return row, f"sums to {sums[row]:.6g}"


def sum_allowance(probs: np.ndarray) -> float:
    """Return how far a row's sum may miss 1: half of the last decimal for each class, or 0.02."""
    # A few values may be tenths by chance. The 2e-6 lets a zero be raised to have a logarithm.
    fewest = 1 if len(np.unique(probs[:1000].round(2))) > 6 else 2
    decimals = (d for d in range(fewest, 5) if np.allclose(probs, probs.round(d), 0, 2e-6))
    rounding = probs.shape[1] * 10.0 ** -next(decimals, np.inf) / 2
    return float(np.clip(rounding, ROW_SUM_TOLERANCE, 0.9) + 2e-6 * probs.shape[1])


def look_like_probabilities(logits: np.ndarray) -> bool:
    """Whether all values lie in [0, 1], and not just at its ends, as real logits never do."""
    return bool(logits.min() >= 0 and logits.max() <= 1 + OVERSHOOT and (logits % 1).any())


def warn_if_probabilities(logits: np.ndarray, stacklevel: int = 3) -> None:
    """Warn the caller of the calling function if the logits `look_like_probabilities`."""
    if look_like_probabilities(logits):
        warnings.warn(
            "All of the logits lie in [0, 1]. If they are probabilities, pass their logarithms, "
            "or from_logits=False where there is such an argument.",
            ProbabilitiesAsLogitsWarning,
            stacklevel=stacklevel,
        )


def labels_for(y_true: ArrayLike, scores: np.ndarray) -> np.ndarray:
    """Return one class id for each row of `scores`."""
    ids = as_class_ids(y_true, scores.shape[1])
    if len(ids) != len(scores):
        raise InputError(
            f"There are {len(ids)} labels for {len(scores)} predictions. Give one label a row."
        )
    return ids


def named_labels(
    y_true: ArrayLike, num_classes: int, class_names: Sequence[Any] | None
) -> tuple[np.ndarray, Sequence[Any] | None]:
    """Turn text labels into class ids. Without names, the classes are the sorted labels."""
    values = as_array(y_true)
    if values.dtype.kind in "biuf":
        return values, class_names
    cells = [c.decode() if isinstance(c, bytes) else c for c in values.ravel().tolist()]
    if not any(isinstance(cell, str) for cell in cells):
        return np.array(values.tolist(), float), class_names
    if (row := first_row(np.array([not isinstance(cell, str) for cell in cells]))) is not None:
        raise InputError(f"Row {row} has no label, but {cells[row]!r}. Remove or fill such rows.")
    if class_names is None:
        require_one_class_each(
            cells, lambda cell: f"Row {cells.index(cell)} has the label {cell!r}"
        )
        class_names = sorted(set(cells))
        if len(class_names) != num_classes:
            raise InputError(
                f"There are {len(class_names)} different labels ({some_of(class_names)}) for "
                f"{num_classes} classes. Give the class of each output by `class_names`."
            )
    ids = {name: k for k, name in enumerate(class_names_or_numbers(class_names, num_classes))}
    if unknown := sorted(set(cells) - set(ids)):
        if gaps := list(filter(is_missing, unknown)):
            row = cells.index(gaps[0])
            raise InputError(f"Row {row} has no label, but {gaps[0]!r}. Remove or fill it.")
        raise InputError(
            f"The labels have {some_of(map(repr, unknown))}, which `class_names` lacks."
        )
    return np.array([ids[cell] for cell in cells]).reshape(values.shape), class_names


def as_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    """Return how many rows each row counts as."""
    weights = np.ones(rows) if sample_weight is None else as_array(sample_weight).astype(float)
    if (
        weights.shape not in ((rows,), (rows, 1))
        or not (np.isfinite(weights) & (weights >= 0)).all()
    ):
        raise InputError("`sample_weight` must hold one number for each row, and none negative.")
    if not weights.any():
        raise InputError("All sample weights are zero. Give some rows a weight.")
    return weights.ravel()


def require_binning(num_bins: int, binning: str) -> None:
    """Raise unless the two settings describe a binning."""
    require_count(num_bins, "num_bins")
    if binning not in ("width", "mass"):
        raise InputError(f"`binning` must be 'width' or 'mass'. Received: {binning=}")


def class_names_or_numbers(class_names: Sequence[str] | None, num_classes: int) -> tuple[str, ...]:
    """Return one name for each class: those given, or else "0", "1" and so on."""
    names = tuple(map(str, range(num_classes) if class_names is None else class_names))
    if len(names) != num_classes:
        raise InputError(f"There are {num_classes} classes. Received: {len(names)} class names")
    return names


def require_positive(value: float, name: str, or_zero: bool = False) -> None:
    """Raise unless `value` is a finite number above 0 or, with `or_zero`, from 0."""
    if not (0 < value < np.inf or (or_zero and value == 0)):
        words = "a finite number, 0 or more" if or_zero else "positive and finite"
        raise InputError(f"`{name}` must be {words}. Received: {name}={value}")


def require_below_one(value: float, name: str) -> None:
    """Raise unless `value` is at least 0 and below 1."""
    if not 0 <= value < 1:
        raise InputError(f"`{name}` must be at least 0 and below 1. Received: {name}={value}")


def require_share(value: float, name: str) -> None:
    """Raise unless `value` lies strictly between 0 and 1."""
    if not 0 < value < 1:
        raise InputError(f"`{name}` must lie between 0 and 1, such as 0.9. Received: {value}")


def as_scores(scores: ArrayLike, name: str) -> np.ndarray:
    """Return floats, `(rows, columns)`, whether logits or probabilities."""
    values = as_array(scores)
    if values.dtype.kind in "SUc":
        raise InputError(f"{name} must hold real numbers. Received: {values.dtype}")
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"{name} must have shape (rows, classes), with at least one row. "
            f"Received: shape {values.shape}"
        )
    return values.reshape(len(values), -1)


def require_count(value: int, name: str, lowest: int = 1) -> None:
    """Raise unless `value` is a whole number of at least `lowest`."""
    if not isinstance(value, int | np.integer) or value < lowest:
        raise InputError(f"`{name}` must be a whole number from {lowest}. Received: {name}={value}")


def as_float32_columns(x: np.ndarray, name: str) -> np.ndarray:
    """Return rows of vectors as models take them, or raise if a column would not survive that."""
    if x.dtype.itemsize > 4 or x.dtype.kind in "iu":
        size, spread = np.abs(x.mean(axis=0)), x.std(axis=0)
        # What lies below the first limit is the rounding of a constant.
        if (is_lost := (spread > 1e-13 * size) & (spread < 1e-7 * size)).any():
            column = int(is_lost.argmax())
            raise InputError(
                f"Column {column} of {name} varies by {spread[column]:.3g} about "
                f"{size[column]:.3g}, which a model's float32 cannot hold. Subtract a constant "
                "from it."
            )
    return x.astype(np.float32, copy=False)
