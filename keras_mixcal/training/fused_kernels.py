"""Trains layers in fewer passes over the activations, on the layers' own weights.

Keras spells batch norm out in a dozen passes over the activations. XLA fuses those, but on a CPU
it loses more in the convolutions than it wins here.
"""

import functools
import math
from collections.abc import Callable, Sequence

import keras
from keras import ops

from keras_mixcal.keras_internals import get_mask
from keras_mixcal.layers.conditioning import ConcatSquash, ConcatSquashConv2D
from keras_mixcal.surgery.graph import Step
from keras_mixcal.tensor_types import Nested, Tensor

# Takes images, scale, offset and ε; gives the result, the mean and the variance over n − 1.
_Kernel = Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor, Tensor]]


def fused_stand_ins(steps: Sequence[Step]) -> dict[Step, Callable[..., Nested]]:
    """Return faster equals of some steps. Only the last step's output may be read later."""
    stand_ins: dict[Step, Callable[..., Nested]] = {}
    if kernel := _BATCH_NORM_KERNELS.get(keras.backend.backend()):
        for step in filter(_is_plain_image_norm, steps):
            stand_ins[step] = functools.partial(_batch_norm, kernel, step.op)
    for step in filter(_ends_in_a_gate, steps):
        readers = [other for other in steps if step.outputs[0] in other.inputs]
        if len(readers) == 1 and _pools_each_channel(readers[0].op, step.op.gate.axis):
            stand_ins[step] = functools.partial(_pooled_then_gated, step.op, readers[0].op)
            stand_ins[readers[0]] = lambda inputs, **_: inputs
    return stand_ins


def _ends_in_a_gate(step: Step) -> bool:
    return (
        type(step.op) in (ConcatSquash, ConcatSquashConv2D)
        and step.op.activation is keras.activations.linear
        and not step.op.supports_masking
        and step.op.activity_regularizer is None
    )


def _pools_each_channel(layer: keras.Operation, channel_axis: int) -> bool:
    return (
        type(layer) is keras.layers.MaxPooling2D
        and (layer.data_format, channel_axis) == ("channels_last", -1)
        and layer.activity_regularizer is None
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
    kernel: _Kernel,
    layer: keras.layers.BatchNormalization,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    if not (training and layer.trainable) or mask is not None or get_mask(inputs) is not None:
        return layer(inputs, training=training, mask=mask)
    channels = layer.moving_mean.shape
    scale = layer.gamma.value if layer.scale else ops.ones(channels, "float32")
    offset = layer.beta.value if layer.center else ops.zeros(channels, "float32")
    images = ops.cast(inputs, layer.compute_dtype)
    outputs, mean, variance = kernel(images, scale, offset, layer.epsilon)
    count = ops.cast(math.prod(ops.shape(images)[:3]), "float32")
    variance = variance * (count - 1) / count  # Keras divides by n
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _on_tensorflow(
    images: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    import tensorflow as tf

    none = tf.constant([])
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=images, scale=scale, offset=offset, mean=none, variance=none, epsilon=epsilon
    )
    return outputs, mean, variance


def _on_torch(
    images: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    # At momentum 1 the kernel leaves the batch's own statistics in these.
    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
    outputs = torch.nn.functional.batch_norm(
        images.permute(0, 3, 1, 2), mean, variance, scale, offset, True, 1.0, epsilon
    )
    return outputs.permute(0, 2, 3, 1), mean, variance


_BATCH_NORM_KERNELS: dict[str, _Kernel] = {"tensorflow": _on_tensorflow, "torch": _on_torch}
