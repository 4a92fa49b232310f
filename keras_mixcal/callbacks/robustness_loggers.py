"""Attacks and corruptions during `fit`."""

from dataclasses import replace

import numpy as np

from keras_mixcal.calibration.inputs import as_class_ids, require_count
from keras_mixcal.callbacks.periodic_logger import PeriodicLogger
from keras_mixcal.robustness import Attack, Attacker, CorruptionSet
from keras_mixcal.robustness.attacks import masking
from keras_mixcal.robustness.attacks.attack import require_attack
from keras_mixcal.robustness.corruptions.evaluation import Preprocess, require_corruptions
from keras_mixcal.robustness.rows import gather, joined, take
from keras_mixcal.tensor_types import Nested


class _AccuracyLogger(PeriodicLogger):
    """Logs one accuracy on fixed inputs, which a subclass puts in `_inputs`."""

    _inputs: Nested

    def __init__(self, key: str, every: int, from_logits: bool | None, batch_size: int) -> None:
        super().__init__({key: "up"}, every)
        self.key = key
        self.from_logits = from_logits
        self.batch_size = batch_size

    def sample(self) -> Nested:
        return take(self._inputs, slice(1))

    def _new_attacker(self) -> Attacker:
        """An attacker's pass is compiled once, and drops any update of a variable."""
        return Attacker(self.model, from_logits=self.from_logits, batch_size=self.batch_size)


class AttackLogger(_AccuracyLogger):
    """Logs any Keras classifier's accuracy under an attack, on a fixed subset.

    It measures after the first epoch, every `every` epochs and the last, and logs NaN between. No
    variable of the model is changed. List it before the callbacks that read its key.

    Args:
        x: Held-out inputs, or batches of (x, y).
        y: Class ids or one-hot rows, when `x` holds arrays.
        attack: Such as `mixcal.robustness.PGD(eps=8, value_range=(0, 255))`.
        every: The epochs between measurements.
        limit: The rows of the subset; None for all. From batches, it is their first rows.
        key: Its name in the logs.
        from_logits: As for `mixcal.calibrate`.
        batch_size: The rows in one pass.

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
        super().__init__(key, every, from_logits, batch_size)
        require_attack(attack)
        self.attack = attack
        self._inputs, self._labels = gather(x, y, limit)
        attack.require_eps_in_range(attack.attacked_part(self._inputs).shape[1:])

    def prepare(self) -> None:
        self._attacker = self._new_attacker()
        self._attacker.run(replace(self.attack, eps=0.0), self._inputs, self._labels)
        self._faults: set[str] = set()

    def measure(self) -> dict[str, float]:
        outcome = self._attacker.run(self.attack, self._inputs, self._labels)
        faults = masking.gradient_faults(outcome, self.attack)
        masking.warn_of([faults[name] for name in faults.keys() - self._faults], stacklevel=1)
        self._faults.update(faults)
        return {self.key: outcome.accuracy}


class CorruptionLogger(_AccuracyLogger):
    """Logs any Keras classifier's accuracy on a fixed set of corrupted images.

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
        super().__init__(key, every, from_logits, batch_size)
        require_corruptions(corruptions)
        require_count(limit, "limit")
        images, rows = joined(list(corruptions.pooled(np.arange(len(corruptions.labels)), limit)))
        self._inputs = preprocess(images)
        self._y = corruptions.labels[rows]

    def prepare(self) -> None:
        self._logits = self._new_attacker().logits
        self._labels = as_class_ids(self._y, self._logits(self.sample()).shape[1], "labels")

    def measure(self) -> dict[str, float]:
        right = self._logits(self._inputs).argmax(axis=1) == self._labels
        return {self.key: float(right.mean())}
