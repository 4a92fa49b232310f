from dataclasses import replace

from keras_mixcal.callbacks.periodic_logger import PeriodicLogger
from keras_mixcal.robustness import Attack, Attacker, masking
from keras_mixcal.robustness.attack import require_attack
from keras_mixcal.robustness.loop import attacked_part
from keras_mixcal.robustness.rows import gather, take
from keras_mixcal.tensor_types import Nested


class AttackLogger(PeriodicLogger):
    """Logs the accuracy under an attack, on a fixed subset. It suits any Keras classifier.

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

    Example:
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
        super().__init__({key: "up"}, every)
        self.key, self.from_logits, self.batch_size = key, from_logits, batch_size
        require_attack(attack)
        self.attack = attack
        self._inputs, self._labels = gather(x, y, limit)
        attack.require_eps_in_range(attacked_part(self._inputs, attack).shape[1:])

    def sample(self) -> Nested:
        return take(self._inputs, slice(1))

    def prepare(self) -> None:
        self._attacker = Attacker(
            self.model, from_logits=self.from_logits, batch_size=self.batch_size
        )
        self._attacker.run(replace(self.attack, eps=0.0), self._inputs, self._labels)
        self._faults: set[str] = set()

    def measure(self) -> dict[str, float]:
        outcome = self._attacker.run(self.attack, self._inputs, self._labels)
        faults = masking.gradient_faults(outcome, self.attack)
        masking.warn_of([faults[name] for name in faults.keys() - self._faults], stacklevel=1)
        self._faults.update(faults)
        return {self.key: outcome.accuracy}
