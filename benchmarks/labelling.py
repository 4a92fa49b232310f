"""Holds the labels that `label` picks against more labels that are drawn at random.

Each argument is a folder with `photos` and `new-photos`, or with `train.csv` and `test.csv`. The
larger part is the pool, whose true labels stand in for a person's, and the other is the test.
Each draw starts from a few labels of each class, and then labels and fits in rounds. A last
round spends the labels that were saved on random picks.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import keras_mixcal as mixcal

# The first labels of each class, the rounds, and the random labels to match.
PHOTOS, TEXTS = (10, [60, 60, 60], 420), (3, [150, 150, 150, 119], 1131)


def photos_in(folder):
    files = sorted(folder.resolve().glob("*/*.jpg"))
    return pd.DataFrame({"path": map(str, files), "label": [file.parent.name for file in files]})


def fill_in(file, pool):
    """Write each row's true label, as a person would in a spreadsheet."""
    with open(file, encoding="utf-8-sig", newline="") as opened:
        rows = list(csv.DictReader(opened))
    for row in rows:
        row["label"] = pool["label"][row["path"]]
    pd.DataFrame(rows).to_csv(file, index=False)


def figures(run, test):
    labels = test["label"].to_numpy()
    answers = run.predict(list(test.iloc[:, 0]), coverage=0.9, max_error=0.05)
    is_right, is_given = answers.classes == labels, ~answers.abstain
    places = [run.class_names.index(label) for label in labels]
    low, high = run.metrics["intervals"]["calibrated_accuracy"]
    return {
        "accuracy": is_right.mean(),
        "claimed accuracy": run.metrics["test"]["calibrated_accuracy"],
        "claim's low end": low,
        "claim's high end": high,
        "confidence less accuracy": answers.probabilities.max(axis=1).mean() - is_right.mean(),
        "90% sets cover": answers.sets[np.arange(len(labels)), places].mean(),
        "answered at 5% error": is_given.mean(),
        "errors among those": 1 - is_right[is_given].mean() if is_given.any() else np.nan,
    }


def draw(folder, work, seed):
    if (folder / "photos").exists():
        pool, test = photos_in(folder / "new-photos"), photos_in(folder / "photos")
        pool.index, unlabelled, sizes = pool["path"].to_numpy(), folder / "new-photos", PHOTOS
    else:
        pool, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
        pool.columns = test.columns = ["text", "label"]
        pool.index, unlabelled, sizes = [f"m{n}" for n in pool.index], work / "pool.csv", TEXTS
        pool["text"].to_csv(unlabelled, index_label="id")
    each, rounds, random_labels = sizes
    shuffled = pool.sample(frac=1, random_state=seed)
    first = shuffled.groupby("label").head(each)

    def fit(rows, name, **flags):
        rows.to_csv(work / "data.csv", index=False)
        return mixcal.fit(work / "data.csv", work / name, verbose=False, **flags)

    many = pd.concat([first, shuffled.drop(first.index)]).head(random_labels)
    yield f"{random_labels} at random", figures(fit(many, "random"), test)
    run, files = fit(first, "first"), []
    rest = random_labels - len(first) - sum(rounds)
    for turn, count in enumerate([*rounds, rest]):
        flags = {"count": count} if turn < len(rounds) else {"count": count, "random_share": 1}
        asked = mixcal.experiments.label(run.folder, unlabelled, work / f"l{turn}", **flags)
        fill_in(asked["labels"], pool)
        files.append(asked["labels"])
        run = fit(first, f"run{turn}", labels=files)
        if turn == len(rounds) - 1:
            yield f"{random_labels - rest} by `label`", figures(run, test)
    yield f"and {rest} more at random", figures(run, test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    asked = parser.parse_args()
    for folder in asked.folders:
        lines = []
        for seed in range(asked.draws):
            with tempfile.TemporaryDirectory() as work:
                for labels, found in draw(folder, Path(work), seed):
                    lines.append({"labels": labels, **found})
                    print(json.dumps({"data": folder.name, "draw": seed, **lines[-1]}), flush=True)
        means = pd.DataFrame(lines).groupby("labels", sort=False).mean()
        print(f"{folder.name}, in percent:\n{(100 * means).round(1).T.to_string()}")
