"""Mixup with any mixing layer, from which it learns λ and the partner of each row."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.layers import MixingLayer, MixUp
from keras_mixcal.layers.augmentation import call_in_training, is_from_keras_cv
from keras_mixcal.layers.blending import blend, carry_mask, dtype_of, per_row, take_rows
from keras_mixcal.layers.predictions import as_targets
from keras_mixcal.surgery.head import Head
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.batches import labelled_batches
from keras_mixcal.training.losses import MixedBatch, of_pairs
from keras_mixcal.training.mixing_wrapper import MixingWrapper


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixupTraining(MixingWrapper):
    """Trains a classifier with mixup.

    loss = λ·wᵢ·L(yᵢ, p) + (1 − λ)·wⱼ·L(yⱼ, p), where p is the prediction for λ·xᵢ + (1 − λ)·xⱼ, L
    is the compiled loss, and w is each row's sample or class weight.

    Training metrics score each mixture against the label with the larger share. `evaluate` and
    `predict` do not mix.

    Args:
        base: The classifier. It is trained in place, and is `self.network`.
        alpha: λ is drawn from Beta(α, α) for each row. The default is 1.
        mixer: A layer to mix with, in place of `MixUp(alpha)`. It takes a dict of `"images"` and
            `"labels"`; one that returns only soft labels, such as `keras.layers.CutMix`, works too.
        mix_at: The name, or names, of the layers whose outputs are mixed, or `"input"`. By default
            mixing starts after the leading augmentation, lookup and embedding layers.
        from_logits: Whether `base` returns logits, where its last layer and the loss do not tell.
        seed: Makes the draws repeatable.

    Examples:
        >>> base = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> model = mixcal.MixupTraining(base, alpha=0.2)
        >>> model.compile()
        >>> sorted(model.fit(np.ones((6, 4)), np.arange(6) % 3, verbose=0).history)
        ['accuracy', 'ece', 'loss']

    References:
        Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018.
    """

    weighs_rows = True

    def __init__(
        self,
        base: keras.Model,
        alpha: float | None = None,
        *,
        mixer: keras.Layer | None = None,
        mix_at: str | Sequence[str] | None = None,
        from_logits: bool | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base, mix_at=mix_at, from_logits=from_logits, **kwargs)
        if mixer is None:
            alpha = 1.0 if alpha is None else alpha
            mixer = MixUp(alpha, fold=self.takes_lambda, seed=seed, dtype="float32", name="mixer")
        elif not isinstance(mixer, keras.Layer):
            raise InputError(f"`mixer` must be a Keras layer. Received: mixer={mixer!r}")
        elif alpha is not None or seed is not None:
            raise InputError("`alpha` and `seed` belong to the mixer. Pass them to it instead.")
        if is_from_keras_cv(mixer):
            mixer.supports_jit = False  # it draws λ with an op that XLA lacks
        self.mixer = mixer
        self.gives_soft_targets = isinstance(mixer, MixingLayer) and mixer.softens_labels

    @property
    def alpha(self) -> float | None:
        """The mixer's α, if it has one."""
        return getattr(self.mixer, "alpha", None)

    def network_lambda(self, lam: Tensor) -> Tensor | None:
        """Return the λ that the network is told for rows mixed with `lam`."""
        return None

    def mixed_pass(self, inputs: Nested, labels: Tensor, head: Head) -> MixedBatch:
        inputs = self.network_inputs(inputs)
        tensors = self._parts.run_to_mix(inputs)
        mixed, lam, partner = mix_tensors(self.mixer, tensors, labels, self._parts.num_outputs)
        (stage,) = self._parts.stages(inputs, head, self.network_lambda(lam))
        (logits,) = stage(mixed)
        label_share = lam if getattr(self.mixer, "mixes_labels", True) else ops.ones_like(lam)
        batch = of_pairs(logits, label_share, partner)
        if self.gives_soft_targets:
            targets = self.mixer.soften(as_targets(labels, max(logits.shape[1], 2)))
            batch["targets"] = targets[:, -logits.shape[1] :]
        return batch

    def fit(self, x: Nested = None, y: Nested = None, *args: Any, **kwargs: Any) -> Any:
        """Train, as `keras.Model.fit` does. A mixer that must see all the data does so first."""
        if getattr(self.mixer, "needs_adapt", False):
            if isinstance(x, Iterator):
                raise InputError("The mixer would use up the generator. Call its `adapt` first.")
            classes = num_classes(self.mixer, self._parts.num_outputs)
            self.mixer.adapt_to_batches(labelled_batches(x, y, batch_size=1024), classes)
        return super().fit(x, y, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mixer": keras.saving.serialize_keras_object(self.mixer)}


def mix_tensors(
    mixer: keras.Layer, tensors: list[Tensor], labels: Tensor, num_outputs: int | None
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Return mixed tensors, λ and partners. The mixer takes the first, and the others follow it."""
    first, *others = tensors
    if others and not getattr(mixer, "mixes_every_input", True):
        raise InputError(f"{type(mixer).__name__} takes one input, and the model mixes several.")
    if isinstance(mixer, MixingLayer):
        batch = {"images": first}
        if mixer.needs_labels or (num_outputs or 0) > 1:
            batch["labels"] = as_targets(labels, num_classes(mixer, num_outputs))
        mixed = mixer(batch, training=True)
    else:
        mixed = _mix_by_soft_labels(mixer, first)

    lam = per_row(ops.cast(mixed["lam"], "float32"), 1)
    partner = ops.cast(mixed["partner"], "int32")
    whole = ops.ones_like(partner, dtype="float32")
    lam = lam * whole
    input_share = lam if getattr(mixer, "mixes_inputs", True) else whole
    images = ops.cast(mixed["images"], dtype_of(first))
    carry_mask(images, first, partner, input_share)
    blended = (blend(x, take_rows(x, partner), input_share) for x in others)
    return [images, *blended], lam, partner


def num_classes(mixer: MixingLayer, num_outputs: int | None) -> int | None:
    """Return the classes: two for a single unit. Of a subclassed model only the mixer may know."""
    return mixer.num_classes if num_outputs is None else max(num_outputs, 2)


def _mix_by_soft_labels(mixer: keras.Layer, images: Tensor) -> dict[str, Tensor]:
    """Give each row a class of its own: the mixed labels then show λ and the partner."""
    rows = ops.arange(ops.shape(images)[0], dtype="int32")
    identity = ops.cast(ops.equal(rows[:, None], rows[None, :]), "float32")
    mixed = dict(call_in_training(mixer, {"images": images, "labels": identity}))
    if "lam" not in mixed or "partner" not in mixed:
        shares = ops.cast(mixed["labels"], "float32")
        mixed["lam"] = ops.sum(shares * identity, axis=1)
        mixed["partner"] = ops.argmax(shares * (1 - identity), axis=1)
    return mixed
