"""A transformer's last blocks, trained together with the best head on their frozen features."""

from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_mixcal.experiments.fit.head_recipe import HeadRecipe
from keras_mixcal.experiments.fit.heads.cross_fitting import Candidates, chained
from keras_mixcal.experiments.fit.heads.head import Examples, Head, HeadTraining, StepListener
from keras_mixcal.experiments.fit.heads.out_of_fold import OutOfFold
from keras_mixcal.surgery.copying import ModelCopier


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
