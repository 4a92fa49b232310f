"""The two kinds of recipe: one trains a whole network, and one cross-fits heads on features."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import keras_mixcal as mixcal  # whose names load Keras only when a recipe is used
from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError, advice, some_of
from keras_mixcal.lazy import on_demand

if TYPE_CHECKING:
    import keras

AUGMENTATIONS = ("none", "crop", "crop-flip", "strong", "strong-flip")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_ROWS_TUNED_ON = 45_000
# A mirrored character is another character, or none.
_CHARACTER_DATASETS = ("digits", "mnist", "emnist", "kmnist", "cmaterdb", "omniglot")
FEW_ROWS = 10
_TUNED_STEPS = 200
_FOR_UNFROZEN_BLOCKS = {"epochs": 8, "learning_rate": 1e-4, "weight_decay": 0.05, "batch_size": 20}
# The settings that have no use on cached features, each with the values that ask for nothing.
_UNUSED: dict[str, tuple[Any, ...]] = {
    "validation_size": (),
    "validate_every": (),
    "xla": (),
    "steps_per_execution": (),
    "track_test": (False,),
    "refresh_batch_norm": (False,),
    "augment": ("none",),
    "precision": ("auto", "float32"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. A subclass gives `learn`, `holds_out`, `check` and `adapted`.

    Attributes:
        model: The name of the `Backbone`.
        learning_rate: The highest rate of the schedule.
        warmup: The share of the run over which the rate rises, before it falls to 0.
        calibrator: The `method` of `calibration.fit_calibrator`. None is its default.
        objective: What a plain temperature minimises.
        precision: The dtype policy of the network, or `"auto"` to let the device decide.
        class_weight: `"balanced"`, or None for equal rows.
        method_options: Overrides the defaults of the methods that have these options.
        learn: Takes a `RunPlan`, its folder and Keras callbacks, and returns what was `Learned`.
        holds_out: Whether rows are held out to calibrate on. Otherwise all are cross-fitted.
    """

    model: str
    epochs: int
    learning_rate: float
    batch_size: int = 128
    warmup: float = 0.0
    calibrator: str | None = None
    objective: str = "nll"
    precision: str = "float32"
    class_weight: str | None = None
    method_options: Mapping[str, Any] = field(default_factory=dict)

    learn: ClassVar[Callable[..., Any]]
    holds_out: ClassVar[bool]

    def check(self, asked: Mapping[str, Any]) -> None:
        """Raise if one of the user's settings, by name, does not go with this kind of recipe."""
        raise NotImplementedError

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        """Return the recipe with the `asked` fields, and with the others fitted to the data."""
        raise NotImplementedError

    def cautions(self, dataset: Dataset) -> list[str]:
        """Say what makes this recipe's result on the data less trustworthy."""
        if self.class_weight and self.calibrator == "temperature":
            harm = "A temperature cannot undo class weights, so rare classes will look too likely."
            return [advice(f"{harm} Leave out `calibrator`.")]
        return []

    def in_words(self) -> str:
        """Return the main settings, for a line of the terminal."""
        return f"model {self.model}, epochs {self.epochs}"

    def steps_per_epoch(self, rows: int) -> int:
        """Return the batches in one pass over so many rows."""
        return math.ceil(rows / self.batch_size)

    def class_weights(self, dataset: Dataset) -> np.ndarray | None:
        """Return the weights with which all classes count alike, and a row 1 on average."""
        if self.class_weight is None:
            return None
        counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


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

    learn = staticmethod(on_demand("experiments.fit.training_loop:learn_network"))
    holds_out = True

    def check(self, asked: Mapping[str, Any]) -> None:
        if "unfreeze" in asked:
            raise InputError("`unfreeze` is for `recipe='transfer'`. Leave out one of the two.")

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        recipe = replace(self, **{"epochs": self.epochs_for(len(dataset.train)), **asked})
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

    def augmentation(self, dataset: Dataset, usual: str) -> list[keras.Layer]:
        """Return the layers that raw pixels pass through first. `strong` flips if `usual` does."""
        if self.augment == "none":
            return []
        flips = (usual if self.augment == "strong" else self.augment).endswith("-flip")
        padding = math.ceil(min(dataset.image_shape[:2]) // 8 * self.shift_share)
        shift = mixcal.layers.RandomCropFlip(
            padding, flips, reflect=self.reflect, dtype="float32", name="augment"
        )
        if not self.augment.startswith("strong"):
            return [shift]
        if (value_range := dataset.value_range) is None:
            raise InputError(
                "`augment='strong'` needs to know black and white. Save the images as uint8."
            )
        return [shift, mixcal.layers.RandomDistortion(value_range, dtype="float32", name="distort")]


def augmentation_for(dataset_name: str, is_known: bool) -> str:
    """Return the augmentation that suits a data set. A user's own may show text or arrows."""
    name = dataset_name.lower()
    if name.startswith("svhn"):
        return "none"
    return "crop-flip" if is_known and not name.startswith(_CHARACTER_DATASETS) else "crop"


@dataclass(frozen=True, kw_only=True)
class HeadRecipe(Recipe):
    """AdamW trains each head, and every row is both learned from and scored.

    Attributes:
        weight_decay: AdamW's decay in a run of 200 steps. A longer run spreads it out.
        folds: How many the rows are dealt into.
        unfreeze: If given, this many of the encoder's last blocks are then trained with the head.
    """

    weight_decay: float
    folds: int = 5
    unfreeze: int | None = None

    learn = staticmethod(on_demand("experiments.fit.transfer:learn_head"))
    holds_out = False

    def check(self, asked: Mapping[str, Any]) -> None:
        for name, idle_values in _UNUSED.items():
            if name in asked and asked[name] not in idle_values:
                raise InputError(
                    f"The recipe transfer learns from cached features, and has no use for "
                    f"`{name}`. Leave it out, or train a whole network with `recipe='tuned'`."
                )
        if "cutmix" in (asked.get("method"), asked["method_options"].get("mixer")):
            raise InputError(
                "CutMix needs images, and the recipe transfer mixes features. Choose another "
                "method, or train a whole network with `recipe='tuned'`."
            )
        if "unfreeze" in asked and asked.get("method") == "mixup-dt":
            raise InputError(
                "mixup-dt needs the mean of whole inputs, and `unfreeze` samples patches."
            )

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        if "unfreeze" in asked:
            return replace(self, **{**_FOR_UNFROZEN_BLOCKS, **asked})
        return replace(self, **{"epochs": self.epochs_for(len(dataset.train)), **asked})

    def cautions(self, dataset: Dataset) -> list[str]:
        counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
        small = np.flatnonzero(counts < FEW_ROWS)
        if not small.size:
            return super().cautions(dataset)
        sizes = some_of([f"{dataset.class_names[k]!r} has {counts[k]}" for k in small], 5)
        rough = f"With under {FEW_ROWS} rows a class, the figures and the calibration are rough"
        return [f"{rough}: {sizes}. Add more.", *super().cautions(dataset)]

    def epochs_for(self, rows: int) -> int:
        """Return the recipe's epochs, or as many as 200 steps take if that is more."""
        return max(self.epochs, round(_TUNED_STEPS / self.steps_per_epoch(rows)))

    def decay_per_step(self, rows: int) -> float:
        """Return the decay to give AdamW. More rows need less of it in each step."""
        steps = self.epochs * self.steps_per_epoch(rows)
        return self.weight_decay * min(_TUNED_STEPS / steps, 1.0)

    def rate_at(self, share_done: float) -> float:
        """Return the learning rate, which rises and falls in a line."""
        rising, falling = share_done / self.warmup, (1 - share_done) / (1 - self.warmup)
        return self.learning_rate * min(rising, falling)
