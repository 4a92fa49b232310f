"""Learns from features and groups: out-of-fold logits for every row, and then the chosen heads."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.data import Split
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.fit.heads.head import (
    Examples,
    FitHead,
    FittedHead,
    HeadTraining,
    StepListener,
)
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold, Shares
from keras_mixcal.experiments.fit.heads.projections import FindProjection, Projection
from keras_mixcal.experiments.fit.heads.threads import side_by_side
from keras_mixcal.experiments.fit.plan import predictions_for
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.serving.finishing import HeldOut
from keras_mixcal.surgery.copying import fresh_inputs

MAIN_FEATURES = "main_features"
# The projection of one set of features, and the heads that were fitted on it, by their names.
Branch = tuple[Projection, dict[str, FittedHead]]


@dataclass(frozen=True)
class Candidate:
    """A `head`, by its name and its function, on the set of `features` of that name."""

    head: str
    fit: FitHead
    training: HeadTraining
    features: str


@dataclass(frozen=True)
class Candidates:
    """Heads to choose among, with the examples that they learn from.

    Attributes:
        by_name: The first on each set of features tells whether the others on it are worth a try.
        scaling: Leads from the features as given to the `x` of the examples.
        run_jobs: `side_by_side` or, for heads that cannot share threads, `one_by_one`.
    """

    by_name: Mapping[str, Candidate]
    feature_sets: Mapping[str, FindProjection]
    examples: Examples
    recipe: HeadRecipe
    scaling: keras.Model | None = None
    run_jobs: Callable[..., list[Any]] = side_by_side

    def only(self, names: Iterable[str], folds: int) -> Self:
        """Return some of the candidates, to be cross-fitted in so many folds."""
        by_name = {name: self.by_name[name] for name in names}
        return replace(self, by_name=by_name, recipe=replace(self.recipe, folds=folds))

    def cross_fit(
        self, groups: np.ndarray, trusted: np.ndarray | None = None, stage: str = "Cross-fitting"
    ) -> OutOfFold:
        """Fit each head on the rows outside each fold, and keep its logits for the fold.

        Args:
            groups: A number for each row. The rows that share one lie in one fold.
            trusted: A mask of the only rows to learn from. The others still get logits.
            stage: What the progress is reported as.
        """
        labels = self.examples.labels
        folds = folds_for_heads(labels, groups, self.recipe.folds)
        is_learned = np.ones(len(labels), bool) if trusted is None else trusted
        logits = {
            name: np.empty((len(labels), self.examples.num_classes), np.float32)
            for name in self.by_name
        }

        def score(fold: np.ndarray, names: list[str], on_step: StepListener) -> None:
            learned, held_out = np.flatnonzero(is_learned & ~fold), np.flatnonzero(fold)
            projection, heads = self.branch(names, learned, on_step)
            x = projection.of_rows(self.examples.x, held_out)
            for name, head in heads.items():
                logits[name][held_out] = _without_unseen_classes(head.logits(x), labels[learned])

        sets = self._by_features(self.by_name)
        self.run_jobs([functools.partial(score, f, names) for names in sets for f in folds], stage)
        shared = group_ids(groups, len(labels))
        return OutOfFold(labels, logits, folds, self.recipe.calibrator, groups=shared)

    def tried(self, groups: np.ndarray, weights: np.ndarray | None = None) -> OutOfFold:
        """Cross-fit one head on each set of features, and the others on the sets that it needs.

        `weights` say how many rows each row counts as in the choice, and for the calibrator.
        """
        sets, folds = self._by_features(self.by_name), self.recipe.folds
        if len(sets) in (1, len(self.by_name)):
            return replace(self.cross_fit(groups), weights=weights)
        scouts = self.only([names[0] for names in sets], folds)
        first = replace(scouts.cross_fit(groups, stage="Trying the features"), weights=weights)
        needed = first.needed()
        others = [name for names in sets if names[0] in needed for name in names[1:]]
        logits = {**first.logits, **self.only(others, folds).cross_fit(groups).logits}
        return replace(
            first, logits={name: logits[name] for name in self.by_name if name in logits}
        )

    def model_of(self, shares: Shares, rows: np.ndarray | None = None) -> keras.Model:
        """Fit the heads of a mean on some rows or all, and return it from features to logits."""
        rows = np.arange(len(self.examples.labels)) if rows is None else rows
        jobs = [functools.partial(self.branch, names, rows) for names in self._by_features(shares)]
        branches = self.run_jobs(jobs, "Training the chosen heads")
        x = features = keras.Input(self.examples.x.shape[1:], name="features")
        if self.scaling is not None:
            x = self.scaling(x)
        terms = []
        for projection, heads in branches:
            projected = projection.applied_to(x)
            for name, head in heads.items():
                weighted = keras.layers.Rescaling(shares[name], dtype="float32")
                terms.append(weighted(head.applied_to(projected)))
        logits = keras.layers.Add(dtype="float32")(terms) if len(terms) > 1 else terms[0]
        return keras.Model(features, logits, name="head")

    def _by_features(self, names: Iterable[str]) -> list[list[str]]:
        sets: dict[str, list[str]] = {}
        for name in names:
            sets.setdefault(self.by_name[name].features, []).append(name)
        return list(sets.values())

    def branch(self, names: Sequence[str], rows: np.ndarray, on_step: StepListener) -> Branch:
        """Fit some heads that share their features. Nothing is learned from any other row."""
        every, features = self.examples, self.by_name[names[0]].features
        projection = self.feature_sets[features](every.x, rows, every.labels[rows])
        x = projection.of_rows(every.x, rows)
        examples = Examples(x, every.labels[rows], every.weights[rows], every.num_classes)

        def report(turn: int, share: float) -> None:
            on_step((turn + share) / len(names))

        heads = {}
        for turn, name in enumerate(names):
            candidate = self.by_name[name]
            heads[name] = candidate.fit(
                examples, candidate.training, functools.partial(report, turn)
            )
        return projection, heads


def held_out_of(evidence: OutOfFold, rows: Split, features: np.ndarray, layer: str) -> HeldOut:
    """Return the counted rows with the chosen mean's out-of-fold logits, and a layer's features."""
    counted = evidence.counted
    predictions = predictions_for(rows, evidence.mean(evidence.chosen), counted)
    weights = None if evidence.weights is None else evidence.weights[counted]
    folds = [fold[counted] for fold in evidence.folds]
    return HeldOut(predictions, features[counted], layer, weights, folds)


def joined(encoder: keras.Model, head: keras.Model, main_width: int | None = None) -> keras.Model:
    """Return a model from an encoder's inputs to logits.

    With a `main_width`, so many of the first features pass through the layer `MAIN_FEATURES`,
    where the description of the known data can read them.
    """
    inputs = fresh_inputs(encoder)
    x = encoder(inputs)
    if main_width is not None:
        main = keras.layers.Identity(dtype="float32", name=MAIN_FEATURES)(x[:, :main_width])
        x = keras.layers.Concatenate(dtype="float32", name="all_features")(
            [main, x[:, main_width:]]
        )
    return keras.Model(inputs, head(x), name="logits_model")


def folds_for_heads(labels: np.ndarray, groups: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Return a mask for each fold, of which there are fewer where the groups or rows are few."""
    count = min(wanted, len(np.unique(groups)), np.bincount(labels).max())
    if count < 2:
        raise InputError(
            "Cross-fitting needs two groups, and two different rows of a class, at least. If the "
            "rows are independent, pass `group_by='none'`."
        )
    return deal_folds(labels, groups, count)


def _without_unseen_classes(logits: np.ndarray, learned_labels: np.ndarray) -> np.ndarray:
    """A head that names a class which it never saw has only noticed that the rows are others."""
    is_seen = np.bincount(learned_labels, minlength=logits.shape[1]) > 0
    lowest = logits[:, is_seen].min(axis=1, keepdims=True) - 1e-3
    return np.where(is_seen, logits, np.minimum(logits, lowest))
