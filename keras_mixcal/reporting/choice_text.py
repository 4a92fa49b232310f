"""Words for the heads that the recipe `transfer` has tried and chosen."""

from collections.abc import Mapping
from typing import Any

HEADS = {
    "hidden": "hidden layer",
    "whitened": "whitened hidden layer",
    "linear": "linear",
    "ridge": "ridge",
}
METHODS = {"erm": "plain training", "lambda": "λ-mixup", "mit-a": "MIT-A", None: "least squares"}
FEATURES = {
    "last": "last features",
    "wide": "wide features",
    "telling": "telling columns",
    "all": "all columns",
    "straight": "plain columns",
    "coded": "coded columns",
}


def candidates(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each candidate with words for its parts and with its NLL, the lowest NLL first."""
    choice = metrics.get("transfer", {})
    tried = choice.get("candidates", ())
    # An encoder's features are only its last ones beside others.
    is_alone = all(row["features"] == "last" for row in tried)
    features = {"last": "pretrained features"} if is_alone else FEATURES
    rows = [
        {
            **row,
            "head": HEADS.get(row["head"], row["head"]),
            "method": METHODS.get(row["method"], row["method"]),
            "features": features.get(row["features"], row["features"]),
            "nll": choice["out_of_fold_nll"][row["name"]],
        }
        for row in tried
    ]
    return sorted(rows, key=lambda row: row["nll"])


def sentences(metrics: Mapping[str, Any]) -> list[str]:
    """Say what was chosen, and whether any unfrozen blocks were kept."""
    chosen = [row for row in candidates(metrics) if row["share"]]
    if not chosen:
        return []
    chosen.sort(key=lambda row: -row["share"])
    heads = f"a mean of {len(chosen)} heads" if chosen[1:] else f"one head ({chosen[0]['head']})"
    features = _listed(chosen, "features").replace(" features and", " and")
    said = [f"Chosen: {heads} by {_listed(chosen, 'method')}, on {features}."]
    if trained := metrics["transfer"].get("unfreeze"):
        blocks = "block" if trained["blocks"] == 1 else f"{trained['blocks']} blocks"
        figures = "{unfrozen_nll:.3f}, against {frozen_nll:.3f}".format(**trained)
        outcome = "did not beat the frozen backbone, so the model keeps that"
        if trained["kept"]:
            outcome = "beat the frozen backbone, and is in the model"
        said.append(f"Training the last {blocks} {outcome}: the out-of-fold NLL is {figures}.")
    return said


def _listed(rows: list[dict[str, Any]], key: str) -> str:
    *others, last = dict.fromkeys(row[key] for row in rows)
    return f"{', '.join(others)} and {last}" if others else last
