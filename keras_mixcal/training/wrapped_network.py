"""What a wrapper knows of its network, and how it is compiled and saved for it."""

import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

import keras

from keras_mixcal import keras_internals
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import compile_arguments, sublayers
from keras_mixcal.layers.predictions import activation_for
from keras_mixcal.metrics import ExpectedCalibrationError, RobustAccuracy
from keras_mixcal.surgery.following import Follower
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.surgery.head import Head, choose_head
from keras_mixcal.training import compile_checks
from keras_mixcal.training.losses import ClassCrossentropy
from keras_mixcal.training.split_network import OpaqueNetwork, TracedNetwork

_SHARES_OPTIMIZER = "shares_optimizer"
_SCORING = ("loss", "loss_weights", "metrics", "weighted_metrics")


class WrappedNetwork(keras.Model):
    """Holds a network split for mixing, reads its head, and follows later changes to it."""

    takes_lambda = False  # the network's input is [x, lam]
    needs_logits = False  # the method is wrong if it takes probabilities for logits
    gives_soft_targets = False  # the loss gets soft rows, whatever form the labels have

    def __init__(
        self,
        base: keras.Model,
        *,
        mix_at: str | Sequence[str] | None = None,
        cuts: str | Sequence[str] | None = None,
        from_logits: bool | None = None,
        **kwargs: Any,
    ) -> None:
        require_model(base)
        if isinstance(base, WrappedNetwork):
            raise InputError("The model is a wrapper already. Wrap its `network` instead.")
        policy = _dtype_policy_of(base)
        super().__init__(**{"autocast": False, "dtype": policy, **kwargs})
        self.network = base
        self.declared_from_logits = from_logits
        self._mix_at = mix_at
        self._asked_cuts = cuts
        parts_class = TracedNetwork if has_graph(base) else OpaqueNetwork
        self._split = functools.partial(parts_class, base, mix_at, cuts, self.takes_lambda)
        self._parts = self._split()
        self._outline = _outline_of(base)
        self._network_policy = policy
        self._follower: Follower | None = None  # where the network is a copy of the base
        self._is_loading = False
        self._head = self._choose_head(from_logits)
        self.built = True
        compile_checks.warn_of_own_steps(base)

    @property
    def mix_at(self) -> str | Sequence[str] | None:
        return self._mix_at

    @property
    def cuts(self) -> list[str]:
        """The paths of the layers after which the rows are mixed again, or may be."""
        return list(self._parts.cut_names)

    @property
    def from_logits(self) -> bool | None:
        return None if self._head is None else self._head.from_logits

    def compile(
        self, optimizer: Any = "auto", loss: Any = "auto", *args: Any, **kwargs: Any
    ) -> None:
        """Configure training, as `keras.Model.compile` does.

        Without an optimiser it takes that of a compiled base, or else Adam. Without a loss it takes
        a compiled base's loss, with all else that is left out here, or else the cross-entropy that
        suits the head and the labels; unless metrics are given, it then adds accuracy and ECE.

        Raises:
            InputError: The head, the loss or a metric contradicts another.
        """
        self.follow_base()
        base = self._base()
        arguments = inspect.signature(super().compile).bind(optimizer, loss, *args, **kwargs)
        given: dict[str, Any] = dict.fromkeys(_SCORING) | arguments.arguments
        adds_metrics = _is_auto(loss) and given["metrics"] is None
        if _is_auto(loss):
            inherited = _scoring_of(base)
            given |= {k: v for k, v in inherited.items() if k == "loss" or given.get(k) is None}
        if _is_auto(optimizer):
            given["optimizer"] = _optimizer_of(base, self.trainable_variables)
            if base.compiled and base.dtype_policy.name == "mixed_float16":
                given.setdefault("auto_scale_loss", False)  # the base's `compile` has decided
        for key in _SCORING:
            if (only := compile_checks.for_only_output(given[key])) is not given[key]:
                given[key] = keras.tree.flatten(only) if "metrics" in key else only

        self._settle_head(given, adds_metrics)
        if adds_metrics:
            given["metrics"] = self._with_default_metrics(
                given["metrics"], given["weighted_metrics"]
            )
        if _is_auto(given["loss"]):
            given["loss"] = ClassCrossentropy(bool(self.from_logits))
        elif self.gives_soft_targets:
            given["loss"] = compile_checks.for_soft_targets(given["loss"])
        super().compile(**given)
        if self._follower is not None:
            inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
            keras_internals.extend_decay_exclusions(inner, self._follower.variable_pairs)
        self._compiled_for = SimpleNamespace(parts=self._parts, base=compile_arguments(base))

    def follow_base(self) -> None:
        """Take up what has been changed on the base since it was wrapped.

        `compile`, `fit`, `evaluate`, `predict`, saving, `calibrate` and `export` call this.
        """
        if self._follower is not None:
            self._follower.follow()
        if self._outline != (outline := _outline_of(self.network)):
            self._parts = self._split()
            self._outline = outline
            self._head = self._choose_head(self.declared_from_logits)
        if self._network_policy != (policy := _dtype_policy_of(self.network)):
            self.dtype_policy = self._network_policy = policy

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        self.follow_base()
        return super().evaluate(*args, **kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        self.follow_base()
        return super().predict(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        self.follow_base()
        # What `compile` learned of an unreadable head must outlive `load_model(compile=False)`.
        unreadable = self._parts.head is None
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "base": keras.saving.serialize_keras_object(self.network),
            "mix_at": self.mix_at,
            "from_logits": self.from_logits if unreadable else self.declared_from_logits,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras_internals.deserialize_built(config, custom_objects))

    def get_compile_config(self) -> dict[str, Any]:
        config = dict(super().get_compile_config())
        # Keras stores the state of a shared optimiser once, with the network.
        if config and self.optimizer is getattr(self.network, "optimizer", None):
            config[_SHARES_OPTIMIZER] = True
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        given = keras.saving.deserialize_keras_object(config)
        if given.pop(_SHARES_OPTIMIZER, False) and self.network.compiled:
            given["optimizer"] = self.network.optimizer
        self._is_loading = True  # a file opens whatever its head is; `fit` checks that again
        try:
            self.compile(**given)
        finally:
            self._is_loading = False
        if self.optimizer is not None and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def _base(self) -> keras.Model:
        """Return the model that the user gave. Keras would save what a property returns."""
        return self.network if self._follower is None else self._follower.original

    def _settle_head(self, given: Mapping[str, Any], adds_metrics: bool) -> None:
        scorers = keras.tree.flatten([given["loss"], given["metrics"], given["weighted_metrics"]])
        loss = scorers[0]
        is_default = adds_metrics or _is_auto(loss)
        from_logits = declared = self.declared_from_logits
        if from_logits is None and self._parts.head is None:
            claims = (compile_checks.expects_logits(scorer) for scorer in scorers)
            from_logits = next((claim for claim in claims if claim is not None), self.from_logits)
        head = self._choose_head(from_logits, compile_checks.is_binary(loss))
        if head is not None:
            compile_checks.require_agreement(scorers, head.from_logits)
        if not self._is_loading:
            one_label = is_default or any(map(compile_checks.needs_one_label, scorers))
            compile_checks.require_sound_head(self._parts.graph, head, loss, declared, one_label)
        if head is None and (is_default or self.needs_logits):
            raise InputError(
                "Cannot tell whether the model returns logits or probabilities. "
                f"Pass `from_logits=True` or `False` to {type(self).__name__}."
            )
        self._head = head
        for scorer in scorers:
            if isinstance(scorer, RobustAccuracy):
                scorer.attach(self)

    def _require_current_compile(self) -> None:
        if self._compiled_for.parts is not self._parts:
            raise InputError(
                "The model's layers or activations have changed. Call `compile` again."
            )
        self._settle_head(compile_arguments(self), adds_metrics=False)
        compile_checks.warn_of_model_penalties(self._base())
        if (now := compile_arguments(self._base())) and now is not self._compiled_for.base:
            self._compiled_for.base = now
            warnings.warn(
                "The base was compiled after its wrapper, which keeps its own optimiser and loss. "
                "Call the wrapper's `compile()` to take over the new ones.",
                stacklevel=3,
            )

    def _choose_head(self, from_logits: bool | None, binary_loss: bool = False) -> Head | None:
        activation = "sigmoid" if binary_loss else activation_for(self._parts.num_outputs)
        return choose_head(self._parts.head, from_logits, activation)

    def _with_default_metrics(self, metrics: Any, weighted_metrics: Any) -> list[Any]:
        """Return `metrics`, and accuracy and ECE unless their names are taken."""
        accuracy: Any = "accuracy"
        if self.from_logits and self._parts.num_outputs == 1:
            accuracy = keras.metrics.BinaryAccuracy(name="accuracy", threshold=0.0)
        ece = ExpectedCalibrationError(from_logits=bool(self.from_logits))
        given = keras.tree.flatten([metrics, weighted_metrics])
        taken = {getattr(metric, "name", compile_checks.name_of(metric)) for metric in given}
        defaults = {"accuracy": accuracy, ece.name: ece}
        added = [metric for name, metric in defaults.items() if name not in taken]
        return [*keras.tree.flatten(metrics or []), *added]


def require_model(base: Any) -> None:
    """Raise unless `base` is a model that a wrapper can take."""
    if not isinstance(base, keras.Model):
        raise InputError(f"`base` must be a keras.Model. Received: {type(base).__name__}")
    if isinstance(base, keras.Sequential) and not base.built:
        raise InputError("The model is not built. Start it with `keras.Input(shape)`.")


def _outline_of(network: keras.Model) -> int:
    """Return a value that changes with the network's layers or activations, as its split does."""
    layers = sublayers(network) if has_graph(network) else []
    return hash(tuple((id(layer), id(getattr(layer, "activation", None))) for layer in layers))


def _dtype_policy_of(network: keras.Model) -> str:
    """Return a wrapper's policy. Keras scales the loss only if the outermost model is float16."""
    names = {layer.dtype_policy.name for layer in sublayers(network)}
    return "mixed_float16" if "mixed_float16" in names else network.dtype_policy.name


def _is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def _optimizer_of(base: keras.Model, variables: Sequence[keras.Variable]) -> Any:
    """Return the base's optimiser, or a fresh one like it if other variables are to be trained."""
    optimizer = getattr(base, "optimizer", None)
    if optimizer is None:
        return "adam"
    same_variables = list(map(id, variables)) == list(map(id, base.trainable_variables))
    is_usable = not optimizer.built or keras_internals.is_built_for(optimizer, variables)
    if same_variables and is_usable:
        return optimizer
    fresh = keras_internals.optimizer_like(getattr(optimizer, "inner_optimizer", optimizer))
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return type(optimizer)(fresh, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    return fresh


def _scoring_of(base: keras.Model) -> dict[str, Any]:
    """Return the arguments of the base's `compile` but the optimiser, if it was given a loss."""
    given = compile_arguments(base)
    if given.get("loss") is None:
        return {}
    running = ("run_eagerly", "steps_per_execution", "jit_compile")
    return {key: given[key] for key in _SCORING} | {key: getattr(base, key) for key in running}
