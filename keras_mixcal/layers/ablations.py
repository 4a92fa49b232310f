"""The MIT paper's variants of mixup, each of which keeps one part of it."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from numpy.typing import ArrayLike

from keras_mixcal.errors import InputError
from keras_mixcal.layers.lambda_sampling import folded_mean
from keras_mixcal.layers.mixers import MixingLayer, MixUp, unmixed
from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.tensor_types import Nested, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpDT(MixingLayer):
    """Shrinks inputs and targets towards their means: the MIT paper's Mixup-DT.

    x̄ + λ̄·(xᵢ − x̄) and ȳ + λ̄·(yᵢ − ȳ) are what mixup gives on average. λ̄ is the mean of Beta(α, α)
    folded to [0.5, 1], which is 0.75 at α = 1. No row has a partner, so `"lam"` is 1.

    x̄ and ȳ are the means of the whole training set. Pass them, or call `adapt`; a wrapper's `fit`
    does that by itself.

    Args:
        num_classes: Needed to `adapt` to class ids.
        mean_image: x̄, in the shape of one row.
        mean_label: ȳ, the share of each class.

    Examples:
        >>> layer = mixcal.layers.MixUpDT(num_classes=2)
        >>> layer.adapt(np.array([[0.0], [8.0]]), np.array([0, 1]))
        >>> mixed = layer({"images": np.array([[8.0]]), "labels": np.array([1])})
        >>> [keras.ops.convert_to_numpy(mixed[key]).tolist() for key in ("images", "labels")]
        [[[7.0]], [[0.125, 0.875]]]
    """

    softens_labels = True
    mixes_every_input = False

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        *,
        mean_image: ArrayLike | None = None,
        mean_label: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        if (mean_image is None) != (mean_label is None):
            raise InputError("Pass both `mean_image` and `mean_label`, or neither.")
        super().__init__(num_classes if mean_label is None else np.size(mean_label), **kwargs)
        self.alpha = float(alpha)
        self.mean_lambda = folded_mean(alpha)
        self.mean_image = None if mean_image is None else np.asarray(mean_image, np.float32)
        self.mean_label = None if mean_label is None else np.asarray(mean_label, np.float32)

    @property
    def needs_adapt(self) -> bool:
        """Whether the layer has yet to see the whole training set."""
        return self.mean_image is None

    def adapt(self, x: ArrayLike, y: ArrayLike) -> None:
        """Take the means from the training inputs, and their class ids or one-hot rows."""
        self.adapt_to_batches([(x, y)], self.num_classes)

    def adapt_to_batches(self, batches: Iterable[tuple[Any, Any]], classes: int | None) -> None:
        """Take the means in one pass over (x, y). `classes` stands in for `num_classes`."""
        rows = 0
        image_sum = label_sum = np.zeros(())
        for x, y in batches:
            if len(tree.flatten(x)) > 1:
                raise InputError("MixUpDT has the mean of one input, and the data has several.")
            images = np.asarray(tree.flatten(x)[0])
            targets = as_targets(ops.convert_to_tensor(np.asarray(y)), self.num_classes or classes)
            rows += len(images)
            image_sum = image_sum + images.sum(axis=0, dtype=np.float64)
            label_sum = label_sum + ops.convert_to_numpy(targets).sum(axis=0, dtype=np.float64)
        if not rows or not np.isfinite(image_sum.sum() + label_sum.sum()):
            raise InputError("MixUpDT needs rows with finite values and labels in range.")
        self.mean_image = (image_sum / rows).astype(np.float32)
        self.mean_label = (label_sum / rows).astype(np.float32)
        self.num_classes = len(self.mean_label)

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        if self.mean_image is None:
            raise InputError("MixUpDT needs the training set's means. Call its `adapt` first.")
        if tree.is_nested(images) or np.prod(images.shape[1:]) != self.mean_image.size:
            raise InputError(
                f"MixUpDT has the mean of rows of shape {self.mean_image.shape}, and is given "
                "others. Call its `adapt` on rows as they are where they are mixed."
            )
        return self._shrunk(images, self.mean_image.reshape(images.shape[1:])), *unmixed(images)

    def soften(self, targets: Tensor) -> Tensor:
        return self._shrunk(targets, self.mean_label)

    def _shrunk(self, values: Tensor, mean: Any) -> Tensor:
        return self.mean_lambda * values + (1 - self.mean_lambda) * ops.convert_to_tensor(mean)

    def get_config(self) -> dict[str, Any]:
        means = {"mean_image": self.mean_image, "mean_label": self.mean_label}
        plain = {key: None if mean is None else mean.tolist() for key, mean in means.items()}
        return {**super().get_config(), "alpha": self.alpha, **plain}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpTO(MixUp):
    """Mixes targets only: xᵢ with λ·yᵢ + (1 − λ)·yⱼ. The MIT paper's Mixup-TO.

    The arguments are those of `MixUp`, and λ is folded to [0.5, 1] by default.

    Examples:
        >>> batch = {"images": np.eye(4), "labels": np.arange(4)}
        >>> mixed = mixcal.layers.MixUpTO(num_classes=4)(batch)
        >>> np.array_equal(keras.ops.convert_to_numpy(mixed["images"]), np.eye(4))
        True
    """

    mixes_inputs = False

    def __init__(self, alpha: float = 1.0, num_classes: int | None = None, **kwargs: Any) -> None:
        super().__init__(alpha, num_classes, **{"fold": True, **kwargs})


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpIO(MixUp):
    """Mixes inputs only: λ·xᵢ + (1 − λ)·xⱼ with yᵢ. The MIT paper's Mixup-IO.

    The arguments are those of `MixUp`, and λ is folded to [0.5, 1] by default.

    Examples:
        >>> batch = {"images": np.eye(4), "labels": np.arange(4)}
        >>> mixed = mixcal.layers.MixUpIO(num_classes=4)(batch)
        >>> np.array_equal(keras.ops.convert_to_numpy(mixed["labels"]), np.eye(4))
        True
    """

    mixes_labels = False

    def __init__(self, alpha: float = 1.0, num_classes: int | None = None, **kwargs: Any) -> None:
        super().__init__(alpha, num_classes, **{"fold": True, **kwargs})


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpSC(MixUpIO):
    """Mixes each input with another of the same class. The MIT paper's Mixup-SC.

    A row that is alone of its class in the batch stays unmixed. The arguments are those of `MixUp`,
    and λ is folded to [0.5, 1] by default.

    Examples:
        >>> batch = {"images": np.eye(3), "labels": np.array([1, 0, 1])}
        >>> mixed = mixcal.layers.MixUpSC(num_classes=2)(batch)
        >>> keras.ops.convert_to_numpy(mixed["partner"]).tolist()
        [2, 1, 0]
    """

    needs_labels = True

    def draw(self, rows: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        lam, _ = super().draw(rows, targets)
        classes = ops.argmax(targets, axis=1)
        row_ids = ops.arange(rows, dtype="int32")
        may_pair = ops.equal(classes[:, None], classes) & ops.not_equal(row_ids[:, None], row_ids)
        luck = keras.random.uniform((rows, rows), dtype="float32", seed=self.seed_generator)
        partner = ops.cast(ops.argmax(ops.where(may_pair, luck, -1.0), axis=1), "int32")
        has_one = ops.any(may_pair, axis=1)
        return ops.where(has_one, lam, 1.0), ops.where(has_one, partner, row_ids)
