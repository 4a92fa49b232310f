from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.layers.blending import blend, random_partners, take_rows
from keras_mixcal.layers.lambda_sampling import LambdaSampler
from keras_mixcal.layers.mixing_layer import MixingLayer
from keras_mixcal.tensor_types import Nested, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUp(MixingLayer):
    """Blends each row of a batch, and its label, with a random partner row.

    x̃ᵢ = λᵢ·xᵢ + (1 − λᵢ)·xⱼ and ỹᵢ = λᵢ·yᵢ + (1 − λᵢ)·yⱼ, with λᵢ from Beta(α, α). The partners
    are a permutation of the batch. `MixingLayer` describes the dict that goes in and out.

    Args:
        alpha: α. At 0 nothing is mixed, and at 1 λ is uniform.
        num_classes: Needed when the labels are class ids.
        fold: Fold λ to [0.5, 1], so that each row outweighs its partner.
        per_sample: Draw a λ for each row. `False` draws one for the batch.
        seed: Makes the draws repeatable.

    Example:
        >>> batch = {"images": np.ones((4, 8, 8, 3), "uint8"), "labels": np.array([0, 3, 5, 9])}
        >>> mixed = mixcal.layers.MixUp(alpha=1.0, num_classes=10)(batch, training=True)
        >>> sorted(mixed), tuple(mixed["labels"].shape)
        (['images', 'labels', 'lam', 'partner'], (4, 10))

    References:
        Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        *,
        fold: bool = False,
        per_sample: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes=num_classes, seed=seed, **kwargs)
        self._draw_lambda = LambdaSampler(alpha, fold)
        self.alpha = float(alpha)
        self.fold = fold
        self.per_sample = per_sample

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        lam, partner = self.draw(ops.shape(tree.flatten(images)[0])[0], targets)
        if self.mixes_inputs:
            images = tree.map_structure(lambda x: blend(x, take_rows(x, partner), lam), images)
        return images, lam, partner

    def draw(self, rows: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return each row's λ and partner."""
        partner = random_partners(rows, self.seed_generator)
        lam = self._draw_lambda(rows if self.per_sample else 1, self.seed_generator)
        return lam * ops.ones_like(partner, dtype="float32"), partner

    def get_config(self) -> dict[str, Any]:
        own = {"alpha": self.alpha, "fold": self.fold, "per_sample": self.per_sample}
        return {**super().get_config(), **own}
