"""The table of recipes."""

from dataclasses import replace
from typing import Any

from keras_mixcal.calibration.findings import PURE_ALPHA
from keras_mixcal.experiments.fit.recipe import HeadRecipe, NetworkRecipe

TRANSFER = HeadRecipe(
    model="",  # the kind of input names its encoder
    epochs=10,
    learning_rate=3e-3,
    weight_decay=5.0,
    batch_size=64,
    warmup=0.1,
)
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
        muon={"kernel_rate": 0.2, "kernel_decay": 0.015},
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
_MANY_CLASSES = 32  # which is as far from 10 as from 100, by their ratio
_LONG_RUN = 30  # epochs, which `tuned` takes on few images


def method_for(rows: int) -> tuple[str, str]:
    """Return the method for a network that starts from scratch on so many images, and why."""
    if rows <= _FEW_IMAGES:
        return "mit-a", f"a network overfits {_FEW_IMAGES:,} images or fewer, and mixing then pays."
    merits = "it is as accurate as any, and hardly needs calibrating"
    return "lambda", f"on over {_FEW_IMAGES:,} images {merits}."


def for_its_classes(recipe: NetworkRecipe, method: str, classes: int) -> NetworkRecipe:
    """Return the recipe `thorough`, which was tuned on ten classes, as it suits more."""
    if recipe.muon is None or classes <= 10:
        return recipe
    # Each class's weights get only its share of the gradient. Over 100 classes are unmeasured.
    recipe = replace(recipe, muon={**recipe.muon, "dense_rate": min(classes, 100) / 10})
    if classes < _MANY_CLASSES:
        return recipe
    options = {"alpha": PURE_ALPHA} if method in ("mixup", "mit-a") else recipe.method_options
    return replace(recipe, l2=RECIPES["thorough"].l2 / 4, method_options=options)


def for_its_length(recipe: NetworkRecipe, method: str, epochs: int) -> NetworkRecipe:
    """Return the recipe `tuned` with what a method needs in a run of so many epochs."""
    # In a short run, too few of α = 1's blends are near λ = 1, where the model predicts.
    if method in ("lambda", "one-mixup") and epochs < _LONG_RUN:
        return replace(recipe, method_options={"alpha": PURE_ALPHA})
    if method == "mit-a" and epochs >= _LONG_RUN:
        return replace(recipe, refresh_batch_norm=True)
    return recipe
