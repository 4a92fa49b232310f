"""Trains a transformer's last blocks under the chosen heads, and keeps them only if they gain."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_mixcal.experiments.fit.heads.cross_fitting import Candidates, joined
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining, StepListener
from keras_mixcal.experiments.fit.heads.network import NetworkTrainer, outputs_of
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold, Shares
from keras_mixcal.experiments.fit.heads.threads import one_by_one
from keras_mixcal.models.unfreezing import LastBlocks
from keras_mixcal.progress import progress_reported_to
from keras_mixcal.surgery.copying import ModelCopier

FROZEN, UNFROZEN = "frozen", "unfrozen"


@dataclass(frozen=True)
class UnfrozenBlocks:
    """The blocks start under fitted heads, so that no noise reaches them.

    Attributes:
        tokens: What the blocks get, for each training row.
        frozen: The heads on the features of the blocks as they were published.
        tried: The out-of-fold logits of those heads.
    """

    transformer: LastBlocks
    tokens: Any
    frozen: Candidates
    tried: OutOfFold
    training: HeadTraining

    def against_frozen(self) -> OutOfFold:
        """Return the logits of the two on the same folds, of which one is to be chosen."""
        tried = self.tried
        frozen, unfrozen = np.empty((2, *tried.mean(tried.chosen).shape), np.float32)

        def score(fold: np.ndarray, shares: Shares, on_step: StepListener) -> None:
            trained = self.trained(shares, np.flatnonzero(~fold), on_step)
            unfrozen[fold] = outputs_of(trained, self.tokens, np.flatnonzero(fold))
            frozen[fold] = tried.mean(shares)[fold]

        pairs = zip(tried.folds, tried.chosen_without_each_fold, strict=True)
        one_by_one([functools.partial(score, *pair) for pair in pairs], "Cross-fitting the blocks")
        return replace(tried, logits={FROZEN: frozen, UNFROZEN: unfrozen}, takes_mean=False)

    def on_all_rows(self) -> keras.Model:
        """Return the trained blocks with the chosen heads, from tokens to logits."""
        job = functools.partial(self.trained, self.tried.chosen, np.arange(len(self.tried.labels)))
        return one_by_one([job], "Training the blocks on all rows")[0]

    def trained(self, shares: Shares, rows: np.ndarray, on_step: StepListener) -> keras.Model:
        """Fit a mean of heads on some rows, and then a copy of the blocks under it."""
        with progress_reported_to(lambda *_: None):  # it is a moment of the blocks' stage
            head = self.frozen.model_of(shares, rows)
        head.trainable = False
        top = ModelCopier().copy(joined(self.transformer.blocks, head))
        top.name = "top"
        every, rng = self.frozen.examples, np.random.default_rng(self.training.seed)
        x = _HalfOfThePatches(self.tokens, rows, self.transformer.summary_rows + 1, rng)
        examples = Examples(x, every.labels[rows], every.weights[rows], every.num_classes)
        trainer = NetworkTrainer(top, self.training, self.training.recipe.decay_per_step(len(rows)))
        return trainer.fit(examples, self.training, on_step).model


@dataclass(frozen=True)
class _HalfOfThePatches:
    """Gives a batch of some `rows` a random half of its patches, which halves the cost."""

    tokens: Any
    rows: np.ndarray
    first_patch: int  # summaries and the class token come before it
    rng: np.random.Generator

    def __getitem__(self, batch: np.ndarray) -> np.ndarray:
        tokens = self.tokens[self.rows[batch]]
        patches = self.rng.permutation(np.arange(self.first_patch, tokens.shape[1]))
        return tokens[:, np.append(np.arange(self.first_patch), patches[: (len(patches) + 1) // 2])]
