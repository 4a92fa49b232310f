"""Learns by a `HeadRecipe`: encodes the rows, finds their scenes, and cross-fits the heads."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_mixcal.data import Split
from keras_mixcal.data.grouping import with_scenes
from keras_mixcal.data.table_preparation import TablePreparation
from keras_mixcal.errors import ignoring
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.heads.cross_fitting import (
    MAIN_FEATURES,
    Candidates,
    held_out_of,
    joined,
)
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining
from keras_mixcal.experiments.fit.heads.network import outputs_of
from keras_mixcal.experiments.fit.heads.out_of_fold import ALL_ROWS, OutOfFold
from keras_mixcal.experiments.fit.heads.table import candidates_for, record_of_choice
from keras_mixcal.experiments.fit.leaks import leaks_among
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.plan import Learned, RunPlan
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.experiments.fit.unfrozen import UNFROZEN, UnfrozenBlocks
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.models.unfreezing import LastBlocks, last_blocks
from keras_mixcal.serving.backbone_cut import BACKBONE
from keras_mixcal.serving.finishing import HeldOut

_NEARLY_ALL = 0.99  # with so many groups for each row, folds by row would tell nothing new


def learn_head(
    plan: RunPlan[HeadRecipe], folder: Path, callbacks: Sequence[keras.callbacks.Callback]
) -> Learned:
    """No `fit` is called, so nor are the callbacks. A resumed run starts again, from the cache."""
    started = time.perf_counter()
    keras.utils.set_random_seed(plan.settings.seed)
    _check_options(plan)
    frozen = FrozenBackbone.of(plan)
    encoder, features = frozen.encoder, frozen.features(plan.dataset.train)

    def main_features(part: Split) -> np.ndarray:
        of_part = features if part is plan.dataset.train else frozen.features(part)
        return of_part[:, : encoder.main_width]

    dataset = with_scenes(plan.dataset, main_features)
    rows = dataset.train
    candidates = candidates_of_run(plan, encoder, features)
    counted = ALL_ROWS if rows.only_trains is None else rows.is_ordinary
    evidence = tried = replace(candidates.tried(rows.units()), counted=counted)
    store.rows.write(folder, dataset, tried.folds)
    choice = record_of_choice(candidates, tried)

    blocks = None
    if frozen.transformer is not None:
        blocks = unfrozen_blocks(plan, frozen.transformer, candidates, tried)
        evidence = blocks.against_frozen()
        losses = {f"{name}_nll": evidence.loss({name: 1.0}) for name in evidence.logits}
        is_kept = UNFROZEN in evidence.chosen
        choice["unfreeze"] = {"blocks": plan.recipe.unfreeze, "kept": is_kept, **losses}

    if blocks is not None and UNFROZEN in evidence.chosen:
        # Trained blocks give other features now, so the known data is described below them.
        below, head = blocks.transformer.below, blocks.on_all_rows()
        model, head_inputs = joined(below.model, head), below.outputs
        held_out = held_out_of(evidence, rows, below.vectors(rows), BACKBONE)
    else:
        head = candidates.model_of(tried.chosen)
        model, head_inputs = joined(encoder.model, head, encoder.main_width), frozen.features
        layer = BACKBONE if encoder.main_width is None else MAIN_FEATURES
        held_out = held_out_of(tried, rows, features[:, : encoder.main_width], layer)

    figures = {}
    are_alike = len(np.unique(rows.units())) < _NEARLY_ALL * len(rows)
    if held_out.rows.groups is not None and (are_alike or tried.unlearned.any()):
        # Folds by row tell how the heads would do if new rows resembled these.
        chosen = candidates.only(tried.chosen, len(tried.folds))
        by_row = chosen.cross_fit(rows.equal_rows(), stage="Cross-fitting among look-alikes")
        by_row = replace(by_row, counted=counted)
        held_out = _with_every_class_learned(held_out, tried, by_row)
        figures["accuracy_among_look_alikes"] = by_row.accuracy(tried.chosen)
        if dataset.test:
            figures["accuracy_on_new_groups"] = float(
                np.mean(evidence.scored()[0].argmax(axis=1) == rows.labels[counted])
            )

    metrics: dict[str, Any] = {"transfer": choice}
    if isinstance(encoder.preparation, TablePreparation):
        metrics["leaks"] = leaks_among(encoder.preparation, rows.inputs, rows.labels, tried.folds)
    return Learned(
        dataset,
        model,
        held_out,
        evidence.calibrator,
        lambda part: outputs_of(head, head_inputs(part), np.arange(len(part))),
        time.perf_counter() - started,
        cross_fitted=evidence.scored,
        group_figures=figures,
        metrics=metrics,
        facts={"Backbone": plan.recipe.model} if encoder.model.weights else {},
        preparation=getattr(encoder, "preparation", None),
    )


@dataclass(frozen=True)
class FrozenBackbone:
    """A run's encoder and, if its last blocks are to be trained, the same in two parts."""

    encoder: Encoder
    transformer: LastBlocks | None

    @classmethod
    def of(cls, plan: RunPlan[HeadRecipe]) -> Self:
        """Build the plan's backbone."""
        encoder, transformer = plan.backbone.encoder(plan.dataset), None
        assert encoder is not None
        if plan.recipe.unfreeze:
            transformer = last_blocks(encoder, plan.recipe.unfreeze, plan.recipe.model)
        encoder.model.trainable = False
        return cls(encoder, transformer)

    def features(self, rows: Split) -> np.ndarray:
        """Return all the features that the backbone gives, as it was published."""
        if self.transformer is None:
            return self.encoder.outputs(rows)[np.arange(len(rows))]
        tokens = self.transformer.below.outputs(rows)
        return outputs_of(self.transformer.blocks, tokens, np.arange(len(rows)))


def candidates_of_run(
    plan: RunPlan[HeadRecipe], encoder: Encoder, features: np.ndarray
) -> Candidates:
    """Return the heads on the training rows' `features`, as the encoder has made them."""
    recipe, rows = plan.recipe, plan.dataset.train
    by_class = recipe.class_weights(plan.dataset)
    weights = np.ones(len(rows)) if by_class is None else by_class[rows.labels]
    classes = len(plan.dataset.class_names)
    examples = Examples(features, rows.labels, weights.astype(np.float32), classes)
    if recipe.unfreeze:  # the other settings of the recipe are for the blocks
        shared = {name: getattr(recipe, name) for name in ("folds", "calibrator", "unfreeze")}
        recipe = replace(TRANSFER.adapted(plan.dataset, {}), **shared)
    method = None if plan.chooses_method else plan.method_name
    options = None if plan.chooses_method else plan.method_options
    width, seed = encoder.last_layer_width, plan.settings.seed
    return candidates_for(examples, recipe, width, seed, method, options, roles=encoder.roles)


def unfrozen_blocks(
    plan: RunPlan[HeadRecipe], transformer: LastBlocks, frozen: Candidates, tried: OutOfFold
) -> UnfrozenBlocks:
    """Return the last blocks, ready to be trained by the plan's method."""
    tokens = transformer.below.outputs(plan.dataset.train)
    training = HeadTraining(plan.recipe, plan.method_name, plan.method_options, plan.settings.seed)
    return UnfrozenBlocks(transformer, tokens, frozen, tried, training)


def _check_options(plan: RunPlan[HeadRecipe]) -> None:
    """The method's wrapper knows which values are wrong, and says so before the slow work."""
    if plan.settings.method_options:
        network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])
        with ignoring(UserWarning):  # that it has no cut
            METHODS[plan.method_name].wrap(network, **plan.method_options)


def _with_every_class_learned(held_out: HeldOut, tried: OutOfFold, by_row: OutOfFold) -> HeldOut:
    """The shipped head knows a class of one group, so its rows must not pass for strangers.

    In the description of the known data, such rows take their logits and folds from `by_row`.
    """
    counted = tried.counted
    rows, unlearned = held_out.rows, tried.unlearned[counted]
    if rows.groups is None or not unlearned.any():
        return held_out
    familiar = replace(
        rows,
        outputs=np.where(unlearned[:, None], by_row.mean(tried.chosen)[counted], rows.outputs),
        groups=np.where(unlearned, len(rows) + np.arange(len(rows)), rows.groups),
    )
    pairs = zip(by_row.folds, held_out.folds, strict=False)
    folds = [np.where(unlearned, of_row[counted], of_group) for of_row, of_group in pairs]
    return replace(held_out, familiar=familiar, folds=folds)
