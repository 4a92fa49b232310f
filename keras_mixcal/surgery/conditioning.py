"""Makes a copy of a model that also takes λ, and starts as the same function."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import ConcatSquash, LambdaGate
from keras_mixcal.surgery.copying import ModelCopier, config_of, copy_state, fresh_inputs
from keras_mixcal.surgery.cuts import find_mix_point
from keras_mixcal.surgery.graph import Graph, has_graph, in_structure, input_structure, trace
from keras_mixcal.tensor_types import Nested, Tensor

# The kernel that the output is linear in, and the stem of its regulariser's and constraint's names.
LAST_KERNEL = {
    keras.layers.Dense: ("kernel", "kernel"),
    keras.layers.Conv1D: ("kernel", "kernel"),
    keras.layers.Conv2D: ("kernel", "kernel"),
    keras.layers.Conv3D: ("kernel", "kernel"),
    keras.layers.DepthwiseConv1D: ("kernel", "depthwise"),
    keras.layers.DepthwiseConv2D: ("kernel", "depthwise"),
    keras.layers.SeparableConv1D: ("pointwise_kernel", "pointwise"),
    keras.layers.SeparableConv2D: ("pointwise_kernel", "pointwise"),
}


def condition_on_lambda(
    model: keras.Model, mix_at: str | Sequence[str] | None = None
) -> keras.Model:
    """Return a copy of `model` whose input is `[inputs, lam]`.

    Each trainable dense and convolution layer after the mix becomes a `ConcatSquash` of the same
    name. Its gate starts at one half and its shift at zero, so its kernel and bias are doubled.
    """
    if not has_graph(model):
        raise InputError(
            f"λ-mixup rewrites a model's layers, and cannot see inside {type(model).__name__}. "
            "Supply a Functional or Sequential model, or write the network with "
            "`mixcal.layers.ConcatSquash` layers and the input `[x, lam]`."
        )
    graph = trace(model)
    _require_untied(graph)
    mix_point = find_mix_point(graph, mix_at)
    plain = [step.op for step in mix_point.after if has_plain_kernel(step.op)]
    chosen = {id(layer) for layer in plain if layer.trainable_weights}
    chosen -= {id(step.op) for step in mix_point.before}
    if not chosen:
        raise InputError(
            "No layer can be conditioned on λ. The model needs a trainable Dense or convolution "
            "layer after the mix, outside attention and custom layers."
        )
    return _Conditioner(chosen).condition(model)


def is_conditioned(model: keras.Model) -> bool:
    """Whether a model has λ gates and takes `[inputs, lam]` already."""
    has_gates = any(isinstance(layer, LambdaGate) for layer in sublayers(model))
    if not (has_gates and has_graph(model)):
        return has_gates
    inputs = input_structure(model)
    return (
        isinstance(inputs, list | tuple)
        and len(inputs) == 2
        and getattr(inputs[1], "shape", None) in ((None,), (None, 1))
    )


def has_plain_kernel(op: Any) -> bool:
    """Whether an operation is linear in its `LAST_KERNEL`. A subclass may compute anything."""
    return type(op) in LAST_KERNEL and not (
        op.quantization_mode or getattr(op, "lora_enabled", False)
    )


def _require_untied(graph: Graph) -> None:
    owners: dict[int, Any] = {}
    for step in graph.steps:
        for weight in getattr(step.op, "trainable_weights", ()):
            if (owner := owners.setdefault(id(weight), step.op)) is not step.op:
                raise InputError(
                    f"{owner.name!r} and {step.op.name!r} hold the same weight, which λ-mixup's "
                    "copy would train apart. Call one layer twice, or put both inside one layer."
                )


def _is_stateless(op: Any) -> bool:
    """Whether an operation is a stock layer that its config describes in full."""
    return (
        isinstance(op, keras.Layer)
        and type(op).__module__.startswith("keras.")
        and not (op.variables or sublayers(op)[1:] or hasattr(op, "adapt"))
        and not isinstance(op, keras.layers.Lambda)
    )


class _Conditioner(ModelCopier):
    def __init__(self, chosen: set[int]) -> None:
        super().__init__()
        self._chosen = chosen
        self._lams: list[Tensor] = []  # one for each level of nesting

    def condition(self, model: keras.Model) -> keras.Model:
        inputs = fresh_inputs(model)
        self._lams.append(keras.Input((1,), dtype="float32", name="lam"))
        outputs = self.replay(model, inputs)
        return keras.Model([inputs, self._lams.pop()], outputs, name=model.name)

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        nested = has_graph(op) and any(id(layer) in self._chosen for layer in sublayers(op))
        if _is_stateless(op) and id(op) not in self._copies:
            # Shared, its `output` would stay a tensor of the original.
            self._copies[id(op)] = self.make_twin(op)
        if not nested and id(op) not in self._chosen:
            return super().call(op, *args, **kwargs)
        inputs = args[0] if args else kwargs.pop("inputs")
        if id(op) not in self._copies:
            self._copies[id(op)] = self.condition(op) if nested else _gated(op, inputs.shape)
        if nested:
            inputs = in_structure(input_structure(op), inputs)
        if kwargs.get("mask") is not None:
            kwargs["mask"] = [kwargs["mask"], None]
        return self._copies[id(op)]([inputs, self._lams[-1]], **kwargs)


def _gated(layer: keras.Layer, input_shape: tuple[int | None, ...]) -> ConcatSquash:
    kernel_name, option_stem = LAST_KERNEL[type(layer)]
    config = {**config_of(layer), "activation": None, "activity_regularizer": None}
    for stem in (option_stem, "bias"):
        for option, halved in _HALVED.items():
            if (rule := getattr(layer, f"{stem}_{option}")) is not None:
                config[f"{stem}_{option}"] = halved(rule)
    twin = type(layer).from_config(config)
    gated = ConcatSquash(
        twin, layer.activation, activity_regularizer=layer.activity_regularizer, name=layer.name
    )
    gated.build([tuple(input_shape), (None, 1)])
    copy_state(layer, twin)
    for weight in (getattr(twin, kernel_name), twin.bias):
        if weight is not None:
            weight.assign(2 * weight.value)
            for option, halved in _HALVED.items():
                if (rule := getattr(weight, option)) is not None:
                    setattr(weight, option, halved(rule))
    return gated


@keras.saving.register_keras_serializable(package="keras_mixcal")
class HalvedRegularizer(keras.regularizers.Regularizer):
    """Applies a regulariser to half of the weight."""

    def __init__(self, regularizer: Any) -> None:
        self.regularizer = keras.regularizers.get(regularizer)

    def __call__(self, weight: Tensor) -> Tensor:
        return self.regularizer(weight * 0.5)

    def get_config(self) -> dict[str, Any]:
        return {"regularizer": keras.regularizers.serialize(self.regularizer)}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class HalvedConstraint(keras.constraints.Constraint):
    """Holds half of the weight to a constraint."""

    def __init__(self, constraint: Any) -> None:
        self.constraint = keras.constraints.get(constraint)

    def __call__(self, weight: Tensor) -> Tensor:
        return 2 * self.constraint(weight * 0.5)

    def get_config(self) -> dict[str, Any]:
        return {"constraint": keras.constraints.serialize(self.constraint)}


_HALVED = {"regularizer": HalvedRegularizer, "constraint": HalvedConstraint}
