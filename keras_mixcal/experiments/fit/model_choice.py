"""What `--model` names, and what that means for the images and the recipe."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.data import ImageDataset
from keras_mixcal.data.images.pixel_cache import LARGEST_KEPT_SIDE
from keras_mixcal.data.sources import value_range_of
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.fit import given_models
from keras_mixcal.experiments.provenance import sha256_of
from keras_mixcal.models import NETWORKS
from keras_mixcal.models.hub_config import HubConfig
from keras_mixcal.models.pretrained import SMALLEST_SIDE, names_pretrained, read_config


@dataclass(frozen=True)
class ModelChoice:
    """A checked `--model`, with `--weights`, `--image-size` and `--input-range`.

    Attributes:
        is_trained: Whether it starts from weights that have learned something.
        size: The height and width that it must get, if any.
        channels: Likewise.
        recipe_fields: What a `Recipe` must know of it.
        hub_config: What the `config.json` of a pretrained ResNet says.
    """

    is_trained: bool = False
    size: tuple[int, int] | None = None
    channels: int | None = None
    recipe_fields: dict[str, Any] = field(default_factory=dict)
    hub_config: HubConfig | None = None

    @classmethod
    def of(
        cls,
        name: str,
        weights: str | None,
        image_size: int | None,
        input_range: tuple[float, float] | None,
    ) -> Self:
        """Raise if the name is unknown, or a flag does not go with it."""
        size = (image_size, image_size) if image_size else None
        application = None if name in NETWORKS else given_models.application_named(name)
        if weights is not None and application is None:
            raise InputError(
                "--weights is for a network of keras.applications, as Keras spells it: ResNet50, "
                "not resnet50. Leave it out."
            )
        if input_range is not None and not (np.isfinite(input_range).all() and np.ptp(input_range)):
            raise InputError(f"--input-range needs two different numbers. Received: {input_range}")
        if application:
            weights = weights or "imagenet"
            fields: dict[str, Any] = {"model": application, "weights": weights}
            if weights.lower() in ("imagenet", "none"):
                fields["weights"] = weights.lower()
            elif Path(weights).is_file():
                fields["model_sha256"] = sha256_of(Path(weights))
            else:
                raise InputError(f"--weights is imagenet, none or a file. Received: {weights}")
            return cls(fields["weights"] != "none", size, 3, fields)
        if given_models.names_file(name):
            height, width, channels = given_models.image_shape_of(name)
            if size and height and size != (height, width):
                raise InputError(f"{name} takes {height}×{width} pixels. Leave out --image-size.")
            size = (height, width) if height and width else size
            channels = channels if channels in (1, 3) else None
            fields = {"model_sha256": sha256_of(Path(name)), "follow_file": True}
            return cls(True, size, channels, fields)
        if not (name in NETWORKS or names_pretrained(name)):
            raise InputError(
                f"Unknown model {name!r}. Choose from: {', '.join(NETWORKS)}; a pretrained ResNet, "
                "such as timm/resnet18.a1_in1k, or its folder; a .keras file; or a network of "
                "keras.applications, such as MobileNetV3Small."
            )
        if input_range is not None:
            raise InputError(f"{name} standardises its images itself. Leave out --input-range.")
        if name in NETWORKS:
            return cls(False, size)
        return cls(True, size, hub_config=read_config(name))

    def reading(self, kind_of_data: str) -> dict[str, Any]:
        """Return the arguments of `load_dataset` that give the images the model's shape."""
        if kind_of_data == "files":
            larger = {"resized_side": LARGEST_KEPT_SIDE} if self.is_trained else {}
            return {"image_size": self.size, "channels": self.channels, **larger}
        return {}

    def fitted_to(self, dataset: ImageDataset, maps_pixels: bool) -> dict[str, Any]:
        """Return the `recipe_fields`, with those that depend on the images."""
        own, size = dataset.image_shape[:2], self.size
        is_application = "weights" in self.recipe_fields
        if (is_application or maps_pixels) and dataset.train.images.dtype != np.uint8:
            raise InputError(
                "--input-range and keras.applications map 8-bit pixels, and this data has none. "
                "Save it as uint8."
            )
        least = given_models.SMALLEST_SIDES.get(self.recipe_fields.get("model", ""), SMALLEST_SIDE)
        if is_application and size is None and min(own) < least:
            size = own[0] * least // min(own), own[1] * least // min(own)
        resize_to = None if size == own else size
        return {**self.recipe_fields, **self._moments_for(dataset), "resize_to": resize_to}

    def _moments_for(self, dataset: ImageDataset) -> dict[str, Any]:
        if self.hub_config is None:
            return {}
        first = np.asarray(dataset.train.images[:256])
        ends = value_range_of(dataset.name, first)
        if ends and first.max() > ends[1]:  # a user's own data may be called `digits` too
            ends = value_range_of("", first)
        if ends is None:
            warnings.warn(
                "The pixels do not tell what black and white are, so they are standardised by "
                "their own mean and deviation, and not by the model's. Save them as uint8.",
                stacklevel=2,
            )
            return {}
        black, span = ends[0], ends[1] - ends[0]
        return {
            "pixel_mean": tuple(round(black + span * x, 6) for x in self.hub_config.mean),
            "pixel_deviation": tuple(round(span * x, 6) for x in self.hub_config.deviation),
        }
