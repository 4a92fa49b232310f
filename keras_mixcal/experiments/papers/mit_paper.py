"""The tables and figures of the MIT paper."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from keras_mixcal.errors import capital
from keras_mixcal.experiments.papers.experiment import MIT_PAPER, Experiment, Material
from keras_mixcal.experiments.papers.measures import DRAWS
from keras_mixcal.experiments.studies.finished_run import HEADINGS, curve_of, sample_of
from keras_mixcal.reporting.samples import Column, against
from keras_mixcal.reporting.study_plots import Curve, plot_curves, plot_seeds
from keras_mixcal.reporting.study_result import Cell, StudyResult

_BY_ALPHA = {0.01 * 2**n: f"mixup:alpha={0.01 * 2**n:g}" for n in range(8)}
_MIXUPS = ("erm", "mixup:alpha=0.1", "mixup:alpha=0.5", "mixup")
_ABLATIONS = ("mixup-dt", "mixup-to", "mixup-sc", "mixup-io")
_ALL = (*_MIXUPS, *_ABLATIONS, "mit-a:margin=0", "mit-l", "mit-a")
_RESNETS = ("resnet18", "resnet50", "resnet110", "resnet152")
_BOTH = ("accuracy", "calibrated_ece")


def _against_the_first(
    material: Material,
    columns: Mapping[str, Column],
    notes: Sequence[str] = (),
    plot: Callable[[Column, str], Figure] = plot_seeds,
) -> StudyResult:
    findings, figures = [], {}
    for key, column in columns.items():
        findings += against(next(iter(column)), column, HEADINGS[key])
        figures[key.replace("_", "-")] = plot(column, capital(HEADINGS[key]))
    return material.table(columns, findings=findings, figures=figures, notes=notes)


def _mixup_inference(material: Material) -> StudyResult:
    runs = material.runs["mixup"]
    measure = material.measures.by_mixup_inference
    scores = {
        "mixup": [run.metrics for run in runs],
        "mi-o": [measure([run], DRAWS, one_pass=True) for run in runs],
        "mi": [measure([run], DRAWS, one_pass=False) for run in runs],
    }
    columns = {key: {name: sample_of(scores[name], key) for name in scores} for key in _BOTH}
    note = f"MI and MI-O take {DRAWS} draws on the mixup models, and each has its own temperature."
    return _against_the_first(material, columns, [note])


def _over_alpha(material: Material) -> StudyResult:
    def plot(column: Column, title: str) -> Figure:
        mixup = {alpha: column[name] for alpha, name in _BY_ALPHA.items()}
        curves = {"mixup": mixup, "erm": dict.fromkeys(mixup, column["erm"])}
        return plot_curves(curves, "α", title, logarithmic=True)

    columns = {key: material.column(key) for key in ("accuracy", "ece", "calibrated_ece")}
    note = "In the paper a fitting α lowers the raw ECE, and a large one raises the calibrated ECE."
    return _against_the_first(material, columns, [note], plot)


def _in_training(material: Material) -> StudyResult:
    figures = {}
    titles = {"calibrated_ece": "Calibrated ECE", "mean_confidence": "Mean confidence"}
    for key, title in titles.items():
        curves = {name: curve_of(runs, f"val_{key}") for name, runs in material.runs.items()}
        figure = plot_curves(curves, "epoch", f"{title} on the validation rows")
        figures[key.replace("_", "-")] = figure
    column = material.column("calibrated_ece")
    findings = against(_ABLATIONS[0], column, "calibrated ECE")
    notes = [
        "In the paper DT and TO, which soften the labels, are less confident and calibrate worse."
    ]
    return material.table(
        {"calibrated_ece": column}, findings=findings, figures=figures, notes=notes
    )


def _ensembles(material: Material) -> StudyResult:
    measures = material.measures
    mixups = material.runs["mixup"]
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
        [name, str(n), *(sample_of([metrics], key) for key in _BOTH)]
        for name, by_count in scores.items()
        for n, metrics in by_count.items()
    ]
    figures = {}
    for key in _BOTH:
        curves: dict[str, Curve] = {
            name: {n: sample_of([m], key) for n, m in scores[name].items()} for name in scores
        }
        figure = plot_curves(curves, "members or draws", capital(HEADINGS[key]), logarithmic=True)
        figures[key.replace("_", "-")] = figure
    note = (
        "The seeds are the members, so each point is one ensemble with its own temperature. In the "
        "paper an ensemble of mixup models is more accurate than MI, alone or across it."
    )
    headings = ["method", "members or draws", *(HEADINGS[key] for key in _BOTH)]
    return StudyResult(headings, rows, figures=figures, notes=[note])


def _table(place: str, title: str, variants: Sequence[str], *keys: str) -> Experiment:
    def build(material: Material) -> StudyResult:
        return _against_the_first(material, {key: material.column(key) for key in keys})

    return Experiment(MIT_PAPER, place, title, variants, build, _RESNETS, has_protocol=True)


_figure = functools.partial(Experiment, MIT_PAPER, networks=["resnet110"])

MIT_EXPERIMENTS = (
    _table("Table 1", "mixup against ERM", _MIXUPS, "ece", "calibrated_ece", "optimal_ece"),
    Experiment(
        MIT_PAPER, "Table 3", "mixup inference", ["mixup"], _mixup_inference, _RESNETS, measure="mi"
    ),
    _table("Table 4", "calibrated ECE", _ALL, "calibrated_ece"),
    _table("Table 5", "accuracy", _ALL, "accuracy"),
    _figure(
        "Figure 1", "mixup over α", ["erm", *_BY_ALPHA.values()], _over_alpha, has_protocol=True
    ),
    _figure("Figure 2", "the ablations in training", _ABLATIONS, _in_training, has_protocol=True),
    _table("Figure 3", "accuracy of the ablations", ["erm", "mixup", *_ABLATIONS[2:]], "accuracy"),
    _figure("Figure 4", "MI against ensembles", ["erm", "mixup"], _ensembles, measure="ensembles"),
)
