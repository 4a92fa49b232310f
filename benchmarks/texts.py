"""Measures the classifiers of texts: their claims, unknown inputs, speed, and time at scale.

A folder has `train.csv` and `test.csv`, each with a column `text` and the label in its last one.
The program runs as a user would run it, with no flag at `fit`. A language model wrote the
messages in `off_topic.txt`.
"""

import argparse
import collections
import contextlib
import csv
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from claims import answered, program
from turns import prepare_process

OFF_TOPIC = Path(__file__).with_name("off_topic.txt")
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
RACED_TEXTS = 1024


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [(row["text"].strip(), [*row.values()][-1]) for row in csv.DictReader(file)]


def written(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def few_of_each_class(rows, count, seed):
    by_class = collections.defaultdict(list)
    for row in rows:
        by_class[row[1]].append(row)
    rng = random.Random(seed)
    return [row for of_class in by_class.values() for row in rng.sample(of_class, count)]


def claims(asked, work):
    """Hold what `fit` claims against what `predict` does on the test part."""
    train, test, run = asked.folder / "train.csv", asked.folder / "test.csv", work / "run"
    if asked.each:
        train = written(work / "few.csv", few_of_each_class(rows_of(train), asked.each, asked.seed))
    metrics = program("fit", train, "--out", run)
    records = program("predict", run, test, "--coverage", 0.9, "--max-error", 0.05)["predictions"]
    pairs = list(zip(records, (label for _, label in rows_of(test)), strict=True))
    is_right = np.array([record["class"] == label for record, label in pairs])
    covered = [label in record["set"] for record, label in pairs]
    nll = program("evaluate", run, "--data", test, "--group-by", "none")["test"]["calibrated_nll"]
    new = program("evaluate", run, "--data", test)
    claimed = metrics["test"]["calibrated_accuracy"]
    return {
        "training texts, and their groups": f"{metrics['test_rows']:,} in "
        f"{metrics['groups']['count']:,}",
        "claimed accuracy": f"{claimed:.1%}",
        f"accuracy and NLL on the {len(pairs):,} test texts": f"{is_right.mean():.2%}, {nll:.3f}",
        f"on the {new['test_rows']:,} that are no near-copies of training texts": (
            f"{new['test']['calibrated_accuracy']:.2%}, {new['test']['calibrated_nll']:.3f}"
        ),
        "claimed less true, in points": f"{100 * (claimed - is_right.mean()):+.1f}",
        "90% sets cover": f"{np.mean(covered):.1%}",
        "answered under `--max-error 0.05`": answered(records, is_right),
        "test texts flagged at `--unknown-rate 0.05`": f"{flagged(run, test):.1%}",
        "model-written off-topic messages flagged": f"{flagged(run, OFF_TOPIC):.0%}",
        "size of `model.keras`": f"{(run / 'model.keras').stat().st_size / 1e6:.0f} MB",
    }


def flagged(run, texts):
    records = program("predict", run, texts, "--unknown-rate", 0.05)["predictions"]
    return np.mean([record["unknown"] for record in records])


def by_transformers(name):
    """Return the mean of each text's tokens, from sorted batches as sentence-transformers has."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def features(texts):
        order, means = np.argsort([-len(text) for text in texts]), []
        for start in range(0, len(texts), 32):
            x = tokenizer(list(texts[order[start : start + 32]]), padding=True, return_tensors="pt")
            mask = x["attention_mask"][..., None]
            means.append((model(**x).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(means).numpy()[np.argsort(order)]

    return features


def by_keras(name, backend, work):
    """Return the features as a run gets them, which includes filling an empty cache."""
    prepare_process(backend)
    from keras_mixcal.models.text_encoders import TextEncoder

    encoder = TextEncoder(name).checked().encoder()

    def features(texts):
        os.environ["MIXCAL_CACHE"] = tempfile.mkdtemp(dir=work)
        return encoder.encode(texts)

    return features


def serve(contestant, name, texts, work, pipe):
    is_theirs = contestant == "transformers"
    features = by_transformers(name) if is_theirs else by_keras(name, contestant, work)
    with contextlib.suppress(EOFError):  # the race is over
        while pipe.recv():
            started = time.perf_counter()
            vectors = features(texts)
            seconds = time.perf_counter() - started
            pipe.send((seconds, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)))


def speed(asked, work):
    """Race `transformers`. Each contestant has its own process, and they take turns."""
    rows = rows_of(asked.folder / "train.csv")
    rows = random.Random(0).sample(rows, min(RACED_TEXTS, len(rows)))
    texts = np.array([text for text, _ in rows], object)
    context, pipes = multiprocessing.get_context("spawn"), {}
    for contestant in ("transformers", *asked.backends):
        pipes[contestant], other = context.Pipe()
        arguments = contestant, asked.model, texts, work, other
        context.Process(target=serve, args=arguments, daemon=True).start()
        other.close()
    seconds, vectors = collections.defaultdict(list), {}
    for _ in range(1 + asked.turns):
        for contestant, pipe in pipes.items():
            pipe.send(True)
            taken, vectors[contestant] = pipe.recv()
            seconds[contestant].append(taken)
    table = {}
    for contestant, (first, *later) in seconds.items():
        ratios = np.divide(seconds["transformers"][1:], later)
        table[contestant] = (
            f"{len(texts) / np.median(later):.0f} texts/s, {np.median(ratios):.2f} of transformers "
            f"({ratios.min():.2f} to {ratios.max():.2f}), after {first - np.median(later):.0f} s "
            f"of compiling; largest difference "
            f"{np.abs(vectors[contestant] - vectors['transformers']).max():.0e}"
        )
    return table


def made_up_rows(rows, count):
    """Return distinct texts, each the first half of one and the second of another of its class."""
    by_class, rng, made = collections.defaultdict(list), random.Random(0), {}
    for text, label in rows:
        by_class[label].append(text.split())
    while len(made) < count:
        label = rng.choice(rows)[1]
        start, end = rng.choices(by_class[label], k=2)
        made[" ".join(start[: len(start) // 2] + end[len(end) // 2 :])] = label
    return made.items()


def scale(asked, work):
    """Time `fit` with an empty cache, on a tenth of the rows and on all."""
    table, times = {}, []
    for count in (asked.rows // 10, asked.rows):
        rows = made_up_rows(rows_of(asked.folder / "train.csv"), count)
        line = [sys.executable, "-m", "mixcal_cli", "fit", written(work / f"{count}.csv", rows)]
        line += ["--model", asked.model, "--out", work / f"run-{count}"]
        cache = {"MIXCAL_CACHE": tempfile.mkdtemp(dir=work)}
        started = time.perf_counter()
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, env=os.environ | cache)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The run failed.")
        times.append(time.perf_counter() - started)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        table[f"{count:,} texts"] = f"{times[-1]:.0f} s, {peak / 1e9:.2f} GB"
    return table | {"ten times the rows": f"{times[1] / times[0]:.1f} times the time"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["claims", "speed", "scale"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, help="claims: train on so many texts of each class")
    parser.add_argument("--seed", type=int, default=0, help="claims: of the draw for --each")
    parser.add_argument("--model", default=ENGLISH, help="speed and scale")
    parser.add_argument("--backends", nargs="*", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--turns", type=int, default=5, help="speed")
    parser.add_argument("--rows", type=int, default=100_000, help="scale")
    asked = parser.parse_args()
    measure = {"claims": claims, "speed": speed, "scale": scale}[asked.measure]
    with tempfile.TemporaryDirectory() as work:
        figures = measure(asked, Path(work))
    print(f"| {asked.folder.name} | |\n|---|---|")
    for heading, figure in figures.items():
        print(f"| {heading} | {figure} |")
