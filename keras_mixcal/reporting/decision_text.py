"""Says what sets, abstention and costs did on the test rows."""

from collections.abc import Iterator

from keras_mixcal.calibration import Evaluation
from keras_mixcal.reporting.entry import Entry
from keras_mixcal.reporting.tables import TOP_LABEL_ONLY


def were_asked_for(entry: Entry) -> bool:
    """Whether more was tried than the sets that every evaluation has."""
    decisions = entry.evaluation.metrics["decisions"]
    return (
        bool(decisions["asked"].keys() - {"coverage"})
        or "decision" in decisions
        or "unknown" in entry.evaluation.metrics
    )


def sentences(evaluation: Evaluation) -> Iterator[str]:
    """Yield a short paragraph for each decision."""
    sets, decisions = evaluation.metrics["conformal"], evaluation.metrics["decisions"]
    if sets:
        covered = zip(sets["by_class"], evaluation.class_names, strict=True)
        lowest, name = min(each for each in covered if each[0] is not None)
        each = " in every class" * ("per_class" in decisions["asked"])
        yield (
            f"Conformal sets made for {sets['target']:.1%}{each} hold the label in "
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
