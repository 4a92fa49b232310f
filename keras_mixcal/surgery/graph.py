"""A model as a list of steps, which can be inspected, run in parts and replayed."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
from keras import tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import RECORDED_TRAINING_FLAG_WINS
from keras_mixcal.tensor_types import Nested, Shape, Tensor


@dataclass(frozen=True, eq=False)
class Slot:
    """Stands for one tensor of the model."""

    shape: Shape
    dtype: str

    @property
    def is_float(self) -> bool:
        return bool(keras.backend.is_float_dtype(self.dtype))


Values = dict[Slot, Tensor]


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a layer or a `keras.ops` function, with slots in place of its tensors."""

    op: Any
    path: str  # "backbone/conv1" for a layer of a nested model
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Slot, ...]
    enters_model: bool = False  # only brings an input of a nested model into its form

    @property
    def inputs(self) -> list[Slot]:
        return [leaf for leaf in tree.flatten((self.args, self.kwargs)) if isinstance(leaf, Slot)]

    @property
    def has_kernel(self) -> bool:
        """Whether the step holds a weight matrix, unlike a normalisation or an activation."""
        weights = getattr(self.op, "weights", ())
        return any(sum(size > 1 for size in w.shape) > 1 or "kernel" in w.name for w in weights)

    def run(self, values: Values, call: Callable[..., Nested], **overrides: Any) -> None:
        """Give `call` the step's arguments from `values`, and store its outputs there."""
        args, kwargs = tree.map_structure(
            lambda leaf: values[leaf] if isinstance(leaf, Slot) else leaf, (self.args, self.kwargs)
        )
        outputs = call(*args, **{**kwargs, **overrides})
        values.update(zip(self.outputs, tree.flatten(outputs), strict=True))


@dataclass(frozen=True)
class Graph:
    """A model's steps in running order."""

    inputs: tuple[Slot, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    # Takes inputs in any form that the model does, and returns one tensor for each of `inputs`.
    read_inputs: Callable[..., Nested]
    nested_outputs: list[tuple[str, tuple[Slot, ...]]] = field(default_factory=list)

    def start(self, inputs: Nested) -> Values:
        """Return the values that the first steps need."""
        return dict(zip(self.inputs, tree.flatten(self.read_inputs(inputs)), strict=True))

    def find(self, name: str) -> tuple[Slot, ...]:
        """Return the outputs of the layer or nested model with this name or path."""
        named = [(step.path, step.outputs) for step in self.steps if not step.enters_model]
        named += self.nested_outputs
        matches = [entry for entry in named if entry[0] == name]
        matches = matches or [entry for entry in named if entry[0].endswith(f"/{name}")]
        if not matches:
            raise InputError(
                f"The model has no layer named {name!r}. "
                "`model.summary(expand_nested=True)` lists the names."
            )
        if len(matches) > 1:
            raise InputError(
                f"{name!r} names several calls: {', '.join(path for path, _ in matches)}. "
                "Give the path of a layer that is called once."
            )
        return matches[0][1]


def run_training(
    steps: Iterable[Step], values: Values, stand_ins: Mapping[Step, Callable[..., Nested]]
) -> None:
    """Run steps as `fit` would, with the given callables in place of some of them."""
    for step in steps:
        keeps_own_flag = RECORDED_TRAINING_FLAG_WINS and step.kwargs.get("training") is not None
        flag = {"training": True} if isinstance(step.op, keras.Layer) and not keeps_own_flag else {}
        step.run(values, stand_ins.get(step, step.op), **flag)


def is_held_in_training(kwargs: Mapping[str, Any]) -> bool:
    """Whether a call with these recorded arguments is in training mode during `predict` too."""
    return RECORDED_TRAINING_FLAG_WINS and bool(kwargs.get("training"))


def has_graph(model: Any) -> bool:
    """Whether a model is a built Functional or Sequential one that runs its layers as declared."""
    return (
        isinstance(model, keras.Model)
        and isinstance(model, keras.Function | keras.Sequential)
        and type(model).call.__module__.startswith("keras.")
        and hasattr(model, "inputs")
    )


def input_structure(model: keras.Model) -> Nested:
    """Return the model's symbolic inputs, nested as callers pass them."""
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def output_structure(model: keras.Model) -> Nested:
    """Return the model's symbolic outputs, nested as callers get them."""
    return model.outputs[0] if isinstance(model, keras.Sequential) else model.output


def in_structure(expected: Nested, inputs: Nested) -> Nested:
    """Nest `inputs` like a model's symbolic inputs. Keras does so only at the outermost level."""
    if isinstance(inputs, dict) and not isinstance(expected, dict):
        return tree.map_structure(lambda x: inputs[x.name], expected)
    if isinstance(inputs, dict):
        return {key: inputs[key] for key in expected}
    return tree.pack_sequence_as(expected, tree.flatten(inputs))


def trace_level(model: keras.Model) -> Graph:
    """Return the steps of a model that `has_graph`. A nested model stays one step."""
    slots: dict[int, tuple[Tensor, Slot]] = {}  # holds each tensor, so that no id is reused
    steps = []

    def as_slot(leaf: Any) -> Any:
        if not isinstance(leaf, keras.KerasTensor):
            return leaf
        return slots.setdefault(id(leaf), (leaf, Slot(tuple(leaf.shape), leaf.dtype)))[1]

    def record(op: Any, *args: Any, **kwargs: Any) -> Nested:
        outputs = op(*args, **kwargs)
        slot_args, slot_kwargs = tree.map_structure(as_slot, (args, kwargs))
        slot_outputs = tuple(map(as_slot, tree.flatten(outputs)))
        steps.append(Step(op, op.name, slot_args, slot_kwargs, slot_outputs))
        return outputs

    inputs = input_structure(model)
    traced = keras.models.clone_model(
        keras.Model(inputs, output_structure(model), name=model.name),
        clone_function=lambda layer: layer,
        call_function=record,
    )
    return Graph(
        inputs=tuple(map(as_slot, traced.inputs)),
        steps=tuple(steps),
        outputs=tuple(map(as_slot, traced.outputs)),
        read_inputs=keras.Model(traced.input, list(traced.inputs), name=f"{model.name}_inputs"),
    )


def trace(model: keras.Model) -> Graph:
    """Return the steps of a model that `has_graph`, with nested models opened."""
    level = trace_level(model)
    steps: list[Step] = []
    nested_outputs = []
    aliases: dict[Slot, Slot] = {}

    def resolve(leaf: Any) -> Any:
        return aliases.get(leaf, leaf) if isinstance(leaf, Slot) else leaf

    for recorded in level.steps:
        args, kwargs = tree.map_structure(resolve, (recorded.args, recorded.kwargs))
        step = replace(recorded, args=args, kwargs=kwargs)
        if not has_graph(step.op):
            steps.append(step)
            continue
        inner = trace(step.op)
        steps.extend(_entries(step, inner.inputs))
        steps.extend(_moved_into(step, inner_step) for inner_step in inner.steps)
        aliases.update(zip(step.outputs, inner.outputs, strict=True))
        nested_outputs.append((step.path, inner.outputs))
        nested_outputs += [(f"{step.path}/{path}", slots) for path, slots in inner.nested_outputs]
    outputs = tuple(map(resolve, level.outputs))
    return replace(level, steps=tuple(steps), outputs=outputs, nested_outputs=nested_outputs)


def _entries(call: Step, inner_inputs: tuple[Slot, ...]) -> Iterator[Step]:
    """Yield a step for each input of a nested model, so that none has to wait for the others."""
    given = call.args[0] if call.args else call.kwargs["inputs"]
    sources = tree.flatten(in_structure(input_structure(call.op), given))
    masks = tree.flatten(call.kwargs.get("mask"))
    for source, slot, mask in itertools.zip_longest(sources, inner_inputs, masks):
        kwargs = {} if mask is None else {"mask": mask}
        # This model only adjusts a tensor's dtype and rank, as any model does its input's.
        tensor = keras.Input(batch_shape=slot.shape, dtype=slot.dtype, name="input")
        adjust = keras.Model(tensor, tensor, name="nested_input")
        yield Step(adjust, call.path, (source,), kwargs, (slot,), enters_model=True)


def _moved_into(outer: Step, inner: Step) -> Step:
    """`backbone(x, training=False)` holds for every layer of the backbone."""
    kwargs = inner.kwargs
    if outer.kwargs.get("training") is not None and isinstance(inner.op, keras.Layer):
        kwargs = {"training": outer.kwargs["training"], **kwargs}
    return replace(inner, path=f"{outer.path}/{inner.path}", kwargs=kwargs)
