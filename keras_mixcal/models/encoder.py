"""A frozen network from inputs to features, and its outputs, which are kept on disk by row."""

import functools
import hashlib
import json
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.data import Split
from keras_mixcal.data.images.pixel_cache import cache_folder, keeping
from keras_mixcal.files import written_whole
from keras_mixcal.progress import report_progress
from keras_mixcal.surgery.copying import ModelCopier

BATCH_SIZE = 8  # its activations then stay in the processor's cache
_ROWS_READ_AT_ONCE = 64
_STORED = np.dtype("<f4")
_CHECKSUM_BYTES = 4  # they follow the values
# The keys of a Keras config that hold layers' names, and the endings of those that no output feels.
_NAMES = ("name", "keras_history", "input_layers", "output_layers")
_WITHOUT_EFFECT = ("trainable", "seed", "_initializer", "compile_config", "shared_object_id")


class Encoder:
    """Turns rows into features. A row passes through the model once, and is then read from disk.

    Args:
        model: From raw inputs to a vector or to tokens. One without weights only flattens its rows.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self._verified: set[Path] = set()

    @functools.cached_property
    def cache_key(self) -> str:
        """A digest of the model's weights, its layers' settings and how they are connected."""
        graph = _anonymous(keras.saving.serialize_keras_object(self.model), {})
        content = json.dumps([self.model.input_shape[1:], graph], default=repr)
        digest = hashlib.sha256(content.encode())
        for weight in self.model.weights:
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()[:16]

    def outputs(self, rows: Split) -> "np.ndarray | CachedOutputs":
        """Return the model's outputs on the rows, which an array of row numbers can index."""
        if not self.model.weights:
            return np.asarray(rows.inputs, np.float32).reshape(len(rows), -1)
        files, missing = self._files_of(rows), self.missing_rows(rows)
        for start in range(0, len(missing), BATCH_SIZE):
            batch = missing[start : start + BATCH_SIZE]
            with devices.unsharded():  # filled up, so that one compiled pass serves all
                outputs = self.model.predict_on_batch(rows.inputs[np.resize(batch, BATCH_SIZE)])
            for row, output in zip(batch, outputs, strict=False):
                _write(files[row], output)
            stage = f"Features of {len(missing):,} new images"
            report_progress(stage, start + len(batch), len(missing))
        self._verified.update(files)
        return CachedOutputs(files, self.model.output_shape[1:])

    def vectors(self, rows: Split) -> np.ndarray:
        """Return a vector for each row: its outputs or, where those are tokens, their mean."""
        outputs, vectors = self.outputs(rows), []
        for start in range(0, len(rows), _ROWS_READ_AT_ONCE):
            values = outputs[np.arange(start, min(start + _ROWS_READ_AT_ONCE, len(rows)))]
            vectors.append(values.mean(axis=1) if values.ndim == 3 else values)
        return np.concatenate(vectors)

    def missing_rows(self, rows: Split) -> np.ndarray:
        """Return the numbers of the rows whose outputs the cache lacks. Copies count once."""
        if not self.model.weights:
            return np.arange(0)
        row_by_file = {file: row for row, file in enumerate(self._files_of(rows))}
        unverified = (file for file in row_by_file if file not in self._verified)
        return np.array([row_by_file[file] for file in unverified if not _is_intact(file)], int)

    @property
    def block_count(self) -> int:
        """How many blocks of a transformer the model has."""
        return max(len(self._block_ends()) - 1, 0)

    def without_last_blocks(self, count: int) -> tuple["Encoder", keras.Model]:
        """Return the encoder below the last blocks, and those blocks, for any number of tokens."""
        cut = self._block_ends()[-1 - count].output
        tokens = keras.Input((None, cut.shape[-1]), name="tokens")
        features = ModelCopier().replay(keras.Model(cut, self.model.output), tokens)
        below = Encoder(keras.Model(self.model.input, cut, name=self.model.name))
        return below, keras.Model(tokens, features, name="blocks")

    def _block_ends(self) -> list[keras.Layer]:
        """`block0` gives the first block its tokens."""
        return [layer for layer in self.model.layers if re.fullmatch(r"block\d+", layer.name)]

    def _files_of(self, rows: Split) -> list[Path]:
        folder = cache_folder() / "features" / self.cache_key
        return [folder / f"{digest:016x}" for digest in rows.pixel_digests]


@dataclass(frozen=True)
class CachedOutputs:
    """Outputs of one `shape` that stay in their files. `outputs[rows]` reads some into an array."""

    files: Sequence[Path]
    shape: tuple[int, ...]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = [np.fromfile(self.files[row], _STORED, math.prod(self.shape)) for row in rows]
        return np.array(values, np.float32).reshape(len(rows), *self.shape)


def _write(file: Path, output: np.ndarray) -> None:
    values = output.astype(_STORED).tobytes()
    with keeping("the features", file.parent), written_whole(file, shared=True) as partial:
        partial.write_bytes(values + _checksum(file, values))


def _checksum(file: Path, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(file.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _is_intact(file: Path) -> bool:
    """A crash can leave a file of the right size that holds only zeros."""
    try:
        stored = file.read_bytes()
    except OSError:
        return False
    return stored[-_CHECKSUM_BYTES:] == _checksum(file, stored[:-_CHECKSUM_BYTES])


def _anonymous(config: Any, numbers: dict[str, int], is_name: bool = False) -> Any:
    """Return a config with numbers for the layers' names, which differ between processes."""
    if isinstance(config, str) and is_name:
        return numbers.setdefault(config, len(numbers))
    if isinstance(config, list | tuple):
        return [_anonymous(each, numbers, is_name) for each in config]
    if not isinstance(config, dict):
        return config
    if str(config.get("class_name")).endswith("DTypePolicy"):  # its name is the precision
        return config["config"]
    return {
        key: _anonymous(value, numbers, is_name or key in _NAMES)
        for key, value in config.items()
        if not str(key).endswith(_WITHOUT_EFFECT)
    }
