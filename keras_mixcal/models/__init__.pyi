from .backbones import NETWORKS
from .pretrained import pretrained_resnet
from .resnets import (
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
