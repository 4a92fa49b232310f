"""Chooses the recipe and the backbone where the user names none, and says why."""

from keras_mixcal.data import Dataset
from keras_mixcal.data.dataset import PAPER_DATASETS
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.readers import reader_for
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import machine
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.models.backbone import Backbone
from keras_mixcal.models.backbones import backbone_named


def choose_recipe(settings: RunSettings, kind: InputKind) -> tuple[str, Backbone, str]:
    """Return a recipe's name, its backbone, and the reason if the user has named no recipe.

    This needs no data but its kind. `tuned` stands for any recipe that starts from scratch, until
    `from_scratch` or the method has settled which.
    """
    takes_networks = kind.default_encoder != "none"
    if not takes_networks and (
        settings.model not in (None, "none") or settings.recipe not in (None, "transfer")
    ):
        raise InputError(
            f"The rows of {settings.data} are vectors, which take only the recipe transfer and no "
            "model. Leave both out or, if they are flattened images, reshape them."
        )
    named = _backbone(settings.model, settings) if settings.model else None
    if settings.recipe:
        name, reason = "tuned" if settings.recipe == "paper" else settings.recipe, ""
    elif not takes_networks:
        name, reason = "transfer", "the rows are vectors."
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
