"""Trains on a frozen backbone's features, with every row both trained on and scored."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.data import Split
from keras_mixcal.data.grouping import with_scenes
from keras_mixcal.data.splitting import folds_of
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.fit.columns import scaled_columns
from keras_mixcal.experiments.fit.cross_fitting import OutOfFold
from keras_mixcal.experiments.fit.frozen_features import feature_vectors, frozen_outputs
from keras_mixcal.experiments.fit.heads import (
    HEADS,
    MOST_WHITENED,
    TUNED_WIDTH,
    WHITENED,
    Examples,
    Trainer,
    make_head,
    outputs_of,
    whitening,
)
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.recipes import RECIPES, Recipe, epochs_for
from keras_mixcal.robustness.results import Progress, no_progress
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs

_IN_WORDS = {
    "linear": "linear head",
    "hidden": "head with a hidden layer",
    WHITENED: "head with a whitening layer and a hidden layer",
}
# Takes the rows to train on and what is told of its steps. Returns the trainer, which has done so.
Learner = Callable[[np.ndarray, Callable[[float], object]], Trainer]


@dataclass(frozen=True)
class Candidates:
    """The ways to learn from some examples, and the layers that lead from features to their `x`."""

    examples: Examples
    learners: dict[str, Learner]
    first: list[keras.Layer]

    def out_of_fold(
        self,
        folds: list[np.ndarray],
        calibrator: str,
        progress: Progress = no_progress,
        trusted: np.ndarray | bool = True,
        groups: np.ndarray | None = None,
    ) -> OutOfFold:
        """Train each on the `trusted` rows outside a fold, and keep its logits for the fold."""
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self.learners}
        turns = list(itertools.product(self.learners, folds))
        for turn, (name, fold) in enumerate(turns):
            on_step = functools.partial(_of_turn, progress, turn, len(turns))
            learned = np.flatnonzero(~fold & trusted)
            trainer = self.learners[name](learned, on_step)
            found = outputs_of(trainer.model, self.examples.x, np.flatnonzero(fold))
            parts[name].append(_without_unseen(found, self.examples.labels[learned]))
        order = np.argsort(np.concatenate([np.flatnonzero(fold) for fold in folds]))
        logits = {name: np.concatenate(own)[order] for name, own in parts.items()}
        return OutOfFold(self.examples.labels, logits, folds, calibrator, groups=groups)

    def only(self, name: str) -> "Candidates":
        """Return one of the candidates alone."""
        return replace(self, learners={name: self.learners[name]})

    def on_all_rows(self, name: str, progress: Progress = no_progress) -> list[keras.Layer]:
        """Train one on every row, and return the layers from the features to its logits."""
        rows = np.arange(len(self.examples.labels))
        trainer = self.learners[name](rows, lambda done: progress("Training on all rows", done, 1))
        return [*self.first, trainer.trained()]


def heads(
    examples: Examples, trainers: dict[str, Trainer], recipe: Recipe, seed: int
) -> Candidates:
    """Return candidates that learn from standardised features."""
    width = TUNED_WIDTH if "network" not in trainers else examples.x.shape[1]
    x, scaling = scaled_columns(examples.x, width)
    standardised = replace(examples, x=x)

    def learn(name: str, rows: np.ndarray, on_step: Callable[[float], object]) -> Trainer:
        trainer = trainers[name]
        trainer.reset(seed)
        if name == WHITENED:  # it takes the labels, so each fold has its own
            kernel = whitening(x[rows], examples.labels[rows])
            trainer.model.get_layer(WHITENED).set_weights([kernel.astype(np.float32)])
        trainer.fit(standardised, rows, recipe, seed, on_step)
        return trainer

    learners: dict[str, Learner] = {name: functools.partial(learn, name) for name in trainers}
    return Candidates(standardised, learners, [scaling])


class Transfer:
    """A plan's backbone, split where training starts, and the ways to train what lies above.

    Attributes:
        dataset: The plan's, with the scenes that the backbone has found.
        folds: A mask of each fold's training rows.
    """

    def __init__(self, plan: RunPlan, progress: Progress = no_progress) -> None:
        self._plan, self._progress = plan, progress
        keras.utils.set_random_seed(plan.settings.seed)
        backbone = plan.recipe.backbone().features(plan.dataset)
        self.frozen, blocks = _split(backbone, plan.recipe)
        self.frozen.trainable = False

        self.dataset = with_scenes(plan.dataset, functools.partial(self._scene_features, blocks))
        self.folds = folds_of(self.dataset.train, plan.recipe.folds or 0)
        self._groups = group_ids(self.dataset.train.units(), len(self.dataset.train))

        rows, by_class = plan.dataset.train, plan.recipe.class_weights(plan.dataset)
        weights = np.ones(len(rows)) if by_class is None else by_class[rows.labels]
        examples = Examples(self.outputs(rows), rows.labels, weights.astype(np.float32))
        if blocks is None:
            features = replace(examples, x=examples.x[np.arange(len(rows))])
            self._frozen_heads = self._heads(features, plan.recipe, plan.settings.method_name)
            self.candidates = self._frozen_heads
        else:
            self._frozen_heads, self.candidates = self._unfrozen(examples, blocks)

    def outputs(self, rows: Split) -> Any:
        """Return what the frozen part makes of the rows. Only new images pass through it."""
        return frozen_outputs(self.frozen, rows, self._progress)

    def features(self) -> np.ndarray:
        """Return the frozen part's vector for each training row: of tokens, their mean."""
        return feature_vectors(self.frozen, self.dataset.train, self._progress)

    def out_of_fold(self, trusted: np.ndarray | bool = True) -> OutOfFold:
        """Cross-fit every candidate. Only the rows in the mask `trusted` are learned from."""
        return self.candidates.out_of_fold(
            self.folds, self._plan.recipe.calibrator, self._progress, trusted, self._groups
        )

    def among_look_alikes(self, head: str) -> OutOfFold | None:
        """Cross-fit a frozen head in folds by row, which is as if new rows resembled these."""
        if self._groups is None:
            return None
        rows = self.dataset.train
        by_row = folds_of(replace(rows, groups=None, look_alikes=None), len(self.folds))

        def progress(title: str, done: float, total: float) -> None:
            self._progress(f"{title} among look-alikes", done, total)

        return self._frozen_heads.only(head).out_of_fold(by_row, "temperature", progress)

    def _scene_features(self, blocks: keras.Model | None, rows: Split) -> np.ndarray:
        if blocks is None:
            return feature_vectors(self.frozen, rows, self._progress)
        return outputs_of(blocks, self.outputs(rows), np.arange(len(rows)))

    def in_words(self, chosen: dict[str, Any]) -> str:
        """Say what was trained, given the `transfer` entry of `metrics.json`."""
        recipe = self._plan.recipe
        source = "the vectors" if recipe.model == "none" else recipe.model
        blocks = f", whose last {recipe.unfreeze} blocks were trained too" * bool(recipe.unfreeze)
        losses = ", ".join(f"{name} {nll:.3f}" for name, nll in chosen["out_of_fold_nll"].items())
        return (
            f"A {_IN_WORDS[chosen['head']]} on {source}{blocks}. "
            f"Out-of-fold NLL in {chosen['folds']} folds: {losses}."
        )

    def _heads(self, features: Examples, recipe: Recipe, method: str) -> Candidates:
        plan, seed = self._plan, self._plan.settings.seed
        options = plan.method_options if method == plan.settings.method_name else {}
        decay = recipe.decay(len(features.labels))
        sizes = features.x.shape[1], len(plan.dataset.class_names)
        kinds = [*HEADS]
        if self.frozen.weights and sizes[0] <= MOST_WHITENED:
            kinds.append(WHITENED)
        trainers = {k: Trainer(make_head(k, *sizes, seed), method, options, decay) for k in kinds}
        return heads(features, trainers, recipe, seed)

    def _unfrozen(self, tokens: Examples, blocks: keras.Model) -> tuple[Candidates, Candidates]:
        """Return the heads on the frozen blocks, and the candidate that trains those blocks too.

        The blocks start under the better head, fitted already, so that no noise reaches them.
        """
        plan, recipe, count = self._plan, self._plan.recipe, len(tokens.labels)
        features = replace(tokens, x=outputs_of(blocks, tokens.x, np.arange(count)))
        frozen = replace(RECIPES["transfer"], epochs=epochs_for("transfer", count))
        start = self._heads(features, frozen, "erm")
        tried = start.out_of_fold(self.folds, "temperature")

        def learn(rows: np.ndarray, on_step: Callable[[float], object]) -> Trainer:
            head = start.learners[tried.best(rows)](rows, float).network
            network = ModelCopier().copy(chained(blocks, [*start.first, head], "top"))
            trainer = Trainer(
                network, plan.settings.method_name, plan.method_options, recipe.decay(count)
            )
            thinned = replace(
                tokens, x=_SomeTokens(tokens.x, np.random.default_rng(plan.settings.seed))
            )
            trainer.fit(thinned, rows, recipe, plan.settings.seed, on_step)
            return trainer

        return start, Candidates(tokens, {tried.best(): learn}, [])


@dataclass(frozen=True)
class _SomeTokens:
    """Gives each batch its class tokens and a random half of its patches, which halves the cost."""

    tokens: Any
    rng: np.random.Generator

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        tokens = self.tokens[rows]
        patches = 1 + self.rng.permutation(tokens.shape[1] - 1)[: tokens.shape[1] // 2]
        return tokens[:, np.append(0, patches)]


def chained(model: keras.Model, more: list[keras.Layer], name: str) -> keras.Model:
    """Return a model followed by more layers."""
    x = inputs = fresh_inputs(model)
    for layer in (model, *more):
        x = layer(x)
    return keras.Model(inputs, x, name=name)


def _split(backbone: keras.Model, recipe: Recipe) -> tuple[keras.Model, keras.Model | None]:
    if not recipe.unfreeze:
        return backbone, None
    ends = [layer for layer in backbone.layers if re.fullmatch(r"block\d+", layer.name)]
    if recipe.unfreeze >= len(ends):
        has = f"only {len(ends) - 1}" if ends else "none"
        raise InputError(
            f"`unfreeze={recipe.unfreeze}` needs as many blocks of a transformer, and "
            f"{recipe.model} has {has}. To train a whole network, pass `recipe='finetune'`."
        )
    cut = ends[-1 - recipe.unfreeze].output
    blocks, tokens = (
        keras.Model(cut, backbone.output),
        keras.Input((None, cut.shape[-1]), name="tokens"),
    )
    of_any_number = keras.Model(tokens, ModelCopier().replay(blocks, tokens), name="blocks")
    return keras.Model(backbone.input, cut, name="backbone"), of_any_number


def _without_unseen(logits: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """A head that names a class which it never saw has only noticed that the rows are others."""
    is_seen = np.bincount(learned, minlength=logits.shape[1]) > 0
    lowest = logits[:, is_seen].min(axis=1, keepdims=True) - 1e-3
    return np.where(is_seen, logits, np.minimum(logits, lowest))


def _of_turn(progress: Progress, turn: int, turns: int, done: float) -> None:
    progress("Cross-fitting", turn + done, turns)
