"""Runs a user's network in parts, so that a wrapper can mix between them."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.layers.predictions import invert_activation
from keras_mixcal.surgery.cuts import choose_cuts, find_mix_point, require_steady_inference
from keras_mixcal.surgery.graph import Step, Values, has_graph, run_training, trace
from keras_mixcal.surgery.head import Head, count_outputs, read_head, without_activation
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.fused_kernels import fused_stand_ins

# Takes the tensors at one boundary and returns those at the next.
Stage = Callable[[list[Tensor]], list[Tensor]]


class TracedNetwork:
    """A Functional or Sequential network, split at the mix and at any cuts.

    Args:
        network: The model.
        mix_at: Where mixing starts; see `find_mix_point`.
        cuts: Where the network is split again; see `choose_cuts`.
        takes_lambda: Whether the network's last input is λ.
    """

    def __init__(
        self,
        network: keras.Model,
        mix_at: str | Sequence[str] | None,
        cuts: str | Sequence[str] | None,
        takes_lambda: bool,
    ) -> None:
        self.graph = trace(network)
        require_steady_inference(self.graph)
        self.num_outputs = count_outputs(self.graph)
        self.head = read_head(self.graph)
        self._lam_slots = self.graph.inputs[-1:] if takes_lambda else ()
        self._mix_point = find_mix_point(self.graph, mix_at, unmixed=self._lam_slots)
        self._cuts = choose_cuts(self.graph, self._mix_point, cuts)
        self.cut_names = [step.path for step in self._cuts]

    def run_to_mix(self, inputs: Nested) -> list[Tensor]:
        """Return the tensors to mix. The first is a float of the highest rank."""
        values = self.graph.start(inputs)
        run_training(self._mix_point.before, values, {})
        return [values[slot] for slot in self._mix_point.tensors]

    def stages(self, inputs: Nested, head: Head, lam: Tensor | None = None) -> list[Stage]:
        """Return one stage up to each cut, and a last one that gives float32 logits."""
        lams: Values = {slot: ops.reshape(lam, (-1, *slot.shape[1:])) for slot in self._lam_slots}

        def stage(sources: Sequence[Any], steps: Sequence[Step]) -> Stage:
            stand_ins = fused_stand_ins(steps)
            if head.step:
                stand_ins[head.step] = without_activation(head.step.op)

            def run(tensors: list[Tensor]) -> list[Tensor]:
                values = {**dict(zip(sources, tensors, strict=True)), **lams}
                run_training(steps, values, stand_ins)
                if steps[-1] in self._cuts:
                    return [values[steps[-1].outputs[0]]]
                return [invert_activation(values[self.graph.outputs[0]], head.still_applied)]

            return run

        steps = self._mix_point.after
        ends = [steps.index(cut) + 1 for cut in self._cuts]
        sources = [self._mix_point.tensors, *(cut.outputs for cut in self._cuts)]
        return [
            stage(source, steps[start:end])
            for source, start, end in zip(sources, [0, *ends], [*ends, len(steps)], strict=True)
        ]


class OpaqueNetwork:
    """A subclassed network: its inputs are mixed, and it is one stage."""

    graph = None
    num_outputs = None
    head = None

    def __init__(self, network: keras.Model, takes_lambda: bool) -> None:
        self._network = network
        self._takes_lambda = takes_lambda
        self.cut_names: list[str] = []

    def run_to_mix(self, inputs: Nested) -> list[Tensor]:
        """Return the inputs as floats."""
        tensors = tree.flatten(inputs[0] if self._takes_lambda else inputs)
        for dtype in map(dtype_of, tensors):
            if dtype != "uint8" and not keras.backend.is_float_dtype(dtype):
                raise InputError(
                    f"A subclassed model is mixed at its inputs, and these are {dtype}. Cast "
                    "them to float or, if they are ids, supply a Functional or Sequential model "
                    "that starts with the embedding."
                )
        return [ops.cast(x, "float32") if dtype_of(x) == "uint8" else x for x in tensors]

    def stages(self, inputs: Nested, head: Head, lam: Tensor | None = None) -> list[Stage]:
        """Return the one stage, which gives float32 logits."""

        def run(tensors: list[Tensor]) -> list[Tensor]:
            lams = [ops.reshape(lam, (-1, 1))] if self._takes_lambda else []
            outputs = self._network(tree.pack_sequence_as(inputs, tensors + lams), training=True)
            if tree.is_nested(outputs) or len(outputs.shape) != 2:
                raise InputError(
                    "The model must return one tensor of shape (batch, classes). Pool before its "
                    "head, and return the class scores alone."
                )
            return [invert_activation(outputs, head.activation)]

        return [run]


def split_network(
    network: keras.Model,
    mix_at: str | Sequence[str] | None,
    cuts: str | Sequence[str] | None,
    takes_lambda: bool,
) -> TracedNetwork | OpaqueNetwork:
    """Split any classifier, or say what it lacks."""
    if has_graph(network):
        return TracedNetwork(network, mix_at, cuts, takes_lambda)
    if cuts or mix_at not in (None, "input"):
        wanted, way_out = ("cuts", "cuts=None for MIT-L") if cuts else ("`mix_at`", "no `mix_at`")
        raise InputError(
            f"The layers of the subclassed model {type(network).__name__} cannot be searched for "
            f"{wanted}. Supply a Functional or Sequential model, or pass {way_out}."
        )
    return OpaqueNetwork(network, takes_lambda)


def outline_of(network: keras.Model) -> int:
    """Return a value that changes with the network's layers or activations, as its split does."""
    layers = sublayers(network) if has_graph(network) else []
    return hash(tuple((id(layer), id(getattr(layer, "activation", None))) for layer in layers))


def require_model(base: Any) -> None:
    """Raise unless `base` is a model that a wrapper can take."""
    if not isinstance(base, keras.Model):
        raise InputError(f"`base` must be a keras.Model. Received: {type(base).__name__}")
    if isinstance(base, keras.Sequential) and not base.built:
        raise InputError("The model is not built. Start it with `keras.Input(shape)`.")
