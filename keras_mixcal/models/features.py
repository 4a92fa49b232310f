"""A frozen backbone, and its outputs, which are kept on disk for each image."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.images.pixel_cache import CACHE_VARIABLE, cache_folder
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole
from keras_mixcal.models.backbones import backbone_named

_STORED = np.dtype("<f4")
_BATCH = 8  # its activations then stay in the processor's cache
_CHECKSUM_BYTES = 4  # they follow the values
# The keys of a Keras config that hold layers' names, and the endings of those that no output feels.
_NAMES = ("name", "keras_history", "input_layers", "output_layers")
_WITHOUT_EFFECT = ("trainable", "seed", "_initializer", "compile_config", "shared_object_id")


def load_backbone(
    name: str | Path = "facebook/dinov2-small", image_size: int = 224, *, weights: str | None = None
) -> keras.Model:
    """Return a frozen pretrained network, from RGB pixels of 0 to 255 to a vector for each image.

    Args:
        name: A DINOv2, a ViT or a timm ResNet, by its name on the Hugging Face hub or its folder;
            or a network of `keras.applications`.
        image_size: The side of the images. For a transformer it is a multiple of the patch's.
        weights: For `keras.applications`: `"imagenet"`, which is the default, or a file.
    """
    backbone = backbone_named(str(name), weights=weights).checked()
    if backbone.file or not backbone.is_trained:
        raise InputError(f"{name} is no published network. Name one such as facebook/dinov2-small.")
    # All 256 levels, for a network that has to take its scale from the data.
    ramp = np.resize(np.arange(256, dtype=np.uint8), (1, image_size, image_size, 3))
    rows = Split(ramp, np.zeros(1, int))
    blank = Dataset("", ("0", "1"), rows, rows, rows)
    model = backbone.fitted_to(blank, image_size).features(blank)
    model.trainable = False
    return model


class CachedOutputs:
    """A model's outputs on some images. `outputs[rows]` reads those rows into an array.

    Args:
        model: It is known by its weights, its layers' settings and how they are connected.
        rows: An image is known by its pixels.
    """

    def __init__(self, model: keras.Model, rows: Split) -> None:
        self._model, self._rows = model, rows
        self._folder = cache_folder() / "features" / _model_digest(model, rows.inputs.shape[1:])
        self._files = [self._folder / f"{digest:016x}" for digest in rows.pixel_digests]
        self._shape = model.output_shape[1:]

    def missing_batches(self) -> list[np.ndarray]:
        """Return the rows that `compute` must still be given. Copies count once."""
        missing = {file: row for row, file in enumerate(self._files) if not _is_intact(file)}
        rows = np.array(list(missing.values()), int)
        return [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]

    def compute(self, rows: np.ndarray) -> None:
        """Pass some rows through the model, and keep its outputs."""
        with devices.unsharded():  # filled up, so that one compiled pass serves all
            outputs = self._model.predict_on_batch(self._rows.inputs[np.resize(rows, _BATCH)])
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for row, output in zip(rows, outputs, strict=False):
                file, values = self._files[row], output.astype(_STORED).tobytes()
                with written_whole(file, shared=True) as partial:
                    partial.write_bytes(values + _checksum(file, values))
        except OSError as error:
            raise OSError(
                f"Cannot keep the features in {self._folder}: {error.strerror}. Free some space, "
                f"or set {CACHE_VARIABLE} to another folder."
            ) from error

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        count = int(np.prod(self._shape))
        values = [np.fromfile(self._files[row], _STORED, count) for row in rows]
        return np.array(values, np.float32).reshape(len(rows), *self._shape)


def _checksum(file: Path, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(file.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _is_intact(file: Path) -> bool:
    """A crash can leave a file of the right size that holds only zeros."""
    try:
        stored = file.read_bytes()
    except OSError:
        return False
    return stored[-_CHECKSUM_BYTES:] == _checksum(file, stored[:-_CHECKSUM_BYTES])


def _model_digest(model: keras.Model, image_shape: tuple[int, ...]) -> str:
    graph = _anonymous(keras.saving.serialize_keras_object(model), {})
    digest = hashlib.sha256(json.dumps([image_shape, graph], default=repr).encode())
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]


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
