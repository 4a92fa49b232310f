"""What a user asks of a run, and the checks that need no data."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import keras
import numpy as np

from keras_mixcal.calibration import CALIBRATORS
from keras_mixcal.data.kinds.base import is_path
from keras_mixcal.data.readers import MAX_SIDE
from keras_mixcal.errors import InputError, require_among
from keras_mixcal.experiments.fit.methods import DEFAULT_METHOD, METHOD_OPTIONS, METHODS
from keras_mixcal.experiments.fit.recipe import AUGMENTATIONS, PRECISIONS
from keras_mixcal.experiments.fit.recipes import RECIPES

_POSITIVE = (
    *("epochs", "batch_size", "learning_rate", "validate_every", "steps_per_execution", "unfreeze"),
    *("train_size", "validation_size", "image_size", "class_level", "bit_depth"),
)


@dataclass(frozen=True)
class RunSettings:
    """What a user asks for. Each field is a flag of `mixcal-cli fit`; None leaves it open."""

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
    unfreeze: int | None = None
    group_by: str | None = None
    drop_columns: Sequence[str] | None = None
    labels: Sequence[str] | None = None

    @classmethod
    def from_flags(cls, data: str, flags: Mapping[str, Any]) -> Self:
        """Return the settings for flags among which a method's options, such as `alpha`, stand."""
        known = [each.name for each in fields(cls) if each.name not in ("data", "method_options")]
        for name in flags:
            require_among(name, [*known, *METHOD_OPTIONS], "setting")
        given = {name: _as_typed(name, value) for name, value in flags.items() if value is not None}
        options = {name: given.pop(name) for name in METHOD_OPTIONS if name in given}
        return cls(data, method_options=options, **given)

    @property
    def method_name(self) -> str:
        """The method, which is MIT-A where it is left open."""
        return self.method or DEFAULT_METHOD

    def given(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """Return the settings that are not left open, of all or of the named ones."""
        values = {name: getattr(self, name) for name in (vars(self) if names is None else names)}
        return {name: value for name, value in values.items() if value is not None}


def _as_typed(name: str, value: Any) -> Any:
    """Python may give paths, lists and NumPy's numbers, where the command has plain values."""
    if name == "drop_columns":
        return [value] if isinstance(value, str) else list(map(str, value))
    if name == "labels":
        files = [value] if is_path(value) else list(value)
        if not all(map(is_path, files)):
            raise InputError("`labels` names files of labels. Name a column by `label_column`.")
        return [os.path.expanduser(file) for file in files] or None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(float, value))
    return value.item() if isinstance(value, np.generic) else value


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
    for name, value in settings.given(known).items():
        require_among(value, known[name], name)
    for name, value in settings.given(_POSITIVE).items():
        words = name.replace("_", " ")
        if not (isinstance(value, int | float) and math.isfinite(value) and value > 0):
            raise InputError(f"The {words} must be positive. Received: {value!r}")
        if name != "learning_rate" and not isinstance(value, int):
            raise InputError(f"The {words} must be a whole number. Received: {value}")
    if (settings.image_size or 0) > MAX_SIDE:
        raise InputError(f"The image size is at most {MAX_SIDE}. Received: {settings.image_size}")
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
            or_else = f", or choose from: {', '.join(takers)}" if takers else ""
            raise InputError(f"The method {method} has no {option}. Leave it out{or_else}.")
