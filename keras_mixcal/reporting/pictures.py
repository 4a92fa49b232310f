"""Shows a model's inputs as pictures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from keras_mixcal.calibration.evaluation import SHOWN_MISTAKES, confident_mistakes
from keras_mixcal.calibration.inputs import as_array, class_names_or_numbers
from keras_mixcal.calibration.measures import labels_and_probabilities
from keras_mixcal.errors import InputError

_COLUMNS = 6


def as_pixels(images: np.ndarray, white: float | None = None) -> np.ndarray:
    """Return 8-bit RGB for `(rows, height, width, channels)`. By default all stretch together."""
    values = images[..., :3] if images.shape[-1] >= 3 else images[..., :1].repeat(3, axis=-1)
    values = values.astype(np.float32)
    if values.size:
        values -= min(values.min(), 0)
        values *= 255 / (white or values.max() or 1)
    return values.round().astype(np.uint8)


def plot_mistakes(
    images: ArrayLike,
    y_true: ArrayLike,
    probs: ArrayLike,
    class_names: Sequence[str] | None = None,
    *,
    count: int = SHOWN_MISTAKES,
    figure: Figure | None = None,
) -> Figure:
    r"""Show the `count` images on which the model is wrong and most sure.

    >>> figure = plot_mistakes(np.ones((2, 4, 4)), [0, 1], [[0.9, 0.1], [0.7, 0.3]], ["cat", "dog"])
    >>> figure.axes[0].get_title()
    '70.0% cat\nis dog'
    """
    labels, values = labels_and_probabilities(y_true, probs)
    names, pictures = class_names_or_numbers(class_names, values.shape[1]), as_array(images)
    if pictures.ndim not in (3, 4) or len(pictures) != len(labels):
        raise InputError(f"`images` must hold one image a label. Received: shape {pictures.shape}")
    rows = confident_mistakes(labels, values, count)
    pixels = as_pixels(pictures[rows] if pictures.ndim == 4 else pictures[rows, ..., None])
    lines = max(-(-len(rows) // _COLUMNS), 1)
    figure = figure or Figure((1.5 * _COLUMNS, 1.8 * lines), layout="constrained")
    if not len(rows):
        figure.text(0.5, 0.5, "No mistakes", ha="center", va="center")
    for place, (row, picture) in enumerate(zip(rows, pixels, strict=True), 1):
        axes = figure.add_subplot(lines, _COLUMNS, place)
        axes.imshow(picture, interpolation="nearest")
        axes.set_axis_off()
        said, truth = (_shortened(names[k]) for k in (values[row].argmax(), labels[row]))
        axes.set_title(f"{values[row].max():.1%} {said}\nis {truth}", size=9, parse_math=False)
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= 14 else f"{name[:13]}…"
