"""The calibrators' layers that give each class a curve of its own probability."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_mixcal.calibration.calibrators.curves import MAX_LOG_ODDS
from keras_mixcal.errors import InputError
from keras_mixcal.layers.calibrators import CalibratorLayer, as_vector, by_class, constant
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class SigmoidCalibration(CalibratorLayer):
    """sigmoid(slope · log(p / (1 − p)) + bias) for each class, then scaled to sum to 1.

    This is Platt scaling of each class against the rest. It may change the predicted class.

    Args:
        slope: One for each class; two for a single sigmoid unit.
        bias: As many.

    Examples:
        >>> layer = mixcal.layers.SigmoidCalibration([0.5, 0.5], [0, 0])
        >>> keras.ops.convert_to_numpy(layer(np.log([[9.0, 1.0]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Platt, "Probabilistic Outputs for Support Vector Machines", 1999.
    """

    method = "sigmoid"
    parameter_names = ("slope", "bias")

    def __init__(
        self, slope: ArrayLike, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.slope, self.bias = by_class(slope=slope, bias=bias)
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return _log_sigmoid(_log_odds(logits) * constant(self.slope) + constant(self.bias))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class BetaCalibration(CalibratorLayer):
    """sigmoid(a · log p − b · log(1 − p) + bias) for each class, then scaled to sum to 1.

    Unlike a sigmoid, it can bend the two ends differently. It may change the predicted class.

    Args:
        a: One for each class; two for a single sigmoid unit.
        b: As many.
        bias: As many.

    Examples:
        >>> layer = mixcal.layers.BetaCalibration([0.5, 0.5], [0.5, 0.5], [0, 0])
        >>> keras.ops.convert_to_numpy(layer(np.log([[9.0, 1.0]]))).round(2).tolist()
        [[0.75, 0.25]]

    References:
        Kull, Silva Filho and Flach, "Beta calibration", AISTATS 2017.
    """

    method = "beta"
    parameter_names = ("a", "b", "bias")

    def __init__(
        self, a: ArrayLike, b: ArrayLike, bias: ArrayLike, from_logits: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(from_logits, **kwargs)
        self.a, self.b, self.bias = by_class(a=a, b=b, bias=bias)
        self.num_classes = len(self.bias)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        odds = _log_odds(logits)
        bent = _log_sigmoid(odds) * constant(self.a) - _log_sigmoid(-odds) * constant(self.b)
        return _log_sigmoid(bent + constant(self.bias))


@keras.saving.register_keras_serializable(package="keras_mixcal")
class IsotonicCalibration(CalibratorLayer):
    """A rising curve for each class, from its log-odds to a probability, then scaled to sum to 1.

    A curve is straight between its knots and flat beyond them. It may change the predicted class.

    Args:
        knots: For each class, rising values of log(p / (1 − p)).
        values: For each class, the positive probability at each knot.

    Examples:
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
        xs = [as_vector(x, "knots") for x in knots]
        ys = [as_vector(y, "values") for y in values]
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


def _log_sigmoid(x: Tensor) -> Tensor:
    """Converters write softplus as log(1 + exp(x)), which overflows."""
    return ops.minimum(x, 0.0) - ops.log(1 + ops.exp(-ops.abs(x)))
