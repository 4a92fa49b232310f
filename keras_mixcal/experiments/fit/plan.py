"""Turns what a user asked for into every setting of a run, or says why it cannot be done."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.data import Dataset, data_warnings, load_dataset
from keras_mixcal.data.dataset import PAPER_DATASETS
from keras_mixcal.data.grouping import grouped, with_scenes
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.readers import DATA_OPTIONS, reader_for
from keras_mixcal.data.splitting import complete_splits, without_trained
from keras_mixcal.data.stored_split import StoredSplit
from keras_mixcal.errors import InputError, advice
from keras_mixcal.experiments import machine, store
from keras_mixcal.experiments.fit import speed_choices, transfer_plan
from keras_mixcal.experiments.fit.frozen_features import feature_vectors
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.recipes import (
    KEEP_TEMPERATURE,
    OWN_SETTINGS,
    RECIPES,
    UNFROZEN,
    Recipe,
    augmentation_for,
    epochs_for,
)
from keras_mixcal.experiments.fit.settings import RunSettings, check_settings
from keras_mixcal.experiments.provenance import command_line
from keras_mixcal.models.backbone import Backbone
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.robustness.results import Progress, no_progress
from keras_mixcal.serving.post_hoc import backbone_layer_of

# Settings that replace the recipe's field of the same name.
_RECIPE_OVERRIDES = [
    each.name
    for each in fields(RunSettings)
    if each.name in Recipe.__dataclass_fields__ and each.name != "method_options"
]
# Fields of a recipe that a run of the first edition was trained without.
_SINCE_EDITION_2 = ("lambda_per_batch", "pixel_mean", "pixel_deviation", "follow_file")


@dataclass(frozen=True)
class RunPlan:
    """A run with nothing left open.

    Attributes:
        recipe_note: Why this recipe was taken and how to get the other; empty if it was asked for.
        trained_on: The fingerprints of what the model that it starts from has learned from.
    """

    settings: RunSettings
    dataset: Dataset
    recipe_name: str
    recipe: Recipe
    method_options: Mapping[str, Any]
    recipe_note: str
    trained_on: np.ndarray | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """What its default folder is called."""
        return f"{self.dataset.name}-{self.settings.method_name}"

    @property
    def calibrator(self) -> str | None:
        """The `method` of `fit_calibrator`. None adds a bias for each class if one needs it."""
        is_open = self.recipe_name not in KEEP_TEMPERATURE and self.settings.calibrator is None
        return (
            None if is_open and self.recipe.calibrator == "temperature" else self.recipe.calibrator
        )

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What to know of the data and the settings before trusting the result."""
        found = data_warnings(self.dataset)
        found += transfer_plan.cautions(self.dataset) if self.recipe.folds else []
        if self.recipe.class_weight and self.recipe.calibrator == "temperature":
            found.append(
                "A temperature cannot undo class weights, so rare classes will look too likely. "
                + advice("Leave out `calibrator`.")
            )
        return found

    def in_precision(self, precision: str) -> "RunPlan":
        """Return the same plan under another dtype policy."""
        return replace(self, recipe=replace(self.recipe, precision=precision))

    def shared_flags(self) -> dict[str, Any]:
        """Return the flags that do not depend on the method or the seed, with none left open."""
        return {
            "recipe": self.recipe_name,
            **{name: getattr(self.recipe, name) for name in _RECIPE_OVERRIDES},
            "calibrator": self.calibrator,
            **self.settings.given((*DATA_OPTIONS, "validate_every")),
        }

    def command(self) -> str:
        """Return the command line that repeats the run on any machine."""
        flags = {
            "method": self.settings.method_name,
            **self.shared_flags(),
            **self.method_options,
            "seed": self.settings.seed,
            "track_test": self.settings.track_test,
        }
        return command_line("fit", [self.settings.data], flags)

    def config(self) -> dict[str, Any]:
        """Return the content of `config.json`."""
        dataset, source = self.dataset, Path(self.settings.data)
        recipe = {
            key: value for key, value in asdict(self.recipe).items() if key != "method_options"
        }
        return {
            "command": self.command(),
            "method": self.settings.method_name,
            "method_options": dict(self.method_options),
            "seed": self.settings.seed,
            "track_test": self.settings.track_test,
            "validate_every": self.settings.validate_every or 1,
            "recipe": {"name": self.recipe_name, **recipe},
            "data": {
                "source": self.settings.data,
                "path": str(source.resolve()) if source.exists() else None,
                "name": dataset.name,
                **{name: getattr(self.settings, name) for name in DATA_OPTIONS},
                "bit_depth": dataset.bit_depth,
                "crop": dataset.crop,
                "cross_fitted": bool(self.recipe.folds),
                "edition": self.settings.edition,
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


def plan_run(
    settings: RunSettings,
    dataset: Dataset | None = None,
    paper_recipe: str | None = None,
    *,
    stored: StoredSplit | None = None,
    keeps_parts_whole: bool = False,
    progress: Progress = no_progress,
) -> RunPlan:
    """Check the settings, read the data unless it is given, and choose what was left open.

    `paper_recipe` is what the recipe `paper` stands for, in place of the method's own. `stored`
    and `keeps_parts_whole` are as for `load_dataset`. `progress` is told of the pass in which a
    pretrained network looks for scenes.
    """
    check_settings(settings)
    settings, reason = transfer_plan.with_transfer(settings, dataset)
    method = METHODS[settings.method_name]
    named = settings.model or RECIPES.get(settings.recipe or "", RECIPES["tuned"]).model
    backbone = backbone_named(named, **settings.given(("weights", "input_range"))).checked()
    options: dict[str, Any] = {"stored": stored, "keeps_parts_whole": keeps_parts_whole}
    if backbone.is_trained and settings.recipe != "transfer":
        options["before_split"] = functools.partial(_with_scenes, backbone, settings, progress)
    dataset, trained_on = _data_for(backbone, settings, dataset, **options)
    is_transfer = settings.recipe == "transfer"
    if not is_transfer and min(len(dataset.validation), len(dataset.test)) < 2:
        raise InputError("A run needs two validation and two test images at least. Hold out more.")
    name, note = (
        (settings.recipe, reason) if settings.recipe else _default_recipe(backbone, dataset)
    )
    if note and not is_transfer and reader_for(settings.data).reads_files:
        note += f" {transfer_plan.BETTER_WAY}"
    name = (paper_recipe or method.paper_recipe) if name == "paper" else name
    own = OWN_SETTINGS.get((name, settings.method_name), {})
    overrides: dict[str, Any] = {
        **{key: value for key, value in own.items() if key in Recipe.__dataclass_fields__},
        "augment": "none" if is_transfer else augmentation_for(dataset.name),
        "epochs": epochs_for(name, len(dataset.train)),
        **(UNFROZEN if settings.unfreeze else {}),
        **({"calibrator": "temperature-bias"} if settings.class_weight else {}),
        **settings.given(_RECIPE_OVERRIDES),
        **asdict(backbone.fitted_to(dataset, settings.image_size)),
    }
    if not settings.model:  # each recipe has its own
        del overrides["model"]
    if settings.edition == 1:
        overrides |= dict.fromkeys(_SINCE_EDITION_2)
    recipe = replace(RECIPES[name], **overrides)
    if settings.leaves_precision_open(name) and backbone.takes_precision and not is_transfer:
        fastest = speed_choices.choose_precision(recipe.epochs * len(dataset.train))
        recipe = replace(recipe, precision=fastest)
    elif recipe.precision == "auto":
        recipe = replace(recipe, precision="float32")
    if recipe.calibrator != "temperature":
        recipe = replace(recipe, objective="nll")
    asked = {**method.options, **recipe.method_options, **own, **settings.method_options}
    mixing = {key: asked[key] for key in method.options}
    return RunPlan(settings, dataset, name, recipe, mixing, advice(note), trained_on)


def _data_for(
    backbone: Backbone, settings: RunSettings, given: Dataset | None, **options: Any
) -> tuple[Dataset, np.ndarray | None]:
    """Return data in the backbone's shape, and what it has learned from, which is not held out."""
    (size, channels), file = backbone.image_shape(settings.image_size), backbone.file
    trained_on = store.run_data.trained_on(file, settings.data) if file else None
    record = file.stored["config"] if file else {}
    # A stored run of the first edition started from a model without a record, and keeps its split.
    kept_out = trained_on if settings.edition > 1 or record.get("trained_on") else None
    cross_fitted = settings.recipe == "transfer"
    if given is not None and given.grouping is None:
        given = grouped(given, settings.group_by or "auto")
    if given is not None and cross_fitted:
        return complete_splits(given, None, None, cross_fitted=True), None
    if given is not None:
        return given if given.already_trained_on else without_trained(given, kept_out), trained_on

    reading = {"bit_depth": record.get("bit_depth"), **settings.given(DATA_OPTIONS)}
    if (reader := reader_for(settings.data)).reads_files:
        reading |= {"image_size": size, "channels": channels}
        reading |= {"resized_side": LARGEST_KEPT_SIDE} if backbone.is_trained else {}
    elif not reader.resizes:  # the model does
        reading["image_size"] = None
    dataset = load_dataset(
        settings.data,
        **reading,
        trained_on=kept_out,
        edition=settings.edition,
        cross_fitted=cross_fitted,
        crop=bool(file and file.crop),
        **options,
    )
    if file and trained_on is None:
        note = (
            f"{backbone.model} has no record of its training images. Any of these would flatter it."
        )
        dataset = replace(dataset, notes=[*dataset.notes, note])
    return dataset, trained_on


def _with_scenes(
    backbone: Backbone, settings: RunSettings, progress: Progress, data: Dataset
) -> Dataset:
    """Find scenes with the network as it was published, before any image is held out."""
    if not (data.grouping and data.grouping.seeks_scenes):
        return data
    if (file := backbone.file) is None:
        frozen = backbone.fitted_to(data, settings.image_size).features(data)
    elif file.stored["config"].get("known") and (layer := backbone_layer_of(file.model)):
        frozen = file.model.logits_model.get_layer(layer)
    else:  # its features were learned for some classes, and say nothing else of a photo
        return data
    if frozen.input_shape[1:] != data.image_shape:
        return data
    return with_scenes(data, lambda rows: feature_vectors(frozen, rows, progress))


def _default_recipe(backbone: Backbone, dataset: Dataset) -> tuple[str, str]:
    if backbone.is_trained:
        return "finetune", "the model has weights. Pass `recipe='tuned'` if they are untrained."
    if dataset.name not in PAPER_DATASETS:
        reason = "this is not one of the papers' data sets"
    elif not machine.has_gpu():
        reason = "there is no GPU"
    else:
        return "paper", "there is a GPU. Pass `recipe='tuned'` for a run of minutes."
    return "tuned", f"{reason}. Pass `recipe='paper'` for the paper's full schedule."
