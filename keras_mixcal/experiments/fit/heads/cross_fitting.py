"""Learns from features and groups: out-of-fold logits for every row, and then the best head."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np

from keras_mixcal.calibration.calibrators.fitting import CalibratorFitter
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.measures import nll_by_row
from keras_mixcal.calibration.predictions import WeightedRows
from keras_mixcal.data import Split
from keras_mixcal.errors import InputError, no_calibration_warnings
from keras_mixcal.experiments.fit.heads.columns import TUNED_WIDTH, scaled_columns
from keras_mixcal.experiments.fit.heads.head import Examples, Head
from keras_mixcal.experiments.fit.plan import predictions_for
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.progress import report_progress
from keras_mixcal.serving.finishing import HeldOut
from keras_mixcal.surgery.copying import fresh_inputs

Rows = np.ndarray | slice
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class OutOfFold:
    """Each head's logits for each row, from a fit on the other folds.

    Attributes:
        logits: By the head's name.
        folds: A mask of each fold's rows.
        asked_calibrator: A `method` of `fit_calibrator`.
        weights: How many rows each row counts as, for the choice and the calibrator.
        groups: A number for each row, which the rows of a group share, if there are any.
    """

    labels: np.ndarray
    logits: Mapping[str, np.ndarray]
    folds: Sequence[np.ndarray]
    asked_calibrator: str | None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def losses(self, rows: Rows = ALL_ROWS) -> dict[str, float]:
        """Return each head's NLL under its own temperature, since it will be calibrated."""
        losses = {}
        with no_calibration_warnings():
            for name in self.logits:
                fitted_on = self._rows_of(name)[rows]
                temperature = CalibratorFitter("temperature")(fitted_on)
                by_row = nll_by_row(fitted_on.labels, temperature(fitted_on.logits))
                losses[name] = float(np.average(by_row, weights=fitted_on.weights))
        return losses

    def accuracy(self, name: str) -> float:
        """Return the accuracy of one head, before calibration."""
        return float(np.mean(self.logits[name].argmax(axis=1) == self.labels))

    def best(self, rows: Rows = ALL_ROWS) -> str:
        """Name the head with the lowest of the `losses` on some rows."""
        losses = self.losses(rows)
        return min(losses, key=losses.__getitem__)

    @property
    def unlearned(self) -> np.ndarray:
        """A mask of the rows whose class lies in one fold, so that their head never saw it."""
        classes = np.concatenate([np.unique(self.labels[fold]) for fold in self.folds])
        return np.bincount(classes)[self.labels] == 1

    @property
    def calibrator(self) -> str | None:
        """The `method` of the calibrator to fit on these logits."""
        # A bias would make up for an unlearned class, which the shipped head has learned.
        if self.asked_calibrator in (None, "auto") and self.unlearned.any():
            return "temperature"
        return self.asked_calibrator

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's logits and probabilities, by the other folds' head and calibrator."""
        logits, probs = np.empty((2, *next(iter(self.logits.values())).shape))
        fitter = CalibratorFitter(self.calibrator)
        with no_calibration_warnings():
            for fold in self.folds:
                of_best = self._rows_of(self.best(~fold))
                logits[fold] = of_best.logits[fold]
                probs[fold] = fitter(of_best[~fold])(logits[fold])
        return logits, probs

    def _rows_of(self, name: str) -> WeightedRows:
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        return WeightedRows(self.labels, self.logits[name], weights, self.groups)


@dataclass(frozen=True)
class Candidates:
    """Heads to choose among, with the examples that they learn from.

    Attributes:
        first_layers: They lead from the features as given to the `x` of the examples.
    """

    heads: Mapping[str, Head]
    examples: Examples
    recipe: HeadRecipe
    first_layers: tuple[keras.Layer, ...] = ()

    @classmethod
    def on_features(
        cls,
        heads: Mapping[str, Head],
        features: Examples,
        recipe: HeadRecipe,
        scaled_width: int = TUNED_WIDTH,
    ) -> Self:
        """Return candidates that get the features standardised, as by `scaled_columns`."""
        x, scaling = scaled_columns(features.x, scaled_width)
        return cls(heads, replace(features, x=x), recipe, (scaling,))

    def only(self, name: str, folds: int) -> Self:
        """Return one of the candidates alone, to be cross-fitted in so many folds."""
        recipe = replace(self.recipe, folds=folds)
        return replace(self, heads={name: self.heads[name]}, recipe=recipe)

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
        by_fold: dict[str, list[np.ndarray]] = {name: [] for name in self.heads}
        turns = list(itertools.product(self.heads, folds))
        for turn, (name, fold) in enumerate(turns):
            head, learned = self.heads[name], np.flatnonzero(is_learned & ~fold)
            on_step = functools.partial(_report_turn, stage, turn, len(turns))
            head.fit(self.examples, learned, self.recipe, on_step)
            logits = head.logits(self.examples.x, np.flatnonzero(fold))
            by_fold[name].append(_without_unseen_classes(logits, labels[learned]))
        order = np.argsort(np.concatenate([np.flatnonzero(fold) for fold in folds]))
        by_row = {name: np.concatenate(parts)[order] for name, parts in by_fold.items()}
        shared = group_ids(groups, len(labels))
        return OutOfFold(labels, by_row, folds, self.recipe.calibrator, groups=shared)

    def learn(self, groups: np.ndarray, weights: np.ndarray | None = None) -> "LearnedHead":
        """Cross-fit the heads, and fit the best on every row.

        `weights` say how many rows each row counts as in that choice, and for the calibrator.
        """
        out_of_fold = replace(self.cross_fit(groups), weights=weights)
        name = out_of_fold.best()
        every_row = np.arange(len(groups))
        on_step = functools.partial(_report_turn, "Training on all rows", 0, 1)
        self.heads[name].fit(self.examples, every_row, self.recipe, on_step)
        return LearnedHead(name, (*self.first_layers, self.heads[name].as_model()), out_of_fold)


@dataclass(frozen=True)
class LearnedHead:
    """The head that was chosen, as the layers from the features to logits, and the evidence."""

    name: str
    layers: tuple[keras.Layer, ...]
    out_of_fold: OutOfFold

    def after(self, first: keras.Model) -> keras.Model:
        """Return a model from the inputs of `first`, which makes the features, to logits."""
        return chained(first, self.layers, "logits_model")

    def held_out(self, rows: Split, features: np.ndarray, first: keras.Model) -> HeldOut:
        """Return the rows with their out-of-fold logits, and the features that `first` made."""
        evidence = self.out_of_fold
        predictions = predictions_for(rows, evidence.logits[self.name])
        return HeldOut(predictions, features, first.name, evidence.weights, evidence.folds)


def chained(first: keras.Model, more: tuple[keras.Layer, ...], name: str) -> keras.Model:
    """Return a model followed by more layers."""
    x = inputs = fresh_inputs(first)
    for layer in (first, *more):
        x = layer(x)
    return keras.Model(inputs, x, name=name)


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


def _report_turn(stage: str, turn: int, turns: int, share_of_turn: float) -> None:
    report_progress(stage, turn + share_of_turn, turns)
