"""Says which rows belong together, and to which new rows each figure of accuracy applies."""

from collections.abc import Mapping
from typing import Any

# By `groups.by`: what the groups are called, the rows of a new one, and the rows of a known one.
_WORDS = {
    "scenes": ("scenes", "photos of new scenes", "more photos of these same scenes"),
    "copies": ("groups of near-copies", "new rows", "further copies of these rows"),
    "runs": ("runs of alike rows", "rows of new runs", "more rows of these same runs"),
}
_MANY_COPIES = 0.95
_DECLARED = ("groups", "rows of new groups", "more rows of these same groups")


def sentences(metrics: Mapping[str, Any]) -> list[str]:
    """Return one paragraph on the groups in a `metrics.json`, or none if there are none."""
    groups, rows = metrics["groups"], metrics["test_rows"]
    called, new, known = _WORDS.get(groups["by"], _DECLARED)
    among, on_new = groups["accuracy_among_look_alikes"], groups.get("accuracy_on_new_groups")
    said = []
    if groups["count"] < rows:
        pictures, copies = groups.get("distinct_pictures") or rows, ""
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
