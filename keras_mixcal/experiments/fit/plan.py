"""A run with nothing left open, how it is recorded, and what its recipe hands back."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import keras
import numpy as np

from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import Dataset, Split, data_warnings
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.data.readers import DATA_OPTIONS
from keras_mixcal.experiments import machine
from keras_mixcal.experiments.fit.recipe import Recipe
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.provenance import command_line
from keras_mixcal.models.backbone import Backbone
from keras_mixcal.serving.finishing import HeldOut

KindOfRecipe = TypeVar("KindOfRecipe", bound=Recipe)


@dataclass(frozen=True)
class RunPlan(Generic[KindOfRecipe]):
    """What `plan_run` makes of a user's settings.

    Attributes:
        recipe_note: Why this recipe was taken and how to get the other; empty if it was asked for.
        method_name: The method that trains: the user's, or else one that suits the data.
        method_note: Why that method was chosen; empty if the data did not choose it.
        picks_precision: Whether the device, and not the user or the recipe, decides the precision.
        trained_on: The fingerprints of the rows that the backbone has learned from.
        inherited: What open settings stand for in the run that this one goes on with or joins,
            where that is not the usual. `recipe_of_a_method` is the recipe where only a method is
            named, and `method_of_heads` the method where none is. `network` and `head` have fields
            of the backbone and of either kind of recipe. With `flips_own_images` all data is
            mirrored, and with `same_for_any_data` no setting follows from the `Task`.
        usual_augment: The augmentation that suits the data, where none is named.
    """

    settings: RunSettings
    dataset: Dataset
    recipe_name: str
    recipe: KindOfRecipe
    backbone: Backbone
    method_name: str
    method_options: Mapping[str, Any]
    recipe_note: str = ""
    method_note: str = ""
    picks_precision: bool = False
    trained_on: np.ndarray | None = field(default=None, compare=False)
    inherited: Mapping[str, Any] = field(default_factory=dict)
    usual_augment: str = "crop"

    @property
    def chooses_method(self) -> bool:
        """Whether heads of several methods are tried, since none is named, nor an option of one."""
        return not (self.recipe.holds_out or self.settings.method or self.settings.method_options)

    @property
    def method(self) -> str:
        """What the run's files and its summary call the method."""
        return "auto" if self.chooses_method else self.method_name

    @property
    def label(self) -> str:
        """The name of the run's default folder, which is the same whatever is chosen."""
        return f"{self.dataset.name}-{self.settings.method_name}"

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What to know of the data and the settings before trusting the result."""
        return [*data_warnings(self.dataset), *self.recipe.cautions(self.dataset)]

    def in_precision(self, precision: str) -> Self:
        """Return the same plan under another dtype policy."""
        return replace(self, recipe=replace(self.recipe, precision=precision))

    def shared_flags(self) -> dict[str, Any]:
        """Return the flags that do not depend on the method or the seed, with none left open."""
        settled = self._recipe_as_json()
        names = [flag.name for flag in fields(RunSettings) if flag.name in settled]
        return {
            "recipe": self.recipe_name,
            **{name: settled[name] for name in names},
            **self.settings.given((*DATA_OPTIONS, "validate_every")),
            "refresh_batch_norm": self.settings.refresh_batch_norm,  # its default is by method
        }

    def command(self) -> str:
        """Return the command line that repeats the run on any machine."""
        flags = self.shared_flags()
        if not self.chooses_method:
            flags = {"method": self.method, **flags, **self.method_options}
        flags |= {"seed": self.settings.seed, "track_test": self.settings.track_test}
        return command_line("fit", [self.settings.data], flags)

    def short_command(self) -> str:
        """Return the command line with only what was asked, which suits more data too."""
        flags = self.settings.given()
        flags["seed"] = self.settings.seed or None
        data, options = flags.pop("data"), flags.pop("method_options")
        return command_line("fit", [data], {**flags, **options})

    def config(self) -> dict[str, Any]:
        """Return the content of `config.json`."""
        dataset, source = self.dataset, Path(self.settings.data)
        return {
            "command": self.command(),
            "short_command": self.short_command(),
            "method": self.method,
            "method_options": {} if self.chooses_method else dict(self.method_options),
            "seed": self.settings.seed,
            "track_test": self.settings.track_test,
            "validate_every": self.settings.validate_every or 1,
            "recipe": {"name": self.recipe_name, **self._recipe_as_json()},
            "inherited": dict(self.inherited),
            "data": {
                "source": self.settings.data,
                "path": str(source.resolve()) if source.exists() else None,
                "name": dataset.name,
                "kind": dataset.kind.name,
                **{name: getattr(self.settings, name) for name in DATA_OPTIONS},
                "label_paths": [str(Path(file).resolve()) for file in self.settings.labels or ()],
                "bit_depth": dataset.bit_depth,
                "crop": dataset.crop,
                "cross_fitted": not self.recipe.holds_out,
                "already_trained_on": dataset.already_trained_on,
                "reading": dataset.reading,
                "rows": {p: len(getattr(dataset, p)) for p in ("train", "validation", "test")},
                "image_shape": dataset.image_shape,
                "class_names": dataset.class_names,
                "value_range": dataset.value_range,
                "unreadable": dataset.unreadable,
                "sha256": dataset.fingerprint(),
            },
            **machine.describe_machine(),
            "dtype_policy": self.recipe.precision,
        }

    def _recipe_as_json(self) -> dict[str, Any]:
        settled = asdict(self.recipe) | asdict(self.backbone)
        del settled["method_options"]  # those that count are the plan's
        return settled


@dataclass(frozen=True)
class Learned:
    """A network that gives logits, with its logits on rows that it has not learned from.

    Attributes:
        dataset: The plan's data, with any groups that were found on the way.
        calibrator: The `method` of the calibrator to fit on the `held_out` rows.
        logits_of: Returns the network's logits for more rows, such as the test part.
        seconds: How long the learning took.
        cross_fitted: If the ordinary training rows are the held-out ones, returns their logits
            and probabilities, with every choice made without the row.
        history: What was logged in each epoch.
        group_figures: More entries for the `groups` of `metrics.json`.
        metrics: More entries for `metrics.json`.
        facts: More lines for the report.
        preparation: What turns raw texts or cells into the network's input.
    """

    dataset: Dataset
    logits_model: keras.Model
    held_out: HeldOut
    calibrator: str | None
    logits_of: Callable[[Split], np.ndarray]
    seconds: float
    cross_fitted: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    history: dict[str, list[float]] = field(default_factory=dict)
    group_figures: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    preparation: Preparation | None = None


def predictions_for(rows: Split, logits: np.ndarray, taken: Any = slice(None)) -> Predictions:
    """Return the logits together with the rows' labels, groups and names, for the `taken` rows."""
    predictions = Predictions.of(rows.labels[taken], logits[taken], groups=rows.units()[taken])
    names = None if rows.names is None else rows.names[taken].tolist()
    return replace(predictions, row_names=names)
