"""Reads the `config.json` that timm writes beside a model's weights."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.errors import InputError

# Names are listed as plain, and not as unlike: `resnetaa50` differs in no key or shape.
_PLAIN_NAME = re.compile(r"(?:tv_|ssl_|swsl_|gluon_)?resnet(\d+)(?:_v1b)?(?:\..+)?")
# The values with which an argument of timm's `ResNet` leaves it plain. Others may not be given.
_PLAIN_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "act_layer": ("relu",),
    "norm_layer": ("batchnorm", "batchnorm2d"),
    "output_stride": (32,),
    "avg_down": (False,),
    "replace_stem_pool": (False,),
    "stem_type": ("",),
    "block_args": ({},),
}
# These act in training or after the last stage only, or show in the shapes of the weights.
_HARMLESS_ARGUMENTS = {
    *("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "device", "dtype"),
    *("num_classes", "global_pool", "in_chans", "layers", "channels", "cardinality", "base_width"),
    *("stem_width", "block_reduce_first", "down_kernel_size"),
}
# What timm takes where a config is silent.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class HubConfig:
    """What the weights of a ResNet do not show.

    Attributes:
        fault: Why it is not a plain ResNet, if it is not.
        depth: The number in its name, unless an argument sets the depth.
        pooling: What its own head pools with.
        mean: Of each channel, for pixels from 0 to 1.
        deviation: Likewise.
    """

    fault: str | None
    depth: int | None
    pooling: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return None for a file that names no architecture, and so describes something else."""
        try:
            config = json.loads(path.read_bytes())
            name = config.get("architecture") or config.get("architectures")
            if not name:
                return None
            arguments = config.get("model_args") or {}
            plain = _PLAIN_NAME.fullmatch(str(name))
            inputs = config.get("pretrained_cfg", config)  # early versions wrote one flat table
            return cls(
                _odd_argument(arguments) if plain else f"names the architecture {name}",
                int(plain[1]) if plain and "layers" not in arguments else None,
                arguments.get("global_pool", config.get("global_pool", "avg")),
                *checked_moments(inputs.get("mean", _MEAN), inputs.get("std", _DEVIATION)),
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}. Fetch it again.") from error


def _odd_argument(arguments: dict[str, Any]) -> str | None:
    for key, value in arguments.items():
        if key not in _HARMLESS_ARGUMENTS and value not in (None, *_PLAIN_ARGUMENTS.get(key, ())):
            return f"sets {key} to {value}"
    return None


def checked_moments(mean: Any, deviation: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return one of each for every channel, or raise a `ValueError`."""
    both = np.array(np.broadcast_arrays(np.ravel(mean), np.ravel(deviation)), float)
    if both.shape[1] not in (1, 3) or not np.isfinite(both).all() or both[1].min() <= 0:
        raise ValueError(f"mean {mean} and std {deviation} do not describe grey or RGB images")
    return tuple(both[0].tolist()), tuple(both[1].tolist())
