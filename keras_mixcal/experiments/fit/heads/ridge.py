"""The head that has a closed form: a ridge regression on the one-hot labels."""

import numpy as np

from keras_mixcal.calibration.shift.distance import sums_by
from keras_mixcal.experiments.fit.heads.dense import Dense, DenseHead
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining, StepListener

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)  # in units of a row's squared length
_TO_LOGITS = 8.0  # scores lie between 0 and 1; a share in a mean and the calibrator do the rest


def fit_ridge(examples: Examples, training: HeadTraining, on_step: StepListener) -> DenseHead:
    """Fit a ridge regression, with the penalty that generalised cross-validation favours."""
    labels, rows = examples.labels, len(examples.labels)
    weights = (examples.weights / examples.weights.mean())[:, None]
    centre = (weights.T @ examples.x)[0] / rows
    x = examples.x - centre
    shares = np.bincount(labels, weights[:, 0], examples.num_classes) / rows
    class_sums = np.zeros((examples.num_classes, x.shape[1]))
    x *= np.sqrt(weights)  # in place, since another copy of many rows is much memory
    squares, directions = np.linalg.eigh((x.T @ x).astype(float))
    x *= np.sqrt(weights)
    class_sums[: labels.max() + 1] = sums_by(labels, x)

    squares = np.maximum(squares, 0)
    along = directions.T @ class_sums.T
    explained, to_explain = np.sum(along**2, axis=1), rows * (1 - shares @ shares)

    def unseen_error(penalty: float) -> float:
        residual = to_explain - explained @ ((squares + 2 * penalty) / (squares + penalty) ** 2)
        return residual / (rows - np.sum(squares / (squares + penalty))) ** 2

    unit = max(squares.sum() / rows, 1e-12)
    penalty = min((unit * penalty for penalty in _PENALTIES), key=unseen_error)
    kernel = _TO_LOGITS * directions @ (along / (squares + penalty)[:, None])
    bias = _TO_LOGITS * shares - centre @ kernel
    return DenseHead([Dense(kernel.astype(np.float32), bias.astype(np.float32))])
