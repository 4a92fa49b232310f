"""What the wrappers share: Keras's training loop, turned to a mixed loss."""

import functools
import inspect
from operator import attrgetter
from typing import Any

import keras
from keras import ops

from keras_mixcal import devices
from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import take_rows
from keras_mixcal.layers.predictions import activate
from keras_mixcal.metrics import robust_accuracy
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.graph import has_graph, input_structure, output_structure
from keras_mixcal.surgery.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training import compile_checks, losses
from keras_mixcal.training.compile_checks import for_only_output
from keras_mixcal.training.fit_checks import NonFiniteLossGuard, check_arrays
from keras_mixcal.training.losses import ClassCrossentropy, MixedBatch
from keras_mixcal.training.wrapped_network import WrappedNetwork

# The keys under which `train_step` hands a labelled batch to `call`.
_INPUTS, _LABELS = "mixcal_inputs", "mixcal_labels"


class MixingWrapper(WrappedNetwork):
    """Base class of models that train a network on mixed rows, and predict with it unmixed.

    A subclass implements `mixed_pass`. `get_layer`, `inputs`, `outputs`, their shapes and `summary`
    answer for the network.

    Attributes:
        network: The model that is trained.
        from_logits: Whether the network returns logits; None while that is unknown.
    """

    weighs_rows = False  # the terms of the loss have unequal shares
    _class_weight: tuple[tuple[int, float], ...] = ()

    # `layers` stays the wrapper's own, because a `.keras` file is laid out by it.
    inputs = property(attrgetter("network.inputs"))
    outputs = property(attrgetter("network.outputs"))
    input_shape = property(attrgetter("network.input_shape"))
    output_shape = property(attrgetter("network.output_shape"))

    @property
    def input(self) -> Nested:
        try:
            return super().input  # it is a layer of another model
        except AttributeError:
            return input_structure(self.network) if has_graph(self.network) else self.network.input

    @property
    def output(self) -> Nested:
        try:
            return super().output
        except AttributeError:
            network = self.network
            return output_structure(network) if has_graph(network) else network.output

    def get_layer(self, name: str | None = None, index: int | None = None) -> keras.Layer:
        """Return a layer of the network or, by name, the network itself or the mixer."""
        inner = {layer.name for layer in self.network.layers}
        if name not in inner and any(layer.name == name for layer in self.layers):
            return super().get_layer(name, index)
        return self.network.get_layer(name, index)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Print the summary of the network."""
        self.network.summary(*args, **kwargs)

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

    def make_train_function(self, *args: Any, **kwargs: Any) -> Any:
        devices.skip_any_replicas_overflow(getattr(self, "optimizer", None))
        return super().make_train_function(*args, **kwargs)

    def fit(self, x: Nested = None, y: Nested = None, *args: Any, **kwargs: Any) -> Any:
        """Train, as `keras.Model.fit` does.

        Raises:
            InputError: Arrays differ in length, or hold NaN or labels out of range.
            NonFiniteLossError: The loss or a weight became NaN or infinite.
        """
        given = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        self.follow_base()
        if self.compiled:
            self._require_current_compile()
        check = functools.partial(
            check_arrays,
            num_outputs=self._parts.num_outputs,
            ignore_class=self._ignored_class(),
            one_label=isinstance(self._user_loss(), ClassCrossentropy),
        )
        check(x, y, given.get("sample_weight"))
        validation = given.get("validation_data")
        if isinstance(validation, list | tuple) and len(validation) in (2, 3):
            check(*validation, prefix="validation ")

        class_weight = {int(k): float(w) for k, w in (given.get("class_weight") or {}).items()}
        if class_weight != dict(self._class_weight):
            self._class_weight = tuple(class_weight.items())
            self.train_function = None  # the weights are constants of the compiled step

        if not isinstance(given.get("callbacks"), keras.callbacks.CallbackList):
            callbacks = given["callbacks"] = keras.tree.flatten(given.get("callbacks") or [])
            if not any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks):
                callbacks.insert(0, NonFiniteLossGuard())
        return super().fit(**given)

    def train_step(self, *args: Any) -> Any:
        # JAX passes (state, data), the other backends (data).
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(args[-1])
        if y is None:
            raise InputError("Training needs labels. Pass `y`, or batches of (x, y).")
        (y,) = keras.tree.flatten(y)
        batch = {_INPUTS: x, _LABELS: y}, y, for_only_output(sample_weight)
        return super().train_step(*args[:-1], batch)

    def test_step(self, *args: Any) -> Any:
        x, _, _ = keras.utils.unpack_x_y_sample_weight(args[-1])
        weights = []
        if len(args) > 1:  # JAX holds the weights in `state`, and not in the model
            trainable, others, _ = args[0]
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            weights = list(zip(variables, [*trainable, *others], strict=True))
        with robust_accuracy.inputs_for_metrics(x, weights):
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
            y, y_pred, sample_weight = map(for_only_output, (y, y_pred, sample_weight))
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        loss_sums = compile_checks.option_of(self._user_loss(), "reduction") == "sum"
        labels, weight = losses.loss_terms(y_pred, y, sample_weight, loss_sums)
        if self._class_weight:
            labels, weight = losses.spread_class_weights(labels, weight, dict(self._class_weight))
        # Last, because TensorFlow finds the logits behind a softmax only if nothing follows it.
        outputs = self._activate(y_pred["logits"])
        if self.weighs_rows:
            compile_checks.require_loss_by_row(self._user_loss(), labels, outputs)
        loss = super().compute_loss(x[_INPUTS], labels, outputs, weight, training)
        return loss + losses.nan_if_out_of_range(y, outputs.shape[1], self._ignored_class())

    def compute_metrics(
        self, x: Nested, y: Nested, y_pred: Nested, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        if _is_labelled_batch(x):
            rows = y_pred["metric_rows"]
            x = x[_INPUTS]
            y = take_rows(y, rows)
            y_pred = self._activate(y_pred["logits"][: ops.shape(rows)[0]])
            sample_weight = None if sample_weight is None else take_rows(sample_weight, rows)
        y, y_pred, sample_weight = map(for_only_output, (y, y_pred, sample_weight))
        if robust_accuracy.has_inputs_for_metrics():
            return dict(super().compute_metrics(x, y, y_pred, sample_weight))
        with robust_accuracy.inputs_for_metrics(None):
            logs = super().compute_metrics(x, y, y_pred, sample_weight)
        return robust_accuracy.without_unmeasured(logs, self.metrics)

    def _activate(self, logits: Tensor) -> Tensor:
        head = self._head or Head(None)
        return ops.log_softmax(logits) if head.normalises else activate(logits, head.activation)

    def _user_loss(self) -> Any:
        return keras.tree.flatten(self.loss)[0]

    def _ignored_class(self) -> int | None:
        return compile_checks.option_of(self._user_loss(), "ignore_class")


class DrawingWrapper(MixingWrapper):
    """Base class of the wrappers that have no mixer, and draw each λ themselves."""

    def __init__(self, base: keras.Model, alpha: float, seed: int | None, **kwargs: Any) -> None:
        super().__init__(base, **kwargs)
        self._alpha = float(alpha)
        self.seed = seed
        self.seed_generator = devices.ReplicaSeeds(seed)

    @property
    def alpha(self) -> float:
        return self._alpha

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "seed": self.seed}


def _is_labelled_batch(inputs: Nested) -> bool:
    return isinstance(inputs, dict) and _LABELS in inputs
