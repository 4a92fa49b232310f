"""What cross-fitting asks of a head, and what it gives one to learn from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_mixcal.experiments.fit.head_recipe import HeadRecipe

StepListener = Callable[[float], object]  # is told the share of a fit that is done


@dataclass(frozen=True)
class Examples:
    """Labelled inputs. `x` is an array, or anything that an array of row numbers can index."""

    x: Any
    labels: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class HeadTraining:
    """A key of `METHODS` with that method's options, the seed, and AdamW's decay in one step."""

    method: str
    options: Mapping[str, Any] = field(hash=False)
    seed: int
    decay: float


class Head:
    """A model from features to logits, which is fitted once for each fold and then on all rows.

    A row of `HEADS` is made from the number of features, the number of classes and a
    `HeadTraining`. Its features are standardised.

    Attributes:
        words: What a report calls the head.
    """

    words = "head"

    @staticmethod
    def suits(width: int, is_encoded: bool) -> bool:
        """Whether to try the head on so many features, which a network has or has not made."""
        return True

    def fit(
        self,
        examples: Examples,
        rows: np.ndarray,
        recipe: HeadRecipe,
        on_step: StepListener | None = None,
    ) -> None:
        """Forget any earlier fit, and learn from some rows of the examples."""
        raise NotImplementedError

    def logits(self, x: Any, rows: np.ndarray) -> np.ndarray:
        """Return the last fit's logits for some rows of `x`."""
        raise NotImplementedError

    def as_model(self) -> keras.Model:
        """Return the last fit as a model, which later fits leave alone."""
        raise NotImplementedError
