"""Compares plain training, mixup, λ-mixup and MIT-A at equal compute and with equal tuning.

Each method tries the same settings on seed 0. The most accurate on the validation images is kept,
and is run on every seed. What `--out` holds already is not trained again.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as the program does

import keras
import numpy as np

from keras_mixcal.experiments import RunSettings, execute_run, plan_run, store
from keras_mixcal.experiments.fit import training_loop
from keras_mixcal.experiments.fit.recipes import RECIPES

METHODS = ("erm", "lambda", "mit-a", "mixup")
STYLES = {"accuracy": ".1%", "ece": ".1%", "calibrated_ece": ".1%", "calibrated_nll": ".3f"}


def with_random_labels(data, share):
    """A random label may be the right one by chance. Held-out and test labels stay clean."""
    rng, labels = np.random.default_rng(0), data.train.labels.copy()
    rows = rng.permutation(len(labels))[: round(share * len(labels))]
    labels[rows] = rng.integers(len(data.class_names), size=len(rows))
    return replace(data, train=replace(data.train, labels=labels))


def with_decay(plan, factor):
    """The factor is on the decays in the table of recipes, whatever the task makes of them."""
    recipe = RECIPES[plan.recipe_name]
    muon = {**plan.recipe.muon, "kernel_decay": factor * recipe.muon["kernel_decay"]}
    return replace(plan, recipe=replace(plan.recipe, l2=factor * recipe.l2, muon=muon))


def planned(asked, settings, data, method, setting, seed):
    decay, _, alpha = setting.partition(",")
    options = {"alpha": float(alpha)} if alpha else {}
    plan = plan_run(replace(settings, method=method, seed=seed, method_options=options), data)
    if asked.dense_rate:
        muon = {**plan.recipe.muon, "dense_rate": asked.dense_rate}
        plan = replace(plan, recipe=replace(plan.recipe, muon=muon))
    return with_decay(plan, float(decay))


def finished(plan, folder):
    if not store.evidence.is_finished(folder):
        execute_run(plan, folder, resume=True)
        keras.backend.clear_session()
    return folder


def accuracy_of_whole_run(plan, folder):
    validation = store.predictions.read(finished(plan, folder)).validation
    return np.mean(validation.logits.argmax(axis=1) == validation.labels)


def accuracy_of_short_run(plan, rows, file):
    """It takes as many passes over fewer rows, and so a decay that is as much stronger."""
    if not file.exists():
        train = plan.dataset.train
        few = train.take(np.random.default_rng(0).permutation(len(train))[:rows])
        recipe = replace(plan.recipe, l2=plan.recipe.l2 * len(train) / rows)
        short = replace(plan, dataset=replace(plan.dataset, train=few), recipe=recipe)
        model = training_loop.compiled_model(short)
        training_loop.train(short, model, store.checkpoint.FinishedEpochs(), None)
        file.write_text(str(model.history.history["val_accuracy"][-1]))
        keras.backend.clear_session()
    return float(file.read_text())


def best_setting(asked, settings, data, method):
    tried = asked.settings
    if method == "erm":  # which has no α
        tried = list(dict.fromkeys(setting.partition(",")[0] for setting in tried))
    accuracies = {}
    for setting in tried:
        plan, name = planned(asked, settings, data, method, setting, 0), f"{method}-{setting}"
        if asked.screen_size:
            accuracy = accuracy_of_short_run(plan, asked.screen_size, asked.out / f"{name}.txt")
        else:
            accuracy = accuracy_of_whole_run(plan, asked.out / f"{name}-seed0")
        print(f"{name}: {accuracy:.2%} on the validation images", flush=True)
        accuracies[setting] = accuracy
    return max(accuracies, key=accuracies.get)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", choices=["tuned", "thorough"], default="tuned")
    parser.add_argument(
        "--settings",
        nargs="+",
        default=["1", "6", "12", "24", "48"],
        help="each a factor on the weight decay, or FACTOR,ALPHA",
    )
    parser.add_argument("--screen-size", type=int, help="try the settings on so many images")
    parser.add_argument("--dense-rate", type=float, help="in place of the recipe's")
    parser.add_argument("--train-size", type=int)
    parser.add_argument("--random-labels", type=float, default=0.0, help="their share")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=2, help="0 only tries the settings")
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)
    settings = RunSettings(
        asked.data, recipe=asked.recipe, train_size=asked.train_size, validate_every=100
    )
    data = with_random_labels(plan_run(settings).dataset, asked.random_labels)
    for method in asked.methods:
        best, tests = best_setting(asked, settings, data, method), []
        for seed in range(asked.seeds):
            plan = planned(asked, settings, data, method, best, seed)
            folder = finished(plan, asked.out / f"{method}-{best}-seed{seed}")
            tests.append(store.evidence.read_metrics(folder)["test"])
        cells = [", ".join(format(test[key], STYLES[key]) for test in tests) for key in STYLES]
        print(f"| `{method}` | {best} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
