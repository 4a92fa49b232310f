"""What `monitor` and `audit` find, in words for the page and the terminal alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_mixcal.calibration.shift.drift import LEVEL
from keras_mixcal.errors import count_of, some_of

TESTS = {
    "familiarity": "the inputs are less familiar than the known ones",
    "confidence": "the model is surer of them than of the known ones",
    "least_familiar": "more of them are very unfamiliar",
    "predicted_classes": "the predicted classes have other shares",
    "features": "their mean features have moved",
    "columns": "some columns have moved",
}
_MOVED = 0.03
_MANY_UNKNOWN = 0.1
_ENOUGH_ROWS = 200


def monitor_sentences(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the headline, and then a paragraph for each question."""
    rows = f"{result['rows']:,} rows"
    chance = f"p = {result['p_value']:.2g}" if result["p_value"] >= 1e-6 else "p < 1e-06"
    if result["drift"]:
        tests = result["tests"]
        signs = [TESTS[name] for name, p in tests.items() if p * len(tests) < LEVEL]
        yield f"The data has drifted ({chance}, on {rows})."
        yield f"The signs are that {'; '.join(signs)}. Label some rows, and evaluate on them."
        if columns := result.get("moved_columns"):
            words = "{name!r} ({what} from {known_share:.0%} to {share:.0%} of the rows)"
            yield f"The columns that moved: {some_of((words.format(**c) for c in columns), 10)}."
    else:
        clear = "clear " if result["foreign_share"] else ""
        yield f"There is no {clear}sign of drift ({chance}, on {rows})."
        if result["rows"] < _ENOUGH_ROWS:
            yield f"So few rows show only a large change. {_ENOUGH_ROWS} would show most."
    if (worth := result["effective_rows"]) < 0.8 * result["rows"]:
        yield f"The rows come in groups, so they count as about {worth:,} independent ones."
    yield (
        f"{result['unknown_share']:.1%} of the rows are flagged as unknown, where up to "
        f"{result['unknown_rate']:.1%} of ordinary ones would be."
    )
    yield (
        f"Expect an accuracy of about {result['estimated_accuracy']:.0%}. It was "
        f"{result['known_accuracy']:.0%} on the held-out rows, and the model is now "
        f"{result['mean_confidence']:.0%} sure on average. Without labels this is an estimate."
    )
    if foreign := result["foreign_share"]:
        yield f"The estimate takes {foreign:.0%} of the rows to be of no known class, and so wrong."
    if (beyond := result["unknown_share"] - result["unknown_rate"] - foreign) > _MANY_UNKNOWN:
        lowest = max(result["estimated_accuracy"] - beyond, 0)
        yield (
            "The whole batch looks changed, so unknown rows may be damaged ones of known classes. "
            f"If they are all of other classes, the accuracy may be as low as {lowest:.0%}."
        )
    least = max(_MOVED, result["effective_rows"] ** -0.5)
    moved = [
        f"{name!r} from {old:.0%} to {new:.0%}"
        for name, old, new in share_moves(result)
        if abs(new - old) > least
    ]
    if moved:
        chance = "" if result["drift"] else ", though no more than chance explains"
        yield f"The estimated class shares have moved{chance}: {some_of(moved, 5)}."
    else:
        yield f"No estimated class share has moved by more than {100 * least:.0f} points."
    if not result["has_features"]:
        yield "Only scores are known, so a change that leaves them alone cannot be seen."
    if result["unreadable"]:
        yield f"{result['unreadable']:,} more cannot be read, and are left out."


def audit_sentences(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the headline, and then what else to know."""
    labels, copies = result["labels"], result["duplicates"]
    counts = count_of(len(labels), "suspect label")
    if result["has_inputs"]:
        outliers = count_of(len(result["outliers"]), "outlier")
        counts += f", {count_of(len(copies), 'group')} of near-duplicates and {outliers}"
    yield f"Among {result['rows']:,} rows: {counts}."
    if labels:
        expected, beyond = result["expected_suspects"], result["suspects_beyond_expected"]
        rest = "none is beyond that. So there is no sign that labels are wrong one by one."
        if beyond:
            rest = (
                f"about {beyond:,} are beyond that. Look at the first ones before you change any."
            )
        yield (
            "A label is suspect where a model that has not seen the row prefers another class. "
            f"About {expected:,} of the suspects are expected from the model's own mistakes, and "
            + rest
        )
    if clusters := result["clusters"]:
        words = "{:,} labelled {label!r} look like {suggested!r}"
        kinds = [words.format(len(cluster["paths"]), **cluster) for cluster in clusters]
        yield (
            f"Some rows that resemble each other may all have one wrong label: {some_of(kinds)}. "
            "An unusual kind of a class shows in the same way."
        )
    if across := result["duplicates_across_parts"]:
        yield f"In {count_of(across, 'group')} the copies cross parts, which flatters every figure."
    if across := result["duplicates_across_classes"]:
        yield f"In {count_of(across, 'group')} the copies have different labels."
    yield from result["notes"]


def share_moves(result: Mapping[str, Any]) -> list[tuple[str, float, float]]:
    """Return each class with its known and its estimated share, the furthest moved first."""
    before, now = result["known_class_shares"], result["class_shares"]
    moves = [(name, share, now[name]) for name, share in before.items()]
    return sorted(moves, key=lambda move: -abs(move[2] - move[1]))
