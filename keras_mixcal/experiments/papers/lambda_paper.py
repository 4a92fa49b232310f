"""The tables and figures of the λ-mixup paper."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from keras_mixcal import calibration
from keras_mixcal.errors import advice
from keras_mixcal.experiments.evaluate.robustness_checks import PAPER_EPS
from keras_mixcal.experiments.papers.experiment import LAMBDA_PAPER, Experiment, Material, Part
from keras_mixcal.experiments.papers.measures import KL_LAMBDAS
from keras_mixcal.experiments.studies.finished_run import HEADINGS
from keras_mixcal.reporting.samples import Sample, against
from keras_mixcal.reporting.study_plots import Curve, plot_curves, plot_seeds
from keras_mixcal.reporting.study_result import Cell

_GAP_BINS = 10


def _accuracy(material: Material) -> Part:
    return _one_figure(material, "accuracy")


def _calibration(material: Material) -> Part:
    note = "The ECE is before any temperature, over 15 bins of equally many rows."
    return replace(_one_figure(material, "ece_mass"), notes=[note])


def _one_figure(material: Material, key: str) -> Part:
    column = material.column(key)
    return replace(
        material.table({key: column}),
        findings=against("mixup", column, HEADINGS[key].partition(",")[0]),
        figures={"seeds": plot_seeds(column, "Accuracy" if key == "accuracy" else "Raw ECE")},
    )


def _attacks(material: Material) -> Part:
    measures = material.measures
    found = {name: list(map(measures.under_attack, runs)) for name, runs in material.runs.items()}
    columns, headings, findings = {}, {}, []
    for attack in dict.fromkeys(("pgd", measures.attack)):
        for index, levels in enumerate(PAPER_EPS):
            key = f"{attack}{levels}"
            headings[key] = f"{'PGD' if attack == 'pgd' else attack}, ε = {levels}"
            columns[key] = {
                name: _rate([each["by_eps"][index][attack]["accuracy"] for each in own], own)
                for name, own in found.items()
            }
            findings += against("mixup", columns[key], f"accuracy under {headings[key]},")
    rows = max((each["rows"] for own in found.values() for each in own), default=0)
    notes = [f"On {rows:,} test images. ε is of 255 levels, and PGD takes 10 steps of 2."]
    if measures.attack == "pgd":
        notes.append(advice("So few steps often overstate robustness. Pass `attack='strong'`."))
    notes += dict.fromkeys(
        f"{name}: {text}"
        for name, own in found.items()
        for each in own
        for text in each["warnings"]
    )
    return replace(material.table(columns, headings), findings=findings, notes=notes)


def _corruptions(material: Material) -> Part:
    column = {name: _corrupted(material, name, "lam=1") for name in material.runs}
    for size in (3, 6, 11):
        column[f"lambda-ensemble:{size}"] = _corrupted(
            material, "lambda", f"lambda-ensemble:{size}"
        )
    return replace(
        material.table({"corrupted": column}, {"corrupted": "corrupted accuracy"}),
        findings=against("mixup", column, "accuracy under corruptions"),
        figures={"seeds": plot_seeds(column, "Accuracy under corruptions")},
        notes=[_corruptions_note(material)],
    )


def _sweep(material: Material) -> Part:
    curves = {
        name: {
            lam: _corrupted(material, name, f"lam={lam if name == 'lambda' else 1:g}")
            for lam in KL_LAMBDAS
        }
        for name in material.runs
    }
    return replace(
        _by_place("λ", curves),
        figures={"accuracy-by-lambda": plot_curves(curves, "λ", "Accuracy under corruptions")},
        notes=[
            _corruptions_note(material),
            "The paper's peak is near λ = 0.75 on CIFAR-10-C, and 0.95 on CIFAR-100-C. These are "
            "test rows: to choose a λ, evaluate the run under corruptions.",
        ],
    )


def _divergence(material: Material) -> Part:
    found = {n: list(map(material.measures.divergences, runs)) for n, runs in material.runs.items()}
    by_part = {
        part: {
            name: {
                lam: Sample([each[part][index] for each in own], ".3f") if own else None
                for index, lam in enumerate(KL_LAMBDAS)
            }
            for name, own in found.items()
        }
        for part in ("train", "test")
    }
    curves = {f"{name}, {part}": c for part, own in by_part.items() for name, c in own.items()}
    return replace(
        _by_place("λ", curves),
        figures={
            f"divergence-{part}": plot_curves(own, "λ", f"KL divergence, {part} mixtures")
            for part, own in by_part.items()
        },
        notes=[
            "The KL divergence from the mixed label to the uncalibrated prediction, on up to 5,000 "
            "pairs. In the paper it grows towards λ = 0.5, and λ-mixup's is the lower near λ = 1."
        ],
    )


def _gaps(material: Material) -> Part:
    curves: dict[str, Curve] = {}
    for name, runs in material.runs.items():
        tests = [run.predictions().test for run in runs]
        bins = [calibration.reliability(t.labels, t.probs, _GAP_BINS, "mass") for t in tests]
        gaps = np.reshape([each.accuracy - each.confidence for each in bins], (-1, _GAP_BINS)).T
        is_known = [bool(runs) and np.isfinite(row).all() for row in gaps]
        curves[name] = {
            n + 1: Sample(g.tolist()) if is_known[n] else None for n, g in enumerate(gaps)
        }
    plot = plot_curves(curves, "equal bins, least to most confident", "Accuracy − confidence")
    plot.axes[0].axhline(0, linestyle="--", color="grey", linewidth=1)
    note = (
        "Accuracy minus confidence, before any temperature: above zero is under-confident. In the "
        "paper 1-mixup is under-confident, and λ-mixup slightly over-confident."
    )
    return replace(_by_place("bin", curves), figures={"gaps": plot}, notes=[note])


def _by_place(heading: str, curves: Mapping[str, Curve]) -> Part:
    places = next(iter(curves.values()))
    rows: list[list[Cell]] = [[f"{x:g}", *(c[x] for c in curves.values())] for x in places]
    return Part([heading, *curves], rows)


def _corrupted(material: Material, name: str, way: str) -> Sample | None:
    found = list(map(material.measures.under_corruptions, material.runs[name]))
    return _rate([each["accuracy"][way] for each in found], found)


def _rate(values: list[float], found: list[dict]) -> Sample | None:
    if not values:
        return None
    # Agresti and Coull's margin, which is not zero at 0%.
    rows = found[0]["rows"]
    share = (np.mean(values) * rows + 2) / (rows + 4)
    return Sample(values, row_noise=1.96 * math.sqrt(share * (1 - share) / (rows + 4)))


def _corruptions_note(material: Material) -> str:
    source = material.measures.corruptions
    pool = "On a pool of up to 10,000 images, equally many of each kind and severity"
    if source is None:
        return f"{pool}. They are generated, where the paper's are those of CIFAR-C."
    return f"{pool} of {source}."


_ALL, _PAIR, _NETWORK = (
    ("mixup", "one-mixup", "lambda"),
    ("one-mixup", "lambda"),
    ("preact-resnet18",),
)

LAMBDA_EXPERIMENTS = (
    Experiment(LAMBDA_PAPER, "Table 1", "accuracy", _ALL, _NETWORK, _accuracy, has_protocol=True),
    Experiment(LAMBDA_PAPER, "Table 2", "ECE", _ALL, _NETWORK, _calibration, has_protocol=True),
    Experiment(
        LAMBDA_PAPER, "Table 3", "accuracy under PGD", _ALL, _NETWORK, _attacks, needs="attack"
    ),
    Experiment(
        LAMBDA_PAPER,
        "Table 4",
        "accuracy under corruptions",
        _ALL,
        _NETWORK,
        _corruptions,
        needs="corruptions",
    ),
    Experiment(
        LAMBDA_PAPER,
        "Figure 2",
        "KL divergence over λ",
        _PAIR,
        _NETWORK,
        _divergence,
        measure="divergence",
    ),
    Experiment(LAMBDA_PAPER, "Figure 3", "reliability diagram", _PAIR, _NETWORK, _gaps),
    Experiment(
        LAMBDA_PAPER,
        "Figure 4",
        "accuracy under corruptions over λ",
        _PAIR,
        _NETWORK,
        _sweep,
        needs="corruptions",
    ),
)
