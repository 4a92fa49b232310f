"""Plots of single classes: the reliability of each, and for two classes how they are ranked."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from keras_mixcal.calibration import exact_interval
from keras_mixcal.calibration.design_effect import share_effects
from keras_mixcal.calibration.ranking import Ranking
from keras_mixcal.reporting import plot_style as look

_BINS = 6
_ROWS_A_BIN = 8
_MOST_POINTS = 500


def plot_class(
    is_label: np.ndarray, stages: Sequence[np.ndarray], name: str, groups: np.ndarray | None = None
) -> Figure:
    """Plot how often a class is the label against its probability, before and after calibration.

    Each bin holds as much of the class's probability, so that a rare class fills its plot too.
    """
    figure, axes = look.one_axes(Figure((2.5, 2.5)))
    figure.subplots_adjust(0.28, 0.19, 0.92, 0.88)  # a layout engine would double the time
    for probs, colour, alpha in zip(stages, look.COLOURS, (0.45, 1), strict=False):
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
    axes.plot([0, end], [0, end], "--", color=look.GREY, linewidth=1)
    axes.set(xlim=(0, end), ylim=(-0.02 * end, end))
    axes.locator_params(nbins=3)
    look.style_axes(axes, "its probability", "how often it is right", look.shortened(name, 8, 8))
    look.as_percent(axes.xaxis, axes.yaxis)
    return figure


def plot_ranking(curves: Ranking, roc_auc: float, average_precision: float) -> list[Figure]:
    """Plot the ROC curve and the precision–recall curve, each beside what guessing gives."""
    shown = np.linspace(0, len(curves.recall) - 1, _MOST_POINTS).astype(int)
    shown = np.union1d(shown, np.searchsorted(curves.recall, np.linspace(0, 1, _MOST_POINTS)))
    recall, precision, false_alarms = (curve[shown] for curve in curves)
    roc = _beside_guessing(np.append(0, false_alarms), np.append(0, recall), [0, 1])
    title = f"ROC curve: area {roc_auc:.3f}"
    look.style_axes(roc.axes[0], "false alarms among the other class", "recall", title)
    by_recall = _beside_guessing(recall, precision, [curves.precision[-1]] * 2)
    title = f"Precision and recall: area {average_precision:.3f}"
    look.style_axes(by_recall.axes[0], "recall", "precision", title)
    return [roc, by_recall]


def _beside_guessing(x: np.ndarray, y: np.ndarray, guessing: list[float]) -> Figure:
    figure, axes = look.one_axes()
    axes.plot([0, 1], guessing, "--", color=look.GREY, linewidth=1)
    axes.plot(x, y, "-", color=look.COLOURS[1])
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    look.as_percent(axes.xaxis, axes.yaxis)
    return figure
