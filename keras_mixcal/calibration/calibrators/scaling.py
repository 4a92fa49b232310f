"""The calibrators of the form softmax(scale · logits + bias)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators.temperature import best_temperature
from keras_mixcal.calibration.measures import of_label, softmax
from keras_mixcal.errors import no_calibration_warnings

# Logits further below their row's largest are masks, and would only swamp the optimiser.
_DEEPEST_LOGIT = 1e3
MAX_LOG_SCALE = 10.0


def fit_plain(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """One temperature, which needs no penalty."""
    with no_calibration_warnings():  # it is the start of the others, and they may do better
        return {"temperature": best_temperature(labels, logits, weights)}


def fit_biased(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """One temperature, and a bias for each class."""
    scale, bias = _fit(labels, logits, weights, False, penalty)
    return {"temperature": float(1 / scale[0]), "bias": bias.tolist()}


def fit_vector(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, penalty: float
) -> dict[str, Any]:
    """A scale and a bias for each class."""
    scale, bias = _fit(labels, logits, weights, True, penalty)
    return {"scale": scale.tolist(), "bias": bias.tolist()}


def scale_and_bias(
    temperature: float = 1.0, scale: ArrayLike = 1.0, bias: ArrayLike = 0.0
) -> tuple[np.ndarray, ArrayLike]:
    """Bring the parameters of all three to one form."""
    return np.asarray(scale, np.float64) / temperature, bias


def apply(logits: np.ndarray, **parameters: Any) -> np.ndarray:
    """Return the calibrated probabilities."""
    if "bias" not in parameters:
        return softmax(logits, parameters["temperature"])
    scale, bias = scale_and_bias(**parameters)
    return softmax(logits * scale + bias)


def _fit(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray, per_class: bool, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and bias, `(classes,)` each, for softmax(scale · logits + bias).

    They minimise the summed NLL plus `penalty` / 2 times the squares of log(scale · T) and of the
    bias. That holds what the rows leave open, such as a rare class, near the plain temperature T.
    """
    temperature = fit_plain(labels, logits, weights, penalty)["temperature"]
    classes = logits.shape[1]
    top = logits.max(axis=1, keepdims=True)
    # A scale pivots on the typical top logit, so an offset of all logits changes nothing.
    pivot = np.average(top[:, 0], weights=weights)
    start = (np.maximum(logits, top - _DEEPEST_LOGIT * temperature) - pivot) / temperature
    num_scales = classes if per_class else 1
    # In these units every parameter bends the loss alike, which saves most of the iterations.
    unit = 1 / np.sqrt(_curvature(start, per_class) * weights.mean() + max(penalty, 1.0))

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = steps * unit
        scale, bias = np.exp(parameters[:num_scales]), parameters[num_scales:]
        loss, slopes = summed_nll(labels, start * scale + bias, weights)
        loss += penalty / 2 * parameters @ parameters
        by_scale = np.einsum("rc,rc->c", slopes, start) * scale
        gradient = np.append(by_scale if per_class else by_scale.sum(), slopes.sum(axis=0))
        return loss, (gradient + penalty * parameters) * unit

    reach = np.append(MAX_LOG_SCALE / unit[:num_scales], np.full(classes, np.inf))
    fitted = unit * minimum(loss_and_gradient, reach)
    scale = np.broadcast_to(np.exp(fitted[:num_scales]) / temperature, classes)
    bias = fitted[num_scales:] - scale * pivot
    return scale.copy(), bias - bias.mean()


def summed_nll(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the weighted sum of the rows' NLL, and its gradient, which overwrites the logits."""
    logits -= logits.max(axis=1, keepdims=True)
    label_exponents = of_label(labels, logits)
    totals = np.exp(logits, out=logits).sum(axis=1)
    logits *= (weights / totals)[:, None]
    logits[np.arange(len(labels)), labels] -= weights
    return float(weights @ (np.log(totals) - label_exponents)), logits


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
