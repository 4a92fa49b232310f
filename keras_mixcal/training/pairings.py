"""The two ways in which MIT pairs the rows of a batch.

A pairing lays the batch out as streams, each of which is one pass through the network. Every row
of a stream holds a weight w of its own sample and 1 − w of its partner's.
"""

from abc import ABC, abstractmethod

import keras
from keras import ops

from keras_mixcal.layers.blending import (
    blend,
    random_partners,
    remix_weight,
    reorder_rows,
    take_rows,
)
from keras_mixcal.tensor_types import Tensor


class Pairing(ABC):
    """Pairs the rows of one batch."""

    def __init__(self, count: Tensor, seed: keras.random.SeedGenerator) -> None:
        self.rows = ops.arange(count, dtype="int32")

    @abstractmethod
    def spread(self, tensor: Tensor) -> list[Tensor]:
        """Return the unmixed streams of a batch."""

    @abstractmethod
    def partners(self, streams: list[Tensor]) -> list[Tensor]:
        """Return, for each row of each stream, the row that holds the pair's other mixture."""

    @abstractmethod
    def own_weights(self, lam1: Tensor, lam2: Tensor) -> list[Tensor]:
        """Return each stream's weights of its own samples, for one (λ₁, λ₂)."""

    def groups(self, count: int) -> Tensor:
        """Return for each row one of `count` equal groups. A pair's two mixtures share theirs."""
        return self.rows * count // ops.shape(self.rows)[0]

    def remix(self, streams: list[Tensor], old: list[Tensor], new: list[Tensor]) -> list[Tensor]:
        """Decouple streams that have the own weights `old`, and mix them with `new`."""
        return [
            blend(stream, other, remix_weight(weight, 1 - other_weight, target))
            for stream, other, weight, other_weight, target in zip(
                streams, self.partners(streams), old, self.partners(old), new, strict=True
            )
        ]


class Halves(Pairing):
    """Row i meets row N − 1 − i, in one pass. The middle row of an odd batch stays unmixed."""

    def spread(self, tensor: Tensor) -> list[Tensor]:
        return [tensor]

    def groups(self, count: int) -> Tensor:
        pair = ops.minimum(self.rows, ops.flip(self.rows, axis=0))
        return pair * count // ((ops.shape(self.rows)[0] + 1) // 2)

    def partners(self, streams: list[Tensor]) -> list[Tensor]:
        return [reorder_rows(streams[0], lambda values: ops.flip(values, axis=0))]

    def own_weights(self, lam1: Tensor, lam2: Tensor) -> list[Tensor]:
        partner = ops.flip(self.rows, axis=0)
        return [ops.where(self.rows < partner, lam1, ops.where(self.rows > partner, 1 - lam2, 1.0))]


class Permutation(Pairing):
    """The paper's pairing: the batch meets a permutation of itself, in two passes."""

    def __init__(self, count: Tensor, seed: keras.random.SeedGenerator) -> None:
        super().__init__(count, seed)
        self._permutation = random_partners(count, seed)

    def spread(self, tensor: Tensor) -> list[Tensor]:
        return [tensor, take_rows(tensor, self._permutation)]

    def partners(self, streams: list[Tensor]) -> list[Tensor]:
        return streams[::-1]

    def own_weights(self, lam1: Tensor, lam2: Tensor) -> list[Tensor]:
        return [lam1, 1 - lam2]


PAIRINGS: dict[str, type[Pairing]] = {"halves": Halves, "permutation": Permutation}
