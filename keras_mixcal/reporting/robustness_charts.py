"""Chooses the report's plots and pictures of attacks, corruptions and λ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration.evaluation import are_images
from keras_mixcal.reporting import robustness_plots as plots
from keras_mixcal.reporting.charts import Chart, as_chart, png_url
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.pictures import as_pixels
from keras_mixcal.robustness import Findings


def attack_charts(entries: Sequence[Entry]) -> list[Chart]:
    """Return one plot for one entry; for several, one for each attack and scale of ε."""
    found = {entry.name: entry.found("attacks") for entry in entries}
    figures: dict[tuple[str, str], Any] = {}
    for name, findings in found.items():
        if findings is None:
            continue
        if len(entries) == 1:
            return [as_chart(plots.plot_attacks(findings), "Accuracy against ε")]
        for attack in plots.attacks_in(findings.metrics):
            title = f"Under the {plots.ATTACK_NAMES[attack]} attack"
            key = title, str([findings.metrics[part] for part in ("norm", "value_range")])
            figures[key] = plots.plot_attacks(
                findings, attack, label=name, title=title, figure=figures.get(key)
            )
    return [as_chart(figure, f"Accuracy against ε. {key[0]}") for key, figure in figures.items()]


def corruption_charts(findings: Findings) -> list[Chart]:
    """Return a heat map of each figure that was measured."""
    return [
        as_chart(plots.plot_corruptions(findings, key), f"Heat map of {name} by kind and severity")
        for key, name in plots.MEASURE_NAMES.items()
        if findings.metrics["mean"][key] is not None
    ]


def sweep_charts(findings: Findings) -> list[Chart]:
    """Return accuracy and ECE against λ, on clean rows and on any corrupted ones."""
    return [
        as_chart(plots.plot_lambda_sweep(findings, key, corrupted=corrupted), f"{name} against λ")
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
