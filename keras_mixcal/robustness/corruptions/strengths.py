"""How strong each corruption is, by severity and image size.

A blur of three pixels is slight at 224 pixels and ruinous at 32. So each strength is given for both
sizes, and follows the logarithm of the shorter side between them. Smaller images take those of 32.
Above 224, lengths grow in proportion and the rest stays. Apart from the elastic transform, the
figures follow those of CIFAR-10-C and ImageNet-C (Hendrycks and Dietterich, ICLR 2019).
"""

import math
from typing import NamedTuple

SMALL, LARGE = 32, 224


class _Strength(NamedTuple):
    small: tuple[float, ...]  # for each severity
    large: tuple[float, ...]


class _Length(_Strength):
    """A strength in pixels."""


def _inverse(*values: float) -> tuple[float, ...]:
    return tuple(1 / value for value in values)


# Each kind's arguments, as `effects` names them.
_STRENGTHS: dict[str, dict[str, _Strength]] = {
    "gaussian_noise": {
        "deviation": _Strength((0.04, 0.06, 0.08, 0.09, 0.1), (0.08, 0.12, 0.18, 0.26, 0.38))
    },
    "shot_noise": {
        "one_photon": _Strength(_inverse(500, 250, 100, 75, 50), _inverse(60, 25, 12, 5, 3))
    },
    "impulse_noise": {
        "share": _Strength((0.01, 0.02, 0.03, 0.05, 0.07), (0.03, 0.06, 0.09, 0.17, 0.27))
    },
    "defocus_blur": {
        "radius": _Length((0.3, 0.4, 0.5, 1, 1.5), (3, 4, 6, 8, 10)),
        "softness": _Length((0.4, 0.5, 0.6, 0.2, 0.1), (0.1, 0.5, 0.5, 0.5, 0.5)),
    },
    "glass_blur": {
        "softness": _Length((0.05, 0.25, 0.4, 0.25, 0.4), (0.7, 0.9, 1, 1.1, 1.5)),
        "reach": _Length((1, 1, 1, 1, 1), (1, 2, 2, 3, 4)),
        "rounds": _Strength((1, 1, 1, 2, 2), (2, 1, 3, 2, 2)),
    },
    "motion_blur": {"length": _Length((1, 1.5, 2, 2.25, 2.5), (3, 5, 8, 12, 15))},
    "zoom_blur": {"most": _Strength((1.05, 1.1, 1.15, 1.2, 1.25), (1.1, 1.15, 1.2, 1.25, 1.3))},
    "snow": {
        "mean": _Strength((0.1, 0.1, 0.15, 0.25, 0.3), (0.1, 0.2, 0.55, 0.55, 0.55)),
        "deviation": _Strength((0.2, 0.2, 0.3, 0.3, 0.3), (0.3, 0.3, 0.3, 0.3, 0.3)),
        "threshold": _Strength((0.6, 0.5, 0.55, 0.6, 0.65), (0.5, 0.5, 0.9, 0.85, 0.85)),
        "kept": _Strength((0.95, 0.9, 0.9, 0.85, 0.8), (0.8, 0.7, 0.7, 0.65, 0.55)),
        "flake": _Length((1, 1, 1.75, 2.25, 1.25), (3, 2, 4, 4.5, 2.5)),
        "length": _Length((3, 4, 4, 6, 12), (4, 4, 8, 8, 12)),
    },
    "frost": {
        "kept": _Strength((1, 1, 0.9, 0.85, 0.75), (1, 0.8, 0.7, 0.65, 0.6)),
        "added": _Strength((0.2, 0.3, 0.4, 0.4, 0.45), (0.4, 0.6, 0.7, 0.7, 0.75)),
    },
    "fog": {
        "amount": _Strength((0.2, 0.5, 0.75, 1, 1.5), (1.5, 2, 2.5, 2.5, 3)),
        "smoothness": _Strength((3, 3, 2.5, 2, 1.75), (2, 2, 1.7, 1.5, 1.4)),
    },
    "brightness": {"added": _Strength((0.05, 0.1, 0.15, 0.2, 0.3), (0.1, 0.2, 0.3, 0.4, 0.5))},
    "contrast": {"kept": _Strength((0.75, 0.5, 0.4, 0.3, 0.15), (0.4, 0.3, 0.2, 0.1, 0.05))},
    "elastic_transform": {
        "shift": _Length((0.4, 0.55, 0.7, 0.85, 1), (1, 1.3, 1.7, 2, 2.4)),
        "smoothness": _Length((3, 2.5, 2, 1.6, 1.3), (2.2, 2.2, 2.2, 2.2, 2.2)),
    },
    "pixelate": {"scale": _Strength((0.95, 0.9, 0.85, 0.75, 0.65), (0.6, 0.5, 0.4, 0.3, 0.25))},
    "jpeg_compression": {"quality": _Strength((80, 65, 58, 50, 40), (25, 18, 15, 10, 7))},
}


def strengths(kind: str, severity: int, side: int) -> dict[str, float]:
    """Return the arguments of a corruption for images whose shorter side is `side` pixels.

    Examples:
        >>> strengths("motion_blur", 1, 32), strengths("motion_blur", 1, 448)
        ({'length': 1.0}, {'length': 6.0})
    """
    way = min(max(math.log(side / SMALL) / math.log(LARGE / SMALL), 0.0), 1.0)
    values = {}
    for name, strength in _STRENGTHS[kind].items():
        small, large = strength.small[severity - 1], strength.large[severity - 1]
        growth = max(side / LARGE, 1) if isinstance(strength, _Length) else 1
        values[name] = small ** (1 - way) * large**way * growth
    return values
