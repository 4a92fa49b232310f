"""Plots of figures over seeds."""

from collections.abc import Mapping

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from keras_mixcal.reporting import plot_style as look
from keras_mixcal.reporting.samples import Column, OverSeeds

Curve = Mapping[float, OverSeeds | None]


def plot_seeds(samples: Column, title: str) -> Figure:
    """Plot a row for each method: a dot for each seed, and a stroke at their mean.

    A bar shows the noise of the test rows, or the axis would make any difference look large.
    """
    figure, axes = look.one_axes(height=1.2 + 0.28 * len(samples))
    known = {row: sample for row, sample in enumerate(samples.values()) if sample is not None}
    for row, sample in known.items():
        ends = max(sample.mean - sample.row_noise, 0), sample.mean + sample.row_noise
        axes.hlines(row, *ends, color="0.85", linewidth=7, zorder=1.9)
        axes.plot(
            sample.values, [row] * len(sample.values), "o", color=look.COLOURS[1], alpha=0.6, ms=5
        )
        axes.plot(sample.mean, row, "|", color="black", ms=13)
    axes.set_yticks(range(len(samples)), list(samples), size=9, parse_math=False)
    axes.set(ylim=(len(samples) - 0.5, -0.5))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
    has_bars = any(sample.row_noise for sample in known.values())
    look.style_axes(axes, "grey: 95% margin of the test rows" if has_bars else None, None, title)
    if any(sample.style.endswith("%") for sample in known.values()):
        look.as_percent(axes.xaxis)
    return figure


def plot_curves(
    curves: Mapping[str, Curve], x_label: str, title: str, *, logarithmic: bool = False
) -> Figure:
    """Plot each curve's means, in a band from its lowest seed to its highest."""
    figure, axes = look.one_axes()
    places: set[float] = set()
    is_rate = False
    for name, curve in curves.items():
        points = {x: sample for x, sample in sorted(curve.items()) if sample is not None}
        means = [sample.mean for sample in points.values()]
        (line,) = axes.plot(list(points), means, marker="o" if len(points) <= 30 else None, ms=4)
        low, high = ([end(sample.values) for sample in points.values()] for end in (min, max))
        axes.fill_between(list(points), low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        look.name_last_line(axes, name)
        places |= points.keys()
        is_rate |= any(sample.style.endswith("%") for sample in points.values())
    if logarithmic:
        axes.set_xscale("log")
        axes.set_xticks(sorted(places), [f"{x:g}" for x in sorted(places)], size=9)
        axes.minorticks_off()
    elif all(np.mod(list(places), 1) == 0):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    look.style_axes(axes, x_label, None, title)
    if is_rate:
        look.as_percent(axes.yaxis)
    return figure
