"""Recipes: the network, optimiser, schedule and augmentation of a run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

import keras_mixcal as mixcal  # whose names load Keras only when a recipe is used
from keras_mixcal.calibration.findings import PURE_ALPHA
from keras_mixcal.errors import InputError
from keras_mixcal.models.backbones import backbone_named

if TYPE_CHECKING:
    import keras

    from keras_mixcal.data import Dataset
    from keras_mixcal.models.backbone import Backbone

AUGMENTATIONS = ("none", "crop", "crop-flip", "strong")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
# Their published figures must hold on any machine, so the device does not choose their precision.
FLOAT32_RECIPES = ("quick", "transfer")
_ROWS_TUNED_ON = 45_000
# A mirrored character is another character, or none.
_CHARACTER_DATASETS = ("digits", "mnist", "emnist", "kmnist", "cmaterdb", "omniglot")


@dataclass(frozen=True)
class Recipe:
    """How to train.

    Attributes:
        model: A key of `NETWORKS`, the source of a pretrained ResNet, a `.keras` file, or a name
            from `keras.applications`.
        learning_rate: The highest rate of the schedule.
        l2: The weight decay, which enters the gradient.
        warmup: The share of the run over which the rate rises, before a cosine takes it to 0.
        drops: If given, the shares of the run at which a constant rate drops tenfold instead.
        calibrator: The `method` of `calibration.fit_calibrator`.
        objective: What a plain temperature minimises.
        precision: The dtype policy of the network.
        method_options: Overrides the defaults of the methods that have these options.
        class_weight: `"balanced"`, or None for equal rows.
        weights: Those that a network of `keras.applications` starts from.
        input_range: What the pixels 0 and 255 become before a file's or an application's network.
        resize_to: The height and width that the model brings its images to, if they have others.
        model_sha256: That of the model's or the weights' file.
        muon: If given, `ConvMuon` trains, with these further arguments.
        full_shift_epochs: If given, a shorter run, which overfits less, shifts its images less.
        triangle: If set, the rate falls in a line, and not a cosine.
        refresh_batch_norm: If set, its statistics are taken again on unmixed images, at the end.
        lambda_per_batch: If set, mixup and its ablations draw one λ a batch, and not one a row.
        pixel_mean: If given, a pretrained ResNet's images are standardised by this, in the data's
            scale, and not by their own mean.
        pixel_deviation: Likewise.
        follow_file: If set, a file's classes are matched by name, its regularisers and constraints
            are kept, and a calibrated one's dropout and batch norm act in training.
        folds: If given, the model is frozen, and AdamW trains a head on its features, with `l2` as
            its decay in 200 steps; a longer run spreads that out.
            The rows are cross-fitted in this many folds, and none is held out.
        unfreeze: If given, this many of that model's last blocks are then trained with the head.
        reflect: If set, a shifted image is filled up with its reflection, and not with zeros.
    """

    model: str
    epochs: int
    learning_rate: float
    l2: float
    momentum: float = 0.9
    nesterov: bool = False
    batch_size: int = 128
    warmup: float = 0.0
    drops: tuple[float, ...] = ()
    augment: str = "crop-flip"
    calibrator: str = "temperature"
    objective: str = "nll"
    precision: str = "float32"
    method_options: Mapping[str, Any] = field(default_factory=dict)
    class_weight: str | None = None
    weights: str | None = None
    input_range: tuple[float, float] | None = None
    resize_to: tuple[int, int] | None = None
    model_sha256: str | None = None
    muon: Mapping[str, Any] | None = None
    full_shift_epochs: int | None = None
    triangle: bool | None = None
    refresh_batch_norm: bool | None = None
    lambda_per_batch: bool | None = None
    pixel_mean: tuple[float, ...] | None = None
    pixel_deviation: tuple[float, ...] | None = None
    follow_file: bool | None = None
    folds: int | None = None
    unfreeze: int | None = None
    reflect: bool | None = None

    @property
    def shift_share(self) -> float:
        """The share of the full shift, an eighth of the side, that images get."""
        return min(self.epochs / (self.full_shift_epochs or 1), 1.0)

    def steps_per_epoch(self, rows: int) -> int:
        """Return the batches in one pass over `rows` images."""
        return -(-rows // self.batch_size)

    def decay(self, rows: int) -> float:
        """Return AdamW's, under the recipe `transfer`. More rows need less of it in each step."""
        return self.l2 * min(_HEAD_STEPS / (self.epochs * self.steps_per_epoch(rows)), 1.0)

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

        schedules, warmup_steps = keras.optimizers.schedules, max(round(self.warmup * steps), 1)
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

    def class_weights(self, dataset: Dataset) -> np.ndarray | None:
        """Return the weights with which all classes count alike, and a row 1 on average."""
        if self.class_weight is None:
            return None
        counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def make_network(self, dataset: Dataset) -> keras.Model:
        """Return a network that takes the data's raw pixels, and augments and scales them."""
        first: list[keras.Layer] = []
        if self.augment != "none":
            padding = math.ceil(min(dataset.image_shape[:2]) // 8 * self.shift_share)
            usual = augmentation_for(dataset.name) if self.augment == "strong" else self.augment
            flip, reflect = usual == "crop-flip", bool(self.reflect)
            first.append(
                mixcal.layers.RandomCropFlip(
                    padding, flip, reflect=reflect, dtype="float32", name="augment"
                )
            )
        if self.augment == "strong":
            if dataset.value_range is None:
                raise InputError(
                    "`augment='strong'` needs to know black and white. Save the images as uint8."
                )
            first.append(
                mixcal.layers.RandomDistortion(dataset.value_range, dtype="float32", name="distort")
            )
        backbone = self.backbone()
        return backbone.network(dataset, [*first, *backbone.resizing()])

    def backbone(self) -> Backbone:
        """Return what the network starts from."""
        from keras_mixcal.models.backbone import Backbone

        return backbone_named(**{each.name: getattr(self, each.name) for each in fields(Backbone)})


_THOROUGH_MUON = {
    "kernel_rate": 0.4,
    "kernel_decay": 0.0,
    "kernel_momentum": 0.6,
    "renormalise": True,
    "offset_rate": 64.0,
}
_THOROUGH_WITH_GATES = {
    "alpha": PURE_ALPHA,
    "l2": 7.5e-4,  # a gated head starts with twice the weights, so a quarter is the same penalty
}
RECIPES: dict[str, Recipe] = {
    "tuned": Recipe(
        "compact",
        epochs=10,
        learning_rate=0.3,
        l2=2e-4,
        momentum=0.8,
        nesterov=True,
        warmup=0.05,
        muon={"kernel_rate": 0.2, "kernel_decay": 0.015},
        full_shift_epochs=40,
        triangle=True,
    ),
    "thorough": Recipe(
        "wide",
        epochs=12,
        learning_rate=0.3,
        l2=3e-3,
        momentum=0.85,
        nesterov=True,
        batch_size=500,
        muon=_THOROUGH_MUON,
        full_shift_epochs=24,
        triangle=True,
        reflect=True,
    ),
    "quick": Recipe("small", epochs=20, learning_rate=0.2, l2=5e-4, nesterov=True, warmup=0.25),
    "finetune": Recipe(
        "timm/resnet18.a1_in1k",
        10,
        learning_rate=0.004,
        l2=1e-4,
        nesterov=True,
        batch_size=32,
        warmup=0.1,
    ),
    "lambda-paper": Recipe(
        "preact-resnet18", epochs=200, learning_rate=0.1, l2=1e-4, drops=(100 / 200, 150 / 200)
    ),
    "mit-paper": Recipe(
        "resnet18",
        epochs=350,
        learning_rate=0.1,
        l2=1e-4,
        drops=(150 / 350, 250 / 350),
        objective="ece",
        method_options={"pairing": "permutation"},
        lambda_per_batch=True,
    ),
    "transfer": Recipe(
        "facebook/dinov2-small",
        epochs=10,
        learning_rate=3e-3,
        l2=5.0,
        batch_size=64,
        warmup=0.1,
        augment="none",
        calibrator="auto",
        folds=5,
    ),
}
# By recipe and method: the fields of the one and the options of the other that differ for the pair.
OWN_SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("thorough", "lambda"): {**_THOROUGH_WITH_GATES, "muon": {**_THOROUGH_MUON, "gate_rate": 0.1}},
    # No `gate_rate`: batch norm cancels a constant gate, whose gradient is then rounding alone.
    ("thorough", "one-mixup"): _THOROUGH_WITH_GATES,
}
# These are baselines, so no bias is added to their temperature.
KEEP_TEMPERATURE = ("quick", "lambda-paper", "mit-paper")
# What changes where blocks are unfrozen. The head is first trained as it is without them.
UNFROZEN = {"epochs": 8, "learning_rate": 1e-4, "l2": 0.05, "batch_size": 20}
_HEAD_STEPS = 200


def epochs_for(recipe_name: str, rows: int) -> int:
    """Return a recipe's epochs. On few rows, where they are cheap, some recipes take more."""
    recipe = RECIPES[recipe_name]
    if recipe.folds:
        return max(recipe.epochs, round(_HEAD_STEPS / recipe.steps_per_epoch(rows)))
    return round(recipe.epochs * (min(max(_ROWS_TUNED_ON / rows, 1), 3) if recipe.muon else 1))


def augmentation_for(dataset_name: str) -> str:
    """Return the augmentation that suits a data set."""
    name = dataset_name.lower()
    if name.startswith("svhn"):
        return "none"
    return "crop" if name.startswith(_CHARACTER_DATASETS) else "crop-flip"
