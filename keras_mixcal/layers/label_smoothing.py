from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.layers.mixing_layer import MixingLayer, unmixed
from keras_mixcal.tensor_types import Nested, Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class LabelSmoothing(MixingLayer):
    """Spreads a share of each target evenly over all classes, and leaves the inputs alone.

    Args:
        smoothing: That share, from 0 to below 1.
        num_classes: Needed when the labels are class ids.

    Example:
        >>> layer = mixcal.layers.LabelSmoothing(0.5, num_classes=2)
        >>> keras.ops.convert_to_numpy(layer({"images": np.eye(1), "labels": np.ones(1)})["labels"])
        array([[0.25, 0.75]], dtype=float32)

    References:
        Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", CVPR 2016.
    """

    softens_labels = True

    def __init__(
        self, smoothing: float = 0.1, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        if not 0 <= smoothing < 1:
            raise InputError(f"`smoothing` must be from 0 to below 1. Received: {smoothing=}")
        super().__init__(num_classes, **kwargs)
        self.smoothing = float(smoothing)

    def mix(self, images: Nested, targets: Tensor | None) -> tuple[Nested, Tensor, Tensor]:
        return images, *unmixed(images)

    def soften(self, targets: Tensor) -> Tensor:
        return (1 - self.smoothing) * targets + self.smoothing / targets.shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "smoothing": self.smoothing}
