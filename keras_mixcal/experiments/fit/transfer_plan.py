"""Says when a run takes the recipe `transfer`, and which settings go with it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.data.readers import reader_for
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments.fit.recipes import RECIPES
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.models.backbones import backbone_named

FEW_ROWS = 10
BETTER_WAY = "For a few hundred photos, `recipe='transfer'` is far more accurate."
# What has no use on cached features, with the values that ask for nothing.
_UNUSED = {
    **dict.fromkeys(("validation_size", "validate_every", "xla", "steps_per_execution"), (None,)),
    **dict.fromkeys(("track_test", "refresh_batch_norm"), (None, False)),
    "augment": (None, "none"),
    "precision": (None, "auto", "float32"),
}


def with_transfer(settings: RunSettings, given: Dataset | None) -> tuple[RunSettings, str]:
    """Return the settings, with the recipe `transfer` where it is due, and the reason for that."""
    reader = reader_for(settings.data)
    are_vectors = (
        reader.holds_vectors(Path(settings.data)) if given is None else len(given.image_shape) == 1
    )
    if are_vectors and (
        settings.model not in (None, "none") or settings.recipe not in (None, "transfer")
    ):
        raise InputError(
            f"The rows of {settings.data} are vectors, which take only the recipe transfer and no "
            "model. Leave both out or, if they are flattened images, reshape them."
        )
    model = "none" if are_vectors else settings.model or RECIPES["transfer"].model
    backbone = backbone_named(model, weights=settings.weights) if settings.model else None
    can_freeze = backbone is None or (backbone.checked().is_trained and not backbone.file)
    reasons = {
        "the rows are vectors.": are_vectors,
        "blocks are to be unfrozen.": settings.unfreeze,
        "it suits this model.": backbone and backbone.prefers_frozen,
        # A method together with a network asks for that whole network to be trained.
        "these are image files.": reader.reads_files
        and can_freeze
        and not (settings.method and settings.model),
    }
    reason = "" if settings.recipe else next(filter(reasons.get, reasons), "")
    if not reason and settings.recipe != "transfer":
        if settings.unfreeze:
            raise InputError("`unfreeze` is for `recipe='transfer'`. Leave out one of the two.")
        return settings, ""
    if not can_freeze:
        raise InputError(
            f"The recipe transfer needs a published, pretrained network, and {model} is none. "
            "Leave out `model`, or choose another recipe."
        )
    for name in (name for name, idle in _UNUSED.items() if getattr(settings, name) not in idle):
        raise InputError(
            f"The recipe transfer learns from cached features, and has no use for `{name}`. Leave "
            "it out, or train a whole network with `recipe='tuned'`."
        )
    if settings.method == "cutmix" or settings.method_options.get("mixer") == "cutmix":
        raise InputError(
            "CutMix needs images, and the recipe transfer mixes features. Choose another method, "
            "or train a whole network with `recipe='tuned'`."
        )
    if settings.unfreeze and settings.method == "mixup-dt":
        raise InputError("mixup-dt needs the mean of whole inputs, and `unfreeze` samples patches.")
    return replace(settings, recipe="transfer", model=model), reason


def cautions(dataset: Dataset) -> list[str]:
    """Say which classes have so few rows that cross-fitting tells little of them."""
    counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
    few = [f"{dataset.class_names[k]!r} has {counts[k]}" for k in np.flatnonzero(counts < FEW_ROWS)]
    rough = f"With under {FEW_ROWS} rows a class, the figures and the calibration are rough"
    return [f"{rough}: {some_of(few, 5)}. Add more."] if few else []
