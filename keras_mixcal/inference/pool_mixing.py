"""Mixup inference (MI): predicting from mixtures with a pool of training rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.calibration.inputs import require_count, require_finite
from keras_mixcal.data.disk_images import DiskImages
from keras_mixcal.errors import InputError
from keras_mixcal.inference.ensembles import like_outputs, mean_of, members_of
from keras_mixcal.keras_internals import deserialize_built
from keras_mixcal.layers.blending import blend, remix_weight
from keras_mixcal.layers.lambda_sampling import LambdaPairSampler
from keras_mixcal.layers.predictions import with_every_class
from keras_mixcal.tensor_types import Tensor

POOL_SIZE = 512
_HASHED_VALUES = 4096  # of a row; with more, the sum could pass 32 bits
_LARGEST_PRIME_BYTE = 251


def mixup_inference(
    models: keras.Model | Sequence[keras.Model],
    pool: np.ndarray,
    *,
    draws: int = 15,
    alpha: float = 1.0,
    margin: float = 0.0,
    one_pass: bool = False,
    pool_size: int = POOL_SIZE,
    seed: int = 0,
    from_logits: bool | None = None,
) -> keras.Model:
    """Return a model that predicts by mixup inference, in uncalibrated probabilities.

    Each draw mixes the input twice with a row of the pool, with λ₁ in [0.5, 1] and λ₂ in [0, 0.5],
    and decouples the input's own logits. The draws' probabilities are averaged. Which rows an input
    meets follows from a hash of its values, so it gets the same answer in any batch and process.

    The model keeps its pool, so a saved file holds those training rows.

    Args:
        models: A classifier with one input, usually trained with mixup. Several take turns, draw
            by draw: that is MI across an ensemble. Their calibrators are left out.
        pool: Training inputs.
        draws: How many.
        alpha: The λs are drawn from Beta(α, α) and folded. Use the α of training.
        margin: The least λ₁ − λ₂.
        one_pass: The paper's MI-O: λ₂ is 0, so the pool's outputs are computed once, and a draw
            costs one pass and not two.
        pool_size: How many rows of `pool` to keep, at random.
        seed: For those rows and their λs.
        from_logits: As for `mixcal.calibrate`.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
        >>> mixcal.inference.mixup_inference(base, np.eye(2), draws=2).output_shape
        (None, 3)

    References:
        Wang et al., "On the Pitfall of Mixup for Uncertainty Calibration", CVPR 2023, section 5.1.
    """
    is_array = isinstance(pool, np.ndarray | DiskImages)
    if not is_array or pool.dtype.kind not in "biuf" or pool.ndim < 2 or not len(pool):
        raise InputError("The pool must be one NumPy array of training inputs, with some rows.")
    require_count(pool_size, "pool_size")
    rows = pool[np.random.default_rng(seed).permutation(len(pool))[:pool_size]].astype(np.float32)
    require_finite(rows, "pool")
    members = members_of(models, rows[:1], from_logits)
    (stated, *others) = members[0].inputs
    shape = rows.shape[1:]
    fits = len(stated.shape[1:]) == len(shape) and all(
        size in (None, given) for size, given in zip(stated.shape[1:], shape, strict=True)
    )
    if others or not fits or not keras.backend.is_float_dtype(stated.dtype):
        raise InputError(
            f"The model must take one float input, like the pool's rows of shape {shape}. "
            f"Received: {', '.join(f'{x.dtype} {x.shape[1:]}' for x in members[0].inputs)}"
        )
    layer = MixupInference(members, rows.shape, draws, one_pass, name="mixup_inference")
    layer.pool.assign(rows)
    lam1, lam2 = LambdaPairSampler(alpha, margin)(len(rows), keras.random.SeedGenerator(seed))
    layer.lambdas.assign(ops.stack([lam1, ops.zeros_like(lam2) if one_pass else lam2], axis=1))
    if one_pass:
        outputs = [member.predict(rows, batch_size=128, verbose=0) for member in members]
        layer.pool_logits.assign(np.stack(outputs))
    inputs = keras.Input(shape, dtype="float32", name=stated.name)
    return mean_of(inputs, [layer(inputs)], "mi_o" if one_pass else "mi")


@keras.saving.register_keras_serializable(package="keras_mixcal")
class MixupInference(keras.Layer):
    """The layer inside `mixup_inference`, which gives logits of the draws' mean probabilities."""

    def __init__(
        self,
        members: Sequence[keras.Model],
        pool_shape: Sequence[int],
        draws: int,
        one_pass: bool,
        **kwargs: Any,
    ) -> None:
        if draws < len(members):
            raise InputError(f"Each of {len(members)} models needs a draw. Received: {draws=}")
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.members = list(members)
        self.draws = draws
        self.one_pass = one_pass
        rows = pool_shape[0]
        self._width = members[0].output_shape[-1]
        table = functools.partial(self.add_weight, initializer="zeros", trainable=False)
        self.pool = table(tuple(pool_shape), name="pool")
        self.lambdas = table((rows, 2), name="lambdas")
        if one_pass:
            self.pool_logits = table((len(members), rows, self._width), name="pool_logits")
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        first_row = _hash(inputs)
        total = ops.full((ops.shape(inputs)[0], max(self._width, 2)), -1e30, "float32")
        for index in range(len(self.members)):

            def add_draw(turn: Tensor, total: Tensor, index: int = index) -> Tensor:
                rows = (first_row + turn * len(self.members) + index) % self.pool.shape[0]
                log_probs = ops.log_softmax(with_every_class(self._decoupled(index, inputs, rows)))
                return ops.logsumexp(ops.stack([total, log_probs]), axis=0)

            # A loop, so that the network is compiled once and not for every draw.
            turns = len(range(index, self.draws, len(self.members)))
            total = ops.fori_loop(0, turns, add_draw, total)
        return like_outputs(total - math.log(self.draws), self._width)

    def _decoupled(self, index: int, inputs: Tensor, rows: Tensor) -> Tensor:
        member = self.members[index]
        partners = ops.take(self.pool, rows, axis=0)
        lam1, lam2 = ops.unstack(ops.take(self.lambdas, rows, axis=0), 2, axis=1)

        def logits_at(lam: Tensor) -> Tensor:
            mixed = tree.pack_sequence_as(member.input, [blend(inputs, partners, lam)])
            return member(mixed, training=False)

        if self.one_pass:
            second = ops.take(self.pool_logits[index], rows, axis=0)
        else:
            second = logits_at(lam2)
        return blend(logits_at(lam1), second, remix_weight(lam1, lam2, 1.0))

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((inputs.shape[0], self._width), "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "members": [keras.saving.serialize_keras_object(m) for m in self.members],
            "pool_shape": list(self.pool.shape),
            "draws": self.draws,
            "one_pass": self.one_pass,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**deserialize_built(config, custom_objects))


def _hash(inputs: Tensor) -> Tensor:
    """Return a number for each row. Whole numbers add up the same on every device."""
    size = math.prod(inputs.shape[1:])
    values = ops.reshape(ops.stop_gradient(inputs), (-1, size))[:, :: -(-size // _HASHED_VALUES)]
    levels = ops.cast(ops.clip(ops.round(values * 256), -(2.0**30), 2.0**30), "int32")
    factors = (np.arange(values.shape[1], dtype=np.int32) * 31 + 7) % 127 + 1
    terms = ops.mod(levels, _LARGEST_PRIME_BYTE) * ops.convert_to_tensor(factors)
    return ops.cast(ops.sum(terms, axis=1), "int32")
