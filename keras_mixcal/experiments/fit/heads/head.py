"""What a head learns from, how it is told to learn, and what a fitted one can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from keras_mixcal.errors import NonFiniteLossError
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.tensor_types import Tensor

StepListener = Callable[[float], object]  # is told the share of a fit that is done


@dataclass(frozen=True)
class Examples:
    """Labelled rows. `x` is an array, or anything that an array of row numbers can index."""

    x: Any
    labels: np.ndarray
    weights: np.ndarray
    num_classes: int

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return one-hot rows, each as long as its weight."""
        targets = np.zeros((len(rows), self.num_classes), np.float32)
        targets[np.arange(len(rows)), self.labels[rows]] = self.weights[rows]
        return targets


@dataclass(frozen=True)
class HeadTraining:
    """A recipe, and a key of `METHODS` with all of that method's options.

    Attributes:
        keeps_gates: Whether λ-mixup's gates stay layers of their own, so that λ can be swept.
    """

    recipe: HeadRecipe
    method: str
    options: Mapping[str, Any]
    seed: int
    keeps_gates: bool = False

    def batches(self, rows: int) -> np.ndarray:
        """Return the rows of each step. Every batch is full, and may reach into the next epoch."""
        rng, size = np.random.default_rng(self.seed), self.recipe.batch_size
        steps = self.recipe.epochs * self.recipe.steps_per_epoch(rows)
        epochs = [rng.permutation(rows) for _ in range(steps * size // rows + 1)]
        return np.concatenate(epochs)[: steps * size].reshape(steps, size)

    def divergence(self) -> NonFiniteLossError:
        """Return the error for a fit whose numbers have overflowed."""
        return NonFiniteLossError(
            "The loss became NaN or infinite: training diverged. Try "
            f"`learning_rate={self.recipe.learning_rate / 10:g}`."
        )


class FittedHead(Protocol):
    """A map from features to logits."""

    def logits(self, x: np.ndarray) -> np.ndarray:
        """Return the logits of some rows."""

    def applied_to(self, x: Tensor) -> Tensor:
        """Return the same logits from new Keras layers."""


# A row of `HEADS`: fits a head on all the examples.
FitHead = Callable[[Examples, HeadTraining, StepListener], FittedHead]
