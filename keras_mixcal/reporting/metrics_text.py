"""Sentences on one evaluation and on how several compare, for the page and the terminal alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_mixcal.calibration import Evaluation
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.samples import OverSeeds, of_the_best
from keras_mixcal.reporting.tables import MEASURES, TOP_LABEL_ONLY

# By `groups.by`: what the groups are called, the rows of a new one, and the rows of a known one.
_WORDS = {
    "scenes": ("scenes", "photos of new scenes", "more photos of these same scenes"),
    "copies": ("groups of near-copies", "new rows", "further copies of these rows"),
    "runs": ("runs of alike rows", "rows of new runs", "more rows of these same runs"),
}
_MANY_COPIES = 0.95
_DECLARED = ("groups", "rows of new groups", "more rows of these same groups")
_BEST = {
    "calibrated_ece": "calibrated ECE",
    "calibrated_nll": "calibrated NLL",
    "calibrated_accuracy": "accuracy",
    "ece": "raw ECE",
}


def on_groups(metrics: Mapping[str, Any]) -> list[str]:
    """Return a paragraph on which rows belong together, and where each accuracy applies, if any."""
    groups = metrics["groups"]
    rows = metrics["test_rows"]
    called, new, known = _WORDS.get(groups["by"], _DECLARED)
    among, on_new = groups["accuracy_among_look_alikes"], groups.get("accuracy_on_new_groups")
    said = []
    if groups["count"] < rows:
        pictures = groups.get("distinct_pictures") or rows
        copies = ""
        is_cross_fitted = among is not None and on_new is None
        if groups["by"] == "scenes" and is_cross_fitted and pictures < _MANY_COPIES * rows:
            copies = f"{pictures:,} groups of near-copies, and those into "
        said.append(
            f"The {rows:,} rows fall into {copies}{groups['count']:,} {called}, which the "
            "intervals and the verdict allow for."
        )
    if among is not None and on_new is None:
        said.append(
            f"Expect an accuracy of {metrics['test']['calibrated_accuracy']:.1%} on {new}: every "
            f"figure here is for those. Among look-alikes it is {among:.1%}, which applies only "
            f"if the model will meet {known}."
        )
    elif among is not None:
        said.append(
            f"The figures here are those of your test part. Cross-fitted on the training part, the "
            f"accuracy is {on_new:.1%} on {new}, and {among:.1%} on {known}. If the test part "
            "resembles the training part more than new data will, expect the first."
        )
    return [" ".join(said)] if said else []


def has_decisions(evaluation: Evaluation) -> bool:
    """Whether more was tried than the sets that every evaluation has."""
    decisions = evaluation.metrics["decisions"]
    asked = decisions["asked"].keys() - {"coverage"}
    return bool(asked) or "decision" in decisions or "unknown" in evaluation.metrics


def on_decisions(evaluation: Evaluation) -> Iterator[str]:
    """Yield a short paragraph for each decision."""
    sets, decisions = evaluation.metrics["conformal"], evaluation.metrics["decisions"]
    if sets:
        covered = zip(sets["by_class"], evaluation.class_names, strict=True)
        lowest, name = min((share, name) for share, name in covered if share is not None)
        where = " in every class" if "per_class" in decisions["asked"] else ""
        yield (
            f"Conformal sets made for {sets['target']:.1%}{where} hold the label in "
            f"{sets['coverage']:.1%} of the rows ({_interval(sets)}), and least often for "
            f"{name!r}, in {lowest:.1%}. They have {sets['mean_size']:.2f} classes on average; "
            f"{sets['single']:.1%} have one, and {sets['empty']:.1%} are empty."
        )
    else:
        yield TOP_LABEL_ONLY
    if (abstention := decisions.get("abstain")) and abstention["error"] is None:
        yield "The model abstains on every row."
    elif abstention:
        least = abstention["least_confidence"]
        rule = f"Abstaining below a confidence of {least:.1%}" if least else "Abstaining as asked"
        yield (
            f"{rule}, the model answers {abstention['answered']:.1%} of the rows, and is wrong in "
            f"{abstention['error']:.1%} of those ({_interval(abstention)})."
        )
    if costs := decisions.get("decision"):
        yield (
            f"Deciding by the least expected cost changes {costs['changed']:.1%} of the answers. "
            f"A row then costs {costs['mean_cost']:.4g} on average, against "
            f"{costs['mean_cost_of_likeliest']:.4g} for the likeliest class."
        )
    if unknown := evaluation.metrics.get("unknown"):
        ours, top = unknown["familiarity"], unknown["top_probability"]
        yield (
            f"Of {unknown['rows']:,} unknown inputs from {unknown['source']}, and "
            f"{unknown['known_rows']:,} known ones, the familiarity {_flags(ours)}. The top "
            f"probability {_flags(top)}."
        )


def _flags(figures: dict) -> str:
    shares = f"{figures['caught']:.1%} and {figures['false_alarms']:.1%}"
    return f"flags {shares}, with an AUROC of {100 * figures['auroc']:.1f}"


def _interval(figures: dict) -> str:
    return "95% interval: {:.1%} to {:.1%}".format(*figures["interval"])


def on_the_best(entries: Sequence[Entry]) -> list[str]:
    """Say which entries are best by each figure as shown, and which are too close to tell."""
    runs = {entry.name: entry.evaluation.metrics for entry in entries}
    said = []
    for key, words in _BEST.items():
        is_settled = words == "accuracy" and entries[-1].paired
        if not is_settled and all(run["test"][key] is not None for run in runs.values()):
            style = MEASURES[key.removeprefix("calibrated_")].style
            samples = {  # with this margin, a lead is noise while two like intervals overlap
                name: OverSeeds([run["test"][key]], style, np.ptp(run["intervals"][key]) / 2**0.5)
                for name, run in runs.items()
            }
            said += of_the_best(samples, words, highest=words == "accuracy")
    return said


def cautions_of(entries: Sequence[Entry]) -> list[str]:
    """Return each caution once, with whom it is about, after one on test rows that differ."""
    about: dict[str, list[str]] = {}
    for entry in entries:
        for caution in (*entry.evaluation.verdict.cautions, *entry.remarks):
            about.setdefault(caution, []).append(entry.name)
    sentences = [f"{', '.join(names)}: {caution}" for caution, names in about.items()]
    first, *others = (entry.evaluation.test.labels for entry in entries)
    if entries[-1].paired or all(np.array_equal(first, labels) for labels in others):
        return sentences
    differ = "The test rows differ between these models, so their figures may not be comparable."
    return [differ, *sentences]
