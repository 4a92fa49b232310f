import contextlib
import contextvars
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers.predictions import holds_class_ids
from keras_mixcal.tensor_types import Nested, Tensor

# Keras gives a metric labels and outputs alone, so a wrapper leaves the inputs here.
_handed: contextvars.ContextVar[tuple[Nested, Any]] = contextvars.ContextVar("handed")


@contextlib.contextmanager
def inputs_for_metrics(inputs: Nested, weights: Any = ()) -> Iterator[None]:
    """Hand `RobustAccuracy` a batch's inputs, or None to skip the batch."""
    token = _handed.set((inputs, weights))
    try:
        yield
    finally:
        _handed.reset(token)


def has_inputs_for_metrics() -> bool:
    """Whether the caller is inside `inputs_for_metrics`."""
    return _handed.get(None) is not None


def without_unmeasured(logs: dict[str, Tensor], metrics: list[Any]) -> dict[str, Tensor]:
    """Take each `RobustAccuracy` out of the logs of a training step, where it would read 0."""
    inner = (m for metric in metrics for m in getattr(metric, "metrics", [metric]))
    names = {metric.name for metric in inner if isinstance(metric, RobustAccuracy)}
    # Keras tells two metrics of one name apart by a prefix or a number.
    plain = {key: re.sub(r"^weighted_|_\d+$", "", key) for key in logs}
    return {key: value for key, value in logs.items() if not {key, plain[key]} & names}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class RobustAccuracy(keras.metrics.Mean):
    """The share of rows that stay right under an attack, for the `compile` of a wrapper.

    The attack runs inside the compiled test step, in `evaluate` and on the validation data of
    `fit`, which logs `val_robust_accuracy`. Training batches are not attacked. Inputs outside the
    attack's value range make the result NaN.

    Any other model cannot hand a metric its inputs: use `callbacks.AttackLogger` there.

    Args:
        attack: Such as `mixcal.robustness.PGD(eps=8, value_range=(0, 255))`.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> model = mixcal.MixupTraining(base)
        >>> model.compile(metrics=[RobustAccuracy(mixcal.robustness.PGD(0.2, (0, 1)))])
        >>> x, y = np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([0, 0])
        >>> model.evaluate(x, y, verbose=0, return_dict=True)["robust_accuracy"]
        0.5
    """

    _direction = "up"  # for monitors with `mode="auto"`

    def __init__(self, attack: Any, name: str | None = None, dtype: str | None = None) -> None:
        if not hasattr(attack, "in_step") or isinstance(attack, type):
            raise InputError(
                "`attack` must be such as `mixcal.robustness.PGD(eps=8, value_range=(0, 255))`. "
                f"Received: {attack!r}"
            )
        super().__init__(name=name or "robust_accuracy", dtype="float32")
        self.attack = attack
        self._survives: Callable[..., Tensor] | None = None

    def attach(self, wrapper: keras.Model) -> None:
        """Say which model to attack. The wrapper's `compile` calls this."""
        self._survives = self.attack.in_step(wrapper, wrapper.from_logits)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if self._survives is None or not has_inputs_for_metrics():
            raise InputError(
                "RobustAccuracy needs the model's inputs, which only mixcal's wrappers hand to a "
                "metric. For any other model, use `mixcal.callbacks.AttackLogger`."
            )
        inputs, weights = _handed.get()
        if inputs is None:
            return
        y_true = ops.convert_to_tensor(y_true)
        ids = ops.reshape(y_true, (-1,)) if holds_class_ids(y_true) else ops.argmax(y_true, axis=1)
        survived = self._survives(inputs, ops.cast(ids, "int32"), weights)
        super().update_state(survived, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "attack": keras.saving.serialize_keras_object(self.attack)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["attack"]), config["name"])
