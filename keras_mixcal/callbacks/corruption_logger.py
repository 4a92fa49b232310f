import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids
from keras_mixcal.callbacks.periodic_logger import PeriodicLogger
from keras_mixcal.robustness import Attacker, CorruptionSet
from keras_mixcal.robustness.attack import require_count
from keras_mixcal.robustness.corruption_evaluation import Preprocess, require_corruptions
from keras_mixcal.robustness.rows import joined, take
from keras_mixcal.tensor_types import Nested


class CorruptionLogger(PeriodicLogger):
    """Logs the accuracy on a fixed set of corrupted images. It suits any Keras classifier.

    The set is made once, with equally many images of each kind and severity. Epochs and order are
    as for `AttackLogger`, and no variable of the model is changed.

    Args:
        corruptions: Such as `GeneratedCorruptions` of the validation images. CIFAR-10-C is test
            data: do not stop early or choose a checkpoint on it.
        every: The epochs between measurements.
        limit: About how many images in all.
        preprocess: Turns corrupted images into the model's inputs, such as `lambda x: x / 255`.
        key: Its name in the logs.
        from_logits: As for `mixcal.calibrate`.
        batch_size: The rows in one pass.
    """

    def __init__(
        self,
        corruptions: CorruptionSet,
        *,
        every: int = 1,
        limit: int = 3000,
        preprocess: Preprocess = np.asarray,
        key: str = "val_corrupted_accuracy",
        from_logits: bool | None = None,
        batch_size: int = 128,
    ) -> None:
        super().__init__({key: "up"}, every)
        self.key, self.from_logits, self.batch_size = key, from_logits, batch_size
        require_corruptions(corruptions)
        require_count(limit, "limit")
        images, rows = joined(list(corruptions.pooled(np.arange(len(corruptions.labels)), limit)))
        self._inputs, self._y = preprocess(images), corruptions.labels[rows]

    def sample(self) -> Nested:
        return take(self._inputs, slice(1))

    def prepare(self) -> None:
        # Its pass is compiled once, and drops any update of a variable.
        attacker = Attacker(self.model, from_logits=self.from_logits, batch_size=self.batch_size)
        self._logits = attacker.logits
        self._labels = as_class_ids(self._y, self._logits(self.sample()).shape[1], "labels")

    def measure(self) -> dict[str, float]:
        right = self._logits(self._inputs).argmax(axis=1) == self._labels
        return {self.key: float(right.mean())}
