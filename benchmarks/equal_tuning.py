"""Compares plain training, mixup, λ-mixup and MIT-A at equal compute and with equal tuning.

Each method takes the same five weight decays on seed 0. The most accurate on the validation images
is kept, and is run on the further seeds. Runs that `--out` holds already are not trained again.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as the program does

import keras
import numpy as np

from keras_mixcal.experiments import RunSettings, execute_run, plan_run, store

METHODS = ("erm", "lambda", "mit-a", "mixup")
DECAYS = (1, 6, 12, 24, 48)  # factors on the recipe's weight decays


def with_random_labels(data, share):
    """A random label may be the right one by chance. Held-out and test labels stay clean."""
    rng, labels = np.random.default_rng(0), data.train.labels.copy()
    rows = rng.permutation(len(labels))[: round(share * len(labels))]
    labels[rows] = rng.integers(len(data.class_names), size=len(rows))
    return replace(data, train=replace(data.train, labels=labels))


def run(settings, data, out, method, decay, seed):
    """Return a run's validation accuracy and its test figures."""
    folder = out / f"{method}-{decay}-seed{seed}"
    if not store.evidence.is_finished(folder):
        plan = plan_run(replace(settings, method=method, seed=seed), data)
        muon = {**plan.recipe.muon, "kernel_decay": decay * plan.recipe.muon["kernel_decay"]}
        recipe = replace(plan.recipe, l2=decay * plan.recipe.l2, muon=muon)
        execute_run(replace(plan, recipe=recipe), folder, resume=True)
        keras.backend.clear_session()
    validation = store.predictions.read(folder).validation
    accuracy = np.mean(validation.logits.argmax(axis=1) == validation.labels)
    print(f"{folder.name}: {accuracy:.2%} on the validation images", flush=True)
    return accuracy, store.evidence.read_metrics(folder)["test"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--train-size", type=int)
    parser.add_argument("--random-labels", type=float, default=0.0, help="their share")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=2)
    asked = parser.parse_args()
    shared = RunSettings(
        asked.data, recipe="tuned", train_size=asked.train_size, validate_every=100
    )
    dataset = with_random_labels(plan_run(shared).dataset, asked.random_labels)
    lines = []
    for name in asked.methods:
        tried = [run(shared, dataset, asked.out, name, each, 0) for each in DECAYS]
        best = DECAYS[int(np.argmax([accuracy for accuracy, _ in tried]))]
        tests = [run(shared, dataset, asked.out, name, best, s)[1] for s in range(asked.seeds)]
        styles = {"accuracy": ".1%", "ece": ".1%", "calibrated_ece": ".1%", "calibrated_nll": ".3f"}
        cells = [", ".join(format(test[key], styles[key]) for test in tests) for key in styles]
        lines.append(f"| `{name}` | {best} | {' | '.join(cells)} |")
    print(*lines, sep="\n")
