"""Chooses the report's plots, and turns them and its pictures into data URLs."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from keras_mixcal.calibration import Evaluation
from keras_mixcal.calibration.checks import class_shares
from keras_mixcal.calibration.evaluation import are_images
from keras_mixcal.calibration.ranking import ranking
from keras_mixcal.reporting import class_plots, plots, robustness_plots
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.plots import as_pixels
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


@dataclass(frozen=True)
class Chart:
    """A plot as the `src` and `alt` of an image."""

    url: str
    description: str


def reliability_charts(evaluation: Evaluation) -> list[Chart]:
    """Return the reliability diagrams before and after calibration."""
    test, metrics = evaluation.test, evaluation.metrics
    errors = metrics["test"]["ece"], metrics["test"]["calibrated_ece"]
    charts = []
    for index, probs in enumerate(evaluation.stages):
        title = f"{STAGES[index]}: ECE {errors[index]:.2%}"
        figure = plots.plot_reliability(
            test.labels,
            probs,
            metrics["num_bins"],
            title=title,
            color=plots.COLOURS[index],
            groups=test.groups,
        )
        charts.append(as_chart(figure, f"Reliability diagram. {title}"))
    return charts


def class_charts(evaluation: Evaluation) -> list[Chart]:
    """Return the reliability of each class or, of many, those whose share is furthest off."""
    if evaluation.metrics["top_label_only"]:
        return []
    labels, names, stages = (
        evaluation.test.labels,
        evaluation.class_names,
        (evaluation.test.probs, evaluation.calibrated),
    )
    shown = np.arange(len(names))
    if len(names) > SHOWN_CLASSES:
        shown = np.argsort(-class_shares(labels, evaluation.calibrated).surprise)[:SHOWN_CLASSES]
    return [
        as_chart(
            class_plots.plot_class(
                labels == k, [probs[:, k] for probs in stages], names[k], evaluation.test.groups
            ),
            f"Reliability of the class {names[k]}",
        )
        for k in shown.tolist()
    ]


def ranking_charts(evaluation: Evaluation) -> list[Chart]:
    """Return the ROC and precision–recall curves of a model of two classes."""
    areas, curves = (
        evaluation.metrics["binary"],
        ranking(evaluation.test.labels, evaluation.calibrated),
    )
    assert curves is not None
    figures = class_plots.plot_ranking(curves, areas["roc_auc"], areas["average_precision"])
    return list(map(as_chart, figures, ("ROC curve", "Precision against recall")))


def gap_charts(entries: Sequence[Entry]) -> list[Chart]:
    """Return one gap diagram for one entry; for several, one before and one after calibration."""
    return _line_charts(plots.plot_gap, entries, "Gap diagram")


def risk_charts(entries: Sequence[Entry]) -> list[Chart]:
    """Return the risk-coverage curves, laid out as `gap_charts` are."""
    return _line_charts(plots.plot_risk_coverage, entries, "Risk against coverage")


def history_charts(entries: Sequence[Entry]) -> list[Chart]:
    """Return the training curves that the entries' histories allow."""
    figures = {}
    if len(entries) == 1:
        for title, labels in _CURVES.items():
            if labels.keys() & entries[0].history.keys():
                figures[title] = plots.plot_history(entries[0].history, labels, title=title)
    else:
        for title, key in _COMPARED_CURVES.items():
            if any(key in entry.history for entry in entries):
                figures[title] = _compared_history(entries, key, title)
    return [as_chart(figure, f"{title}, by epoch") for title, figure in figures.items()]


def picture_urls(images: np.ndarray) -> list[str]:
    """Return each image as a small PNG."""
    return [png_url(pixels) for pixels in as_pixels(images)]


def png_url(pixels: np.ndarray) -> str:
    """Return one 8-bit image as a small PNG."""
    picture, content = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(content, "png")
    return _data_url("image/png", content)


def _line_charts(plot: Callable[..., Figure], entries: Sequence[Entry], what: str) -> list[Chart]:
    figures: dict[str | None, Figure] = {}
    for entry in entries:
        test = entry.evaluation.test
        options = {"groups": test.groups} if plot is plots.plot_gap else {}
        for stage, probs in zip(STAGES, entry.evaluation.tops, strict=True):
            title, label = (
                (None, stage.split()[0].lower()) if len(entries) == 1 else (stage, entry.name)
            )
            figures[title] = plot(
                test.labels, probs, label=label, title=title, figure=figures.get(title), **options
            )
    return [
        as_chart(figure, f"{what}. {title or 'Before and after'}")
        for title, figure in figures.items()
    ]


def _compared_history(entries: Sequence[Entry], key: str, title: str) -> Figure:
    # An entry without a history still takes its turn, so that each keeps one colour on the page.
    figure = None
    for entry in entries:
        label = entry.name if key in entry.history else None
        figure = plots.plot_history(
            {key: entry.history.get(key, ())}, {key: label}, title=title, figure=figure
        )
    assert figure is not None
    return figure


def as_chart(figure: Figure, description: str) -> Chart:
    """Return a figure as SVG."""
    content = io.BytesIO()
    # As text, the browser's fonts draw the characters that matplotlib's own lacks.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(
            content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    return Chart(_data_url("image/svg+xml", content), description)


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"


def attack_charts(entries: Sequence[Entry]) -> list[Chart]:
    """Return one plot for one entry; for several, one for each attack and scale of ε."""
    found = {entry.name: entry.found("attacks") for entry in entries}
    figures: dict[tuple[str, str], Any] = {}
    for name, findings in found.items():
        if findings is None:
            continue
        if len(entries) == 1:
            return [as_chart(robustness_plots.plot_attacks(findings), "Accuracy against ε")]
        for attack in robustness_plots.attacks_in(findings.metrics):
            title = f"Under the {robustness_plots.ATTACK_NAMES[attack]} attack"
            key = title, str([findings.metrics[part] for part in ("norm", "value_range")])
            figures[key] = robustness_plots.plot_attacks(
                findings, attack, label=name, title=title, figure=figures.get(key)
            )
    return [as_chart(figure, f"Accuracy against ε. {key[0]}") for key, figure in figures.items()]


def corruption_charts(findings: Findings) -> list[Chart]:
    """Return a heat map of each figure that was measured."""
    return [
        as_chart(
            robustness_plots.plot_corruptions(findings, key),
            f"Heat map of {name} by kind and severity",
        )
        for key, name in robustness_plots.MEASURE_NAMES.items()
        if findings.metrics["mean"][key] is not None
    ]


def sweep_charts(findings: Findings) -> list[Chart]:
    """Return accuracy and ECE against λ, on clean rows and on any corrupted ones."""
    return [
        as_chart(
            robustness_plots.plot_lambda_sweep(findings, key, corrupted=corrupted),
            f"{name} against λ",
        )
        for corrupted in (False, True)[: 1 + ("corrupted_test" in findings.metrics["rows_by_part"])]
        for key, name in (("accuracy", "Accuracy"), ("ece", "ECE"))
    ]


def example_pictures(findings: Findings, class_names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the examples that are images, unstretched: contrast and brightness are the point."""
    images = np.array([np.atleast_3d(example.image) for example in findings.examples])
    if not are_images(images):
        return []
    return [
        {
            "picture": png_url(pixels),
            "caption": example.caption,
            "label": class_names[example.label],
            "predicted": class_names[example.predicted],
        }
        for example, pixels in zip(findings.examples, as_pixels(images, white=1), strict=True)
    ]
