"""What the wrappers share: Keras's training loop, turned to a mixed loss."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import deserialize_built, sublayers
from keras_mixcal.layers.blending import take_rows
from keras_mixcal.layers.predictions import activate, activation_for
from keras_mixcal.metrics import ExpectedCalibrationError, RobustAccuracy
from keras_mixcal.metrics.robust_accuracy import (
    has_inputs_for_metrics,
    inputs_for_metrics,
    without_unmeasured,
)
from keras_mixcal.models.copying import fresh_inputs
from keras_mixcal.models.graph import has_graph
from keras_mixcal.models.head import Head, choose_head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training import compile_checks, mixed_batch
from keras_mixcal.training.class_crossentropy import ClassCrossentropy
from keras_mixcal.training.fit_checks import check_arrays
from keras_mixcal.training.mixed_batch import MixedBatch
from keras_mixcal.training.non_finite_loss_guard import NonFiniteLossGuard
from keras_mixcal.training.split_network import require_model, split_network

# The keys under which `train_step` hands a labelled batch to `call`.
_INPUTS, _LABELS = "mixcal_inputs", "mixcal_labels"


class MixingWrapper(keras.Model):
    """Base class of models that train a network on mixed rows, and predict with it unmixed.

    A subclass implements `mixed_pass`.

    Attributes:
        network: The model that is trained.
        from_logits: Whether it returns logits; None while that is unknown.
    """

    takes_lambda = False  # the network's input is [x, lam]
    needs_logits = False  # the method is wrong if it takes probabilities for logits
    weighs_rows = False  # the terms of the loss have unequal shares

    def __init__(
        self,
        network: keras.Model,
        *,
        mix_at: str | Sequence[str] | None = None,
        cuts: str | Sequence[str] | None = None,
        from_logits: bool | None = None,
        **kwargs: Any,
    ) -> None:
        require_model(network)
        if isinstance(network, MixingWrapper):
            raise InputError("The model is a wrapper already. Wrap its `network` instead.")
        kwargs.setdefault("autocast", False)
        # Keras scales the loss only if the outermost model says it is float16.
        kwargs.setdefault("dtype", dtype_policy_of(network))
        super().__init__(**kwargs)
        self.network = network
        self.mix_at = mix_at
        self._parts = split_network(network, mix_at, cuts, self.takes_lambda)
        self._declared_from_logits = from_logits
        self._head = self._choose_head(from_logits, binary_loss=False)
        self._class_weight: tuple[tuple[int, float], ...] = ()
        self.built = True

    @property
    def from_logits(self) -> bool | None:
        return None if self._head is None else self._head.from_logits

    @property
    def gives_soft_targets(self) -> bool:
        """Whether the loss gets soft rows, whatever form the labels have."""
        return False

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        """Mix a batch and run the network on it in training mode."""
        raise NotImplementedError

    def network_inputs(self, inputs: Nested) -> Nested:
        """Return what the network takes for unmixed inputs."""
        return inputs

    def symbolic_inputs(self) -> Nested | None:
        """Return new symbolic inputs like those `predict` takes, or None if they are unknown."""
        return fresh_inputs(self.network) if has_graph(self.network) else None

    def classify(self, inputs: Nested) -> Tensor:
        """Apply to symbolic inputs the layers that `predict` runs, without this wrapper."""
        return self.network(inputs)

    def call(self, inputs: Nested, training: bool = False) -> Nested:
        if _is_labelled_batch(inputs):
            return self.mixed_pass(inputs[_INPUTS], inputs[_LABELS], self._head or Head(None))
        return self.network(self.network_inputs(inputs), training=training)

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Configure training, as `keras.Model.compile` does.

        Without a loss it takes the cross-entropy that suits the head and the labels and, unless
        metrics are given, accuracy and ECE.

        Raises:
            InputError: The `from_logits` of the loss or a metric contradicts the model's head.
        """
        scorers = keras.tree.flatten([loss, metrics, weighted_metrics])
        from_logits = self._declared_from_logits
        if from_logits is None and self._parts.head is None:
            claims = (compile_checks.expects_logits(scorer) for scorer in scorers)
            from_logits = next((claim for claim in claims if claim is not None), self.from_logits)
        binary_loss = "binary" in compile_checks.name_of(scorers[0]).lower()
        head = self._choose_head(from_logits, binary_loss)
        automatic = isinstance(loss, str) and loss == "auto"
        if head is not None:
            compile_checks.require_agreement(scorers, head.from_logits)
        elif automatic or self.needs_logits:
            raise InputError(
                "Cannot tell whether the model returns logits or probabilities. "
                f"Pass `from_logits=True` or `False` to {type(self).__name__}."
            )
        self._head = head
        for scorer in scorers:
            if isinstance(scorer, RobustAccuracy):
                scorer.attach(self)
        if automatic:
            loss = ClassCrossentropy(bool(self.from_logits))
            metrics = self._default_metrics() if metrics is None else metrics
        elif self.gives_soft_targets:
            loss = compile_checks.for_soft_targets(loss)
        super().compile(optimizer, loss, loss_weights, metrics, weighted_metrics, *args, **kwargs)

    def fit(
        self,
        x: Nested = None,
        y: Nested = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train, as `keras.Model.fit` does.

        Raises:
            InputError: Arrays differ in length, or hold NaN or labels out of range.
            NonFiniteLossError: The loss became NaN or infinite.
        """
        check = functools.partial(
            check_arrays, num_outputs=self._parts.num_outputs, ignore_class=self._ignored_class()
        )
        check(x, y, kwargs.get("sample_weight"))
        validation = kwargs.get("validation_data")
        if isinstance(validation, list | tuple) and len(validation) in (2, 3):
            check(*validation, prefix="validation ")

        class_weight = {int(k): float(w) for k, w in (kwargs.get("class_weight") or {}).items()}
        if class_weight != dict(self._class_weight):
            self._class_weight = tuple(class_weight.items())
            self.train_function = None  # the weights are constants of the compiled step

        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = keras.tree.flatten(callbacks or [])
            if not any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks):
                callbacks = [NonFiniteLossGuard(), *callbacks]
        return super().fit(x, y, batch_size, epochs, verbose, callbacks, *args, **kwargs)

    def train_step(self, *args: Any) -> Any:
        # JAX passes (state, data), the other backends (data).
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(args[-1])
        if y is None:
            raise InputError("Training needs labels. Pass `y`, or batches of (x, y).")
        (y,) = keras.tree.flatten(y)
        return super().train_step(*args[:-1], ({_INPUTS: x, _LABELS: y}, y, sample_weight))

    def test_step(self, *args: Any) -> Any:
        x, _, _ = keras.utils.unpack_x_y_sample_weight(args[-1])
        weights = []
        if args[:-1]:  # JAX holds the weights in `state`, and not in the model
            trainable, others, _ = args[0]
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            weights = list(zip(variables, [*trainable, *others], strict=True))
        with inputs_for_metrics(x, weights):
            return super().test_step(*args)

    def compute_loss(
        self,
        x: Nested = None,
        y: Nested = None,
        y_pred: Nested = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if not _is_labelled_batch(x):
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        loss_sums = compile_checks.option_of(self._user_loss(), "reduction") == "sum"
        labels, weight = mixed_batch.loss_terms(y_pred, y, sample_weight, loss_sums)
        if self._class_weight:
            labels, weight = mixed_batch.spread_class_weights(
                labels, weight, dict(self._class_weight)
            )
        # Last, because TensorFlow finds the logits behind a softmax only if nothing follows it.
        outputs = self._activate(y_pred["logits"])
        if self.weighs_rows:
            compile_checks.require_loss_by_row(self._user_loss(), labels, outputs)
        loss = super().compute_loss(x[_INPUTS], labels, outputs, weight, training)
        return loss + mixed_batch.nan_if_out_of_range(y, outputs.shape[1], self._ignored_class())

    def compute_metrics(
        self, x: Nested, y: Nested, y_pred: Nested, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        if _is_labelled_batch(x):
            rows = y_pred["metric_rows"]
            x, y = x[_INPUTS], take_rows(y, rows)
            y_pred = self._activate(y_pred["logits"][: ops.shape(rows)[0]])
            sample_weight = None if sample_weight is None else take_rows(sample_weight, rows)
        if has_inputs_for_metrics():
            return dict(super().compute_metrics(x, y, y_pred, sample_weight))
        with inputs_for_metrics(None):
            logs = super().compute_metrics(x, y, y_pred, sample_weight)
        return without_unmeasured(logs, self.metrics)

    def get_config(self) -> dict[str, Any]:
        # What `compile` learned of an unreadable head must outlive `load_model(compile=False)`.
        unreadable = self._parts.head is None
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "base": keras.saving.serialize_keras_object(self.network),
            "mix_at": self.mix_at,
            "from_logits": self.from_logits if unreadable else self._declared_from_logits,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**deserialize_built(config, custom_objects))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def _choose_head(self, from_logits: bool | None, binary_loss: bool) -> Head | None:
        activation = "sigmoid" if binary_loss else activation_for(self._parts.num_outputs)
        return choose_head(self._parts.head, from_logits, activation)

    def _activate(self, logits: Tensor) -> Tensor:
        return activate(logits, self._head.activation if self._head else None)

    def _user_loss(self) -> Any:
        return keras.tree.flatten(self.loss)[0]

    def _ignored_class(self) -> int | None:
        return compile_checks.option_of(self._user_loss(), "ignore_class")

    def _default_metrics(self) -> list[Any]:
        accuracy: Any = "accuracy"
        if self.from_logits and self._parts.num_outputs == 1:
            accuracy = keras.metrics.BinaryAccuracy(name="accuracy", threshold=0.0)
        return [accuracy, ExpectedCalibrationError(from_logits=bool(self.from_logits))]


def dtype_policy_of(network: keras.Model) -> str:
    """Return `mixed_float16` if any layer uses it, and otherwise the network's own policy."""
    names = {layer.dtype_policy.name for layer in sublayers(network)}
    return "mixed_float16" if "mixed_float16" in names else network.dtype_policy.name


def _is_labelled_batch(inputs: Nested) -> bool:
    return isinstance(inputs, dict) and _LABELS in inputs
