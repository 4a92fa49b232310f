"""Plots and the HTML report, from plain results."""

from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.page import write_report
from keras_mixcal.reporting.pictures import plot_mistakes
from keras_mixcal.reporting.plots import (
    plot_gap,
    plot_history,
    plot_reliability,
    plot_risk_coverage,
)
from keras_mixcal.reporting.robustness_plots import (
    plot_attacks,
    plot_corruptions,
    plot_lambda_sweep,
)

__all__ = [
    "Entry",
    "plot_attacks",
    "plot_corruptions",
    "plot_gap",
    "plot_history",
    "plot_lambda_sweep",
    "plot_mistakes",
    "plot_reliability",
    "plot_risk_coverage",
    "write_report",
]
