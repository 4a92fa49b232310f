"""The tables and figures of the λ-mixup paper."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mixcal import calibration
from keras_mixcal.errors import advice, capital
from keras_mixcal.experiments import store
from keras_mixcal.experiments.evaluate.robustness_checks import PAPER_EPS
from keras_mixcal.experiments.papers.experiment import LAMBDA_PAPER, Experiment, Material
from keras_mixcal.experiments.papers.measures import KL_LAMBDAS
from keras_mixcal.reporting.samples import Column, OverSeeds, against
from keras_mixcal.reporting.study_plots import Curve, plot_curves, plot_seeds
from keras_mixcal.reporting.study_result import Cell, StudyResult

_GAP_BINS = 10


def _accuracy(material: Material) -> StudyResult:
    column = material.column("accuracy")
    return material.table({"accuracy": column}, **_against_mixup(column, "accuracy"))


def _calibration(material: Material) -> StudyResult:
    column = material.column("ece_mass")
    notes = ["The ECE is before any temperature, over 15 bins of equally many rows."]
    return material.table({"ece_mass": column}, notes=notes, **_against_mixup(column, "raw ECE"))


def _against_mixup(column: Column, words: str) -> dict[str, Any]:
    plot = plot_seeds(column, capital(words))
    return {"findings": against("mixup", column, words), "figures": {"seeds": plot}}


def _attacks(material: Material) -> StudyResult:
    measures = material.measures
    results = {name: list(map(measures.under_attack, runs)) for name, runs in material.runs.items()}
    columns, headings, findings = {}, {}, []
    for attack in dict.fromkeys(("pgd", measures.attack)):
        for index, levels in enumerate(PAPER_EPS):
            key = f"{attack}{levels}"
            headings[key] = f"{'PGD' if attack == 'pgd' else attack}, ε = {levels}"
            columns[key] = {
                name: _rate([seed["by_eps"][index][attack]["accuracy"] for seed in seeds], seeds)
                for name, seeds in results.items()
            }
            findings += against("mixup", columns[key], f"accuracy under {headings[key]},")
    by_run = [(name, seed) for name, seeds in results.items() for seed in seeds]
    rows = max((seed["rows"] for _, seed in by_run), default=0)
    notes = [f"On {rows:,} test images. ε is of 255 levels, and PGD takes 10 steps of 2."]
    if measures.attack == "pgd":
        notes.append(advice("So few steps often overstate robustness. Pass `attack='strong'`."))
    notes += dict.fromkeys(f"{name}: {text}" for name, seed in by_run for text in seed["warnings"])
    return material.table(columns, headings, findings=findings, notes=notes)


def _corruptions(material: Material) -> StudyResult:
    column = {name: _corrupted(material, name, "lam=1") for name in material.runs}
    for way in ("lambda-ensemble:3", "lambda-ensemble:6", "lambda-ensemble:11"):
        column[way] = _corrupted(material, "lambda", way)
    return material.table(
        {"corrupted": column},
        {"corrupted": "corrupted accuracy"},
        notes=[_corruptions_note(material)],
        **_against_mixup(column, "accuracy under corruptions"),
    )


def _sweep(material: Material) -> StudyResult:
    curves = {
        "one-mixup": dict.fromkeys(KL_LAMBDAS, _corrupted(material, "one-mixup", "lam=1")),
        "lambda": {lam: _corrupted(material, "lambda", f"lam={lam:g}") for lam in KL_LAMBDAS},
    }
    figures = {"accuracy-by-lambda": plot_curves(curves, "λ", "Accuracy under corruptions")}
    note = (
        "The paper's peak is near λ = 0.75 on CIFAR-10-C, and 0.95 on CIFAR-100-C. These are "
        "test rows: to choose a λ, evaluate the run under corruptions."
    )
    return _by_place("λ", curves, figures=figures, notes=[_corruptions_note(material), note])


def _divergence(material: Material) -> StudyResult:
    results = {n: list(map(material.measures.divergences, rs)) for n, rs in material.runs.items()}
    columns: dict[str, Curve] = {}
    figures = {}
    for part in ("train", "test"):
        curves = {
            name: {
                lam: OverSeeds([seed[part][index] for seed in seeds], ".3f") if seeds else None
                for index, lam in enumerate(KL_LAMBDAS)
            }
            for name, seeds in results.items()
        }
        columns |= {f"{name}, {part}": curve for name, curve in curves.items()}
        figures[f"divergence-{part}"] = plot_curves(curves, "λ", f"KL divergence, {part} mixtures")
    note = (
        "The KL divergence from the mixed label to the uncalibrated prediction, on up to 5,000 "
        "pairs. In the paper it grows towards λ = 0.5, and λ-mixup's is the lower near λ = 1."
    )
    return _by_place("λ", columns, figures=figures, notes=[note])


def _gaps(material: Material) -> StudyResult:
    curves: dict[str, Curve] = {}
    for name, runs in material.runs.items():
        tests = [store.predictions.read(run.folder).test for run in runs]
        bins = [calibration.reliability(t.labels, t.probs, _GAP_BINS, "mass") for t in tests]
        by_bin = np.reshape([seed.accuracy - seed.confidence for seed in bins], (-1, _GAP_BINS)).T
        curves[name] = {
            place: OverSeeds(gaps.tolist()) if runs and np.isfinite(gaps).all() else None
            for place, gaps in enumerate(by_bin, 1)
        }
    plot = plot_curves(curves, "equal bins, least to most confident", "Accuracy − confidence")
    plot.axes[0].axhline(0, linestyle="--", color="grey", linewidth=1)
    note = (
        "Accuracy minus confidence, before any temperature: above zero is under-confident. In the "
        "paper 1-mixup is under-confident, and λ-mixup slightly over-confident."
    )
    return _by_place("bin", curves, figures={"gaps": plot}, notes=[note])


def _by_place(heading: str, curves: Mapping[str, Curve], **rest: Any) -> StudyResult:
    places = next(iter(curves.values()))
    rows: list[list[Cell]] = [[f"{x:g}", *(c[x] for c in curves.values())] for x in places]
    return StudyResult([heading, *curves], rows, **rest)


def _corrupted(material: Material, name: str, way: str) -> OverSeeds | None:
    seeds = list(map(material.measures.under_corruptions, material.runs[name]))
    return _rate([seed["accuracy"][way] for seed in seeds], seeds)


def _rate(values: list[float], seeds: list[dict]) -> OverSeeds | None:
    if not values:
        return None
    # Agresti and Coull's margin, which is not zero at 0%.
    rows = seeds[0]["rows"]
    share = (np.mean(values) * rows + 2) / (rows + 4)
    return OverSeeds(values, row_noise=1.96 * math.sqrt(share * (1 - share) / (rows + 4)))


def _corruptions_note(material: Material) -> str:
    source = material.measures.corruptions
    pool = "On a pool of up to 10,000 images, equally many of each kind and severity"
    if source is None:
        return f"{pool}. They are generated, where the paper's are those of CIFAR-C."
    return f"{pool} of {source}."


_ALL = ("mixup", "one-mixup", "lambda")
_PAIR = ("one-mixup", "lambda")
_listed = functools.partial(Experiment, LAMBDA_PAPER, networks=["preact-resnet18"])

LAMBDA_EXPERIMENTS = (
    _listed("Table 1", "accuracy", _ALL, _accuracy, has_protocol=True),
    _listed("Table 2", "ECE", _ALL, _calibration, has_protocol=True),
    _listed("Table 3", "accuracy under PGD", _ALL, _attacks, measure="attack"),
    _listed("Table 4", "accuracy under corruptions", _ALL, _corruptions, measure="corruptions"),
    _listed("Figure 2", "KL divergence over λ", _PAIR, _divergence, measure="divergence"),
    _listed("Figure 3", "reliability diagram", _PAIR, _gaps),
    _listed("Figure 4", "accuracy under corruptions over λ", _PAIR, _sweep, measure="corruptions"),
)
