"""Ready-made networks, and the surgery that the wrappers do on a user's model."""

from keras_mixcal.models.pretrained import pretrained_resnet
from keras_mixcal.models.resnets import (
    NETWORKS,
    compact_resnet,
    preact_resnet18,
    resnet18,
    resnet50,
    resnet110,
    resnet152,
    small_resnet,
)

__all__ = [
    "NETWORKS",
    "compact_resnet",
    "preact_resnet18",
    "pretrained_resnet",
    "resnet18",
    "resnet50",
    "resnet110",
    "resnet152",
    "small_resnet",
]
