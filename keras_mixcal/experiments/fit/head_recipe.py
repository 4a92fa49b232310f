"""The kind of recipe that freezes an encoder, and cross-fits heads on its features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError, some_of
from keras_mixcal.experiments.fit.recipe import Recipe
from keras_mixcal.lazy import on_demand

FEW_ROWS = 10
_TUNED_STEPS = 200
_FOR_UNFROZEN_BLOCKS = {"epochs": 8, "learning_rate": 1e-4, "weight_decay": 0.05, "batch_size": 20}
# The settings that have no use on cached features, each with the values that ask for nothing.
_UNUSED: dict[str, tuple[Any, ...]] = {
    "validation_size": (),
    "validate_every": (),
    "xla": (),
    "steps_per_execution": (),
    "track_test": (False,),
    "refresh_batch_norm": (False,),
    "augment": ("none",),
    "precision": ("auto", "float32"),
}


@dataclass(frozen=True, kw_only=True)
class HeadRecipe(Recipe):
    """AdamW trains each head, and every row is both learned from and scored.

    Attributes:
        weight_decay: AdamW's decay in a run of 200 steps. A longer run spreads it out.
        folds: How many the rows are dealt into.
        unfreeze: If given, this many of the encoder's last blocks are then trained with the head.
    """

    weight_decay: float
    folds: int = 5
    unfreeze: int | None = None

    learn = staticmethod(on_demand("experiments.fit.transfer:learn_head"))
    holds_out = False

    def check(self, asked: Mapping[str, Any]) -> None:
        for name, idle_values in _UNUSED.items():
            if name in asked and asked[name] not in idle_values:
                raise InputError(
                    f"The recipe transfer learns from cached features, and has no use for "
                    f"`{name}`. Leave it out, or train a whole network with `recipe='tuned'`."
                )
        if "cutmix" in (asked.get("method"), asked["method_options"].get("mixer")):
            raise InputError(
                "CutMix needs images, and the recipe transfer mixes features. Choose another "
                "method, or train a whole network with `recipe='tuned'`."
            )
        if "unfreeze" in asked and asked.get("method") == "mixup-dt":
            raise InputError(
                "mixup-dt needs the mean of whole inputs, and `unfreeze` samples patches."
            )

    def adapted(self, dataset: Dataset, asked: Mapping[str, Any]) -> Self:
        if "unfreeze" in asked:
            return replace(self, **{**_FOR_UNFROZEN_BLOCKS, **asked})
        return replace(self, **{"epochs": self.epochs_for(len(dataset.train)), **asked})

    def cautions(self, dataset: Dataset) -> list[str]:
        counts = np.bincount(dataset.train.labels, minlength=len(dataset.class_names))
        small = np.flatnonzero(counts < FEW_ROWS)
        if not small.size:
            return super().cautions(dataset)
        sizes = some_of([f"{dataset.class_names[k]!r} has {counts[k]}" for k in small], 5)
        rough = f"With under {FEW_ROWS} rows a class, the figures and the calibration are rough"
        return [f"{rough}: {sizes}. Add more.", *super().cautions(dataset)]

    def epochs_for(self, rows: int) -> int:
        """Return the recipe's epochs, or as many as 200 steps take if that is more."""
        return max(self.epochs, round(_TUNED_STEPS / self.steps_per_epoch(rows)))

    def decay_per_step(self, rows: int) -> float:
        """Return the decay to give AdamW. More rows need less of it in each step."""
        steps = self.epochs * self.steps_per_epoch(rows)
        return self.weight_decay * min(_TUNED_STEPS / steps, 1.0)

    def rate_at(self, share_done: float) -> float:
        """Return the learning rate, which rises and falls in a line."""
        rising, falling = share_done / self.warmup, (1 - share_done) / (1 - self.warmup)
        return self.learning_rate * min(rising, falling)
