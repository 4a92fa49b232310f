"""A frozen backbone, and its outputs, which are kept on disk for each image."""

import hashlib
from pathlib import Path

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.data import ImageDataset, Split
from keras_mixcal.data.images.pixel_cache import CACHE_VARIABLE, cache_folder
from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole
from keras_mixcal.models.backbones import backbone_named

_STORED = np.dtype("<f4")
_BATCH = 8  # its activations then stay in the processor's cache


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
    blank = ImageDataset("", ("0", "1"), rows, rows, rows)
    model = backbone.fitted_to(blank, image_size).features(blank)
    model.trainable = False
    return model


class CachedOutputs:
    """A model's outputs on some images. `outputs[rows]` reads those rows into an array.

    Args:
        model: It is known by its weights and by how it prepares images.
        rows: An image is known by its pixels.
    """

    def __init__(self, model: keras.Model, rows: Split) -> None:
        self._model, self._rows = model, rows
        self._folder = cache_folder() / "features" / _digest(model)
        self._files = [self._folder / f"{digest:016x}" for digest in rows.pixel_digests]
        self._shape = model.output_shape[1:]

    def missing_batches(self) -> list[np.ndarray]:
        """Return the rows that `compute` must still be given. Copies count once."""
        size = _STORED.itemsize * int(np.prod(self._shape))
        missing = {
            file: row
            for row, file in enumerate(self._files)
            if not (file.exists() and file.stat().st_size == size)
        }
        rows = np.array(list(missing.values()), int)
        return [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]

    def compute(self, rows: np.ndarray) -> None:
        """Pass some rows through the model, and keep its outputs."""
        with devices.unsharded():  # filled up, so that one compiled pass serves all
            outputs = self._model.predict_on_batch(self._rows.images[np.resize(rows, _BATCH)])
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for row, output in zip(rows, outputs, strict=False):
                with written_whole(self._files[row]) as partial:
                    partial.write_bytes(output.astype(_STORED).tobytes())
        except OSError as error:
            raise OSError(
                f"Cannot keep the features in {self._folder}: {error.strerror}. Free some space, "
                f"or set {CACHE_VARIABLE} to another folder."
            ) from error

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = [np.fromfile(self._files[row], _STORED) for row in rows]
        return np.array(values, np.float32).reshape(len(rows), *self._shape)


def _digest(model: keras.Model) -> str:
    scaling = keras.layers.Normalization | keras.layers.Rescaling | keras.layers.Resizing
    prepared = [
        {
            key: value
            for key, value in layer.get_config().items()
            if key not in ("name", "trainable", "dtype")
        }
        for layer in model.layers
        if isinstance(layer, scaling)
    ]
    digest = hashlib.sha256(repr([model.input_shape, model.output_shape, prepared]).encode())
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]
