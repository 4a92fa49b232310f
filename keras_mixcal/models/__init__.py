"""Ready-made networks, and the surgery that the wrappers do on a user's model."""

from keras_mixcal.models.resnets import NETWORKS, preact_resnet18, resnet18, small_resnet

__all__ = ["NETWORKS", "preact_resnet18", "resnet18", "small_resnet"]
