"""The tables of networks, encoders and backbones, which tell what a model's name stands for."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from keras_mixcal.errors import InputError
from keras_mixcal.lazy import on_demand

if TYPE_CHECKING:
    import keras

    from keras_mixcal.models.backbone import Backbone

NETWORKS: dict[str, Callable[..., "keras.Model"]] = {
    "compact": on_demand("models:compact_resnet"),
    "wide": on_demand("models:wide_convnet"),
    "small": on_demand("models:small_resnet"),
    **{f"resnet{depth}": on_demand(f"models:resnet{depth}") for depth in (18, 50, 110, 152)},
    "preact-resnet18": on_demand("models:preact_resnet18"),
}
# Each kind by the words for its names. The first that claims a name gets it.
ENCODERS: dict[str, Callable[..., "Backbone"]] = {
    "a network of keras.applications, such as MobileNetV3Small": on_demand(
        "models.applications:Application"
    ),
    "none, for rows that are vectors already": on_demand("models.published:NoNetwork"),
    "minilm, the English or the multilingual MiniLM, as the texts need": on_demand(
        "models.text_encoders:MiniLM"
    ),
    "a BERT or RoBERTa for texts, such as intfloat/e5-small-v2, or its folder": on_demand(
        "models.text_encoders:TextEncoder"
    ),
    "columns, for a table": on_demand("models.columns:TableColumns"),
    "DINOv2 or ViT, such as facebook/dinov2-small, or its folder": on_demand(
        "models.vision_transformer:VisionTransformer"
    ),
    "a pretrained ResNet, such as timm/resnet18.a1_in1k, or its folder": on_demand(
        "models.pretrained:HubResNet"
    ),
}
BACKBONES: dict[str, Callable[..., "Backbone"]] = {
    ", ".join(NETWORKS): on_demand("models.resnets:OwnNetwork"),
    "a .keras file": on_demand("models.saved:SavedNetwork"),
    **ENCODERS,
}


def backbone_named(model: str, **options: Any) -> "Backbone":
    """Return the backbone of this name, with these of its fields."""
    for make in BACKBONES.values():
        if (backbone := make(model, **options)).claims_its_name():
            return backbone
    raise InputError(f"Unknown model {model!r}. Choose from: {'; '.join(BACKBONES)}.")


def stage_ends(network: "keras.Model") -> list[str]:
    """Return the names of the layers that end the stem and each stage of one of our networks."""
    return [layer.name for layer in network.layers if re.fullmatch(r"stem|stage\d", layer.name)]
