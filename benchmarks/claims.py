"""Holds what `mixcal-cli fit` claims against what `predict` then does on new photos.

Each argument is a folder with `photos` to train on and `new-photos` to test on, each with a folder
for each class. The program runs as a user would run it, with no flag at `fit`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def program(*arguments):
    line = [sys.executable, "-m", "mixcal_cli", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def answers(run, photos, *flags):
    """Return the records of `predict`, the label of each, and whether it is right."""
    records = program("predict", run, photos, *flags)["predictions"]
    labels = [Path(record["path"]).relative_to(photos).parts[0] for record in records]
    is_right = [record["class"] == label for record, label in zip(records, labels, strict=True)]
    return records, labels, np.array(is_right)


def answered(records, is_right):
    given = np.array([not record["abstain"] for record in records])
    if not given.any():
        return "none"
    return f"{given.mean():.1%}, of which {1 - is_right[given].mean():.1%} are wrong"


def column(folder, run):
    metrics, new = program("fit", folder / "photos", "--out", run), folder / "new-photos"
    records, labels, is_right = answers(run, new, "--coverage", 0.9, "--max-error", 0.05)
    assured, _, _ = answers(run, new, "--max-error", 0.05, "--assurance", 0.95)
    claimed, true, groups = (
        metrics["test"]["calibrated_accuracy"],
        is_right.mean(),
        metrics["groups"],
    )
    confidence = np.mean([record["confidence"] for record in records])
    covered = [label in record["set"] for record, label in zip(records, labels, strict=True)]
    nll = program("evaluate", run, "--data", new, "--group-by", "none")["test"]["calibrated_nll"]
    chosen = [row for row in metrics["transfer"]["candidates"] if row["share"]]
    low, high = metrics["intervals"]["calibrated_accuracy"]
    return {
        "photos, and their scenes": f"{metrics['test_rows']:,} in {groups['count']:,}",
        "the heads": ", ".join(f"{row['name']} {row['share']:.0%}" for row in chosen),
        "accuracy among look-alikes": f"{groups['accuracy_among_look_alikes'] or claimed:.1%}",
        "claimed accuracy": f"{claimed:.1%} ({low:.1%} to {high:.1%})",
        "accuracy on the new photos": f"{true:.1%}",
        "NLL on the new photos": f"{nll:.3f}",
        "claimed less true, in points": f"{100 * (claimed - true):+.1f}",
        "mean confidence less accuracy, in points": f"{100 * (confidence - true):+.1f}",
        "90% sets cover": f"{np.mean(covered):.1%}",
        "answered under `--max-error 0.05`": answered(records, is_right),
        "and with `--assurance 0.95`": answered(assured, is_right),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        columns = {f.name: column(f, (asked.out or Path(work)) / f.name) for f in asked.folders}
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for heading in next(iter(columns.values())):
        print(f"| {heading} | {' | '.join(own[heading] for own in columns.values())} |")
