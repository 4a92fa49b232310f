"""The look that all plots share."""

import math

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES = cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS)
GREY = "#666666"
WIDTH = 4.4  # inches; the text is still legible when a phone shrinks it


def one_axes(figure: Figure | None = None, height: float = 3.5) -> tuple[Figure, Axes]:
    """Return the figure, or a new one, with the axes to draw on."""
    figure = figure or Figure((WIDTH, height), layout="constrained")
    if not figure.axes:
        figure.add_subplot().set_prop_cycle(_LINES)
    return figure, figure.axes[0]


def style_axes(axes: Axes, x_label: str | None, y_label: str | None, title: str | None) -> None:
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    if title:
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")


def shortened(name: str, start: int, end: int) -> str:
    """Return a long name as so many of its first and last characters."""
    return name if len(name) <= start + end + 1 else f"{name[:start]}…{name[len(name) - end :]}"


def label_corners(axes: Axes, upper_left: str, lower_right: str) -> None:
    for text, x, y, side in ((upper_left, 0.03, 0.95, "left"), (lower_right, 0.97, 0.05, "right")):
        axes.text(x, y, text, transform=axes.transAxes, ha=side, va="center", color=GREY, size=9)


def as_percent(*axis_list: Axis) -> None:
    for axis in axis_list:
        axis.set_major_formatter(
            lambda value, _: f"{round(100 * value, 4) + 0:g}%".replace("-", "−")
        )


def name_last_line(axes: Axes, label: str | None) -> None:
    """Put the last line in the legend. `$` starts no formula, and a leading `_` hides nothing."""
    if label is None:
        return
    axes.lines[-1].set(label=label, gid=f"named-{len(axes.lines)}")
    named = [line for line in axes.lines if line.get_gid()]
    names = [shortened(str(line.get_label()), 15, 24) for line in named]
    columns = 2 if max(map(len, names)) <= 18 else 1
    legend = axes.legend(
        named,
        [""] * len(named),
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=columns,
        frameon=False,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
    # The legend lies under the plot, so the figure grows and the plot keeps its size.
    if isinstance(figure := axes.get_figure(), Figure):
        height = 3.5 + 0.22 * math.ceil(len(named) / columns)
        figure.set_figheight(max(figure.get_figheight(), height))
