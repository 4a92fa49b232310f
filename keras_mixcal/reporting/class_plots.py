"""Plots of single classes: the reliability of each, and for two classes how they are ranked."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from keras_mixcal.calibration import exact_interval
from keras_mixcal.calibration.design_effect import share_effects
from keras_mixcal.calibration.ranking import Ranking
from keras_mixcal.reporting.plot_style import COLOURS, GREY, as_percent, one_axes, style_axes

_BINS = 6
_ROWS_A_BIN = 8
_MOST_POINTS = 500


def plot_class(
    is_label: np.ndarray, stages: Sequence[np.ndarray], name: str, groups: np.ndarray | None = None
) -> Figure:
    """Plot how often a class is the label against its probability, before and after calibration.

    Each bin holds as much of the class's probability, so that a rare class fills its plot too.
    """
    figure, axes = one_axes(Figure((2.5, 2.5)))
    figure.subplots_adjust(0.28, 0.19, 0.92, 0.88)  # a layout engine would double the time
    for probs, colour, alpha in zip(stages, COLOURS, (0.45, 1), strict=False):
        values, places, ties = np.unique(probs, return_inverse=True, return_counts=True)
        mass = values * ties
        count = np.clip(mass.sum() // _ROWS_A_BIN, 2, _BINS)
        bins = ((np.cumsum(mass) - mass / 2) / max(mass.sum(), 1e-300) * count).astype(int)[places]
        rows, said, hits = (np.bincount(bins, counted) for counted in (None, probs, is_label))
        rows, said, hits = rows[rows > 0], said[rows > 0], hits[rows > 0]
        effects = share_effects(is_label, groups, bins)
        reach = np.abs(np.array(exact_interval(hits / effects, rows / effects)) - hits / rows)
        axes.errorbar(
            said / rows, hits / rows, reach, fmt="o-", color=colour, alpha=alpha, ms=3, lw=1
        )
    end = max(axes.dataLim.xmax, axes.dataLim.ymax, 1e-4) * 1.04
    axes.plot([0, end], [0, end], "--", color=GREY, linewidth=1)
    axes.set(xlim=(0, end), ylim=(-0.02 * end, end))
    axes.locator_params(nbins=3)
    style_axes(
        axes,
        "its probability",
        "how often it is right",
        name if len(name) <= 17 else f"{name[:8]}…{name[-8:]}",
    )
    as_percent(axes.xaxis, axes.yaxis)
    return figure


def plot_ranking(curves: Ranking, roc_auc: float, average_precision: float) -> list[Figure]:
    """Plot the ROC curve and the precision–recall curve, each beside what guessing gives."""
    shown = np.unique(np.linspace(0, len(curves.recall) - 1, _MOST_POINTS).astype(int))
    shown = np.union1d(shown, np.searchsorted(curves.recall, np.linspace(0, 1, _MOST_POINTS)))
    recall, figures = curves.recall[shown], []
    for x, y, guess, labels in (
        (
            np.append(0, curves.false_alarms[shown]),
            np.append(0, recall),
            [0, 1],
            ("false alarms among the other class", "recall", f"ROC curve: area {roc_auc:.3f}"),
        ),
        (
            recall,
            curves.precision[shown],
            [curves.precision[-1]] * 2,
            ("recall", "precision", f"Precision and recall: area {average_precision:.3f}"),
        ),
    ):
        figure, axes = one_axes(None)
        axes.plot([0, 1], guess, "--", color=GREY, linewidth=1)
        axes.plot(x, y, "-", color=COLOURS[1])
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        style_axes(axes, *labels)
        as_percent(axes.xaxis, axes.yaxis)
        figures.append(figure)
    return figures
