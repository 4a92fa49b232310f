"""Runs a user's network in parts, between which a wrapper mixes, and with fused kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import get_mask
from keras_mixcal.layers.blending import dtype_of
from keras_mixcal.layers.conditioning import ConcatSquash, ConcatSquashConv2D
from keras_mixcal.layers.predictions import invert_activation
from keras_mixcal.surgery.cuts import choose_cuts, find_mix_point, require_steady_inference
from keras_mixcal.surgery.graph import Slot, Step, Values, run_training, trace
from keras_mixcal.surgery.head import Head, count_outputs, read_head, without_activation
from keras_mixcal.tensor_types import Nested, Tensor

# Takes the tensors at one boundary and returns those at the next.
Stage = Callable[[list[Tensor]], list[Tensor]]


class TracedNetwork:
    """A Functional or Sequential network, split at the mix and at any cuts.

    `find_mix_point` reads `mix_at`, and `choose_cuts` reads `cuts`. With `takes_lambda`, the
    network's last input is λ.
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

        def stage(sources: Sequence[Slot], steps: Sequence[Step]) -> Stage:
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

    def __init__(self, network: keras.Model, mix_at: Any, cuts: Any, takes_lambda: bool) -> None:
        if cuts or mix_at not in (None, "input"):
            wanted = "cuts" if cuts else "`mix_at`"
            way_out = "cuts=None for MIT-L" if cuts else "no `mix_at`"
            raise InputError(
                f"The layers of the subclassed model {type(network).__name__} cannot be searched "
                f"for {wanted}. Supply a Functional or Sequential model, or pass {way_out}."
            )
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


def fused_stand_ins(steps: Sequence[Step]) -> dict[Step, Callable[..., Nested]]:
    """Return faster equals of some steps. Only the last step's output may be read later.

    Keras spells batch norm out in a dozen passes over the activations. XLA fuses those, but on a
    CPU it loses more in the convolutions than it wins here.
    """
    stand_ins: dict[Step, Callable[..., Nested]] = {}
    for step in steps:
        if keras.backend.backend() in ("tensorflow", "torch") and _is_plain_image_norm(step):
            stand_ins[step] = functools.partial(_batch_norm, step.op)
        elif type(step.op) in (ConcatSquash, ConcatSquashConv2D):
            readers = [other for other in steps if step.outputs[0] in other.inputs]
            if len(readers) == 1 and _can_pool_first(step.op, readers[0].op):
                stand_ins[step] = functools.partial(_pooled_then_gated, step.op, readers[0].op)
                stand_ins[readers[0]] = lambda inputs, **_: inputs
    return stand_ins


def _can_pool_first(gated: ConcatSquash, reader: keras.Operation) -> bool:
    """Whether a layer ends in its gate, and its reader takes the maxima of each channel."""
    return (
        gated.activation is keras.activations.linear
        and not gated.supports_masking
        and gated.activity_regularizer is None
        and type(reader) is keras.layers.MaxPooling2D
        and (reader.data_format, gated.gate.axis) == ("channels_last", -1)
        and reader.activity_regularizer is None
    )


def _pooled_then_gated(
    gated: ConcatSquash, pool: keras.Layer, inputs: Sequence[Tensor], training: bool | None = None
) -> Tensor:
    """A gate is positive and so keeps the maxima in place, and they are a quarter of the values."""
    x, lam = inputs
    pooled = gated.gate([pool(gated.layer(x, training=training)), lam])
    return ops.cast(pooled, pool.compute_dtype)


def _is_plain_image_norm(step: Step) -> bool:
    layer = step.op
    shape = step.outputs[0].shape
    # The exact class, because a subclass may compute anything.
    return (
        type(layer) is keras.layers.BatchNormalization
        and len(shape) == 4
        and layer.axis in (-1, 3)
        and (shape[1] or 0) * (shape[2] or 0) > 1  # a lone value has no variance over n − 1
        and layer.variable_dtype == "float32"
        and not (layer.synchronized or getattr(layer, "renorm", False))
        and layer.activity_regularizer is None
    )


def _batch_norm(
    layer: keras.Layer, inputs: Tensor, training: bool | None = None, mask: Tensor = None
) -> Tensor:
    if not (training and layer.trainable) or mask is not None or get_mask(inputs) is not None:
        return layer(inputs, training=training, mask=mask)
    channels = layer.moving_mean.shape
    scale = layer.gamma.value if layer.scale else ops.ones(channels, "float32")
    offset = layer.beta.value if layer.center else ops.zeros(channels, "float32")
    images = ops.cast(inputs, layer.compute_dtype)
    outputs, mean, variance = _normalise(images, scale, offset, layer.epsilon)
    count = ops.cast(math.prod(ops.shape(images)[:3]), "float32")
    variance = variance * (count - 1) / count  # Keras divides by n
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _normalise(images: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> Sequence[Tensor]:
    """Return the backend's batch norm of the images, their mean and their variance over n − 1."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        none = tf.constant([])
        return tf.raw_ops.FusedBatchNormV3(
            x=images, scale=scale, offset=offset, mean=none, variance=none, epsilon=epsilon
        )[:3]
    import torch

    # At momentum 1 the kernel leaves the batch's own statistics in these.
    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
    outputs = torch.nn.functional.batch_norm(
        images.permute(0, 3, 1, 2), mean, variance, scale, offset, True, 1.0, epsilon
    )
    return outputs.permute(0, 2, 3, 1), mean, variance
