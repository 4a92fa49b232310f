"""The table of heads, which runs, the estimator, audits and the shared tests read."""

from collections.abc import Callable, Collection
from typing import Any

from keras_mixcal.experiments.fit.head_recipe import HeadRecipe
from keras_mixcal.experiments.fit.heads.cross_fitting import Candidates
from keras_mixcal.experiments.fit.heads.head import Examples, Head, HeadTraining
from keras_mixcal.experiments.fit.heads.hidden import HiddenHead
from keras_mixcal.experiments.fit.heads.linear import LinearHead
from keras_mixcal.experiments.fit.heads.whitened import WhitenedHead

# The simplest comes first, and wins a tie.
HEADS: dict[str, Any] = {"linear": LinearHead, "hidden": HiddenHead, "whitened": WhitenedHead}


def new_head(name: str, width: int, num_classes: int, training: HeadTraining) -> Head:
    """Return a head of the table, for so many features and classes."""
    return HEADS[name](width, num_classes, training)


def candidates_for(
    features: Examples,
    num_classes: int,
    recipe: HeadRecipe,
    training: HeadTraining,
    is_encoded: bool,
    names: Collection[str] | None = None,
    make_head: Callable[[str, int, int, HeadTraining], Head] = new_head,
) -> Candidates:
    """Return the named heads, or else all that suit the features.

    `is_encoded` says whether a network has made the features.
    """
    width = features.x.shape[1]
    if names is None:
        names = [name for name, head in HEADS.items() if head.suits(width, is_encoded)]
    heads = {name: make_head(name, width, num_classes, training) for name in names}
    return Candidates.on_features(heads, features, recipe)
