"""Plots of what `mixcal.robustness` finds. They behave as those in `plots` do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from keras_mixcal.errors import InputError, capital, require_among
from keras_mixcal.reporting import plot_style as look
from keras_mixcal.robustness import Findings
from keras_mixcal.robustness.results import in_words

ATTACK_NAMES = {"fgsm": "FGSM", "pgd": "PGD", "strong": "strong"}
MEASURE_NAMES = {"accuracy": "accuracy", "ece": "raw ECE", "calibrated_ece": "calibrated ECE"}


def attacks_in(metrics: Mapping[str, Any]) -> list[str]:
    """Return the keys of the attacks that have a figure, weakest first."""
    return [key for key in ATTACK_NAMES if key in metrics["by_eps"][0]]


def plot_attacks(
    findings: Findings,
    attack: str | None = None,
    *,
    label: str | None = None,
    title: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot accuracy against ε with its 95% intervals: for each attack that ran, or for one."""
    metrics = _metrics_of(findings, "attacks")
    if attack is not None:
        require_among(attack, attacks_in(metrics), "attack")
    figure, axes = look.one_axes(figure)
    eps = [0, *(row["eps"] for row in metrics["by_eps"])]
    for key in [attack] if attack else attacks_in(metrics):
        points = [metrics["clean"], *(row[key] for row in metrics["by_eps"])]
        (line,) = axes.plot(eps, [point["accuracy"] for point in points], marker="o", ms=4)
        low, high = np.transpose([point["interval"] for point in points])
        axes.vlines(eps, low, high, color=line.get_color(), linewidth=0.8)
        name = f"{label}, {ATTACK_NAMES[key]}" if label else ATTACK_NAMES[key]
        look.name_last_line(axes, label if attack and label else name)
    axes.set(ylim=(-0.03, 1.03))
    norm = "L∞" if metrics["norm"] == "linf" else "L2"
    look.style_axes(axes, f"ε in {norm}, in the units of the input", "accuracy", title)
    look.as_percent(axes.yaxis)
    return figure


def plot_corruptions(
    findings: Findings, measure: str = "accuracy", *, figure: Figure | None = None
) -> Figure:
    """Plot `"accuracy"`, `"ece"` or `"calibrated_ece"` by kind and severity. Darker is worse."""
    metrics = _metrics_of(findings, "corruptions")
    measured = [key for key in MEASURE_NAMES if metrics["mean"][key] is not None]
    require_among(measure, measured, "measure")
    rows = {in_words(kind): row for kind, row in metrics["by_kind"].items()}
    rows["mean"] = {**metrics["by_severity"], "mean": metrics["mean"]}

    def table(key: str) -> np.ndarray:
        return 100 * np.array([[cell[key] for cell in row.values()] for row in rows.values()])

    values = table(measure)
    # Both ECEs share a scale, so that their maps can be compared.
    worst = 100 if measure == "accuracy" else max(1, *(table(key).max() for key in measured[1:]))
    badness = (100 - values if measure == "accuracy" else values) / worst
    figure = figure or Figure((look.WIDTH, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    colours = "Blues" if measure == "accuracy" else "Oranges"
    axes.pcolormesh(badness, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), value in np.ndenumerate(values):
        is_mean = row == len(values) - 1 or column == values.shape[1] - 1
        axes.text(
            *(column + 0.5, row + 0.55, f"{value:.1f}"),
            color="white" if badness[row, column] > 0.6 else "black",
            fontdict={"ha": "center", "va": "center", "size": 8.5},
            weight="bold" if is_mean else "normal",
        )
    axes.set_xticks(np.arange(values.shape[1]) + 0.5, list(rows["mean"]))
    axes.set_yticks(np.arange(len(values)) + 0.5, list(rows), size=9)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    source = "generated corruptions" if metrics["generated"] else metrics["source"]
    look.style_axes(axes, None, None, f"{capital(MEASURE_NAMES[measure])}, %")
    axes.set_xlabel(f"severity; {source}", parse_math=False)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    return figure


def plot_lambda_sweep(
    findings: Findings,
    measure: str = "accuracy",
    *,
    corrupted: bool = False,
    figure: Figure | None = None,
) -> Figure:
    """Plot `"accuracy"` on test and validation rows, or raw and calibrated `"ece"`, against λ."""
    metrics = _metrics_of(findings, "lambda_sweep")
    require_among(measure, ["accuracy", "ece"], "measure")
    prefix = "corrupted_" if corrupted else ""
    test, validation = f"{prefix}test", f"{prefix}validation"
    if test not in metrics["rows_by_part"]:
        raise InputError("The sweep has no corrupted rows. Pass `corruptions` to `sweep_lambda`.")
    if measure == "accuracy":
        lines = {"test": (test, measure), "validation": (validation, measure)}
    else:
        lines = {"raw": (test, "ece"), "calibrated": (test, "calibrated_ece")}
    singles = [row for row in metrics["candidates"].values() if len(row["lambdas"]) == 1]
    lambdas = [row["lambdas"][0] for row in singles]
    figure, axes = look.one_axes(figure)
    for label, (part, key) in lines.items():
        if part in metrics["rows_by_part"]:
            colour = {"validation": look.GREY, "raw": look.COLOURS[0]}.get(label, look.COLOURS[1])
            axes.plot(lambdas, [row[part][key] for row in singles], marker="o", ms=4, color=colour)
            look.name_last_line(axes, label)
    if measure == "ece":
        axes.set_ylim(bottom=0)
    where = "corrupted" if corrupted else "clean"
    title = f"{'Accuracy' if measure == 'accuracy' else 'Test ECE'} on {where} rows"
    look.style_axes(axes, "λ", None, title)
    look.as_percent(axes.yaxis)
    return figure


def _metrics_of(findings: Findings, kind: str) -> Mapping[str, Any]:
    if getattr(findings, "kind", None) != kind:
        raise InputError(f"This plot takes findings on {kind}. Received: {findings!r}")
    return findings.metrics
