"""Draws the manual's pictures. It trains four small networks, which a later call reuses."""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from keras_mixcal import calibration, load, reporting
from keras_mixcal.experiments import (
    Comparison,
    RunSettings,
    store,
)
from keras_mixcal.reporting.plot_style import COLOURS, GREY, as_percent, label_corners, style_axes

PICTURES = Path(__file__).resolve().parent / "pictures"
METHODS = {"erm": "Plain training", "mixup": "Mixup", "lambda": "λ-mixup", "mit-a": "MIT"}
ROLES = {
    "cli": "parses and prints",
    "experiments": "fit, evaluate, apply, studies, papers; a run's folder",
    "callbacks": "evaluation during training",
    "reporting": "plots and pages, from plain results",
    "robustness": "attacks and corruptions",
    "models": "networks, and the table of backbones",
    "serving": "calibrate, evaluate and export a model",
    "inference": "other λs, mixup inference and ensembles",
    "training": "the wrappers and optimisers",
    "surgery": "cut a model, find its head, add gates, fold them",
    "data": "images and files of scores",
    "metrics": "the measures as Keras metrics",
    "layers": "mixers, gates and calibrators",
    "calibration": "measures, calibrators, verdict, decisions, drift",
}


def trained_runs(data, folder):
    settings = RunSettings(data, "erm", "tuned", train_size=5120, validate_every=5)
    comparison = Comparison(settings, list(METHODS), 1, folder)
    comparison.run()
    return dict(
        zip(METHODS, (run.folder for run in comparison.finished(comparison.jobs)), strict=True)
    )


def methods_compared(runs):
    figure = Figure((11, 3.2), layout="constrained")
    for axes, (method, title) in zip(
        figure.subplots(1, 4, sharey=True), METHODS.items(), strict=True
    ):
        test = store.predictions.read(runs[method]).test
        bins = calibration.reliability(test.labels, test.probs, 10, "mass")
        colour = COLOURS[method in ("lambda", "mit-a")]
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
        axes.plot(bins.confidence, bins.accuracy, "o-", color=colour, ms=4)
        axes.fill_between(bins.confidence, bins.confidence, bins.accuracy, color=colour, alpha=0.2)
        axes.set(xlim=(0.2, 1.02), ylim=(0.2, 1.02))
        label_corners(axes, "under-confident", "over-confident")
        style_axes(axes, "confidence", "accuracy" if method == "erm" else None, title)
        as_percent(axes.xaxis, axes.yaxis)
    figure.supxlabel(
        "Before any calibration, after training on 5,120 images of CIFAR-10", size=10, color=GREY
    )
    return figure


def figures_of_the_page():
    """Return the table of the page that compares the methods, by case and method."""
    page = (PICTURES.parent / "results/where-mixing-pays.md").read_text(encoding="utf-8")
    table = page[page.index("| case |") :].partition("\n\n")[0].splitlines()[2:]
    cases, case = {}, ""
    for line in table:
        named, method, untuned, _, accuracy, ece, *_ = (c.strip(" `") for c in line.split("|")[1:])
        case = named or case
        figures = [[float(x) for x in re.findall(r"[\d.]+", c)] for c in (untuned, accuracy, ece)]
        cases.setdefault(case, {})[method] = figures
    return cases


def where_mixing_pays():
    figure, cases = Figure((9, 4.6), layout="constrained"), figures_of_the_page()
    gains, errors = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    colours = GREY, COLOURS[0], COLOURS[1], COLOURS[2]
    for place, ((method, title), colour) in enumerate(zip(METHODS.items(), colours, strict=True)):
        for row, case in enumerate(cases.values()):
            (untuned, accuracy, ece), plain = case[method], case["erm"]
            y, label = row + 0.18 * (place - 1.5), None if row else title
            gains.plot(np.array(accuracy) - np.mean(plain[1]), [y] * len(accuracy), "o", c=colour)
            if untuned and method != "erm":
                gains.plot(untuned[0] - plain[0][0], y, "D", c=colour, fillstyle="none")
            errors.barh(y, ece, 0.16, color=colour, label=label)
    gains.axvline(0, color=GREY, linewidth=1)
    gains.plot([], [], "o", c="black", label="each seed")
    gains.plot([], [], "D", c="black", fillstyle="none", label="as the recipe comes")
    gains.set_yticks(range(len(cases)), list(cases))
    gains.invert_yaxis()
    style_axes(gains, "points", None, "Accuracy over plain training")
    style_axes(errors, "percent", None, "ECE before calibration")
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure


def reliability(run):
    figure, evaluation = Figure((8.8, 4.4), layout="constrained"), store.evidence.rescore(run)
    titles = "As trained", f"With a temperature of {evaluation.metrics['temperature']:.2f}"
    for half, probs, title, colour in zip(
        figure.subfigures(1, 2), evaluation.stages, titles, COLOURS, strict=False
    ):
        reporting.plot_reliability(
            evaluation.test.labels, probs, title=title, color=colour, figure=half
        )
    return figure


def canvas(width, height):
    """Axes whose units are inches."""
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()
    return figure, axes


def box(axes, x, y, width, height, text="", colour=GREY):
    corner, style = (x - width / 2, y - height / 2), "round,pad=0,rounding_size=0.06"
    axes.add_patch(FancyBboxPatch(corner, width, height, style, color=colour, alpha=0.18, lw=0))
    axes.text(x, y, text, ha="center", va="center")


def arrow(axes, start, end):
    axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": GREY})


def blend(axes, x, y, lam):
    """A share λ of a disc, and the rest of a square."""
    u, v = np.meshgrid(*[np.linspace(-1, 1, 200)] * 2)
    disc = np.where((np.hypot(u + 0.2, v + 0.2) < 0.62)[..., None], [0, 0.45, 0.7], 0.95)
    square = np.where(
        (np.maximum(abs(u - 0.2), abs(v - 0.2)) < 0.55)[..., None], [0.84, 0.37, 0], 0.95
    )
    axes.imshow(lam * disc + (1 - lam) * square, extent=(x - 0.3, x + 0.3, y - 0.3, y + 0.3))
    axes.text(x - 0.4, y, f"λ = {lam}", ha="right", va="center")


def how_they_work():
    figure, axes = canvas(10, 4.9)
    for x, heading in ((2.3, "the input"), (8.6, "what the loss asks for")):
        axes.text(x, 4.65, heading, ha="center", color=GREY)
    rows = {"Mixup": (4.0, [0.7]), "λ-mixup": (2.85, [0.7]), "MIT": (1.1, [0.8, 0.3])}
    for name, (middle, lambdas) in rows.items():
        axes.text(0.15, middle, name, va="center", weight="bold", size=12)
        is_mit = len(lambdas) > 1
        for lam, y, label in zip(
            lambdas, (middle + 0.38 * is_mit, middle - 0.38), ("disc", "square"), strict=False
        ):
            blend(axes, 2.5, y, lam)
            arrow(axes, (2.85, y), (3.45, y))
            arrow(axes, (5.05, y), (5.65 if is_mit else 7.45, y))
            box(
                axes,
                8.6,
                y,
                2.2,
                0.5,
                f"100% {label}" if is_mit else "70% disc, 30% square",
                COLOURS[2],
            )
            if is_mit:
                arrow(axes, (6.95, y), (7.45, y))
        network = "network,\nwhich is told λ" if name == "λ-mixup" else "network"
        box(
            axes,
            4.25,
            middle,
            1.5,
            0.6 + 0.76 * is_mit,
            network,
            COLOURS[1] if "λ" in name else GREY,
        )
    box(axes, 6.3, 1.1, 1.2, 1.36, "take the\ntwo blends\napart", COLOURS[1])
    for y, remark in (
        (3.5, "It learns to hedge, also on pure images."),
        (2.35, "It hedges only when λ < 1, and predicts at λ = 1."),
        (0.2, "It is never asked to hedge."),
    ):
        axes.text(3.5, y, remark, color=GREY, va="center")
    return figure


def architecture():
    project = tomllib.loads((PICTURES.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    layers = ["cli", *project["tool"]["importlinter"]["contracts"][0]["layers"]]
    layers = layers[: layers.index("calibration") + 1]
    figure, axes = canvas(7, 0.36 * len(layers) + 0.1)
    for place, name in enumerate(reversed(layers)):
        y = 0.23 + 0.36 * place
        box(
            axes,
            3.75,
            y,
            6.3,
            0.31,
            colour={"cli": GREY, "calibration": COLOURS[2]}.get(name, COLOURS[1]),
        )
        axes.text(0.75, y, f"{name}/", va="center", family="monospace", weight="bold")
        axes.text(2.3, y, ROLES[name], va="center")
    arrow(axes, (0.42, y), (0.42, 0.23))
    axes.text(0.22, y / 2, "imports go down", rotation=90, ha="center", va="center", color=GREY)
    return figure


def photograph(page, path, height=1000):
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    quiet = ["--headless", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    picture = [f"--screenshot={path}", f"--window-size=1000,{height}", page.resolve().as_uri()]
    subprocess.run([shutil.which("chromium") or "chromium", *as_root, *quiet, *picture], check=True)


def photograph_notebook(path):
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        scores = PICTURES.parents[1] / "examples/scores.csv"
        command = ["mixcal_cli", "calibrate", scores, "--out", "calibrated"]
        subprocess.run([sys.executable, "-m", *command], check=True)
        cell = load("calibrated")._repr_html_()
        page = Path("cell.html")
        page.write_text(
            f'<meta charset="utf-8"><body style="font-family: sans-serif">{cell}', "utf-8"
        )
        photograph(page, path, height=790)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10", help="where CIFAR-10 is, as for `fit`")
    parser.add_argument(
        "--runs", type=Path, default="runs/pictures", help="where the runs are kept"
    )
    asked = parser.parse_args()
    runs = trained_runs(asked.data, asked.runs)
    PICTURES.mkdir(exist_ok=True)
    for name, figure in {
        "methods-compared": methods_compared(runs),
        "where-mixing-pays": where_mixing_pays(),
        "reliability": reliability(runs["erm"]),
        "how-they-work": how_they_work(),
        "architecture": architecture(),
    }.items():
        figure.savefig(PICTURES / f"{name}.png", dpi=130)
    photograph_notebook(PICTURES / "notebook.png")
