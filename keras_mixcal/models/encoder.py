"""A frozen network from inputs to features, and its outputs, which are kept on disk by row."""

import contextlib
import functools
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.data import Split
from keras_mixcal.data.cache import cache_folder, cache_limit, count_new, keeping, mark_used
from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.data.tokens import Tokenisation, release_tokenizers
from keras_mixcal.progress import report_progress
from keras_mixcal.serving.backbone_cut import frozen_backbone

BATCH_SIZE = 8  # its activations then stay in the processor's cache
_ROWS_READ_AT_ONCE = 64
_MANY_ROWS = 20_000
_STORED = np.dtype("<f4")
_CHECKSUM_BYTES = 4  # they follow the values
# The keys of a Keras config that hold layers' names, and the endings of those that no output feels.
_NAMES = ("name", "keras_history", "input_layers", "output_layers")
_WITHOUT_EFFECT = ("trainable", "seed", "_initializer", "compile_config", "shared_object_id")


class Encoder:
    """Turns rows into features. A row passes through the model once, and is then read from disk.

    Args:
        model: From raw inputs to a vector or to tokens. One without weights only flattens its rows.
        main_width: Where the vector also has features of earlier layers, how many of its first
            columns are the last layer's. Scenes and unknown inputs are told by those alone.
        preparation: What turns raw rows into the model's input, unless they are numbers already.

    Attributes:
        roles: For a table, what each output is.
    """

    roles: Sequence[str] | None = None

    def __init__(
        self,
        model: keras.Model,
        main_width: int | None = None,
        preparation: Preparation | None = None,
    ) -> None:
        self.model = model
        self.main_width = main_width
        self.preparation = preparation
        self._needed: set[Path] = set()  # the files behind the `outputs` that were handed out
        self._weights_stamp: int | None = None

    @property
    def last_layer_width(self) -> int | None:
        """How many features the last layer gives, or None if the rows are their own features."""
        if not self.model.weights:
            return None
        return self.main_width or self.model.output_shape[-1]

    @functools.cached_property
    def cache_key(self) -> str:
        """A digest of the preparation, the weights, the layers' settings and their connections."""
        graph = _anonymous(keras.saving.serialize_keras_object(self.model), {})
        content = json.dumps([self.model.input_shape[1:], graph], default=repr)
        digest = hashlib.sha256(content.encode())
        if self.preparation is not None:
            digest.update(json.dumps(self.preparation.as_json()).encode())
        for weight in self.model.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).view(np.uint8).data)
        return digest.hexdigest()[:16]

    def outputs(self, rows: Split) -> "np.ndarray | CachedOutputs":
        """Return the model's outputs on the rows, which an array of row numbers can index.

        They stay in the cache, even past its limit, for as long as this encoder writes there.
        """
        if not self.model.weights:
            return np.asarray(rows.inputs, np.float32).reshape(len(rows), -1)
        files, missing = self._files_of(rows.pixel_digests), self.missing_rows(rows)
        self._needed.update(files)
        stage = f"Features of {len(missing):,} new {rows.kind.row_word}s"
        try:
            for done, (row, output) in enumerate(self._computed(rows.inputs, missing), 1):
                _write(files[row], output)
                report_progress(stage, done, len(missing))
        finally:
            count_new((files[row] for row in missing), self._needed)
        if len(rows) > _MANY_ROWS:  # their heads need the room
            release_tokenizers()

        def again(lost: np.ndarray) -> np.ndarray:
            return self._fetched(rows.inputs[lost], [files[row] for row in lost], BATCH_SIZE, True)

        return CachedOutputs(files, self.model.output_shape[1:], again)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs on one batch, whether or not the cache can be read or written.

        Tokens are read from the cache but not added to it, because they are too large.
        """
        # Whoever holds the model may have trained it further since the last batch.
        biases = (weight.numpy().tobytes() for weight in self.model.weights if weight.ndim == 1)
        if (stamp := zlib.crc32(b"".join(biases))) != self._weights_stamp:
            self._weights_stamp = stamp
            with contextlib.suppress(AttributeError):
                del self.cache_key
        keeps = cache_limit() > 0 and len(self.model.output_shape) == 2
        files = self._files_of(row_digests(inputs))
        return self._fetched(inputs, files, min(len(inputs), BATCH_SIZE), keeps)

    def vectors(self, rows: Split) -> np.ndarray:
        """Return a vector for each row: its main features or, of tokens, their mean."""
        outputs, vectors = self.outputs(rows), []
        for start in range(0, len(rows), _ROWS_READ_AT_ONCE):
            values = outputs[np.arange(start, min(start + _ROWS_READ_AT_ONCE, len(rows)))]
            vectors.append(
                values.mean(axis=1) if values.ndim == 3 else values[:, : self.main_width]
            )
        return np.concatenate(vectors)

    def missing_rows(self, rows: Split) -> np.ndarray:
        """Return the numbers of the rows whose outputs the cache lacks. Copies count once."""
        if not self.model.weights:
            return np.arange(0)
        row_by_file = {file: row for row, file in enumerate(self._files_of(rows.pixel_digests))}
        unchecked = (file for file in row_by_file if file not in self._needed)
        return np.array([row_by_file[file] for file in unchecked if _read(file) is None], int)

    def _files_of(self, digests: np.ndarray) -> list[Path]:
        folder = cache_folder() / "features" / self.cache_key
        return [folder / f"{digest:016x}" for digest in digests]

    def _computed(
        self, inputs: Any, rows: np.ndarray, batch_size: int = BATCH_SIZE
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Pass some rows through the model, and yield each one's number and output."""
        for batch, x in self._batches(inputs, rows, batch_size):
            with devices.unsharded():
                outputs = self.model.predict_on_batch(x)
            yield from dict(zip(batch, outputs, strict=False)).items()

    def _batches(
        self, inputs: Any, rows: np.ndarray, batch_size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield rows' numbers and the model's input, filled up so that few passes are compiled."""
        if self.preparation is None:
            for start in range(0, len(rows), batch_size):
                batch = rows[start : start + batch_size]
                yield batch, inputs[np.resize(batch, batch_size)]
            return
        if isinstance(self.preparation, Tokenisation):  # what was cut once is cut in the cache too
            self.preparation.warn_of_cuts(np.delete(inputs, rows))
        for numbers, x in self.preparation.batches(inputs[rows]):
            yield rows[numbers], x

    def _fetched(
        self, inputs: np.ndarray, files: Sequence[Path], batch_size: int, keeps: bool
    ) -> np.ndarray:
        """Read the inputs' outputs from their `files`, and compute those that are not there."""
        outputs, missing = _read_all(files, self.model.output_shape[1:])
        for row, output in self._computed(inputs, missing, batch_size):
            outputs[row] = output
        if keeps:
            with contextlib.suppress(OSError):
                for row in missing:
                    _write(files[row], outputs[row])
            count_new((files[row] for row in missing), self._needed)
        return outputs


def encoder_in(model: keras.Model) -> Encoder | None:
    """Return the frozen backbone of a calibrated classifier, if its outputs can be cached."""
    logits_model = getattr(model, "logits_model", None)
    backbone = None if logits_model is None else frozen_backbone(logits_model)
    if backbone is None or not backbone.weights:
        return None
    try:
        cache_folder()
    except RuntimeError:  # the user has no home
        return None
    return Encoder(backbone, preparation=getattr(model, "preparation", None))


@dataclass(frozen=True)
class CachedOutputs:
    """Outputs of one `shape` that stay in their files. `outputs[rows]` reads some into an array.

    Attributes:
        compute_again: Gives the outputs of rows whose files were removed or damaged meanwhile.
    """

    files: Sequence[Path]
    shape: tuple[int, ...]
    compute_again: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        outputs, lost = _read_all([self.files[row] for row in rows], self.shape)
        if len(lost):
            outputs[lost] = self.compute_again(np.asarray(rows)[lost])
        return outputs


def _write(file: Path, output: np.ndarray) -> None:
    """The file is written in place: to a reader, a part of it fails the checksum."""
    values = output.astype(_STORED).tobytes()
    with keeping("the features", file.parent):
        file.write_bytes(values + _checksum(file, values))


def _checksum(file: Path, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(file.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _read(file: Path) -> np.ndarray | None:
    """Return a file's values if they are whole. A crash can leave zeros of the right size."""
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    values = stored[:-_CHECKSUM_BYTES]
    if stored[-_CHECKSUM_BYTES:] != _checksum(file, values):
        return None
    mark_used(file)
    return np.frombuffer(values, _STORED)


def _read_all(files: Sequence[Path], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each file, and the numbers of the rows that are still to be filled."""
    outputs, missing = np.empty((len(files), *shape), np.float32), []
    for row, values in enumerate(map(_read, files)):
        if values is None:
            missing.append(row)
        else:
            outputs[row] = values.reshape(shape)
    return outputs, np.array(missing, int)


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
