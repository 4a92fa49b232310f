"""A head that first damps the directions in which the rows of one class differ."""

import keras
import numpy as np

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.experiments.fit.heads.head import Examples
from keras_mixcal.experiments.fit.heads.hidden import HiddenHead
from keras_mixcal.tensor_types import Tensor

_MOST_FEATURES = 2048  # the kernel has their square
_SHRINKAGE = 0.5


class WhitenedHead(HiddenHead):
    """Among photos, the damped directions are mostly the scene, the light and the angle."""

    words = "head with a whitening layer and a hidden layer"

    @staticmethod
    def suits(width: int, is_encoded: bool) -> bool:
        return is_encoded and width <= _MOST_FEATURES

    def first_layers(self, features: Tensor, seed: int) -> Tensor:
        self._whitening = keras.layers.Dense(
            features.shape[1],
            use_bias=False,
            kernel_initializer="identity",
            trainable=False,
            dtype="float32",
            name="whitened",
        )
        return super().first_layers(self._whitening(features), seed)

    def start(self, examples: Examples, rows: np.ndarray) -> None:
        super().start(examples, rows)
        # The kernel depends on the labels, so each fold has its own.
        kernel = whitening(examples.x[rows], examples.labels[rows])
        self._whitening.set_weights([kernel.astype(np.float32)])


def whitening(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the kernel that evens out the spread within classes. Rows keep their mean length."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = sums_by(classes, x / counts[classes, None])
    residuals = x - means[classes]
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(x))
    shrunk = (1 - _SHRINKAGE) * variances + _SHRINKAGE * variances.mean()
    kernel = (directions / np.sqrt(np.maximum(shrunk, 1e-12))) @ directions.T
    return kernel * np.linalg.norm(x) / max(np.linalg.norm(x @ kernel), 1e-30)
