"""The calibrators that scale logits, by one number, by a vector or by a matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.errors import InputError, no_calibration_warnings

# Logits further below their row's largest are masks, and would only swamp the optimiser.
_DEEPEST_LOGIT = 1e3
MAX_LOG_SCALE = 10.0
_MOST_STRUCTURED = 1000  # classes


def fit_plain(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """One temperature, which needs no penalty."""
    with no_calibration_warnings():  # it is the start of the others, and they may do better
        return {"temperature": best_temperature(rows)}


def fit_biased(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """One temperature, and a bias for each class."""
    scale, bias = _fit_scale_and_bias(rows, penalty, per_class=False)
    return {"temperature": float(1 / scale[0]), "bias": bias.tolist()}


def fit_vector(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """A scale and a bias for each class."""
    scale, bias = _fit_scale_and_bias(rows, penalty, per_class=True)
    return {"scale": scale.tolist(), "bias": bias.tolist()}


def scale_and_bias(
    temperature: float = 1.0, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0
) -> tuple[np.ndarray, ArrayLike]:
    """Bring the parameters of the first three calibrators to one form."""
    return np.asarray(scale, np.float64) / temperature, bias


def apply_scaling(logits: np.ndarray, **parameters: Any) -> np.ndarray:
    """Return softmax(scale · logits + bias)."""
    if "bias" not in parameters:
        return softmax(logits, parameters["temperature"])
    scale, bias = scale_and_bias(**parameters)
    return softmax(logits * scale + bias)


def _fit_scale_and_bias(
    rows: WeightedRows, penalty: float, per_class: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and bias, `(classes,)` each, for softmax(scale · logits + bias).

    They minimise the summed NLL plus `penalty` / 2 times the squares of log(scale · T) and of the
    bias. That holds what the rows leave open, such as a rare class, near the plain temperature T.
    """
    temperature = fit_plain(rows, penalty)["temperature"]
    classes = rows.logits.shape[1]
    top = rows.logits.max(axis=1, keepdims=True)
    # A scale pivots on the typical top logit, so an offset of all logits changes nothing.
    pivot = np.average(top[:, 0], weights=rows.weights)
    start = (np.maximum(rows.logits, top - _DEEPEST_LOGIT * temperature) - pivot) / temperature
    num_scales = classes if per_class else 1
    # In these units every parameter bends the loss alike, which saves most of the iterations.
    unit = 1 / np.sqrt(_curvature(start, per_class) * rows.weights.mean() + max(penalty, 1.0))

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = steps * unit
        scale, bias = np.exp(parameters[:num_scales]), parameters[num_scales:]
        loss, slopes = _summed_nll(rows, start * scale + bias)
        loss += penalty / 2 * parameters @ parameters
        by_scale = np.einsum("rc,rc->c", slopes, start) * scale
        gradient = np.append(by_scale if per_class else by_scale.sum(), slopes.sum(axis=0))
        return loss, (gradient + penalty * parameters) * unit

    reach = np.append(MAX_LOG_SCALE / unit[:num_scales], np.full(classes, np.inf))
    fitted = unit * minimum(loss_and_gradient, reach)
    scale = np.broadcast_to(np.exp(fitted[:num_scales]) / temperature, classes)
    bias = fitted[num_scales:] - scale * pivot
    return scale.copy(), bias - bias.mean()


def fit_structured(rows: WeightedRows, penalty: float) -> dict[str, Any]:
    """Return the parameters of softmax(matrix · x + bias), where x is `_smoothed`.

    For k classes, the summed NLL is penalised by k times the squares of the bias and of what the
    diagonal differs from 1, and by k(k − 1) times the squares off the diagonal.
    """
    classes = rows.logits.shape[1]
    if classes > _MOST_STRUCTURED:
        raise InputError(
            f"Structured scaling takes at most {_MOST_STRUCTURED:,} classes, and there are "
            f"{classes:,}. Take the calibrator 'vector'."
        )
    first = fit_plain(rows, penalty)
    first["smoothing"] = float(1 / (max(rows.weights.sum(), len(rows.weights)) + 1))
    x = np.column_stack([_smoothed(rows.logits, **first), np.ones(len(rows.logits))])
    identity = np.eye(classes, classes + 1)  # the last column is the bias
    costs = np.where(identity, classes, classes * (classes - 1.0))
    costs[:, -1] = classes
    costs *= penalty
    # In these units every parameter bends the loss alike, which saves most of the iterations.
    probs = np.exp(x[:, :-1])
    unit = 1 / np.sqrt((rows.weights[:, None] * probs * (1 - probs)).T @ x**2 + 2 * costs + 1e-6)

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        change = steps.reshape(unit.shape) * unit
        loss, slopes = _summed_nll(rows, x @ (identity + change).T)
        gradient = slopes.T @ x + 2 * costs * change
        return loss + float(np.sum(costs * change**2)), (gradient * unit).ravel()

    steps = minimum(loss_and_gradient, np.full(unit.size, np.inf))
    fitted = identity + steps.reshape(unit.shape) * unit
    return {**first, "matrix": fitted[:, :-1].tolist(), "bias": fitted[:, -1].tolist()}


def apply_structured(
    logits: np.ndarray, temperature: float, smoothing: float, matrix: ArrayLike, bias: ArrayLike
) -> np.ndarray:
    """Return the probabilities by structured matrix scaling."""
    return softmax(_smoothed(logits, temperature, smoothing) @ np.transpose(matrix) + bias)


def _smoothed(logits: np.ndarray, temperature: float, smoothing: float) -> np.ndarray:
    """The logarithm of the temperature's probabilities, mixed with a share of the uniform ones."""
    return np.log((1 - smoothing) * softmax(logits, temperature) + smoothing / logits.shape[1])


def _summed_nll(rows: WeightedRows, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the weighted sum of the rows' NLL, and its gradient, which overwrites the logits."""
    logits -= logits.max(axis=1, keepdims=True)
    label_exponents = of_label(rows.labels, logits)
    totals = np.exp(logits, out=logits).sum(axis=1)
    logits *= (rows.weights / totals)[:, None]
    logits[np.arange(len(logits)), rows.labels] -= rows.weights
    return float(rows.weights @ (np.log(totals) - label_exponents)), logits


def minimum(
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], reach: np.ndarray
) -> np.ndarray:
    """Descend from zero, with each parameter kept within its `reach` of it."""
    return scipy.optimize.minimize(
        loss_and_gradient,
        np.zeros(len(reach)),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(-reach, reach),
        options={"ftol": 1e-10, "gtol": 1e-4, "maxiter": 500},
    ).x


def _curvature(logits: np.ndarray, per_class: bool) -> np.ndarray:
    """The diagonal of the summed NLL's Hessian over scales and biases, at softmax(logits)."""
    probs = scipy.special.softmax(logits, axis=1)
    variances = probs * (1 - probs)
    if per_class:
        by_scale = np.einsum("rc,rc,rc->c", variances, logits, logits)
    else:
        centred = logits - np.einsum("rc,rc->r", probs, logits)[:, None]
        by_scale = np.einsum("rc,rc,rc->", probs, centred, centred)
    return np.append(by_scale, variances.sum(axis=0))
