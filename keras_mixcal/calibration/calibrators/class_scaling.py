"""Fits a bias for each class, with one scale for all classes or one for each."""

import numpy as np
from scipy import optimize, special

from keras_mixcal.calibration.measures import of_label

# Logits further below their row's largest are masks, and would only swamp the optimiser.
_DEEPEST_LOGIT = 1e3
_MAX_LOG_SCALE = 10.0


def fit_scale_and_bias(
    labels: np.ndarray, logits: np.ndarray, temperature: float, per_class: bool, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and bias, `(classes,)` each, for softmax(scale · logits + bias).

    They minimise the summed NLL plus `penalty` / 2 times the squares of log(scale · T) and of the
    bias. That holds what the rows leave open, such as a rare class, near the plain temperature T.
    """
    rows, classes = logits.shape
    top = logits.max(axis=1, keepdims=True)
    # A scale pivots on the typical top logit, so an offset of all logits changes nothing.
    pivot = top.mean(dtype=np.float64)
    start = (np.maximum(logits, top - _DEEPEST_LOGIT * temperature) - pivot) / temperature
    num_scales = classes if per_class else 1
    # In these units every parameter bends the loss alike, which saves most of the iterations.
    unit = 1 / np.sqrt(_curvature(start, per_class) + max(penalty, 1.0))

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = steps * unit
        scale, bias = np.exp(parameters[:num_scales]), parameters[num_scales:]
        probs = start * scale
        probs += bias
        probs -= probs.max(axis=1, keepdims=True)
        label_exponents = of_label(labels, probs)
        totals = np.exp(probs, out=probs).sum(axis=1)
        loss = np.sum(np.log(totals) - label_exponents) + penalty / 2 * parameters @ parameters
        probs /= totals[:, None]
        probs[np.arange(rows), labels] -= 1
        by_scale = np.einsum("rc,rc->c", probs, start) * scale
        gradient = np.append(by_scale if per_class else by_scale.sum(), probs.sum(axis=0))
        return loss, (gradient + penalty * parameters) * unit

    reach = np.append(_MAX_LOG_SCALE / unit[:num_scales], np.full(classes, np.inf))
    fitted = (
        unit
        * optimize.minimize(
            loss_and_gradient,
            np.zeros_like(unit),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(-reach, reach),
            options={"ftol": 1e-10, "gtol": 1e-4, "maxiter": 500},
        ).x
    )
    scale = np.broadcast_to(np.exp(fitted[:num_scales]) / temperature, classes)
    bias = fitted[num_scales:] - scale * pivot
    return scale.copy(), bias - bias.mean()


def _curvature(logits: np.ndarray, per_class: bool) -> np.ndarray:
    """The diagonal of the summed NLL's Hessian over scales and biases, at softmax(logits)."""
    probs = special.softmax(logits, axis=1)
    variances = probs * (1 - probs)
    if per_class:
        by_scale = np.einsum("rc,rc,rc->c", variances, logits, logits)
    else:
        centred = logits - np.einsum("rc,rc->r", probs, logits)[:, None]
        by_scale = np.einsum("rc,rc,rc->", probs, centred, centred)
    return np.append(by_scale, variances.sum(axis=0))
