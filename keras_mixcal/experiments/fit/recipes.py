"""The table of recipes, and how their defaults follow the task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mixcal.calibration.findings import PURE_ALPHA
from keras_mixcal.experiments.fit.recipe import HeadRecipe, NetworkRecipe

if TYPE_CHECKING:
    from keras_mixcal.models.backbone import Backbone

TRANSFER = HeadRecipe(
    model="",  # the kind of input names its encoder
    epochs=10,
    learning_rate=3e-3,
    weight_decay=5.0,
    batch_size=64,
    warmup=0.1,
)
_TUNED_MUON = {"kernel_rate": 0.2, "kernel_decay": 0.015}
_THOROUGH_MUON = {
    "kernel_rate": 0.4,
    "kernel_decay": 0.0,
    "kernel_momentum": 0.6,
    "renormalise": True,
    "offset_rate": 64.0,
}
RECIPES: dict[str, Any] = {
    "tuned": NetworkRecipe(
        model="compact",
        epochs=10,
        learning_rate=0.3,
        l2=2e-4,
        momentum=0.8,
        nesterov=True,
        warmup=0.05,
        muon=_TUNED_MUON,
        full_shift_epochs=40,
        triangle=True,
    ),
    "thorough": NetworkRecipe(
        model="wide",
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
    # The baselines get a plain temperature. The figures of this one must hold on any machine.
    "quick": NetworkRecipe(
        model="small",
        epochs=20,
        learning_rate=0.2,
        l2=5e-4,
        nesterov=True,
        warmup=0.25,
        calibrator="temperature",
        precision="float32",
    ),
    "finetune": NetworkRecipe(
        model="timm/resnet18.a1_in1k",
        epochs=10,
        learning_rate=0.004,
        l2=1e-4,
        nesterov=True,
        batch_size=32,
        warmup=0.1,
    ),
    "lambda-paper": NetworkRecipe(
        model="preact-resnet18",
        epochs=200,
        learning_rate=0.1,
        l2=1e-4,
        drops=(100 / 200, 150 / 200),
        calibrator="temperature",
    ),
    "mit-paper": NetworkRecipe(
        model="resnet18",
        epochs=350,
        learning_rate=0.1,
        l2=1e-4,
        drops=(150 / 350, 250 / 350),
        calibrator="temperature",
        objective="ece",
        method_options={"pairing": "permutation"},
        lambda_per_batch=True,
    ),
    "transfer": TRANSFER,
}
# A gated head starts with twice the weights, so a quarter of the decay is the same penalty.
_THOROUGH_WITH_GATES = replace(RECIPES["thorough"], l2=7.5e-4, method_options={"alpha": PURE_ALPHA})
# By the names of a recipe and of a method, where the pair has a recipe of its own.
RECIPES_OF_METHODS = {
    ("thorough", "lambda"): replace(_THOROUGH_WITH_GATES, muon=_THOROUGH_MUON | {"gate_rate": 0.1}),
    # No `gate_rate`: batch norm cancels a constant gate, whose gradient is then rounding alone.
    ("thorough", "one-mixup"): _THOROUGH_WITH_GATES,
}
_FEW_IMAGES = 15_000
_LONG_RUN = 30  # epochs, which `tuned` takes on few images
# By the training images: the factor on the weight decays of `tuned`, in a run of that length.
_DECAY_FACTORS = {1_000: 24, 5_120: 6, _FEW_IMAGES: 1}
_MANY_CLASSES = 32  # which is as far from 10 as from 100, by their ratio


def method_for(recipe_name: str, backbone: Backbone, rows: int) -> tuple[str | None, str]:
    """Return the method that suits so many images, and why. Only a start from scratch has one."""
    if recipe_name not in ("tuned", "thorough") or backbone.is_trained:
        return None, ""
    if rows <= _FEW_IMAGES:
        return "mit-a", f"a network overfits {_FEW_IMAGES:,} images or fewer, and mixing then pays."
    merits = "it is as accurate as any, and hardly needs calibrating"
    return "lambda", f"on over {_FEW_IMAGES:,} images {merits}."


@dataclass(frozen=True)
class Task:
    """What a recipe's defaults may follow from."""

    method: str
    backbone: Backbone
    rows: int
    classes: int
    epochs: int


def _purer_in_a_short_run(recipe: NetworkRecipe, task: Task) -> NetworkRecipe:
    """Too few of α = 1's blends are then near λ = 1, where the model predicts."""
    if task.method in ("lambda", "one-mixup") and task.epochs < _LONG_RUN:
        return replace(recipe, method_options={"alpha": PURE_ALPHA})
    return recipe


def _refreshed_after_a_long_run(recipe: NetworkRecipe, task: Task) -> NetworkRecipe:
    if task.method == "mit-a" and task.epochs >= _LONG_RUN and not task.backbone.file:
        return replace(recipe, refresh_batch_norm=True)
    return recipe


def _more_decay_on_few_images(recipe: NetworkRecipe, task: Task) -> NetworkRecipe:
    """Decay acts once a step, and few images make few steps. A longer run spreads it out."""
    # A short run hardly overfits, and more decay would only leave it under-confident.
    if task.backbone.model != recipe.model or task.epochs < _LONG_RUN:
        return recipe
    by_rows = np.interp(task.rows, list(_DECAY_FACTORS), list(_DECAY_FACTORS.values()))
    factor = max(round(by_rows * _LONG_RUN / task.epochs), 1)
    muon = {**_TUNED_MUON, "kernel_decay": factor * _TUNED_MUON["kernel_decay"]}
    return replace(recipe, l2=factor * recipe.l2, muon=muon)


def _for_many_classes(recipe: NetworkRecipe, task: Task) -> NetworkRecipe:
    """`thorough` was tuned on ten classes. Over 100 are unmeasured."""
    if task.backbone.model != recipe.model or task.classes <= 10:
        return recipe
    # Each class's weights get only its share of the gradient.
    muon = {**(recipe.muon or {}), "dense_rate": min(task.classes, 100) / 10}
    if task.classes < _MANY_CLASSES:
        return replace(recipe, muon=muon)
    options = {"alpha": PURE_ALPHA} if task.method in ("mixup", "mit-a") else recipe.method_options
    return replace(recipe, muon=muon, l2=_THOROUGH_WITH_GATES.l2, method_options=options)


# By a recipe's name. The baseline and the papers' recipes are the same for any task.
ADJUSTMENTS = {
    "tuned": (_purer_in_a_short_run, _refreshed_after_a_long_run, _more_decay_on_few_images),
    "thorough": (_for_many_classes,),
    "finetune": (_purer_in_a_short_run,),
}
