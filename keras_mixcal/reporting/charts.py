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

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.checks import class_tallies
from keras_mixcal.calibration.ranking import ranking
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.reporting import class_plots, plots, robustness_plots
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.plot_style import COLOURS, one_axes
from keras_mixcal.robustness import Findings

STAGES = ("Before calibration", "After calibration")
SHOWN_CLASSES = 12
_THUMBNAIL_SIDE = 160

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
        return _data_url("image/svg+xml", content)


def reliability_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the reliability diagrams before and after calibration."""
    test, metrics = evaluation.test, evaluation.metrics
    for index, key in enumerate(("ece", "calibrated_ece")):
        title = f"{STAGES[index]}: ECE {metrics['test'][key]:.2%}"
        rows = test.labels, evaluation.stages[index], metrics["num_bins"]
        figure = plots.plot_reliability(
            *rows, title=title, color=COLOURS[index], groups=test.groups
        )
        yield Chart(f"Reliability diagram. {title}", figure)


def class_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Yield the reliability of each class or, of many, those whose share is furthest off."""
    test, names = evaluation.test, evaluation.class_names
    shown = np.arange(len(names))
    if len(names) > SHOWN_CLASSES:
        shown = np.argsort(-class_tallies(test.labels, evaluation.calibrated).surprise)
    for k in shown[:SHOWN_CLASSES]:
        stages = test.probs[:, k], evaluation.calibrated[:, k]
        figure = class_plots.plot_class(test.labels == k, stages, names[k], test.groups)
        yield Chart(f"Reliability of the class {names[k]}", figure)


def ranking_charts(evaluation: Evaluation) -> Iterator[Chart]:
    """Return the ROC and precision–recall curves of a model of two classes."""
    areas = evaluation.metrics["binary"]
    curves = ranking(evaluation.test.labels, evaluation.calibrated, areas["positive"])
    figures = class_plots.plot_ranking(curves, areas["roc_auc"], areas["average_precision"])
    return map(Chart, ("ROC curve", "Precision against recall"), figures)


def gap_charts(entries: Sequence[Entry]) -> Iterator[Chart]:
    """Return one gap diagram for one entry; for several, one before and one after calibration."""
    return _line_charts(plots.plot_gap, entries, "Gap diagram")


def risk_charts(entries: Sequence[Entry]) -> Iterator[Chart]:
    """Return the risk-coverage curves, laid out as `gap_charts` are."""
    return _line_charts(plots.plot_risk_coverage, entries, "Risk against coverage")


def _line_charts(
    plot: Callable[..., Figure], entries: Sequence[Entry], what: str
) -> Iterator[Chart]:
    figures: dict[str | None, Figure] = {}
    for entry in entries:
        test = entry.evaluation.test
        options = {"groups": test.groups} if plot is plots.plot_gap else {}
        for stage, when, top in zip(
            STAGES, ("before", "after"), entry.evaluation.tops, strict=True
        ):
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
            figure, _ = one_axes()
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
        urls.append(_data_url("image/png", content))
    return urls


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
