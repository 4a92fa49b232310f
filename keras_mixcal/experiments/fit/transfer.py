"""Learns by a `HeadRecipe`: encodes the rows, finds their scenes, and cross-fits the heads."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.data import Split
from keras_mixcal.data.grouping import with_scenes
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.heads.cross_fitting import (
    Candidates,
    LearnedHead,
    OutOfFold,
    chained,
)
from keras_mixcal.experiments.fit.heads.head import (
    Examples,
    Head,
    HeadTraining,
    StepListener,
    outputs_of,
)
from keras_mixcal.experiments.fit.heads.table import HEADS, candidates_for
from keras_mixcal.experiments.fit.plan import Learned, RunPlan
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.experiments.fit.recipes import TRANSFER
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving.finishing import HeldOut
from keras_mixcal.surgery.copying import ModelCopier


def learn_head(
    plan: RunPlan[HeadRecipe], folder: Path, callbacks: Sequence[keras.callbacks.Callback]
) -> Learned:
    """No `fit` is called, so nor are the callbacks. A resumed run starts again, from the cache."""
    started = time.perf_counter()
    keras.utils.set_random_seed(plan.settings.seed)
    encoder, blocks = encoder_and_blocks(plan)
    features = features_of(plan.dataset.train, encoder, blocks)
    dataset = with_scenes(
        plan.dataset,
        lambda part: features if part is plan.dataset.train else features_of(part, encoder, blocks),
    )
    rows, groups = dataset.train, dataset.train.units()
    frozen, candidates = heads_of_run(plan, encoder, blocks, features, groups)
    head = candidates.learn(groups)
    store.rows.write(folder, dataset, head.out_of_fold.folds)

    # Blocks that were trained give other features now, so the known data is described below them.
    unchanged = features if blocks is None else encoder.vectors(rows)
    held_out = head.held_out(rows, unchanged, encoder.model)
    folds = len(head.out_of_fold.folds)
    figures = {}
    if held_out.rows.groups is not None:
        # Folds by row tell how the head would do if new rows resembled these.
        stage = "Cross-fitting among look-alikes"
        by_row = frozen.only(head.name, folds).cross_fit(rows.equal_rows(), stage=stage)
        held_out = _with_every_class_learned(held_out, head, by_row)
        figures["accuracy_among_look_alikes"] = by_row.accuracy(head.name)
        if dataset.test:
            figures["accuracy_on_new_groups"] = head.out_of_fold.accuracy(head.name)

    def logits_of(rows: Split) -> np.ndarray:
        top = keras.Sequential(list(head.layers))
        return outputs_of(top, encoder.outputs(rows), np.arange(len(rows)))

    losses = head.out_of_fold.losses()
    return Learned(
        dataset,
        head.after(encoder.model),
        held_out,
        head.out_of_fold.calibrator,
        logits_of,
        time.perf_counter() - started,
        cross_fitted=head.out_of_fold.scored,
        group_figures=figures,
        metrics={"transfer": {"head": head.name, "out_of_fold_nll": losses, "folds": folds}},
        facts={"Model": _in_words(plan.recipe, head.name, losses, folds)},
    )


def encoder_and_blocks(plan: RunPlan[HeadRecipe]) -> tuple[Encoder, keras.Model | None]:
    """Return the part of the backbone that stays frozen, and the blocks to train, if any."""
    encoder, blocks = plan.backbone.encoder(plan.dataset), None
    assert encoder is not None
    if count := plan.recipe.unfreeze:
        if count > encoder.block_count:
            has = f"only {encoder.block_count}" if encoder.block_count else "none"
            raise InputError(
                f"`unfreeze={count}` needs as many blocks of a transformer, and "
                f"{plan.recipe.model} has {has}. "
                "To train a whole network, pass `recipe='finetune'`."
            )
        encoder, blocks = encoder.without_last_blocks(count)
    encoder.model.trainable = False
    return encoder, blocks


def heads_of_run(
    plan: RunPlan[HeadRecipe],
    encoder: Encoder,
    blocks: keras.Model | None,
    features: np.ndarray,
    groups: np.ndarray,
) -> tuple[Candidates, Candidates]:
    """Return the heads on the training rows' `features`, and the candidates for the model.

    These are the same unless there are `blocks` to train, which start under the best frozen head.
    """
    recipe, rows = plan.recipe, plan.dataset.train
    by_class = recipe.class_weights(plan.dataset)
    weights = np.ones(len(rows)) if by_class is None else by_class[rows.labels]
    examples = Examples(features, rows.labels, weights.astype(np.float32))
    num_classes, is_encoded = len(plan.dataset.class_names), bool(encoder.model.weights)
    method, seed = plan.settings.method_name, plan.settings.seed
    training = HeadTraining(method, plan.method_options, seed, recipe.decay_per_step(len(rows)))
    if blocks is None:
        candidates = candidates_for(examples, num_classes, recipe, training, is_encoded)
        return candidates, candidates

    usual = TRANSFER.adapted(plan.dataset, {})
    plain = HeadTraining("erm", {}, seed, usual.decay_per_step(len(rows)))
    frozen = candidates_for(examples, num_classes, usual, plain, is_encoded)
    tried = frozen.cross_fit(groups, stage="Cross-fitting the frozen heads")
    heads = {tried.best(): UnfrozenBlocks(blocks, frozen, tried, training)}
    return frozen, Candidates(heads, replace(examples, x=encoder.outputs(rows)), recipe)


def features_of(rows: Split, encoder: Encoder, blocks: keras.Model | None) -> np.ndarray:
    """Return the features that the whole backbone gives, as it was published."""
    if blocks is None:
        return encoder.vectors(rows)
    return outputs_of(blocks, encoder.outputs(rows), np.arange(len(rows)))


def _with_every_class_learned(held_out: HeldOut, head: LearnedHead, by_row: OutOfFold) -> HeldOut:
    """The shipped head knows a class of one group, so its rows must not pass for strangers.

    In the description of the known data, such rows take their logits and folds from `by_row`.
    """
    rows, unlearned = held_out.rows, head.out_of_fold.unlearned
    if rows.groups is None or not unlearned.any():
        return held_out
    familiar = replace(
        rows,
        outputs=np.where(unlearned[:, None], by_row.logits[head.name], rows.outputs),
        groups=np.where(unlearned, len(rows) + np.arange(len(rows)), rows.groups),
    )
    pairs = zip(by_row.folds, head.out_of_fold.folds, strict=False)
    folds = [np.where(unlearned, of_row, of_group) for of_row, of_group in pairs]
    return replace(held_out, familiar=familiar, folds=folds)


def _in_words(recipe: HeadRecipe, head: str, losses: dict[str, float], folds: int) -> str:
    source = "the vectors" if recipe.model == "none" else recipe.model
    if recipe.unfreeze:
        source += f", whose last {recipe.unfreeze} blocks were trained too"
    by_head = ", ".join(f"{name} {nll:.3f}" for name, nll in losses.items())
    return f"A {HEADS[head].words} on {source}. Out-of-fold NLL in {folds} folds: {by_head}."


@dataclass
class UnfrozenBlocks(Head):
    """Learns from tokens. The blocks start under a fitted head, so that no noise reaches them.

    Attributes:
        blocks: From tokens to features.
        frozen: The heads on the features of the blocks as they were published.
        tried: The out-of-fold logits of those heads.
    """

    blocks: keras.Model
    frozen: Candidates
    tried: OutOfFold
    training: HeadTraining

    def fit(
        self,
        examples: Examples,
        rows: np.ndarray,
        recipe: HeadRecipe,
        on_step: StepListener | None = None,
    ) -> None:
        head = self.frozen.heads[self.tried.best(rows)]
        head.fit(self.frozen.examples, rows, self.frozen.recipe)
        top = chained(self.blocks, (*self.frozen.first_layers, head.as_model()), "top")
        super().__init__(ModelCopier().copy(top), self.training)  # each fit has its own network
        tokens = _HalfOfThePatches(examples.x, np.random.default_rng(self.training.seed))
        super().fit(replace(examples, x=tokens), rows, recipe, on_step)


@dataclass(frozen=True)
class _HalfOfThePatches:
    """Gives each batch its class tokens and a random half of its patches, which halves the cost."""

    tokens: Any
    rng: np.random.Generator

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        tokens = self.tokens[rows]
        patches = 1 + self.rng.permutation(tokens.shape[1] - 1)[: tokens.shape[1] // 2]
        return tokens[:, np.append(0, patches)]
