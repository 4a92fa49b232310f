"""Plots of calibration. Each returns a matplotlib figure, and changes no global setting.

Labels and probabilities are as `mixcal.calibration` takes them. Pass `figure=plt.figure()` to show
a plot through pyplot. A figure that a line plot returned may be passed again, to add a line.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from keras_mixcal import calibration
from keras_mixcal.calibration.calibration_errors import Reliability
from keras_mixcal.calibration.evaluation import SHOWN_MISTAKES, confident_mistakes
from keras_mixcal.calibration.groups import group_ids, groups_among, share_effects
from keras_mixcal.calibration.inputs import as_array, class_names_or_numbers
from keras_mixcal.calibration.measures import labels_and_probabilities
from keras_mixcal.calibration.top_label import top_label
from keras_mixcal.errors import InputError
from keras_mixcal.reporting import plot_style as look

_FEW_ROWS = 10
_FRACTIONS = ("accuracy", "ece", "confidence")
_COLUMNS = 6


def plot_reliability(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 15,
    *,
    title: str | None = None,
    color: str = look.COLOURS[1],
    figure: Figure | None = None,
    groups: ArrayLike | None = None,
) -> Figure:
    """Plot accuracy against confidence in equal-width bins, above the rows in each.

    Each point has its 95% interval, and is pale if it has fewer than ten rows. Below the diagonal
    the model is over-confident. The intervals count `groups`, a value for each row, if given.

    Examples:
        >>> len(plot_reliability([0, 1], [[0.9, 0.1], [0.7, 0.3]]).axes)
        2
    """
    bins = calibration.reliability(y_true, probs, num_bins)
    used = bins.rows > 0
    confidence, accuracy = bins.confidence[used], bins.accuracy[used]
    figure = figure or Figure((look.WIDTH, 5.0), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    top.plot([0, 1], [0, 1], "--", color=look.GREY, linewidth=1)
    # A line through bins of a row or two would be a zigzag that hides the rest.
    firm = bins.rows[used] >= _FEW_ROWS
    reach = _reach(bins, y_true, probs, groups)
    for shown, style, alpha in ((firm, "o-", 1.0), (~firm, "o", 0.25)):
        points = confidence[shown], accuracy[shown], reach[:, shown]
        top.errorbar(*points, fmt=style, color=color, alpha=alpha, ms=4, elinewidth=0.8)
    gap = confidence[firm], confidence[firm], accuracy[firm]
    top.fill_between(*gap, color=color, alpha=0.15, linewidth=0)
    # With two classes no confidence is below a half.
    two_classes = as_array(probs).shape[1:] in ((), (1,), (2,))
    start = 0.5 if two_classes and confidence.min() >= 0.5 else 0.0
    left = np.floor(start * num_bins) / num_bins
    top.set(xlim=(left - 0.02, 1.02), ylim=(min(left, accuracy.min()) - 0.03, 1.03))
    look.label_corners(top, "under-confident", "over-confident")
    look.style_axes(top, None, "accuracy", title)

    centres = (np.flatnonzero(used) + 0.5) / num_bins
    bars = bottom.bar(centres, bins.rows[used], 0.9 / num_bins, color=color, alpha=0.6)
    if num_bins <= 25:
        counts = [f"{rows:,}" for rows in bins.rows[used]]
        bottom.bar_label(bars, counts, rotation=90, padding=2, fontsize=8)
    bottom.set(ylim=(0, 1.8 * bins.rows.max()), yticks=[])
    look.style_axes(bottom, "confidence", "rows", None)
    bottom.grid(False)
    look.as_percent(top.yaxis, bottom.xaxis)
    return figure


def plot_gap(
    y_true: ArrayLike,
    probs: ArrayLike,
    num_bins: int = 10,
    *,
    label: str | None = None,
    title: str | None = None,
    figure: Figure | None = None,
    groups: ArrayLike | None = None,
) -> Figure:
    """Plot accuracy − confidence in equal-mass bins, as in the λ-mixup paper's Figure 3.

    Each point has its 95% interval, which counts `groups`. Above zero the model is under-confident.

    Examples:
        >>> figure = plot_gap([0, 1], [[0.9, 0.1], [0.7, 0.3]], label="before")
        >>> plot_gap([0, 1], [[0.6, 0.4], [0.5, 0.5]], label="after", figure=figure) is figure
        True
    """
    bins = calibration.reliability(y_true, probs, num_bins, "mass")
    used = bins.rows > 0
    figure, axes = look.one_axes(figure)
    if not axes.lines:
        axes.axhline(0, linestyle="--", color=look.GREY, linewidth=1)
        look.label_corners(axes, "under-confident", "over-confident")
    places = np.flatnonzero(used) + 1
    gaps = (bins.accuracy - bins.confidence)[used]
    (line,) = axes.plot(places, gaps, marker="o", markersize=4)
    below, above = _reach(bins, y_true, probs, groups)
    colour = line.get_color()
    axes.fill_between(places, gaps - below, gaps + above, color=colour, alpha=0.12, linewidth=0)
    reach = 1.2 * max(np.abs(axes.dataLim.intervaly).max(), 0.01)
    axes.set(ylim=(-reach, reach))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(10, integer=True))
    look.style_axes(axes, "equal bins, least to most confident", "accuracy − confidence", title)
    look.as_percent(axes.yaxis)
    look.name_last_line(axes, label)
    return figure


def plot_risk_coverage(
    y_true: ArrayLike,
    probs: ArrayLike,
    *,
    label: str | None = None,
    title: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot the error rate against the share of rows answered, the most confident first.

    Examples:
        >>> plot_risk_coverage([0, 1], [0.1, 0.3]).axes[0].lines[0].get_ydata().tolist()
        [0.0, 0.5]
    """
    curve = calibration.risk_coverage(y_true, probs)
    # One mistake among the first few rows would otherwise set the scale.
    shown = curve.coverage >= 0.01
    figure, axes = look.one_axes(figure)
    axes.plot(curve.coverage[shown], curve.risk[shown], marker="o" if shown.sum() < 30 else None)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.1 * max(axes.dataLim.ymax, 0.01)))
    look.style_axes(axes, "rows answered (coverage)", "error rate among them (risk)", title)
    look.as_percent(axes.xaxis, axes.yaxis)
    look.name_last_line(axes, label)
    return figure


def plot_history(
    history: Mapping[str, Sequence[float]],
    keys: Sequence[str] | Mapping[str, str | None] = ("val_ece", "val_calibrated_ece"),
    *,
    title: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot the `keys` that the history has, by epoch. A mapping gives each its label.

    Examples:
        >>> len(plot_history({"val_ece": [0.2, 0.1]}).axes[0].lines)
        1
    """
    history = getattr(history, "history", history)  # what `fit` returns
    keys = [keys] if isinstance(keys, str) else keys
    labels = keys if isinstance(keys, Mapping) else {key: key for key in keys}
    present = [key for key in labels if key in history]
    if not present:
        raise InputError(f"The history has none of {', '.join(keys)}, only {', '.join(history)}.")
    figure, axes = look.one_axes(figure)
    for key in present:
        values = np.asarray(history[key], float)
        measured = np.flatnonzero(~np.isnan(values))
        axes.plot(measured + 1, values[measured], marker="." if len(measured) <= 30 else None)
        look.name_last_line(axes, labels[key])
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    look.style_axes(axes, "epoch", None, title)
    if all(key.endswith(_FRACTIONS) for key in present):
        look.as_percent(axes.yaxis)
    return figure


def _reach(
    bins: Reliability, y_true: ArrayLike, probs: ArrayLike, groups: ArrayLike | None
) -> np.ndarray:
    """How far below and above each used bin's accuracy its exact 95% interval reaches."""
    rows, accuracy = bins.rows[bins.rows > 0], bins.accuracy[bins.rows > 0].clip(0, 1)
    if groups is not None:
        confidence, correct = top_label(y_true, probs)
        # Bins of either kind hold the rows in the order of their confidence.
        order = np.argsort(confidence, kind="stable")
        ids = groups_among(group_ids(groups, len(order)), order)
        rows = rows / share_effects(correct[order], ids, np.repeat(np.arange(len(rows)), rows))
    low, high = calibration.exact_interval(rows * accuracy, rows)
    return np.maximum([accuracy - low, high - accuracy], 0)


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

    Examples:
        >>> figure = plot_mistakes(np.ones((1, 4, 4)), [1], [[0.7, 0.3]], ["cat", "dog"])
        >>> figure.axes[0].get_title()
        '70.0% cat\nis dog'
    """
    labels, values = labels_and_probabilities(y_true, probs)
    names = class_names_or_numbers(class_names, values.shape[1])
    pictures = as_array(images)
    if pictures.ndim not in (3, 4) or len(pictures) != len(labels):
        raise InputError(f"`images` must hold one image a label. Received: shape {pictures.shape}")
    rows = confident_mistakes(labels, values, count)
    pixels = as_pixels(pictures[rows] if pictures.ndim == 4 else pictures[rows, ..., None])
    lines = max(math.ceil(len(rows) / _COLUMNS), 1)
    figure = figure or Figure((1.5 * _COLUMNS, 1.8 * lines), layout="constrained")
    if not len(rows):
        figure.text(0.5, 0.5, "No mistakes", ha="center", va="center")
    for place, (row, picture) in enumerate(zip(rows, pixels, strict=True), 1):
        axes = figure.add_subplot(lines, _COLUMNS, place)
        axes.imshow(picture, interpolation="nearest")
        axes.set_axis_off()
        said, truth = (look.shortened(names[k], 13, 0) for k in (values[row].argmax(), labels[row]))
        axes.set_title(f"{values[row].max():.1%} {said}\nis {truth}", size=9, parse_math=False)
    return figure
