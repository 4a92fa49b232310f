"""The table of heads, which runs, the estimator, audits and the shared tests read."""

from typing import Any

from keras_mixcal.experiments.fit.heads.cross_fitting import Candidates
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.experiments.fit.heads.hidden import HiddenHead
from keras_mixcal.experiments.fit.heads.linear import LinearHead
from keras_mixcal.experiments.fit.heads.whitened import WhitenedHead
from keras_mixcal.experiments.fit.recipe import HeadRecipe

# The simplest comes first, and wins a tie.
HEADS: dict[str, Any] = {"linear": LinearHead, "hidden": HiddenHead, "whitened": WhitenedHead}


def heads_that_suit(width: int, is_encoded: bool) -> list[str]:
    """Name the heads to try on so many features, which a network has or has not made."""
    return [name for name, head in HEADS.items() if head.suits(width, is_encoded)]


def candidates_for(
    features: Examples,
    num_classes: int,
    recipe: HeadRecipe,
    training: HeadTraining,
    is_encoded: bool,
) -> Candidates:
    """Return a new one of each of the `heads_that_suit` the features."""
    width = features.x.shape[1]
    names = heads_that_suit(width, is_encoded)
    heads = {name: HEADS[name](width, num_classes, training) for name in names}
    return Candidates.on_features(heads, features, recipe)
