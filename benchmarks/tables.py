"""Measures `mixcal-cli fit` on tables, with no flag but the label's column.

`real` holds its log loss against boosted trees, and its claims against new rows. `watch` counts
what `monitor` and the flag for unknown inputs raise. Both take a folder with `adult/train.csv`,
`adult/test.csv`, `telco.csv` and `penguins.csv`. `scale` times made-up tables of two sizes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import keras_mixcal as mixcal
from keras_mixcal.experiments import PredictionSettings, monitor

# Each table's label, the columns that the trees must not see, and a number to move.
TABLES = {
    "adult": ("income", [], "hours-per-week"),
    "telco": ("Churn", ["customerID"], "MonthlyCharges"),
    "penguins": ("Species", ["Sample Number", "Individual ID"], "Body Mass (g)"),
}


def parts_of(folder, name, seed):
    """Return the training and the test rows. Without a test part, that is a random 30%."""
    options = {"na_values": ["?", " "]}
    if name == "adult":
        return [pd.read_csv(folder / name / f"{part}.csv", **options) for part in ("train", "test")]
    frame = pd.read_csv(folder / f"{name}.csv", **options)
    parts = train_test_split(frame, test_size=0.3, random_state=seed)
    return [part.sort_index() for part in parts]


def fit(frame, label, work):
    """Run the program, and return the run, its seconds, its CPU seconds and its peak in GB."""
    work = Path(tempfile.mkdtemp(dir=work))
    frame.to_csv(work / "rows.csv", index=False)
    line = ["fit", "rows.csv", "--label-column", label, "--out", "run"]
    started = time.perf_counter()
    program = subprocess.Popen(
        [sys.executable, "-m", "mixcal_cli", *line], cwd=work, stdout=sys.stderr
    )
    _, status, usage = os.wait4(program.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - started
    return (
        mixcal.load(work / "run"),
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 1e6,
    )


def loss_of_trees(train, test, label, unused):
    """The trees have their defaults, and the better of two calibrators on these test rows."""
    x = pd.concat([train, test]).drop(columns=[label, *unused])
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    losses = []
    for method in ("sigmoid", "isotonic"):
        trees = CalibratedClassifierCV(
            HistGradientBoostingClassifier(random_state=0), method=method
        )
        trees.fit(x[: len(train)], train[label])
        losses.append(log_loss(test[label], trees.predict_proba(x[len(train) :])))
    return min(losses)


def real(folder, name, seed, work):
    (label, unused, _), (train, test) = TABLES[name], parts_of(folder, name, seed)
    run, seconds, _, _ = fit(train, label, work)
    answers = run.predict(test, coverage=0.9, max_error=0.05)
    labels = np.array([run.class_names.index(name) for name in test[label]])
    is_right, is_given = answers.labels == labels, ~answers.abstain
    ours = log_loss(labels, answers.probabilities)
    trees = loss_of_trees(train, test, label, unused)
    low, high = run.metrics["intervals"]["calibrated_accuracy"]
    claimed = run.metrics["test"]["calibrated_accuracy"]
    wrong = np.sum(is_given & ~is_right) / max(is_given.sum(), 1)
    return {
        "rows, and their groups": f"{len(train):,} in {run.metrics['groups']['count']:,}",
        "log loss": f"{ours:.4f}",
        "of calibrated boosted trees": f"{trees:.4f}",
        "their ratio": f"{ours / trees:.3f}",
        "claimed accuracy": f"{claimed:.1%} ({low:.1%} to {high:.1%})",
        "accuracy on the test rows": f"{is_right.mean():.1%}",
        "90% sets cover": f"{answers.sets[np.arange(len(test)), labels].mean():.1%}",
        "answered under `--max-error 0.05`": f"{is_given.mean():.1%}, {wrong:.1%} of them wrongly",
        "columns said to give the label away": str(len(run.metrics["leaks"])),
        "seconds to fit": f"{seconds:.0f}",
    }


def watch(folder, name, seed, work, batches=40):
    (label, _, number), (train, test) = TABLES[name], parts_of(folder, name, seed)
    run, file = fit(train, label, work)[0], Path(work) / "batch.csv"
    size, spread = min(200, len(test) // 2), train[number].std()

    def results(by, count):
        for turn in range(count):
            batch = test.sample(size, random_state=turn)
            batch.assign(**{number: batch[number] + by * spread}).to_csv(file, index=False)
            yield monitor(PredictionSettings(run.folder), [file])

    same = list(results(0, batches))
    moved = [[column["name"] for column in r["moved_columns"]] for r in results(1, batches // 4)]
    far = test.assign(**{number: test[number] + 20 * spread})
    unknown = [run.predict(rows, unknown_rate=0.01).unknown.mean() for rows in (test, far)]
    return {
        "rows in a batch": str(size),
        "ordinary batches with drift": f"{sum(r['drift'] for r in same)} of {batches}",
        "and with a column named": f"{sum(bool(r['moved_columns']) for r in same)} of {batches}",
        "a number one deviation off is named alone": f"{moved.count([number])} of {len(moved)}",
        "ordinary rows flagged as unknown, at a rate of 1%": f"{unknown[0]:.1%}",
        "and with that number 20 deviations off": f"{unknown[1]:.1%}",
    }


def made_up(rows):
    """Return customers with an id, numbers, categories, a date, notes and 3,000 postal codes."""
    rng = np.random.default_rng(0)
    numbers, kinds = rng.normal(size=(8, rows)), rng.integers(6, size=(6, rows))
    place, days = rng.integers(3000, size=rows), rng.integers(1000, size=rows)
    words = np.array(["".join(word) for word in rng.choice(list("abcdefgh"), (2000, 6))])
    score = numbers[0] + numbers[1] * numbers[2] + (kinds[0] > 2) + rng.normal(size=3000)[place]
    columns = {
        "id": np.arange(rows),
        **{f"amount {at}": np.exp(column).round(3) for at, column in enumerate(numbers)},
        **{f"kind {at}": np.array(list("ABCDEG"))[column] for at, column in enumerate(kinds)},
        "place": [f"P{code}" for code in place],
        "joined": np.datetime64("2020-01-01") + days,
        "note": list(map(" ".join, words[rng.zipf(1.3, (rows, 8)) % len(words)])),
        "left": np.where(score + rng.logistic(size=rows) > 1, "yes", "no"),
    }
    return pd.DataFrame(columns)


def scale(rows, work):
    run, seconds, cpu_seconds, peak = fit(made_up(rows), "left", work)
    return {
        "seconds": f"{seconds:.0f}",
        "CPU seconds": f"{cpu_seconds:.0f}",
        "peak memory, GB": f"{peak:.2f}",
        "log loss out of fold": f"{run.metrics['test']['calibrated_nll']:.3f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("real", "watch", "scale"))
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=0, help="of the random test parts")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if asked.measure == "scale":
            columns = {f"{rows:,} rows": scale(rows, work) for rows in asked.rows}
        else:
            measure = real if asked.measure == "real" else watch
            columns = {name: measure(asked.folder, name, asked.seed, work) for name in asked.tables}
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for heading in next(iter(columns.values())):
        print(f"| {heading} | {' | '.join(column[heading] for column in columns.values())} |")
