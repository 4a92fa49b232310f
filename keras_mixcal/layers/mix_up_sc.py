import keras
from keras import ops

from keras_mixcal.layers.mix_up_io import MixUpIO
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixUpSC(MixUpIO):
    """Mixes each input with another of the same class. The MIT paper's Mixup-SC.

    A row that is alone of its class in the batch stays unmixed. The arguments are those of `MixUp`,
    and λ is folded to [0.5, 1] by default.

    Example:
        >>> batch = {"images": np.eye(3), "labels": np.array([1, 0, 1])}
        >>> mixed = mixcal.layers.MixUpSC(num_classes=2)(batch)
        >>> keras.ops.convert_to_numpy(mixed["partner"]).tolist()
        [2, 1, 0]
    """

    needs_labels = True

    def draw(self, rows: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        lam, _ = super().draw(rows, targets)
        classes, own = ops.argmax(targets, axis=1), ops.arange(rows, dtype="int32")
        may_pair = ops.equal(classes[:, None], classes) & ops.not_equal(own[:, None], own)
        luck = keras.random.uniform((rows, rows), dtype="float32", seed=self.seed_generator)
        partner = ops.cast(ops.argmax(ops.where(may_pair, luck, -1.0), axis=1), "int32")
        has_one = ops.any(may_pair, axis=1)
        return ops.where(has_one, lam, 1.0), ops.where(has_one, partner, own)
