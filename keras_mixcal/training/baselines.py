"""The wrappers that the two papers' methods are compared with."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.calibration.inputs import require_positive
from keras_mixcal.layers.blending import blend, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
from keras_mixcal.surgery.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.losses import MixedBatch, of_pairs
from keras_mixcal.training.mixing_wrapper import DrawingWrapper, MixingWrapper


@keras.saving.register_keras_serializable(package="keras_mixcal")
class PlainTraining(MixingWrapper):
    """Trains a classifier on unmixed rows, as its own `fit` would.

    It shares the other wrappers' checks and fused kernels, so it is the fair baseline for their
    time. The arguments are as for `MixupTraining`.

    Examples:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> model = mixcal.PlainTraining(base)
        >>> model.compile()
        >>> sorted(model.fit(np.ones((6, 4)), np.arange(6) % 3, verbose=0).history)
        ['accuracy', 'ece', 'loss']
    """

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        (stage,) = self._parts.stages(inputs, head)
        (logits,) = stage(self._parts.run_to_mix(inputs))
        rows = ops.arange(ops.shape(logits)[0], dtype="int32")
        shares = ops.ones_like(rows, dtype="float32")
        return MixedBatch(logits=logits, rows=rows, shares=shares, metric_rows=rows)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ManifoldMixupTraining(DrawingWrapper):
    """Trains a classifier with mixup at a depth that is drawn for each batch.

    The depth is the input or one of the cuts, with equal chances. The loss is `MixupTraining`'s.
    `base` is Functional or Sequential. `cuts` are `"auto"` or names, as for
    `MixupInferenceTraining`, and the other arguments but `mixer` are those of `MixupTraining`.

    Examples:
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
        super().__init__(base, alpha, seed, cuts=cuts, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold=False)
        if not self.cuts:
            warnings.warn("The model has no cut, so this is plain mixup.", stacklevel=2)

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        tensors = self._parts.run_to_mix(inputs)
        stages = self._parts.stages(inputs, head)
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
        return {**super().get_config(), "cuts": self._asked_cuts}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class RegMixupTraining(DrawingWrapper):
    """Trains a classifier on its plain loss plus η times the mixup loss.

    Plain and mixed rows go through the network as one batch, so a step costs two. Training metrics
    score the plain rows. `base`, `mix_at`, `from_logits` and `seed` are as for `MixupTraining`.

    Args:
        alpha: λ is drawn from Beta(α, α) for each row. A large α keeps it near a half.
        eta: η, the weight of the mixup loss.

    References:
        Pinto et al., "RegMixup: Mixup as a Regularizer Can Surprisingly Improve Accuracy and Out
        Distribution Robustness", NeurIPS 2022.
    """

    weighs_rows = True

    def __init__(
        self,
        base: keras.Model,
        alpha: float = 10.0,
        eta: float = 1.0,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        require_positive(eta, "eta", or_zero=True)
        super().__init__(base, alpha, seed, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold=False)
        self.eta = float(eta)

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        tensors = self._parts.run_to_mix(inputs)
        rows = ops.shape(tensors[0])[0]
        row_ids = ops.arange(rows, dtype="int32")
        lam = self._draw_lambda(rows, self.seed_generator)
        partner = random_partners(rows, self.seed_generator)
        whole = ops.ones_like(lam)
        firsts, seconds = ops.concatenate([row_ids, row_ids]), ops.concatenate([row_ids, partner])
        lams = ops.concatenate([whole, lam])
        (stage,) = self._parts.stages(inputs, head)
        both = [blend(take_rows(x, firsts), take_rows(x, seconds), lams) for x in tensors]
        (logits,) = stage(both)
        mixed = of_pairs(logits[rows:], lam, partner)
        return MixedBatch(
            logits=ops.concatenate([logits[:rows], mixed["logits"]]),
            rows=ops.concatenate([row_ids, mixed["rows"]]),
            shares=ops.concatenate([whole, self.eta * mixed["shares"]]),
            metric_rows=row_ids,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "eta": self.eta}
