from typing import Any

import keras

from keras_mixcal.layers.mix_up import MixUp


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpIO(MixUp):
    """Mixes inputs only: λ·xᵢ + (1 − λ)·xⱼ with yᵢ. The MIT paper's Mixup-IO.

    The arguments are those of `MixUp`, and λ is folded to [0.5, 1] by default.

    Example:
        >>> batch = {"images": np.eye(4), "labels": np.arange(4)}
        >>> mixed = mixcal.layers.MixUpIO(num_classes=4)(batch)
        >>> np.array_equal(keras.ops.convert_to_numpy(mixed["labels"]), np.eye(4))
        True
    """

    mixes_labels = False

    def __init__(self, alpha: float = 1.0, num_classes: int | None = None, **kwargs: Any) -> None:
        super().__init__(alpha, num_classes, **{"fold": True, **kwargs})
