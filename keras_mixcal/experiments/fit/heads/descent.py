"""The heads that AdamW trains by a method: linear, with a hidden layer, and whitened."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.experiments.fit.heads.batches import GATED_METHODS, MIXING, Mixer
from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH
from keras_mixcal.experiments.fit.heads.dense import Dense, DenseHead, backpropagate
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining, StepListener

_FEW_COLUMNS = 128
_SHRINKAGE = 0.5
_MOMENTUM, _SQUARES_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-7


def fit_linear(examples: Examples, training: HeadTraining, on_step: StepListener) -> DenseHead:
    """Fit a logistic regression."""
    return _trained(examples, training, on_step, hidden_units=[])


def fit_hidden(examples: Examples, training: HeadTraining, on_step: StepListener) -> DenseHead:
    """Fit a head with one hidden layer. Few columns need more units, and can afford them."""
    units = 512 if examples.x.shape[1] <= _FEW_COLUMNS else 256
    return _trained(examples, training, on_step, hidden_units=[units])


def fit_whitened(examples: Examples, training: HeadTraining, on_step: StepListener) -> DenseHead:
    """Fit a hidden layer on rows in which the directions that differ within a class are damped.

    Among photos, those are mostly the scene, the light and the angle.
    """
    kernel = whitening(examples.x, examples.labels)
    first, last = fit_hidden(replace(examples, x=examples.x @ kernel), training, on_step).layers
    return DenseHead([replace(first, kernel=kernel @ first.kernel), last])


def whitening(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the kernel that evens out the spread within classes. Rows keep their mean length."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = sums_by(classes, x) / counts[:, None].astype(np.float32)
    residuals = means[classes]
    residuals -= x
    variances, directions = np.linalg.eigh((residuals.T @ residuals).astype(float) / len(x))
    del residuals  # with many rows, these copies are most of a run's memory
    shrunk = (1 - _SHRINKAGE) * variances + _SHRINKAGE * variances.mean()
    kernel = ((directions / np.sqrt(np.maximum(shrunk, 1e-12))) @ directions.T).astype(np.float32)
    return kernel * (np.linalg.norm(x) / max(np.linalg.norm(x @ kernel), np.float32(1e-30)))


def _trained(
    examples: Examples, training: HeadTraining, on_step: StepListener, hidden_units: list[int]
) -> DenseHead:
    widths = [examples.x.shape[1], *hidden_units, examples.num_classes]
    weights, layers = _zero_layers(widths, training.method in GATED_METHODS)
    gradient, gradients = _zero_layers(widths, training.method in GATED_METHODS)
    rng = np.random.default_rng([training.seed, 2])
    for layer in layers[:-1]:
        layer.kernel[:] = rng.standard_normal(layer.kernel.shape) * (2 / TUNED_WIDTH) ** 0.5
        # So short a run moves a bias little, so the units start with their kinks spread out.
        layer.bias[:] = rng.standard_normal(layer.bias.shape)

    recipe, rows = training.recipe, len(examples.labels)
    mixer, adam, batches = Mixer(examples, training), Adam(weights), training.batches(rows)
    with np.errstate(all="ignore"):  # a fit that diverges is refused below
        for step, batch in enumerate(batches):
            backpropagate(layers, MIXING[training.method](mixer, batch), gradients)
            rate = recipe.rate_at((step + 0.5) / len(batches))
            for layer in layers:
                layer.kernel[:] *= 1 - rate * recipe.decay_per_step(rows)
            adam.step(gradient, rate)
            on_step((step + 1) / len(batches))
    if not np.isfinite(weights).all():
        raise training.divergence()
    return DenseHead(layers if training.keeps_gates else [layer.folded() for layer in layers])


def _zero_layers(widths: Sequence[int], has_gates: bool) -> tuple[np.ndarray, list[Dense]]:
    """Return one vector, which Adam updates in one go, and layers that are views of it."""
    extra_rows = 4 if has_gates else 1  # below the kernel come the bias and the gates
    shapes = [(inputs + extra_rows, units) for inputs, units in itertools.pairwise(widths)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    vector, layers = np.zeros(ends[-1], np.float32), []
    for part, shape in zip(np.split(vector, ends[:-1]), shapes, strict=True):
        kernel, more = np.split(part.reshape(shape), [-extra_rows])
        layers.append(Dense(kernel, more[0], more[1:] if has_gates else None))
    return vector, layers


class Adam:
    """Updates a vector in place. The time of a small head goes into these few passes."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights, self._steps = weights, 0
        self._sum, self._sum_of_squares = np.zeros((2, len(weights)), weights.dtype)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        """Take one step, and overwrite the gradient."""
        self._steps += 1
        to_mean = (1 - _MOMENTUM) / (1 - _MOMENTUM**self._steps)
        to_deviation = math.sqrt((1 - _SQUARES_MOMENTUM) / (1 - _SQUARES_MOMENTUM**self._steps))
        gradient += 1e-15  # or a dead unit's sums would sink among the slow subnormal numbers
        self._sum *= _MOMENTUM
        self._sum += gradient
        self._sum_of_squares *= _SQUARES_MOMENTUM
        self._sum_of_squares += np.square(gradient, out=gradient)
        change = np.sqrt(self._sum_of_squares, out=gradient)
        change += _EPSILON / to_deviation
        np.divide(self._sum, change, out=change)
        change *= rate * to_mean / to_deviation
        self._weights -= change
