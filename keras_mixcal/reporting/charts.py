"""Chooses the report's plots, and turns them and its pictures into data URLs."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from keras_mixcal.calibration import Evaluation, exact_interval
from keras_mixcal.calibration.checks import class_tallies
from keras_mixcal.calibration.groups import share_effects
from keras_mixcal.calibration.ranking import ranking
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.reporting import plot_style as look
from keras_mixcal.reporting import plots, robustness_plots
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.robustness import Findings

SHOWN_CLASSES = 12
_MOST_BINS = 6
_ROWS_A_BIN = 8
_MOST_POINTS = 500
_THUMBNAIL_SIDE = 160
_STAGES = {"before": "Before calibration", "after": "After calibration"}
_LINE_PLOTS: dict[str, tuple[Callable[..., Figure], str]] = {
    "gap": (plots.plot_gap, "Gap diagram"),
    "risk": (plots.plot_risk_coverage, "Risk against coverage"),
}

# Each training plot of one run, with the label of each key it may show.
_CURVES = {
    "ECE on the validation rows": {"val_ece": "raw", "val_calibrated_ece": "calibrated"},
    "Accuracy": {"accuracy": "training", "val_accuracy": "validation"},
    "Loss": {
        "loss": "training",
        "val_loss": "validation",
        "val_nll": "validation NLL",
        "val_calibrated_nll": "calibrated NLL",
    },
    "Best temperature": {"val_temperature": "validation"},
}
_COMPARED_CURVES = {
    "Validation ECE, raw": "val_ece",
    "Validation ECE, calibrated": "val_calibrated_ece",
    "Validation accuracy": "val_accuracy",
    "Validation NLL, calibrated": "val_calibrated_nll",
}


class Chart(NamedTuple):
    """A plot, with the `alt` of its image."""

    description: str
    figure: Figure

    @property
    def url(self) -> str:
        """The plot as SVG, for the `src` of its image."""
        content = io.BytesIO()
        # As text, the browser's fonts draw the characters that matplotlib's own lacks.
        settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""})
        with settings, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            metadata = dict.fromkeys(("Date", "Creator", "Type", "Format"))
            self.figure.savefig(content, format="svg", metadata=metadata)
        return data_url("image/svg+xml", content)


def reliability_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the reliability diagrams before and after calibration."""
    test, metrics = evaluation.test, evaluation.metrics
    eces = metrics["test"]["ece"], metrics["test"]["calibrated_ece"]
    for index, stage in enumerate(_STAGES.values()):
        title = f"{stage}: ECE {eces[index]:.2%}"
        rows = test.labels, evaluation.stages[index], metrics["num_bins"]
        colour = look.COLOURS[index]
        figure = plots.plot_reliability(*rows, title=title, color=colour, groups=test.groups)
        yield Chart(f"Reliability diagram. {title}", figure)


def class_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the reliability of each class or, of many, those whose share is furthest off."""
    test, names = evaluation.test, evaluation.class_names
    shown = np.arange(len(names))
    if len(names) > SHOWN_CLASSES:
        shown = np.argsort(-class_tallies(test.labels, evaluation.calibrated).surprise)
    for k in shown[:SHOWN_CLASSES]:
        figure, axes = look.one_axes(Figure((2.5, 2.5)))
        figure.subplots_adjust(0.28, 0.19, 0.92, 0.88)  # a layout engine would double the time
        stages = test.probs[:, k], evaluation.calibrated[:, k]
        for probs, colour, alpha in zip(stages, look.COLOURS, (0.45, 1), strict=False):
            said, share, reach = _class_bins(test.labels == k, probs, test.groups)
            axes.errorbar(said, share, reach, fmt="o-", color=colour, alpha=alpha, ms=3, lw=1)
        end = max(axes.dataLim.xmax, axes.dataLim.ymax, 1e-4) * 1.04
        axes.plot([0, end], [0, end], "--", color=look.GREY, linewidth=1)
        axes.set(xlim=(0, end), ylim=(-0.02 * end, end))
        axes.locator_params(nbins=3)
        title = look.shortened(names[k], 8, 8)
        look.style_axes(axes, "its probability", "how often it is right", title)
        look.as_percent(axes.xaxis, axes.yaxis)
        yield Chart(f"Reliability of the class {names[k]}", figure)


def _class_bins(is_label: np.ndarray, probs: np.ndarray, groups: np.ndarray | None) -> tuple:
    """Return each bin's mean probability, its share of the class, and that share's whiskers.

    Each bin holds as much of the class's probability, so that a rare class fills its plot too.
    """
    values, places, ties = np.unique(probs, return_inverse=True, return_counts=True)
    mass = values * ties
    count = np.clip(mass.sum() // _ROWS_A_BIN, 2, _MOST_BINS)
    bins = ((np.cumsum(mass) - mass / 2) / max(mass.sum(), 1e-300) * count).astype(int)[places]
    rows, said, hits = (np.bincount(bins, counted) for counted in (None, probs, is_label))
    rows, said, hits = rows[rows > 0], said[rows > 0], hits[rows > 0]
    effects = share_effects(is_label, groups, bins)
    ends = np.array(exact_interval(hits / effects, rows / effects))
    return said / rows, hits / rows, np.abs(ends - hits / rows)


def ranking_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the ROC and precision–recall curves of a model of two classes."""
    areas = evaluation.metrics["binary"]
    curves = ranking(evaluation.test.labels, evaluation.calibrated, areas["positive"])
    shown = np.linspace(0, len(curves.recall) - 1, _MOST_POINTS).astype(int)
    shown = np.union1d(shown, np.searchsorted(curves.recall, np.linspace(0, 1, _MOST_POINTS)))
    recall, precision, false_alarms = (curve[shown] for curve in curves)
    figure = _beside_guessing(np.append(0, false_alarms), np.append(0, recall), [0, 1])
    title = f"ROC curve: area {areas['roc_auc']:.3f}"
    look.style_axes(figure.axes[0], "false alarms among the other class", "recall", title)
    yield Chart("ROC curve", figure)
    figure = _beside_guessing(recall, precision, [curves.precision[-1]] * 2)
    title = f"Precision and recall: area {areas['average_precision']:.3f}"
    look.style_axes(figure.axes[0], "recall", "precision", title)
    yield Chart("Precision against recall", figure)


def _beside_guessing(x: np.ndarray, y: np.ndarray, guessing: list[float]) -> Figure:
    figure, axes = look.one_axes()
    axes.plot([0, 1], guessing, "--", color=look.GREY, linewidth=1)
    axes.plot(x, y, "-", color=look.COLOURS[1])
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    look.as_percent(axes.xaxis, axes.yaxis)
    return figure


def line_charts(entries: Sequence[Entry], kind: str) -> Iterator[Chart]:
    """Yield the `"gap"` or `"risk"` plot of one entry; of several, one for each stage."""
    plot, what = _LINE_PLOTS[kind]
    figures: dict[str | None, Figure] = {}
    for entry in entries:
        test = entry.evaluation.test
        options = {"groups": test.groups} if kind == "gap" else {}
        for (when, stage), top in zip(_STAGES.items(), entry.evaluation.tops, strict=True):
            title, label = (None, when) if len(entries) == 1 else (stage, entry.name)
            figures[title] = plot(
                test.labels, top, label=label, title=title, figure=figures.get(title), **options
            )
    for title, figure in figures.items():
        yield Chart(f"{what}. {title or 'Before and after'}", figure)


def history_charts(entries: Sequence[Entry]) -> Iterator[Chart]:
    """Yield the training curves that the entries' histories allow."""
    if len(entries) == 1:
        history = entries[0].history
        for title, labels in _CURVES.items():
            if labels.keys() & history.keys():
                yield Chart(f"{title}, by epoch", plots.plot_history(history, labels, title=title))
        return
    for title, key in _COMPARED_CURVES.items():
        if any(key in entry.history for entry in entries):
            figure, _ = look.one_axes()
            for entry in entries:  # one without the curve takes its turn too, to keep the colours
                label = entry.name if key in entry.history else None
                curve = {key: entry.history.get(key, ())}
                plots.plot_history(curve, {key: label}, title=title, figure=figure)
            yield Chart(f"{title}, by epoch", figure)


def attack_charts(entries: Sequence[Entry]) -> Iterator[Chart]:
    """Yield, for each attack and scale of ε, a plot with a line for each entry."""
    figures: dict[tuple[str, str], Figure] = {}
    for entry in entries:
        if (findings := entry.found("attacks")) is None:
            continue
        for attack in robustness_plots.attacks_in(findings.metrics):
            title = f"Under the {robustness_plots.ATTACK_NAMES[attack]} attack"
            key = title, str([findings.metrics[part] for part in ("norm", "value_range")])
            figures[key] = robustness_plots.plot_attacks(
                findings, attack, label=entry.name, title=title, figure=figures.get(key)
            )
    for (title, _), figure in figures.items():
        yield Chart(f"Accuracy against ε. {title}", figure)


def robustness_charts(findings: Findings) -> Iterator[Chart]:
    """Yield the plots of one model under attack, under corruptions, or over λ."""
    if findings.kind == "attacks":
        yield Chart("Accuracy against ε", robustness_plots.plot_attacks(findings))
    elif findings.kind == "corruptions":
        for key, name in robustness_plots.MEASURE_NAMES.items():
            if findings.metrics["mean"][key] is not None:
                figure = robustness_plots.plot_corruptions(findings, key)
                yield Chart(f"Heat map of {name} by kind and severity", figure)
    else:
        has_corrupted = "corrupted_test" in findings.metrics["rows_by_part"]
        for corrupted in [False, True] if has_corrupted else [False]:
            for key, name in (("accuracy", "Accuracy"), ("ece", "ECE")):
                figure = robustness_plots.plot_lambda_sweep(findings, key, corrupted=corrupted)
                yield Chart(f"{name} against λ", figure)


def example_urls(findings: Findings) -> list[str]:
    """Return any examples that are images, unstretched: contrast and brightness are the point."""
    images = np.array([np.atleast_3d(example.image) for example in findings.examples])
    pictures = kind_of(images.shape[1:]).previews(images)
    return [] if pictures is None else picture_urls(pictures, white=1)


def picture_urls(images: np.ndarray, white: float | None = None) -> list[str]:
    """Return each image as a small PNG."""
    urls = []
    for pixels in plots.as_pixels(images, white):
        picture = Image.fromarray(pixels)
        picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        picture.save(content := io.BytesIO(), "png")
        urls.append(data_url("image/png", content))
    return urls


def data_url(media_type: str, content: io.BytesIO) -> str:
    """Return a file as an address, by which a page can hold it."""
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
