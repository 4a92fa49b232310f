"""The kind of recipe that trains a whole network, and calibrates it on held-out rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import keras_mixcal as mixcal  # whose names load Keras only when a recipe is used
from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.fit.recipe import Recipe
from keras_mixcal.lazy import on_demand

if TYPE_CHECKING:
    import keras

AUGMENTATIONS = ("none", "crop", "crop-flip", "strong")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_ROWS_TUNED_ON = 45_000
# A mirrored character is another character, or none.
_CHARACTER_DATASETS = ("digits", "mnist", "emnist", "kmnist", "cmaterdb", "omniglot")


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe(Recipe):
    """SGD or Muon trains every layer. After the warm-up, a cosine takes the rate to 0.

    Attributes:
        l2: The weight decay, which enters the gradient.
        drops: If given, the shares of the run at which a constant rate drops tenfold instead.
        triangle: Whether the rate falls in a line instead.
        muon: If given, `ConvMuon` trains, with these further arguments.
        full_shift_epochs: If given, a shorter run, which overfits less, shifts its images less.
        reflect: Whether a shifted image is filled up with its reflection, and not with zeros.
        refresh_batch_norm: Whether its statistics are taken again on unmixed images, at the end.
        lambda_per_batch: Whether mixup and its ablations draw one λ a batch, and not one a row.
    """

    l2: float
    momentum: float = 0.9
    nesterov: bool = False
    precision: str = "auto"
    drops: tuple[float, ...] = ()
    triangle: bool = False
    muon: Mapping[str, Any] | None = None
    augment: str = "crop-flip"
    full_shift_epochs: int | None = None
    reflect: bool = False
    refresh_batch_norm: bool = False
    lambda_per_batch: bool = False

    learn = staticmethod(on_demand("experiments.fit.whole_network:learn_network"))
    holds_out = True

    def check(self, asked: Mapping[str, Any]) -> None:
        if "unfreeze" in asked:
            raise InputError("`unfreeze` is for `recipe='transfer'`. Leave out one of the two.")

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        epochs, augment = self.epochs_for(len(dataset.train)), augmentation_for(dataset.name)
        recipe = replace(self, **{"epochs": epochs, "augment": augment, **asked})
        if recipe.calibrator in (None, "temperature"):
            return recipe
        return replace(recipe, objective="nll")  # which is all that the others can minimise

    def epochs_for(self, rows: int) -> int:
        """Return the recipe's epochs. On few rows, where they are cheap, Muon takes more."""
        if self.muon is None:
            return self.epochs
        return round(self.epochs * min(max(_ROWS_TUNED_ON / rows, 1), 3))

    def in_words(self) -> str:
        return f"{super().in_words()}, augment {self.augment}, {self.precision}"

    @property
    def shift_share(self) -> float:
        """The share of the full shift, an eighth of the side, that images get."""
        return min(self.epochs / (self.full_shift_epochs or 1), 1.0)

    def make_optimizer(self, rows: int) -> keras.Optimizer:
        """Return the optimiser, with its schedule stretched over this run."""
        schedule = self._schedule(self.epochs * self.steps_per_epoch(rows))
        if self.muon is not None:
            return mixcal.training.ConvMuon(
                schedule, self.momentum, self.nesterov, self.l2, **self.muon
            )
        return mixcal.training.CoupledSGD(schedule, self.momentum, self.nesterov, self.l2)

    def _schedule(self, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
        import keras

        schedules = keras.optimizers.schedules
        warmup_steps = max(round(self.warmup * steps), 1)
        if self.drops:
            last_steps = [max(round(share * steps), 1) - 1 for share in self.drops]
            rates = [self.learning_rate * 0.1**drop for drop in range(len(self.drops) + 1)]
            return schedules.PiecewiseConstantDecay(last_steps, rates)
        if self.triangle:
            return mixcal.training.TriangleSchedule(self.learning_rate, warmup_steps, steps)
        return schedules.CosineDecay(
            self.learning_rate / 25,
            decay_steps=max(steps - warmup_steps, 1),
            warmup_target=self.learning_rate,
            warmup_steps=warmup_steps,
        )

    def augmentation(self, dataset: Dataset) -> list[keras.Layer]:
        """Return the layers that the data's raw pixels pass through first, in training."""
        if self.augment == "none":
            return []
        usual = augmentation_for(dataset.name) if self.augment == "strong" else self.augment
        padding = math.ceil(min(dataset.image_shape[:2]) // 8 * self.shift_share)
        shift = mixcal.layers.RandomCropFlip(
            padding, usual == "crop-flip", reflect=self.reflect, dtype="float32", name="augment"
        )
        if self.augment != "strong":
            return [shift]
        if (value_range := dataset.value_range) is None:
            raise InputError(
                "`augment='strong'` needs to know black and white. Save the images as uint8."
            )
        return [shift, mixcal.layers.RandomDistortion(value_range, dtype="float32", name="distort")]


def augmentation_for(dataset_name: str) -> str:
    """Return the augmentation that suits a data set."""
    name = dataset_name.lower()
    if name.startswith("svhn"):
        return "none"
    return "crop" if name.startswith(_CHARACTER_DATASETS) else "crop-flip"
