"""Turns texts into the ids of their tokens, in windows of the length that an encoder takes."""

import functools
import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import tokenizers

from keras_mixcal.data.memory import return_freed_memory
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.errors import InputError, first_line

MOST_TOKENS = 16_384  # of one text: about 12,000 English words
_BATCH_TOKENS = 512


@dataclass(frozen=True)
class Tokenisation(Preparation):
    """Gives int32 ids of the shape `(rows, windows, tokens)`.

    Attributes:
        tokenizer: The content of a `tokenizer.json` that cuts a text into windows, and pads those.
        most_tokens: How many of a text are read. A warning names a text that has more.
    """

    tokenizer: str
    most_tokens: int

    @classmethod
    def in_windows(cls, tokenizer: dict[str, Any], window: int, pad: dict[str, Any]) -> Self:
        """Take a `tokenizer.json`, and set its length and which of its `added_tokens` pads."""
        truncation = {"max_length": window, "strategy": "LongestFirst", "stride": 0}
        padding = {"strategy": "BatchLongest", "direction": "Right", "pad_id": pad["id"]}
        padding |= {"pad_to_multiple_of": None, "pad_type_id": 0, "pad_token": pad["content"]}
        content = tokenizer | {"truncation": truncation, "padding": padding}
        return cls(json.dumps(content, ensure_ascii=False, separators=(",", ":")), MOST_TOKENS)

    @property
    def pad_id(self) -> int:
        """The id of the places that hold no token."""
        return _loaded(self.tokenizer).padding["pad_id"]

    @property
    def window(self) -> int:
        """How many tokens the encoder takes at once."""
        return _loaded(self.tokenizer).truncation["max_length"]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        texts = self._ids(rows)
        shapes = np.array([ids.shape for ids in texts], int).reshape(-1, 2)
        return self._stacked(texts, *shapes.max(axis=0, initial=1))

    def batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers and the ids of texts of about one length, the longest first.

        The batches have few shapes, since a backend may compile the network anew for each.
        """
        texts = self._ids(rows)
        waiting = np.argsort([-ids.size for ids in texts], kind="stable")
        while len(waiting):
            windows, tokens = map(_rounded_up, texts[waiting[0]].shape)
            tokens = min(tokens, self.window)
            count = min(max(_BATCH_TOKENS // (windows * tokens), 1), _rounded_up(len(waiting)))
            numbers, waiting = np.resize(waiting[:count], count), waiting[count:]
            yield numbers, self._stacked([texts[row] for row in numbers], windows, tokens)

    def warn_of_cuts(self, rows: np.ndarray) -> None:
        """Warn of the texts that pass the limit, as preparing them would."""
        self._ids(rows[[len(text) > self.most_tokens // 4 for text in rows]])

    def as_json(self) -> dict[str, Any]:
        """Return what a model keeps, and the constructor takes."""
        return asdict(self)

    def for_export(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the steps from a text to the model's input, and the file that they need."""
        windows = self.most_tokens // self.window
        steps = [
            "Trim the text, and encode it with the tokenizer's file and the library `tokenizers`.",
            f"The encoding and those in its `overflowing` are the windows. Keep {windows} at most.",
            "Pass their ids as int32, in the shape (rows, windows, tokens).",
            f"To pass several texts at once, fill both axes up with {self.pad_id}.",
        ]
        sizes = {"window": self.window, "most_windows": windows, "pad_id": self.pad_id}
        return {"kind": "texts", **sizes, "steps": steps}, {"tokenizer.json": self.tokenizer}

    def _ids(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return an array `(windows, tokens)` for each text."""
        tokenizer, most_windows = _loaded(self.tokenizer), self.most_tokens // self.window
        texts, cut = [], []
        for text in rows:
            first = tokenizer.encode(text)
            windows = [first, *first.overflowing]
            if len(windows) > most_windows:
                cut.append(text)
            texts.append(np.array([window.ids for window in windows[:most_windows]], np.int32))
        if cut:
            warnings.warn(
                f"Only the first {self.most_tokens:,} tokens of a text are read. That cuts "
                f"{len(cut):,} short, such as the one that starts with {cut[0][:40]!r}. Split "
                "such texts.",
                stacklevel=2,
            )
        return texts

    def _stacked(self, texts: list[np.ndarray], windows: int, tokens: int) -> np.ndarray:
        batch = np.full((len(texts), windows, tokens), self.pad_id, np.int32)
        for place, ids in zip(batch, texts, strict=True):
            place[: len(ids), : ids.shape[1]] = ids
        return batch


def release_tokenizers() -> None:
    """Give the memory of the loaded tokenizers back, until one is needed again."""
    _loaded.cache_clear()
    return_freed_memory()


@functools.lru_cache(maxsize=2)
def _loaded(tokenizer: str) -> Any:
    """A multilingual tokenizer takes 300 MB, so the copies of a model share it."""
    try:
        return tokenizers.Tokenizer.from_str(tokenizer)
    except Exception as error:  # the library raises no narrower one
        raise InputError(
            f"Cannot read the model's tokenizer: {first_line(error)}. Fetch it again."
        ) from error


def _rounded_up(count: int) -> int:
    """Return the next of 1 to 8, 10, 12, 14, 16, 20, 24, 28, 32, 40 and so on."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step
