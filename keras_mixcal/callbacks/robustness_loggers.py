"""Attacks and corruptions during `fit`."""

import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids, require_count
from keras_mixcal.callbacks.periodic_logger import PeriodicLogger
from keras_mixcal.robustness import Attack, Attacker, CorruptionSet
from keras_mixcal.robustness.attacks.attack import require_attack
from keras_mixcal.robustness.attacks.attacker import warn_of_masking
from keras_mixcal.robustness.corruptions.evaluation import Preprocess, require_corruptions
from keras_mixcal.robustness.rows import gather, joined
from keras_mixcal.tensor_types import Nested


class AttackLogger(PeriodicLogger):
    """Logs any Keras classifier's accuracy under an attack, on a fixed subset.

    It measures after the first epoch, every `every` epochs and the last, and logs NaN between. No
    variable of the model is changed. List it before the callbacks that read its key. Other
    arguments are as for `CalibrationLogger`.

    Args:
        attack: Such as `mixcal.robustness.PGD(eps=8, value_range=(0, 255))`.
        limit: The rows of the subset; None for all. From batches, it is their first rows.
        key: The figure's name in the logs.

    Examples:
        >>> x, y = np.eye(2)[[0, 1] * 5], np.array([0, 1] * 5)
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
        >>> model.compile("sgd", "sparse_categorical_crossentropy")
        >>> logger = AttackLogger(x, y, attack=mixcal.robustness.FGSM(0.1, (0, 1)))
        >>> list(model.fit(x, y, callbacks=[logger], verbose=0).history)
        ['loss', 'val_adversarial_accuracy']
    """

    def __init__(
        self,
        x: Nested,
        y: Nested = None,
        *,
        attack: Attack,
        every: int = 1,
        limit: int | None = 512,
        key: str = "val_adversarial_accuracy",
        from_logits: bool | None = None,
        batch_size: int = 128,
    ) -> None:
        require_attack(attack)
        inputs, labels, _ = gather(x, y, limit)
        super().__init__(inputs, labels, batch_size, {key: "up"}, every)
        self.attack = attack
        self.key = key
        self.from_logits = from_logits

    def prepare(self) -> None:
        self._attacker = Attacker(
            self.model, from_logits=self.from_logits, batch_size=self.batch_size
        )
        self._attacker.check(self.attack, self._x, self._y)
        self._faults: set[str] = set()

    def measure(self) -> dict[str, float]:
        outcome = self._attacker.run(self.attack, self._x, self._y)
        faults = outcome.gradient_faults(self.attack, len(self._y))
        warn_of_masking([faults[name] for name in faults.keys() - self._faults], stacklevel=1)
        self._faults.update(faults)
        return {self.key: outcome.accuracy}


class CorruptionLogger(PeriodicLogger):
    """Logs any Keras classifier's accuracy on a fixed set of corrupted images.

    The set is made once, with equally many images of each kind and severity. All else, with the
    arguments not listed here, is as for `AttackLogger`.

    Args:
        corruptions: Such as `GeneratedCorruptions` of the validation images. CIFAR-10-C is test
            data: do not stop early or choose a checkpoint on it.
        limit: About how many images in all.
        preprocess: Turns corrupted images into the model's inputs, such as `lambda x: x / 255`.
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
        require_corruptions(corruptions)
        require_count(limit, "limit")
        images, rows = joined(list(corruptions.pooled(np.arange(len(corruptions.labels)), limit)))
        labels = corruptions.labels[rows]
        super().__init__(preprocess(images), labels, batch_size, {key: "up"}, every)
        self.key = key
        self.from_logits = from_logits

    def prepare(self) -> None:
        # An attacker's pass is compiled once, and drops any update of a variable.
        attacker = Attacker(self.model, from_logits=self.from_logits, batch_size=self.batch_size)
        self._logits = attacker.logits
        self._labels = as_class_ids(self._y, self._logits(self.sample()).shape[1], "labels")

    def measure(self) -> dict[str, float]:
        right = self._logits(self._x).argmax(axis=1) == self._labels
        return {self.key: float(right.mean())}
