"""Layers for mixing, λ-conditioning, decoupling, calibration and augmentation.

A `seed` makes a layer's draws repeatable, and `num_classes` is needed where labels are class ids.
A calibrator takes logits or, with `from_logits=False`, probabilities.
"""

import lazy_loader

# The names are in `__init__.pyi`, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
