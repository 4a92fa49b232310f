"""How each training method mixes a batch of features and its targets, in NumPy.

Row i of a batch meets row N − 1 − i, which is a random partner, since the batch is shuffled.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.layers.blending import MIN_GAP
from keras_mixcal.layers.lambda_sampling import folded_mean, pair_quantiles


@dataclass(frozen=True)
class Batch:
    """The loss of a step is −Σ targets · log softmax(logits), over the recipe's batch size.

    Attributes:
        lam: What a head with gates is told, as a column. The default is 1.
        own_logits: A column of weights with which the logits are blended before the loss.
    """

    inputs: np.ndarray
    targets: np.ndarray
    lam: np.ndarray | None = None
    own_logits: np.ndarray | None = None


def blend(values: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return each row with the weight `own`, and its partner with the rest."""
    return values[::-1] + own * (values - values[::-1])


class Mixer:
    """Makes a training's batches from the numbers of their rows."""

    def __init__(self, examples: Examples, training: HeadTraining) -> None:
        self._examples, self._options = examples, training.options
        self._rng = np.random.default_rng([training.seed, 1])

    def plain(self, rows: np.ndarray) -> Batch:
        return Batch(self._examples.x[rows], self._examples.targets(rows))

    def mixup(self, rows: np.ndarray) -> Batch:
        plain, lam = self.plain(rows), self._lambdas(len(rows))
        return Batch(blend(plain.inputs, lam), blend(plain.targets, lam), lam)

    def one_mixup(self, rows: np.ndarray) -> Batch:
        return replace(self.mixup(rows), lam=None)

    def mixup_inference(self, rows: np.ndarray) -> Batch:
        """Only a linear layer follows a head's one cut, so MIT-A and MIT-L are the same here."""
        share = 1.0
        if self._options["pairing"] == "permutation":
            rows, share = np.append(rows, self._rng.permutation(rows)), 0.5
        margin = max(self._options["margin"], MIN_GAP)
        firsts, seconds = pair_quantiles(float(self._options["alpha"]), float(margin))
        drawn = self._rng.integers(len(firsts))
        own, half = np.ones((len(rows), 1), np.float32), len(rows) // 2
        own[:half], own[len(rows) - half :] = firsts[drawn], 1 - self._rng.choice(seconds[drawn])
        decoupling = own[::-1] / np.maximum(own + own[::-1] - 1, MIN_GAP)
        plain = self.plain(rows)
        return Batch(blend(plain.inputs, own), share * plain.targets, own_logits=decoupling)

    def manifold(self, rows: np.ndarray) -> Batch:
        """To mix the hidden units is to mix the logits, which are linear in them."""
        mixed = self.mixup(rows)
        if self._rng.random() < 0.5:
            return mixed
        return Batch(self._examples.x[rows], mixed.targets, own_logits=mixed.lam)

    def regmixup(self, rows: np.ndarray) -> Batch:
        plain, mixed = self.plain(rows), self.mixup(rows)
        targets = np.vstack([plain.targets, self._options["eta"] * mixed.targets])
        return Batch(np.vstack([plain.inputs, mixed.inputs]), targets)

    def targets_only(self, rows: np.ndarray) -> Batch:
        return Batch(self._examples.x[rows], self.mixup(rows).targets)

    def inputs_only(self, rows: np.ndarray) -> Batch:
        return Batch(self.mixup(rows).inputs, self._examples.targets(rows))

    def same_class(self, rows: np.ndarray) -> Batch:
        plain, labels = self.plain(rows), self._examples.labels[rows]
        luck = self._rng.random((len(rows), len(rows))) + (labels[:, None] == labels)
        np.fill_diagonal(luck, 1.0)  # so a row takes itself only where it is alone of its class
        partners = plain.inputs[luck.argmax(axis=1)]
        return Batch(partners + self._lambdas(len(rows)) * (plain.inputs - partners), plain.targets)

    def towards_means(self, rows: np.ndarray) -> Batch:
        plain, lam = self.plain(rows), folded_mean(self._options["alpha"])
        mean_row, class_shares = self._means
        targets = self._softened(plain.targets, class_shares, 1 - lam)
        return Batch(lam * plain.inputs + (1 - lam) * mean_row, targets)

    def label_smoothing(self, rows: np.ndarray) -> Batch:
        plain, classes = self.plain(rows), self._examples.num_classes
        uniform = np.full(classes, 1 / classes, np.float32)
        return Batch(
            plain.inputs, self._softened(plain.targets, uniform, self._options["smoothing"])
        )

    @staticmethod
    def _softened(targets: np.ndarray, towards: np.ndarray, share: float) -> np.ndarray:
        return (1 - share) * targets + share * targets.sum(axis=1, keepdims=True) * towards

    @functools.cached_property
    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self._examples.labels, minlength=self._examples.num_classes)
        return self._examples.x.mean(axis=0), (counts / counts.sum()).astype(np.float32)

    def _lambdas(self, count: int) -> np.ndarray:
        """Draw a column from Beta(α, α), folded to [0.5, 1]."""
        if not (alpha := self._options["alpha"]):
            return np.ones((count, 1), np.float32)
        lam = self._rng.beta(alpha, alpha, (count, 1)).astype(np.float32)
        return np.maximum(lam, 1 - lam)


# By the keys of `METHODS`. CutMix needs images.
MIXING: dict[str, Callable[[Mixer, np.ndarray], Batch]] = {
    "erm": Mixer.plain,
    "mixup": Mixer.mixup,
    "lambda": Mixer.mixup,
    "one-mixup": Mixer.one_mixup,
    "mit-l": Mixer.mixup_inference,
    "mit-a": Mixer.mixup_inference,
    "mixup-dt": Mixer.towards_means,
    "mixup-to": Mixer.targets_only,
    "mixup-sc": Mixer.same_class,
    "mixup-io": Mixer.inputs_only,
    "manifold": Mixer.manifold,
    "regmixup": Mixer.regmixup,
    "label-smoothing": Mixer.label_smoothing,
}
GATED_METHODS = ("lambda", "one-mixup")
