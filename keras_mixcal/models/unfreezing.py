"""Cuts a transformer below its last blocks, so that those can be trained on cached tokens.

Features also come from earlier blocks. Those summaries ride in front of the tokens, as rows of the
same width, so that every block still takes and gives one tensor, which a method can mix.
"""

import re
from dataclasses import dataclass

import keras
from keras import layers

from keras_mixcal.errors import InputError
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.surgery.copying import ModelCopier
from keras_mixcal.tensor_types import Tensor


@dataclass(frozen=True)
class LastBlocks:
    """A transformer in two parts.

    Attributes:
        below: From inputs to the `summary_rows`, and the tokens after them.
        blocks: From those, for any number of tokens, to the whole encoder's features.
    """

    below: Encoder
    blocks: keras.Model
    summary_rows: int


def last_blocks(encoder: Encoder, count: int, name: str) -> LastBlocks:
    """Cut off so many blocks of the backbone of this name, or raise if it has fewer."""
    if encoder.preparation is not None:
        raise InputError(
            "`unfreeze` trains the last blocks of a transformer for images. Texts and tables only "
            "have heads trained on them. Leave it out."
        )
    model = encoder.model
    outputs = {layer.name: layer.output for layer in model.layers}
    depth = sum(bool(re.fullmatch(r"block[1-9]\d*", layer_name)) for layer_name in outputs)
    if count > depth:
        raise InputError(
            f"`unfreeze={count}` needs as many blocks of a transformer, and {name} has "
            f"{f'only {depth}' if depth else 'none'}. To train a whole network, pass "
            "`recipe='finetune'`."
        )
    cut = depth - count
    width = outputs["block0"].shape[-1]

    def as_rows(summary: Tensor) -> Tensor:
        return layers.Reshape((summary.shape[1] // width, width))(summary)

    def replayed(start: str, end: str, tokens: Tensor) -> Tensor:
        return ModelCopier().replay(keras.Model(outputs[start], outputs[end]), tokens)

    made = [outputs[f"summary{n}"] for n in range(cut, 0, -1) if f"summary{n}" in outputs]
    summaries = list(map(as_rows, made))
    carried = first_carried = sum(rows.shape[1] for rows in summaries)
    below = _stacked([*summaries, outputs[f"block{cut}"]])

    x = inputs = keras.Input((None, width), name="tokens")
    for n in range(cut + 1, depth + 1):
        summaries = [layers.Reshape((carried, width))(x[:, :carried])] if carried else []
        tokens = replayed(f"block{n - 1}", f"block{n}", x[:, carried:])
        if f"summary{n}" in outputs:
            summaries.insert(0, as_rows(replayed(f"block{n}", f"summary{n}", tokens)))
            carried += summaries[0].shape[1]
        x = _stacked([*summaries, tokens] if n < depth else summaries)
    blocks = keras.Model(inputs, layers.Flatten()(x), name="blocks")
    return LastBlocks(
        Encoder(keras.Model(model.input, below, name=model.name)), blocks, first_carried
    )


def _stacked(parts: list[Tensor]) -> Tensor:
    return layers.Concatenate(axis=1)(parts) if len(parts) > 1 else parts[0]
