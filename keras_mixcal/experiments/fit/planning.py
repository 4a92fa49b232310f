"""Turns what a user asked for into every setting of a run, or says why it cannot be done."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.data.dataset import PAPER_DATASETS
from keras_mixcal.data.grouping import grouped, with_scenes
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.readers import read_data, reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import complete_splits, for_cross_fitting, without_trained
from keras_mixcal.errors import InputError, advice
from keras_mixcal.experiments import machine, store
from keras_mixcal.experiments.fit import processes, speed_choices
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipe import augmentation_for
from keras_mixcal.experiments.fit.recipes import (
    ADJUSTMENTS,
    RECIPES,
    RECIPES_OF_METHODS,
    Task,
    method_for,
)
from keras_mixcal.experiments.fit.settings import RunSettings, check_settings
from keras_mixcal.experiments.store.run_data import DataChangedError, StoredRun
from keras_mixcal.models.backbone import Backbone
from keras_mixcal.models.backbones import backbone_named

_READING = ("class_level", "label_column", "drop_columns", "bit_depth", "group_by", "labels")


def plan_run(
    settings: RunSettings,
    dataset: Dataset | None = None,
    paper_recipe: str | None = None,
    *,
    earlier: StoredRun | None = None,
) -> RunPlan:
    """Check the settings, read the data unless it is given, and choose what was left open.

    Args:
        settings: What the user asks for.
        dataset: The data, as a reader gives it or as another plan has split it.
        paper_recipe: What the recipe `paper` stands for, in place of the method's own.
        earlier: A run to go on with, or whose study to join. The plan takes its split, or raises
            a `DataChangedError`.
    """
    check_settings(settings)
    inherited = earlier.config["inherited"] if earlier else {}
    if settings.method and not (settings.recipe or settings.model):
        settings = replace(settings, recipe=inherited.get("recipe_of_a_method"))
    kind, source = (dataset.kind, dataset) if dataset else kind_and_rows(settings)
    if earlier is None:
        dataset = source
    name, backbone, reason = choose_recipe(settings, kind)
    holds_out = RECIPES[name].holds_out
    if not holds_out and processes.count() > 1:
        raise InputError("The recipe transfer runs in one process. Start only one.")
    RECIPES[name].check(settings.given())
    if not (holds_out or settings.method):
        settings = replace(settings, method=inherited.get("method_of_heads"))
    trained_on = store.run_data.trained_on(backbone.file, settings.data) if backbone.file else None
    dataset = _split_data(settings, backbone, holds_out, trained_on, dataset, earlier)

    if name == "tuned" and not settings.recipe:
        name, reason = from_scratch(dataset)
    if holds_out and reason and reader_for(settings.data).reads_files:
        reason += " For a few hundred photos, `recipe='transfer'` is far more accurate."
    follows_task, rows = "same_for_any_data" not in inherited, len(dataset.train)
    chosen, method_note = None, ""
    if follows_task and _leaves_method_open(settings):
        chosen, method_note = method_for(name, backbone, rows)
    method_name = chosen or settings.method_name
    method = METHODS[method_name]
    if "paper" in (name, settings.recipe):
        name = paper_recipe or method.paper_recipe
    recipe = RECIPES_OF_METHODS.get((name, method_name), RECIPES[name])
    if recipe.model and not settings.model:  # the papers' recipes each have their own
        backbone = replace(backbone, model=recipe.model)

    defaults = inherited.get("network" if holds_out else "head", {})
    backbone = backbone.fitted_to(dataset, settings.image_size)
    backbone = replace(backbone, **_fields(Backbone, defaults))
    if remarks := [remark for remark in backbone.reading(dataset) if remark not in dataset.reading]:
        dataset = replace(dataset, reading=[*dataset.reading, *remarks])
    if settings.class_weight:
        defaults = {**defaults, "calibrator": "temperature-bias"}
    is_known = dataset.name in PAPER_DATASETS or reader_for(settings.data).is_published
    augment = augmentation_for(dataset.name, is_known or "flips_own_images" in inherited)
    if follows_task:
        epochs = settings.epochs or recipe.epochs_for(rows)
        task = Task(method_name, backbone, rows, len(dataset.class_names), epochs)
        for adjusted in ADJUSTMENTS.get(name, ()):
            recipe = adjusted(recipe, task)
    asked = {"augment": augment, **defaults, **settings.given(), "model": backbone.model}
    options = {**method.options, **recipe.method_options, **asked.pop("method_options")}
    recipe = recipe.adapted(dataset, _fields(recipe, asked))
    picks_precision = recipe.precision == "auto"
    if picks_precision:
        precision = "float32"
        if holds_out and backbone.takes_precision:
            precision = speed_choices.choose_precision(recipe.epochs * rows)
        recipe = replace(recipe, precision=precision)
    return RunPlan(
        settings,
        dataset,
        name,
        recipe,
        backbone,
        method_name,
        method_options={key: options[key] for key in method.options},
        recipe_note=advice(reason),
        method_note=method_note,
        picks_precision=picks_precision,
        trained_on=trained_on,
        inherited=inherited,
        usual_augment=augment,
    )


def _leaves_method_open(settings: RunSettings) -> bool:
    """An option without a method stands for MIT-A. So do the papers' recipes."""
    is_named = settings.method or settings.method_options or settings.refresh_batch_norm
    return not (is_named or settings.recipe == "paper")


def kind_and_rows(settings: RunSettings) -> tuple[InputKind, Dataset | None]:
    """Return the kind of the settings' data, and the data too if only reading it can tell."""
    if kind := reader_for(settings.data).kind_at(settings.data):
        return kind, None
    source = read_data(request_of(settings))
    return source.kind, source


def request_of(settings: RunSettings) -> Request:
    """Return how to read texts or a table, whose form no backbone decides."""
    return Request(settings.data, **settings.given((*_READING, "image_size")))


def request_for(settings: RunSettings, backbone: Backbone) -> Request:
    """Return how to read the settings' data, so that the backbone can take it."""
    file, reader = backbone.file, reader_for(settings.data)
    reading = settings.given(_READING)
    if file:
        reading["crop"] = file.crop
        reading.setdefault("bit_depth", file.stored["config"].get("bit_depth"))
    size, channels = backbone.image_shape(settings.image_size)
    if reader.reads_files:
        reading |= {"image_size": size, "channels": channels}
        if backbone.is_trained:
            reading["resized_side"] = LARGEST_KEPT_SIDE
    elif reader.resizes:  # otherwise the model does
        reading["image_size"] = settings.image_size
    return Request(settings.data, **reading)


def _fields(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values whose names are fields of a dataclass."""
    return {field.name: values[field.name] for field in fields(owner) if field.name in values}


def _split_data(
    settings: RunSettings,
    backbone: Backbone,
    holds_out: bool,
    trained_on: np.ndarray | None,
    given: Dataset | None,
    earlier: StoredRun | None,
) -> Dataset:
    """Return the data in its parts. No held-out row is one that the backbone was `trained_on`."""
    if given is not None and given.grouping is not None:
        dataset = given
    elif given is None and earlier is not None:
        if earlier.config["data"]["cross_fitted"] == holds_out:
            raise DataChangedError
        dataset = earlier.dataset(request_for(settings, backbone), trained_on)
    else:
        source = given or read_data(request_for(settings, backbone))
        is_published = given is None and reader_for(settings.data).is_published
        source = grouped(source, settings.group_by or "auto", is_published)
        if not holds_out:  # its scenes are found once its features are needed anyway
            return for_cross_fitting(source, settings.train_size)
        dataset = _held_out_anew(source, settings, backbone, trained_on)
    if not holds_out:
        return for_cross_fitting(dataset)
    is_split_for_it = earlier and earlier.config["recipe"]["model_sha256"] == backbone.model_sha256
    if not (is_split_for_it or dataset.already_trained_on):
        dataset = without_trained(dataset, trained_on)
    if min(len(dataset.validation), len(dataset.test)) < 2:
        raise InputError("A run needs two validation and two test images at least. Hold out more.")
    return dataset


def _held_out_anew(
    source: Dataset, settings: RunSettings, backbone: Backbone, trained_on: np.ndarray | None
) -> Dataset:
    if backbone.is_trained and source.grouping and source.grouping.seeks_scenes:
        encoder = backbone.fitted_to(source, settings.image_size).encoder(source)
        if encoder is not None:
            source = with_scenes(source, encoder.vectors)
    if backbone.file and trained_on is None:
        lack = f"{backbone.model} has no record of its training images."
        source = replace(source, notes=[*source.notes, f"{lack} Any of these would flatter it."])
    return complete_splits(source, settings.validation_size, settings.train_size, trained_on)


def choose_recipe(settings: RunSettings, kind: InputKind) -> tuple[str, Backbone, str]:
    """Return a recipe's name, its backbone, and the reason if the user has named no recipe.

    This needs no data but its kind. `tuned` stands for any recipe that starts from scratch, until
    `from_scratch` or the method has settled which.
    """
    takes_networks = kind is IMAGES  # rows of any other kind only have heads trained on them
    if kind.default_encoder == "none" and settings.model not in (None, "none"):
        raise InputError(
            f"The rows of {settings.data} are {kind.name}, which take no model. Leave it out or, "
            "if they are flattened images, reshape them."
        )
    if kind is TABLES and settings.model not in (None, kind.default_encoder):
        raise InputError(
            f"{settings.data} is read as a table, which takes no model. Leave out `model` or, for "
            "a column of texts, leave out the other columns by `drop_columns`."
        )
    if not takes_networks and settings.recipe not in (None, "transfer"):
        or_else = " or, if they are flattened images, reshape them" if kind.row_axes else ""
        raise InputError(
            f"The rows of {settings.data} are {kind.name}, which take only the recipe transfer. "
            f"Leave out `recipe`{or_else}."
        )
    named = _backbone(settings.model, settings) if settings.model else None
    if named:
        named.require_kind(kind)
    if settings.recipe:
        name, reason = "tuned" if settings.recipe == "paper" else settings.recipe, ""
    elif not takes_networks:
        name, reason = "transfer", f"no other recipe takes {kind.name}."
    else:
        name, reason = _recipe_for_images(settings, named)
    recipe = RECIPES[name]
    backbone = named or _backbone(recipe.model or kind.default_encoder, settings)
    if not (recipe.holds_out or backbone.can_be_frozen):
        raise InputError(
            f"The recipe transfer needs a published, pretrained network, and {backbone.model} is "
            "none. Leave out `model`, or choose another recipe."
        )
    return name, backbone, reason


def from_scratch(dataset: Dataset) -> tuple[str, str]:
    """Return the recipe for a network from scratch, and the reason."""
    if dataset.name not in PAPER_DATASETS:
        reason = "this is not one of the papers' data sets"
    elif not machine.has_gpu():
        reason = "there is no GPU"
    else:
        return "paper", "there is a GPU. Pass `recipe='tuned'` for a run of minutes."
    return "tuned", f"{reason}. Pass `recipe='paper'` for the paper's full schedule."


def _recipe_for_images(settings: RunSettings, named: Backbone | None) -> tuple[str, str]:
    if settings.unfreeze:
        return "transfer", "blocks are to be unfrozen."
    if named and named.prefers_frozen:
        return "transfer", "it suits this model."
    # A method together with a network asks for that whole network to be trained.
    may_freeze = named is None or (named.can_be_frozen and not settings.method)
    if may_freeze and reader_for(settings.data).reads_files:
        return "transfer", "these are image files."
    if named and named.is_trained:
        return "finetune", "the model has weights. Pass `recipe='tuned'` if they are untrained."
    return "tuned", ""


def _backbone(model: str, settings: RunSettings) -> Backbone:
    return backbone_named(model, **settings.given(("weights", "input_range"))).checked()
