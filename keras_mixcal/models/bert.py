"""BERT, DistilBERT and RoBERTa in stock Keras layers, from windows of tokens to a text's vector."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_mixcal.models.transformer_layers import TransformerBuilder, applied
from keras_mixcal.tensor_types import Tensor

MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")
POOLINGS = ("cls", "max", "mean")  # in the order in which sentence-transformers joins them
_LARGEST_TABLE = 2**24  # values
# What BERT calls the parts of the others, and of its own early files.
_RENAMED = {
    r"^(bert|distilbert|roberta)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^transformer\.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def first_position(config: Mapping[str, Any]) -> int:
    """Return the row of the positions' table that a text starts at. RoBERTa skips some."""
    if config["model_type"] in ("bert", "distilbert"):
        return 0
    return config.get("pad_token_id", 1) + 1


def bert(
    config: Mapping[str, Any],
    weights: dict[str, np.ndarray],
    pad_id: int,
    poolings: Sequence[str],
    normalises: bool,
) -> keras.Model:
    """Return a model from ids of the shape `(rows, windows, tokens)` to a vector for each row.

    Each window passes through the blocks alone, and counts by how many tokens it has.

    Args:
        config: The model's `config.json`.
        weights: By their PyTorch names. Those that are used are taken out.
        pad_id: The id that no output depends on.
        poolings: Which of `POOLINGS` make a window's vector.
        normalises: Whether the result has the length 1.
    """
    for theirs in list(weights):
        ours = theirs
        for pattern, replacement in _RENAMED.items():
            ours = re.sub(pattern, replacement, ours)
        weights[ours] = weights.pop(theirs)
    heads = config.get("n_heads") or config["num_attention_heads"]
    builder = _Builder(weights, heads, config.get("layer_norm_eps", 1e-12))

    texts = keras.Input((None, None), dtype="int32", name="tokens")
    ids = _windows_as_rows(texts)
    is_token = ops.not_equal(ids, pad_id)
    x = builder.embedded(ids, first_position(config))
    mask = ops.expand_dims(is_token, 1)
    for index in range(config.get("n_layers") or config["num_hidden_layers"]):
        x = builder.block(x, mask, f"encoder.layer.{index}", f"layer{index + 1}")

    present = ops.expand_dims(ops.cast(is_token, "float32"), 2)
    counts = ops.sum(present, axis=1)
    sums = [_times_count(pooling, x, present, counts) for pooling in poolings]
    owners = _owners_of_windows(texts)
    x = ops.matmul(owners, ops.concatenate(sums, axis=1)) / ops.matmul(owners, counts)
    if normalises:
        x = x / ops.sqrt(ops.sum(x * x, axis=1, keepdims=True) + 1e-24)
    return keras.Model(texts, layers.Identity(name="features")(x))


class _Builder(TransformerBuilder):
    def embedded(self, ids: Tensor, first_position: int) -> Tensor:
        def looked_up(table: np.ndarray, rows: Tensor, name: str) -> Tensor:
            return applied(layers.Embedding(*table.shape, "zeros", name=name), [table], rows)

        positions = self.weights["embeddings.position_embeddings.weight"][first_position:]
        if (types := self.weights.get("embeddings.token_type_embeddings.weight")) is not None:
            positions = positions.astype(np.float32) + types[0]
        # Keras holds three more copies of a weight while it loads or saves it.
        words = self.weights.pop("embeddings.word_embeddings.weight")
        parts = np.array_split(words, 1 + words.size // _LARGEST_TABLE, axis=1)
        x = ops.concatenate([looked_up(t, ids, f"words{n}") for n, t in enumerate(parts)], axis=2)
        x += looked_up(positions, ops.cumsum(ops.ones_like(ids), axis=1) - 1, "positions")
        return self.norm(x, self.pair("embeddings.LayerNorm"), "embedded")

    def block(self, x: Tensor, mask: Tensor, theirs: str, name: str) -> Tensor:
        output = self.pair(f"{theirs}.attention.output.dense")
        x += self.attention(
            x, f"{theirs}.attention.self", output, f"{name}_attention", attention_mask=mask
        )
        x = self.norm(x, self.pair(f"{theirs}.attention.output.LayerNorm"), f"{name}_norm")
        wide = self.dense(x, self.pair(f"{theirs}.intermediate.dense"), f"{name}_widen", "gelu")
        x += self.dense(wide, self.pair(f"{theirs}.output.dense"), f"{name}_narrow")
        return self.norm(x, self.pair(f"{theirs}.output.LayerNorm"), name)


def _times_count(pooling: str, x: Tensor, present: Tensor, counts: Tensor) -> Tensor:
    """Return each window's vector, times the number of its tokens."""
    if pooling == "mean":
        return ops.sum(x * present, axis=1)
    if pooling == "max":
        return ops.max(x + (present - 1) * 1e9, axis=1) * counts
    return x[:, 0] * counts


def _windows_as_rows(texts: Tensor) -> Tensor:
    """Join the first two axes. `Reshape` keeps one open axis, so the tokens' goes first."""
    joined = layers.Reshape((-1,), name="windows")(ops.transpose(texts, (2, 0, 1)))
    return ops.transpose(joined, (1, 0))


def _owners_of_windows(texts: Tensor) -> Tensor:
    """Return a matrix `(rows, rows · windows)`, which has a 1 where a window is of a row."""
    row_numbers = ops.cumsum(ops.ones_like(texts[:, :, 0]), axis=0)
    return ops.cast(ops.equal(row_numbers[:, :1], ops.reshape(row_numbers, (1, -1))), "float32")
