"""The table of heads, and the candidates that runs, the estimator and audits choose among."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mixcal.calibration.shift.distance import FEWEST_GROUPS
from keras_mixcal.experiments.fit.heads import projections
from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH, scaled_columns
from keras_mixcal.experiments.fit.heads.cross_fitting import Candidate, Candidates
from keras_mixcal.experiments.fit.heads.descent import fit_hidden, fit_linear, fit_whitened
from keras_mixcal.experiments.fit.heads.head import Examples, FitHead, HeadTraining
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold
from keras_mixcal.experiments.fit.heads.ridge import fit_ridge
from keras_mixcal.experiments.fit.heads.table_code import sets_of_a_table
from keras_mixcal.experiments.fit.methods import DEFAULT_METHOD, METHODS
from keras_mixcal.experiments.fit.recipe import HeadRecipe

HEADS: dict[str, FitHead] = {
    "hidden": fit_hidden,
    "whitened": fit_whitened,
    "linear": fit_linear,
    "ridge": fit_ridge,
}
# Each head with its method, where none is named. A mean gains by their differences.
_CHOSEN_AMONG = (
    ("hidden", "erm"),
    ("hidden", "lambda"),
    ("whitened", "mit-a"),
    ("linear", "erm"),
    ("ridge", "erm"),
)
_TRAINED_BY_ANY_METHOD = ("hidden", "whitened", "linear")
_MOST_PLAIN_COLUMNS = 1024


def candidates_for(
    examples: Examples,
    recipe: HeadRecipe,
    main_width: int | None,
    seed: int = 0,
    method: str | None = None,
    options: Mapping[str, Any] | None = None,
    head: str | None = None,
    roles: Sequence[str] | None = None,
) -> Candidates:
    """Return every head that suits some features, on every set of them.

    Args:
        main_width: If a network has made the features, how many of the first are its last layer's.
        method: The only method to train by, with any of its `options`.
        head: The only head to fit, on all the features.
        roles: If the features are a table's prepared values, what each of them is.
    """
    if head is not None:
        pairs = [(head, method or DEFAULT_METHOD)]
    elif method is not None:
        pairs = [(name, method) for name in _TRAINED_BY_ANY_METHOD]
    else:
        pairs = list(_CHOSEN_AMONG)
        # A ridge's kernel is linear in each class's mean, which would give away a very small class.
        if np.unique(examples.labels, return_counts=True)[1].min() < FEWEST_GROUPS:
            pairs.remove(("ridge", "erm"))
    sets = sets_of_a_table(roles) if roles else _feature_sets(examples.x.shape[1], main_width)
    if head is not None:
        sets = dict([sets.popitem()])
    scaling = None
    if main_width is None and not roles:
        x, scaling = scaled_columns(examples.x, TUNED_WIDTH)
        examples = replace(examples, x=x)

    by_name = {}
    keeps_gates = method == "lambda" and not recipe.unfreeze
    for features in sets:
        for name, trained_by in pairs:
            all_options = {**METHODS[trained_by].options, **(options or {})}
            training = HeadTraining(recipe, trained_by, all_options, seed, keeps_gates)
            parts = [name]
            if not (method or head or name == "ridge"):
                parts.append(trained_by)
            if len(sets) > 1:
                parts.append(features)
            by_name["/".join(parts)] = Candidate(name, HEADS[name], training, features)
    return Candidates(by_name, sets, examples, recipe, scaling)


def _feature_sets(width: int, main_width: int | None) -> dict[str, projections.FindProjection]:
    """The last set has all the features."""
    widest = functools.partial(projections.widest_directions, width)
    if main_width is None:
        every = widest if width > _MOST_PLAIN_COLUMNS else projections.every_column
        if width < projections.FEWEST_TO_SCREEN:
            return {"all": every}
        return {"telling": projections.telling_columns, "all": every}
    if main_width == width:
        return {"last": widest}
    return {"last": functools.partial(projections.widest_directions, main_width), "wide": widest}


def record_of_choice(candidates: Candidates, evidence: OutOfFold) -> dict[str, Any]:
    """Return what was tried and chosen, as `metrics.json` has it under `transfer`."""
    losses, rows = {}, []
    for name in evidence.logits:
        candidate = candidates.by_name[name]
        losses[name] = evidence.loss({name: 1.0})
        row = {"name": name, "head": candidate.head, "features": candidate.features}
        rows.append(
            {
                **row,
                "method": None if candidate.head == "ridge" else candidate.training.method,
                "accuracy": evidence.accuracy({name: 1.0}),
                "share": evidence.chosen.get(name, 0.0),
            }
        )
    head, *others = evidence.chosen
    if others:
        head, losses["mean"] = "mean", evidence.loss(evidence.chosen)
    folds = len(evidence.folds)
    return {"head": head, "out_of_fold_nll": losses, "folds": folds, "candidates": rows}
