from typing import Any

import keras
from keras import ops

from keras_mixcal.models.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.mixed_batch import MixedBatch
from keras_mixcal.training.mixing_wrapper import MixingWrapper


@keras.saving.register_keras_serializable(package="keras_mixcal")
class PlainTraining(MixingWrapper):
    """Trains a classifier on unmixed rows, as its own `fit` would.

    It shares the other wrappers' checks and fused kernels, so it is the fair baseline for their
    time.

    Args:
        base: The classifier. It is trained in place, and is `self.network`.
        from_logits: Whether `base` returns logits, where its last layer and the loss do not tell.

    Example:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> model = mixcal.PlainTraining(base)
        >>> model.compile()
        >>> sorted(model.fit(np.ones((6, 4)), np.arange(6) % 3, verbose=0).history)
        ['accuracy', 'ece', 'loss']
    """

    def __init__(
        self, base: keras.Model, *, from_logits: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(base, from_logits=from_logits, **kwargs)

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        (stage,) = self._parts.stages(inputs, head)
        (logits,) = stage(self._parts.run_to_mix(inputs))
        rows = ops.arange(ops.shape(logits)[0], dtype="int32")
        shares = ops.ones_like(rows, dtype="float32")
        return MixedBatch(logits=logits, rows=rows, shares=shares, metric_rows=rows)
