"""Turns what a user asked for into every setting of a run, or says why it cannot be done."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.data.grouping import grouped, with_scenes
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.readers import read_data, reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import complete_splits, for_cross_fitting, without_trained
from keras_mixcal.errors import InputError, advice
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit import recipe_choice, speed_choices
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipes import RECIPES, RECIPES_OF_METHODS
from keras_mixcal.experiments.fit.settings import RunSettings, check_settings
from keras_mixcal.experiments.store.run_data import DataChangedError, StoredRun
from keras_mixcal.models.backbone import Backbone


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
    inherited = earlier.inherited if earlier else {}
    if settings.method and not (settings.recipe or settings.model):
        settings = replace(settings, recipe=inherited.get("recipe_of_a_method"))
    kind = dataset.kind if dataset else reader_for(settings.data).kind_at(settings.data)
    name, backbone, reason = recipe_choice.choose_recipe(settings, kind)
    holds_out = RECIPES[name].holds_out
    RECIPES[name].check(settings.given())
    trained_on = store.run_data.trained_on(backbone.file, settings.data) if backbone.file else None
    dataset = _split_data(settings, backbone, holds_out, trained_on, dataset, earlier)

    if name == "tuned" and not settings.recipe:
        name, reason = recipe_choice.from_scratch(dataset)
    if holds_out and reason and reader_for(settings.data).reads_files:
        reason += " For a few hundred photos, `recipe='transfer'` is far more accurate."
    method = METHODS[settings.method_name]
    if "paper" in (name, settings.recipe):
        name = paper_recipe or method.paper_recipe
    recipe = RECIPES_OF_METHODS.get((name, settings.method_name), RECIPES[name])
    if recipe.model and not settings.model:  # the papers' recipes each have their own
        backbone = replace(backbone, model=recipe.model)

    defaults = inherited.get("network" if holds_out else "head", {})
    backbone = replace(
        backbone.fitted_to(dataset, settings.image_size), **_fields(Backbone, defaults)
    )
    if settings.class_weight:
        defaults = {**defaults, "calibrator": "temperature-bias"}
    asked = {**defaults, **settings.given(), "model": backbone.model}
    options = {**method.options, **recipe.method_options, **asked.pop("method_options")}
    recipe = recipe.adapted(dataset, _fields(recipe, asked))
    picks_precision = recipe.precision == "auto"
    if picks_precision:
        precision = "float32"
        if holds_out and backbone.takes_precision:
            precision = speed_choices.choose_precision(recipe.epochs * len(dataset.train))
        recipe = replace(recipe, precision=precision)
    return RunPlan(
        settings,
        dataset,
        name,
        recipe,
        backbone,
        method_options={key: options[key] for key in method.options},
        recipe_note=advice(reason),
        picks_precision=picks_precision,
        trained_on=trained_on,
        inherited=inherited,
    )


def request_for(settings: RunSettings, backbone: Backbone) -> Request:
    """Return how to read the settings' data, so that the backbone can take it."""
    file, reader = backbone.file, reader_for(settings.data)
    reading = settings.given(("class_level", "label_column", "bit_depth", "group_by"))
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
    return {each.name: values[each.name] for each in fields(owner) if each.name in values}


def _split_data(
    settings: RunSettings,
    backbone: Backbone,
    holds_out: bool,
    trained_on: np.ndarray | None,
    given: Dataset | None,
    earlier: StoredRun | None,
) -> Dataset:
    """Return the data in its parts. No held-out row is one that the backbone was `trained_on`."""
    group_by = settings.group_by or "auto"
    if given is not None and given.grouping is not None:
        dataset = given
    elif given is not None:
        dataset = _newly_split(grouped(given, group_by), settings, backbone, holds_out, trained_on)
    elif earlier is None:
        source = read_data(request_for(settings, backbone))
        source = grouped(source, group_by, reader_for(settings.data).is_published)
        dataset = _newly_split(source, settings, backbone, holds_out, trained_on)
    elif earlier.config["data"]["cross_fitted"] == holds_out:
        raise DataChangedError
    else:
        dataset = earlier.dataset(request_for(settings, backbone), trained_on)
    if not holds_out:
        return for_cross_fitting(dataset)
    is_split_for_it = earlier and earlier.config["recipe"]["model_sha256"] == backbone.model_sha256
    if not (is_split_for_it or dataset.already_trained_on):
        dataset = without_trained(dataset, trained_on)
    if min(len(dataset.validation), len(dataset.test)) < 2:
        raise InputError("A run needs two validation and two test images at least. Hold out more.")
    return dataset


def _newly_split(
    source: Dataset,
    settings: RunSettings,
    backbone: Backbone,
    holds_out: bool,
    trained_on: np.ndarray | None,
) -> Dataset:
    if not holds_out:  # its scenes are found once its features are needed anyway
        return for_cross_fitting(source, settings.train_size)
    if backbone.is_trained and source.grouping and source.grouping.seeks_scenes:
        encoder = backbone.fitted_to(source, settings.image_size).encoder(source)
        if encoder is not None:
            source = with_scenes(source, encoder.vectors)
    if backbone.file and trained_on is None:
        lack = f"{backbone.model} has no record of its training images."
        source = replace(source, notes=[*source.notes, f"{lack} Any of these would flatter it."])
    return complete_splits(source, settings.validation_size, settings.train_size, trained_on)
