"""The tables and figures of the MIT paper."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_mixcal.errors import capital
from keras_mixcal.experiments.papers.experiment import MIT_PAPER, Experiment, Material, Part
from keras_mixcal.experiments.papers.measures import DRAWS
from keras_mixcal.experiments.studies.finished_run import HEADINGS, curve_of, sample_of
from keras_mixcal.reporting.samples import against
from keras_mixcal.reporting.study_plots import plot_curves, plot_seeds
from keras_mixcal.reporting.study_result import Cell

_ALPHAS = [0.01 * 2**doubling for doubling in range(8)]
_MIXUPS = ("erm", "mixup:alpha=0.1", "mixup:alpha=0.5", "mixup")
_ABLATIONS = ("mixup-dt", "mixup-to", "mixup-sc", "mixup-io")
_ALL = (*_MIXUPS, *_ABLATIONS, "mit-a:margin=0", "mit-l", "mit-a")
_RESNETS = ("resnet18", "resnet50", "resnet110", "resnet152")
_BOTH = ("accuracy", "calibrated_ece")


def _figures(material: Material, keys: Sequence[str]) -> Part:
    return _against_the_first(material, {key: material.column(key) for key in keys})


def _against_the_first(material: Material, columns: Mapping[str, Mapping[str, Any]]) -> Part:
    return replace(
        material.table(columns),
        findings=[
            sentence
            for key, column in columns.items()
            for sentence in against(next(iter(column)), column, HEADINGS[key])
        ],
        figures={
            key.replace("_", "-"): plot_seeds(column, capital(HEADINGS[key]))
            for key, column in columns.items()
        },
    )


def _mixup_inference(material: Material) -> Part:
    runs, measure = material.runs["mixup"], material.measures.by_mixup_inference
    scores = {
        "mixup": [run.metrics for run in runs],
        "mi-o": [measure([run], DRAWS, one_pass=True) for run in runs],
        "mi": [measure([run], DRAWS, one_pass=False) for run in runs],
    }
    columns = {key: {name: sample_of(own, key) for name, own in scores.items()} for key in _BOTH}
    note = f"MI and MI-O take {DRAWS} draws on the mixup models, and each has its own temperature."
    return replace(_against_the_first(material, columns), notes=[note])


def _over_alpha(material: Material) -> Part:
    columns = {key: material.column(key) for key in ("accuracy", "ece", "calibrated_ece")}
    figures = {}
    for key, column in columns.items():
        curves = {
            "mixup": {alpha: column[f"mixup:alpha={alpha:g}"] for alpha in _ALPHAS},
            "erm": dict.fromkeys(_ALPHAS, column["erm"]),
        }
        title = capital(HEADINGS[key])
        figures[key.replace("_", "-")] = plot_curves(curves, "α", title, logarithmic=True)
    note = "In the paper a fitting α lowers the raw ECE, and a large one raises the calibrated ECE."
    return replace(_against_the_first(material, columns), figures=figures, notes=[note])


def _ablations_in_training(material: Material) -> Part:
    titles = {"calibrated_ece": "Calibrated ECE", "mean_confidence": "Mean confidence"}
    figures = {
        key.replace("_", "-"): plot_curves(
            {name: curve_of(runs, f"val_{key}") for name, runs in material.runs.items()},
            "epoch",
            f"{title} on the validation rows",
        )
        for key, title in titles.items()
    }
    note = (
        "In the paper DT and TO, which soften the labels, are less confident and calibrate worse."
    )
    return replace(_figures(material, ["calibrated_ece"]), figures=figures, notes=[note])


def _ensembles(material: Material) -> Part:
    measures, mixups = material.measures, material.runs["mixup"]
    counts = sorted({*range(1, len(mixups) + 1), DRAWS}) if mixups else []
    scores: dict[str, dict[int, dict[str, Any]]] = {
        f"ensemble of {name}": {n: measures.as_ensemble(runs[:n]) for n in range(1, len(runs) + 1)}
        for name, runs in material.runs.items()
    }
    for name, one_pass in (("mi-o", True), ("mi", False)):
        scores[name] = {n: measures.by_mixup_inference(mixups[:1], n, one_pass) for n in counts}
    scores["mi across the ensemble"] = {
        n: measures.by_mixup_inference(mixups[:n], n, one_pass=False) for n in counts
    }
    rows: list[list[Cell]] = [
        [name, str(n), *(sample_of([found], key) for key in _BOTH)]
        for name, own in scores.items()
        for n, found in own.items()
    ]
    figures = {
        key.replace("_", "-"): plot_curves(
            {
                name: {n: sample_of([s], key) for n, s in own.items()}
                for name, own in scores.items()
            },
            "members or draws",
            capital(HEADINGS[key]),
            logarithmic=True,
        )
        for key in _BOTH
    }
    note = (
        "The seeds are the members, so each point is one ensemble with its own temperature. In the "
        "paper an ensemble of mixup models is more accurate than MI, alone or across it."
    )
    headings = ["method", "members or draws", *(HEADINGS[key] for key in _BOTH)]
    return Part(headings, rows, figures=figures, notes=[note])


def _table(place: str, title: str, variants: Sequence[str], *keys: str) -> Experiment:
    build = functools.partial(_figures, keys=keys)
    return Experiment(MIT_PAPER, place, title, variants, _RESNETS, build, has_protocol=True)


MIT_EXPERIMENTS = (
    _table("Table 1", "mixup against ERM", _MIXUPS, "ece", "calibrated_ece", "optimal_ece"),
    Experiment(
        MIT_PAPER, "Table 3", "mixup inference", ["mixup"], _RESNETS, _mixup_inference, measure="mi"
    ),
    _table("Table 4", "calibrated ECE", _ALL, "calibrated_ece"),
    _table("Table 5", "accuracy", _ALL, "accuracy"),
    Experiment(
        MIT_PAPER,
        "Figure 1",
        "mixup over α",
        ["erm", *(f"mixup:alpha={alpha:g}" for alpha in _ALPHAS)],
        ["resnet110"],
        _over_alpha,
        has_protocol=True,
    ),
    Experiment(
        MIT_PAPER,
        "Figure 2",
        "the ablations in training",
        _ABLATIONS,
        ["resnet110"],
        _ablations_in_training,
        has_protocol=True,
    ),
    _table("Figure 3", "accuracy of the ablations", ["erm", "mixup", *_ABLATIONS[2:]], "accuracy"),
    Experiment(
        MIT_PAPER,
        "Figure 4",
        "MI against ensembles",
        ["erm", "mixup"],
        ["resnet110"],
        _ensembles,
        measure="ensembles",
    ),
)
