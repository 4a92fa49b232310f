"""Attacks, corruptions and λ as sentences and tables, for the page and the terminal alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.robustness_plots import ATTACK_NAMES, attacks_in
from keras_mixcal.reporting.tables import percent
from keras_mixcal.robustness import Findings
from keras_mixcal.robustness.results import in_words, interval_of_gain

Metrics = Mapping[str, Any]


@dataclass(frozen=True)
class TextTable:
    """Text in rows. What follows a line break in a cell is a remark, such as an interval."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def headline(findings: Findings) -> str:
    """Return the main result as a sentence or two."""
    say = {"attacks": _of_attacks, "corruptions": _of_corruptions, "lambda_sweep": _of_sweep}
    return say[findings.kind](findings.metrics)


def table(findings: Findings) -> TextTable:
    """Return the main figures."""
    make = {"attacks": _by_eps, "corruptions": _by_severity, "lambda_sweep": _by_lambda}
    return make[findings.kind](findings.metrics)


def attack_method(metrics: Metrics) -> str:
    """Say how the attacks were run."""
    smallest, *larger = sorted({row["step_size"] for row in metrics["by_eps"]})
    steps = f"PGD takes {metrics['steps']} steps of {smallest:.4g}"
    if larger:
        steps += f" to {larger[-1]:.4g}"
    if metrics["restarts"] > 1:
        steps += f", from {metrics['restarts']} random starts"
    sentences = ["FGSM takes one step of size ε." if metrics["attack"] == "fgsm" else f"{steps}."]
    if metrics["attack"] == "strong":
        sentences.append(
            "The strong figure is each row's worst case over that, APGD with two losses, and "
            f"{metrics['queries']:,} queries of Square, which needs no gradient."
        )
    else:
        sentences.append("So few steps often overstate robustness: the strong attack tells.")
    if metrics["value_range"]:
        sentences.append("Inputs run from {:g} to {:g}.".format(*metrics["value_range"]))
    return " ".join(sentences)


def compared_figures(entry: Entry) -> dict[str, Metrics]:
    """Return an entry's accuracies with their intervals, by what they are measured under."""
    figures: dict[str, Metrics] = {}
    if attacks := entry.found("attacks"):
        figures["no attack"] = attacks.metrics["clean"]
        for key in attacks_in(attacks.metrics):
            for row in attacks.metrics["by_eps"]:
                norm = "" if attacks.metrics["norm"] == "linf" else "L2 "
                figures[f"{ATTACK_NAMES[key]}, {norm}ε = {row['eps']:.4g}"] = row[key]
    if corruptions := entry.found("corruptions"):
        figures[corruptions.metrics["source"]] = corruptions.metrics["mean"]
    return figures


def side_by_side(entries: Sequence[Entry]) -> list[TextTable]:
    """Return a table of all entries under attack, and one of all under corruptions."""
    attacked = {entry.name: compared_figures(entry) for entry in entries if entry.found("attacks")}
    corrupted = {entry.name: part for entry in entries if (part := entry.found("corruptions"))}
    tables = []
    if attacked:
        attacks = dict.fromkeys(key for row in attacked.values() for key in row if "ε" in key)
        rows = [[key, *(accuracy_of(row.get(key)) for row in attacked.values())] for key in attacks]
        tables.append(TextTable(["accuracy under", *attacked], rows))
    if corrupted:
        first = next(iter(corrupted.values()))
        rows = []
        for name, findings in corrupted.items():
            source, mean = findings.metrics["source"], findings.metrics["mean"]
            lead = _lead(findings, first)
            rows.append([f"{name}\n{source}", accuracy_of(mean), lead, *_eces(mean)])
        headings = ["accuracy", "minus the\nfirst", "raw\nECE", "cal.\nECE"]
        tables.append(TextTable(["mean under\ncorruptions", *headings], rows))
    return tables


def _lead(findings: Findings, first: Findings) -> str:
    """The difference in points, where both were scored on the same rows."""
    ours, theirs = findings.by_row, first.by_row
    if ours is None or theirs is None or findings is first or len(ours) != len(theirs):
        return "–"
    groups = first.groups if findings.groups is None else findings.groups
    lead = f"{100 * np.mean(ours - theirs):+.1f}"
    interval = interval_of_gain(100 * (ours - theirs), np.ones(len(ours)), groups)
    return lead if interval is None else f"{lead}\n{interval[0]:+.1f} to {interval[1]:+.1f}"


def _of_attacks(metrics: Metrics) -> str:
    last = metrics["by_eps"][-1]
    names = ATTACK_NAMES | {"strong": "the strong attack"}
    left = [f"{last[key]['accuracy']:.1%} under {names[key]}" for key in attacks_in(metrics)]
    return (
        f"On {metrics['rows']:,} test rows, an accuracy of {metrics['clean']['accuracy']:.1%} "
        f"becomes {' and '.join(left)} at ε = {last['eps']:.4g}."
    )


def _of_corruptions(metrics: Metrics) -> str:
    means = {kind: row["mean"]["accuracy"] for kind, row in metrics["by_kind"].items()}
    worst = min(means, key=means.__getitem__)
    source = ("" if metrics["generated"] else "the corruptions of ") + metrics["source"]
    return (
        f"On {metrics['rows']:,} test rows with {source}, the mean accuracy is "
        f"{metrics['mean']['accuracy']:.1%}. The worst kind is {in_words(worst)}, at "
        f"{means[worst]:.1%}."
    )


def _of_sweep(metrics: Metrics) -> str:
    sentences = []
    candidates = metrics["candidates"]
    for where, part in (("clean", "test"), ("corrupted", "corrupted_test")):
        if (name := metrics["chosen"][where]) is None:
            continue
        sentence = f"The most accurate on {where} validation rows is {name}"
        if part in candidates[name]:
            sentence += f", with {candidates[name][part]['accuracy']:.1%} on {where} test rows"
            if name != "lam=1" and "lam=1" in candidates:
                sentence += f" against {candidates['lam=1'][part]['accuracy']:.1%} at λ = 1"
                if gain := candidates[name][part].get("gain_interval"):
                    low, high = (f"{100 * end:+.1f}" for end in gain)
                    sentence += f" (95% interval of the gain: {low} to {high} points)"
        sentences.append(f"{sentence}.")
    return " ".join(sentences) or "No λ was chosen, for want of validation rows."


def _by_eps(metrics: Metrics) -> TextTable:
    keys = attacks_in(metrics)
    rows = [[f"{r['eps']:.4g}", *(accuracy_of(r[key]) for key in keys)] for r in metrics["by_eps"]]
    if metrics["by_eps"][0]["eps"] != 0:
        rows.insert(0, ["0", *[accuracy_of(metrics["clean"])] * len(keys)])
    return TextTable(["ε", *(ATTACK_NAMES[key] for key in keys)], rows)


def _by_severity(metrics: Metrics) -> TextTable:
    cells = metrics["by_severity"]
    rows = [[key, percent(cell["accuracy"]), *_eces(cell)] for key, cell in cells.items()]
    rows.append(["mean", accuracy_of(metrics["mean"]), *_eces(metrics["mean"])])
    return TextTable(["severity", "accuracy", "raw ECE", "calibrated ECE"], rows)


def _by_lambda(metrics: Metrics) -> TextTable:
    parts = {"test": "clean", "corrupted_test": "corrupted"}
    parts = {part: words for part, words in parts.items() if part in metrics["rows_by_part"]}
    headings = [f"{where}\n{what}" for where in parts.values() for what in ("accuracy", "cal. ECE")]
    rows = []
    for row in metrics["candidates"].values():
        lambdas = row["lambdas"]
        name = f"mean of {len(lambdas)}" if len(lambdas) > 1 else f"{lambdas[0]:g}"
        figures = (row[part][key] for part in parts for key in ("accuracy", "calibrated_ece"))
        rows.append([name, f"{row['temperature']:.2f}", *map(percent, figures)])
    return TextTable(["λ", "T", *headings], rows)


def _eces(cell: Metrics) -> list[str]:
    return [percent(cell["ece"]), percent(cell["calibrated_ece"])]


def accuracy_of(figure: Metrics | None) -> str:
    """Return an accuracy above its interval."""
    if figure is None:
        return "–"
    low, high = figure["interval"]
    return f"{figure['accuracy']:.1%}\n{100 * low:.1f} to {100 * high:.1f}"
