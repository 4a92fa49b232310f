import math
from typing import Any

import keras
from keras import ops

from keras_mixcal.devices import ReplicaSeeds
from keras_mixcal.errors import InputError
from keras_mixcal.layers.blending import blend, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
from keras_mixcal.models.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.mixed_batch import MixedBatch, of_pairs
from keras_mixcal.training.mixing_wrapper import MixingWrapper


@keras.saving.register_keras_serializable(package="keras_mixcal")
class RegMixupTraining(MixingWrapper):
    """Trains a classifier on its plain loss plus η times the mixup loss.

    Plain and mixed rows go through the network as one batch, so a step costs two. Training metrics
    score the plain rows.

    Args:
        base: The classifier. It is trained in place, and is `self.network`.
        alpha: λ is drawn from Beta(α, α) for each row. A large α keeps it near a half.
        eta: η, the weight of the mixup loss.
        seed: Makes the draws repeatable.
        **kwargs: `mix_at` and `from_logits`, as for `MixupTraining`.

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
        if not 0 <= eta < math.inf:
            raise InputError(f"`eta` must be a finite number, 0 or more. Received: {eta=}")
        super().__init__(base, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold=False)
        self._alpha, self.eta, self.seed = float(alpha), float(eta), seed
        self.seed_generator = ReplicaSeeds(seed)

    @property
    def alpha(self) -> float:
        return self._alpha

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        tensors = self._parts.run_to_mix(inputs)
        rows = ops.shape(tensors[0])[0]
        own, lam = ops.arange(rows, dtype="int32"), self._draw_lambda(rows, self.seed_generator)
        partner, whole = random_partners(rows, self.seed_generator), ops.ones_like(lam)
        firsts, seconds = ops.concatenate([own, own]), ops.concatenate([own, partner])
        lams = ops.concatenate([whole, lam])
        (stage,) = self._parts.stages(inputs, head)
        (logits,) = stage(
            [blend(take_rows(x, firsts), take_rows(x, seconds), lams) for x in tensors]
        )
        mixed = of_pairs(logits[rows:], lam, partner)
        return MixedBatch(
            logits=ops.concatenate([logits[:rows], mixed["logits"]]),
            rows=ops.concatenate([own, mixed["rows"]]),
            shares=ops.concatenate([whole, self.eta * mixed["shares"]]),
            metric_rows=own,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "eta": self.eta, "seed": self.seed}
