from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_mixcal.calibration.isotonic import MAX_LOG_ODDS
from keras_mixcal.errors import InputError
from keras_mixcal.layers.calibrator_layer import CalibratorLayer, as_vector, constant
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class IsotonicCalibration(CalibratorLayer):
    """A rising curve for each class, from its log-odds to a probability, then scaled to sum to 1.

    A curve is straight between its knots and flat beyond them. It may change the predicted class.

    Args:
        knots: For each class, rising values of log(p / (1 − p)).
        values: For each class, the positive probability at each knot.
        from_logits: Whether the inputs are logits. `False` takes probabilities.

    Example:
        >>> layer = mixcal.layers.IsotonicCalibration([[-1, 1]] * 2, [[0.25, 0.75]] * 2)
        >>> keras.ops.convert_to_numpy(layer(np.array([[5.0, 0.0]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Zadrozny and Elkan, "Transforming classifier scores into accurate multiclass probability
        estimates", KDD 2002.
    """

    method = "isotonic"

    def __init__(
        self,
        knots: Sequence[ArrayLike],
        values: Sequence[ArrayLike],
        from_logits: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(from_logits, **kwargs)
        xs, ys = [as_vector(x, "knots") for x in knots], [as_vector(y, "values") for y in values]
        if not xs or list(map(len, xs)) != list(map(len, ys)):
            raise InputError("Each class needs knots, and one value for each knot.")
        if any((np.diff(x) <= 0).any() for x in xs) or any((y <= 0).any() for y in ys):
            raise InputError("Each class's knots must rise, and its values must be positive.")
        self.num_classes = len(xs)
        self._lengths = np.array(list(map(len, xs)))
        self._knots, self._values = (
            np.stack([np.pad(row, (0, self._lengths.max() + 1 - len(row)), "edge") for row in rows])
            for rows in (xs, ys)
        )

    def calibrate(self, logits: Tensor) -> Tensor:
        # A curve is its first value plus the share that is climbed of each of its segments.
        widths = np.maximum(np.diff(self._knots), 1e-12)
        past_knot = _log_odds(logits)[..., None] - constant(self._knots[:, :-1])
        climbed = ops.clip(past_knot / constant(widths), 0.0, 1.0)
        rise = ops.sum(climbed * constant(np.diff(self._values)), axis=-1)
        probs = ops.add(constant(self._values[:, 0]), rise)
        return probs / ops.sum(probs, axis=-1, keepdims=True)

    def fitted_parameters(self) -> dict[str, Any]:
        return {
            name: [row[:length].tolist() for row, length in zip(rows, self._lengths, strict=True)]
            for name, rows in (("knots", self._knots), ("values", self._values))
        }


def _log_odds(logits: Tensor) -> Tensor:
    """A dominant class takes 1 − p from the other classes, because its own p may round to 1."""
    log_probs = ops.maximum(ops.log_softmax(logits), -MAX_LOG_ODDS)
    is_top = log_probs > float(np.log(0.75))  # neither argmax nor log1p converts to ONNX
    others = ops.where(is_top, -2 * MAX_LOG_ODDS, log_probs)
    rest_of_top = ops.logsumexp(others, axis=-1, keepdims=True)
    return log_probs - ops.where(is_top, rest_of_top, ops.log(1 - ops.exp(others)))
