"""What a user asks of a run, and the checks that need no data."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras

from keras_mixcal.calibration import CALIBRATORS
from keras_mixcal.data.images.listing import EDITION
from keras_mixcal.data.readers import DATA_OPTIONS, MAX_SIDE
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.recipes import AUGMENTATIONS, FLOAT32_RECIPES, PRECISIONS, RECIPES


@dataclass(frozen=True)
class RunSettings:
    """What a user asks for. Each field is a flag of `mixcal-cli fit`; None leaves it open.

    Attributes:
        edition: Not a flag. A run that is resumed sets it to the one that it began under.
    """

    data: str
    method: str | None = None
    recipe: str | None = None
    model: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    augment: str | None = None
    calibrator: str | None = None
    precision: str | None = None
    train_size: int | None = None
    validation_size: int | None = None
    image_size: int | None = None
    seed: int = 0
    validate_every: int | None = None
    track_test: bool = False
    method_options: Mapping[str, Any] = field(default_factory=dict)
    class_weight: str | None = None
    weights: str | None = None
    input_range: tuple[float, float] | None = None
    xla: bool | None = None
    steps_per_execution: int | None = None
    refresh_batch_norm: bool | None = None
    class_level: int | None = None
    label_column: str | None = None
    bit_depth: int | None = None
    edition: int = EDITION
    unfreeze: int | None = None
    group_by: str | None = None

    @property
    def method_name(self) -> str:
        """The method, which is MIT-A where it is left open."""
        return self.method or "mit-a"

    def given(self, names: Collection[str]) -> dict[str, Any]:
        """Return those of the named settings that are not left open."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def leaves_precision_open(self, recipe_name: str) -> bool:
        """Whether the device decides it."""
        return self.precision == "auto" if self.precision else recipe_name not in FLOAT32_RECIPES


def check_settings(settings: RunSettings) -> None:
    """Raise on whatever can be told without the data."""
    known: dict[str, Collection[str]] = {
        "method": METHODS,
        "recipe": ["paper", *RECIPES],
        "precision": [*PRECISIONS, "auto"],
        "augment": AUGMENTATIONS,
        "calibrator": [*CALIBRATORS, "auto"],
        "class_weight": ["balanced"],
    }
    if (settings.image_size or 0) > MAX_SIDE:
        raise InputError(f"The image size is at most {MAX_SIDE}. Received: {settings.image_size}")
    for name, value in settings.given(known).items():
        require_among(value, known[name], name)
    positive = (
        "epochs",
        "batch_size",
        "learning_rate",
        "validate_every",
        "steps_per_execution",
        "unfreeze",
    )
    for name, value in settings.given(
        {*positive, *DATA_OPTIONS} - {"label_column", "group_by"}
    ).items():
        if not (math.isfinite(value) and value > 0):
            raise InputError(f"The {name.replace('_', ' ')} must be positive. Received: {value}")
    if keras.backend.backend() == "torch" and (
        settings.xla or settings.steps_per_execution not in (None, 1)
    ):
        raise InputError(
            "On torch, Keras has no XLA and takes one step at a time. Leave out `xla` and "
            "`steps_per_execution`."
        )
    if not 0 <= settings.seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}. Received: {settings.seed}")
    method = settings.method_name
    for option in settings.method_options:
        if option not in METHODS[method].options:
            takers = [name for name, each in METHODS.items() if option in each.options]
            raise InputError(
                f"The method {method} has no {option}. Leave it out"
                + (f", or choose from: {', '.join(takers)}." if takers else ".")
            )
