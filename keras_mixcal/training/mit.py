"""Mixup Inference in Training, and the two ways in which it pairs the rows of a batch."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal import devices
from keras_mixcal.errors import InputError
from keras_mixcal.layers import blending
from keras_mixcal.layers.lambda_sampling import LambdaPairSampler
from keras_mixcal.surgery.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.losses import MixedBatch
from keras_mixcal.training.mixing_wrapper import DrawingWrapper


class Pairing:
    """Lays a batch out as streams, each of which is one pass through the network.

    Every row of a stream holds a weight w of its own sample and 1 − w of its partner's. With
    `"halves"`, row i meets row N − 1 − i in one stream, and the middle row of an odd batch stays
    unmixed. With `"permutation"`, the batch meets a permutation of itself, in two streams.
    """

    def __init__(self, kind: str, count: Tensor, seed: keras.random.SeedGenerator) -> None:
        self.rows = ops.arange(count, dtype="int32")
        self._permutes = kind == "permutation"
        if self._permutes:
            self._permutation = blending.random_partners(count, seed)

    def spread(self, tensor: Tensor) -> list[Tensor]:
        """Return the unmixed streams of a batch."""
        if self._permutes:
            return [tensor, blending.take_rows(tensor, self._permutation)]
        return [tensor]

    def partners(self, streams: list[Tensor]) -> list[Tensor]:
        """Return, for each row of each stream, the row that holds the pair's other mixture."""
        if self._permutes:
            return streams[::-1]
        return [blending.reorder_rows(streams[0], lambda values: ops.flip(values, axis=0))]

    def own_weights(self, lam1: Tensor, lam2: Tensor) -> list[Tensor]:
        """Return each stream's weights of its own samples, for one (λ₁, λ₂)."""
        if self._permutes:
            return [lam1, 1 - lam2]
        partner = ops.flip(self.rows, axis=0)
        return [ops.where(self.rows < partner, lam1, ops.where(self.rows > partner, 1 - lam2, 1.0))]

    def groups(self, count: int) -> Tensor:
        """Return for each row one of `count` equal groups. A pair's two mixtures share theirs."""
        if self._permutes:
            return self.rows * count // ops.shape(self.rows)[0]
        pair = ops.minimum(self.rows, ops.flip(self.rows, axis=0))
        return pair * count // ((ops.shape(self.rows)[0] + 1) // 2)

    def remix(self, streams: list[Tensor], old: list[Tensor], new: list[Tensor]) -> list[Tensor]:
        """Decouple streams that have the own weights `old`, and mix them with `new`."""
        return [
            blending.blend(stream, other, blending.remix_weight(weight, 1 - other_weight, target))
            for stream, other, weight, other_weight, target in zip(
                streams, self.partners(streams), old, self.partners(old), new, strict=True
            )
        ]


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixupInferenceTraining(DrawingWrapper):
    """Trains a classifier on mixed inputs and unmixed labels: Mixup Inference in Training (MIT).

    Each pair of rows is mixed twice, with λ₁ in [0.5, 1] and λ₂ in [0, 0.5]. From the two outputs
    f₁ and f₂, before any softmax, each row's own logits are recovered,

        a = ((1 − λ₂)·f₁ − (1 − λ₁)·f₂) / (λ₁ − λ₂)        b = (λ₁·f₂ − λ₂·f₁) / (λ₁ − λ₂)

    and scored against its own label. MIT-L does this at the output only. MIT-A also decouples at
    cuts inside the network, and mixes again there with fresh λs. Other arguments are as for
    `MixupTraining`.

    Args:
        alpha: The λs are drawn from Beta(α, α) and folded, one pair for each device's batch.
        margin: The least λ₁ − λ₂. Decoupling divides by this gap.
        cuts: `"auto"` for MIT-A, None for MIT-L, or the names of layers. A cut is a float tensor
            through which every path passes. `"auto"` takes the stem's end and the last cut at each
            resolution or, without resolutions, up to five evenly spaced.
        pairing: `"halves"` pairs row i with row N − 1 − i, and costs one pass. `"permutation"` is
            the paper's, and costs two.

    Examples:
        >>> mixcal.MixupInferenceTraining(mixcal.models.resnet18((32, 32, 3), 10)).cuts
        ['stem', 'stage1', 'stage2', 'stage3', 'stage4']

    References:
        Wang et al., "On the Pitfall of Mixup for Uncertainty Calibration", CVPR 2023.
    """

    needs_logits = True

    def __init__(
        self,
        base: keras.Model,
        alpha: float = 1.0,
        margin: float = 0.5,
        cuts: str | Sequence[str] | None = "auto",
        pairing: str = "halves",
        *,
        mix_at: str | Sequence[str] | None = None,
        from_logits: bool | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if pairing not in ("halves", "permutation"):
            raise InputError(f"`pairing` must be 'halves' or 'permutation'. Received: {pairing=}")
        kwargs.update(mix_at=mix_at, cuts=cuts, from_logits=from_logits)
        super().__init__(base, alpha, seed, **kwargs)
        self._draw_pairs = LambdaPairSampler(alpha, margin)
        self._margin = float(margin)
        self.pairing = pairing
        if cuts == "auto" and not self.cuts:
            warnings.warn(
                "The model has no cut between its layers, so this is MIT-L and not MIT-A. "
                "Pass `cuts=None` to say so.",
                stacklevel=2,
            )

    @property
    def margin(self) -> float:
        return self._margin

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        tensors = self._parts.run_to_mix(inputs)
        stages = self._parts.stages(inputs, head)
        pairing = Pairing(self.pairing, ops.shape(tensors[0])[0], self.seed_generator)
        lam1, lam2 = self._lambdas(len(stages), pairing)

        weights = unmixed = pairing.own_weights(ops.ones((), "float32"), ops.zeros((), "float32"))
        streams_by_tensor = [pairing.spread(tensor) for tensor in tensors]
        for index, stage in enumerate(stages):
            previous, weights = weights, pairing.own_weights(lam1[index], lam2[index])
            mixed = [pairing.remix(streams, previous, weights) for streams in streams_by_tensor]
            streams_by_tensor = [[stage(list(stream))[0] for stream in zip(*mixed, strict=True)]]

        logits = pairing.remix(streams_by_tensor[0], weights, unmixed)
        rows = ops.concatenate(pairing.spread(pairing.rows))
        return MixedBatch(
            logits=ops.concatenate(logits),
            rows=rows,
            shares=ops.ones_like(rows, dtype="float32") / len(logits),
            metric_rows=pairing.rows,
        )

    def _lambdas(self, stages: int, pairing: Pairing) -> list[Tensor]:
        """Draw (λ₁, λ₂) for each stage and, where JAX's step spans devices, for each device."""
        shards = devices.shards()
        drawn = self._draw_pairs(stages * shards, self.seed_generator)
        if shards == 1:
            return list(drawn)
        groups = pairing.groups(shards)
        return [ops.take(ops.reshape(lam, (stages, shards)), groups, axis=1) for lam in drawn]

    def compute_loss(
        self,
        x: Nested = None,
        y: Nested = None,
        y_pred: Nested = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if not training or self.pairing == "halves":
            return loss
        # Each of the two passes added its activity losses. Weight penalties come last, and once.
        penalties = sum(weight.regularizer is not None for weight in self.trainable_weights)
        added = self.losses[: len(self.losses) - penalties]
        twice = sum(ops.sum(ops.cast(value, "float32")) for value in added)
        return loss - twice / (2 * devices.separate_replicas())

    def get_config(self) -> dict[str, Any]:
        settings = {"margin": self.margin, "cuts": self._asked_cuts, "pairing": self.pairing}
        return {**super().get_config(), **settings}
