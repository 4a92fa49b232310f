import warnings
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.devices import ReplicaSeeds
from keras_mixcal.layers.blending import blend, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
from keras_mixcal.models.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.mixed_batch import MixedBatch, of_pairs
from keras_mixcal.training.mixing_wrapper import MixingWrapper


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ManifoldMixupTraining(MixingWrapper):
    """Trains a classifier with mixup at a depth that is drawn for each batch.

    The depth is the input or one of the cuts, with equal chances. The loss is `MixupTraining`'s.

    Args:
        base: A Functional or Sequential classifier. It is trained in place, and is `self.network`.
        alpha: λ is drawn from Beta(α, α) for each row.
        cuts: `"auto"`, or the names of layers, as for `MixupInferenceTraining`.
        seed: Makes the draws repeatable.
        **kwargs: `mix_at` and `from_logits`, as for `MixupTraining`.

    Example:
        >>> base = mixcal.models.small_resnet((8, 8, 1), 10)
        >>> mixcal.ManifoldMixupTraining(base, cuts=["stage1", "stage2"]).cuts
        ['stage1', 'stage2']

    References:
        Verma et al., "Manifold Mixup: Better Representations by Interpolating Hidden States",
        ICML 2019.
    """

    weighs_rows = True

    def __init__(
        self,
        base: keras.Model,
        alpha: float = 1.0,
        cuts: str | Sequence[str] = "auto",
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base, cuts=cuts, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold=False)
        self._asked_cuts = cuts
        self._alpha, self.seed = float(alpha), seed
        self.seed_generator = ReplicaSeeds(seed)
        if not self.cuts:
            warnings.warn("The model has no cut, so this is plain mixup.", stacklevel=2)

    @property
    def alpha(self) -> float:
        return self._alpha

    @property
    def cuts(self) -> list[str]:
        """The paths of the layers after which the rows may be mixed."""
        return list(self._parts.cut_names)

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        tensors, stages = self._parts.run_to_mix(inputs), self._parts.stages(inputs, head)
        rows = ops.shape(tensors[0])[0]
        lam = self._draw_lambda(rows, self.seed_generator)
        partner = random_partners(rows, self.seed_generator)
        luck = keras.random.uniform((1,), dtype="float32", seed=self.seed_generator)
        depth = ops.floor(luck * len(stages))
        for index, stage in enumerate(stages):
            # Every depth is in the compiled step. All but one blend with λ = 1.
            here = ops.where(ops.equal(depth, index), lam, 1.0)
            tensors = stage([blend(x, take_rows(x, partner), here) for x in tensors])
        return of_pairs(tensors[0], lam, partner)

    def get_config(self) -> dict[str, Any]:
        own = {"alpha": self.alpha, "cuts": self._asked_cuts, "seed": self.seed}
        return {**super().get_config(), **own}
