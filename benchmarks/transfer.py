"""Measures the recipe `transfer` on a folder of photos, and on new photos of the same classes.

`command` races the whole command against a script of `transformers` and scikit-learn.
`memory` gives the command's peak alone.
`frozen` compares the methods on frozen features, and `unfreeze` inside a transformer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def script(photos):
    """What a user would write in our place."""
    from backbone_speed import theirs
    from PIL import Image, ImageOps
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.preprocessing import StandardScaler

    features, paths = theirs("facebook/dinov2-small"), sorted(Path(photos).glob("*/*"))
    images = np.array([ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in paths])
    x = np.concatenate([features(images[at : at + 8]) for at in range(0, len(images), 8)])
    search = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    search.fit(StandardScaler().fit_transform(x), [path.parent.name for path in paths])


def timed(*arguments, **environment):
    """Return the seconds and the peak gigabytes of a new Python process."""
    started, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(line, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{line} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


def command(photos, turns):
    measured = {"cold": [], "warm": []}
    for _ in range(turns):
        with tempfile.TemporaryDirectory() as work:
            theirs, _ = timed(__file__, "script", photos)
            print(f"script {theirs:.0f} s", flush=True)
            for cache, figures in measured.items():
                fit = ["-m", "mixcal_cli", "fit", photos, "--out", Path(work, cache)]
                seconds, peak = timed(*fit, MIXCAL_CACHE=f"{work}/cache")
                figures.append((seconds, seconds / theirs, peak))
    for cache, figures in measured.items():
        medians = np.median(figures, axis=0)
        print("{} cache: {:.0f} s, ratio {:.2f}, peak {:.2f} GB".format(cache, *medians))


def memory(photos):
    with tempfile.TemporaryDirectory() as work:
        print(
            "{:.0f} s, peak {:.2f} GB".format(
                *timed("-m", "mixcal_cli", "fit", photos, "--out", work)
            )
        )


def frozen(photos, new, methods, seeds, alpha):
    """Each method chooses among the same heads and features out of fold, as `fit --method` does."""
    import keras_mixcal as mixcal
    from keras_mixcal.experiments import EvaluationSettings, evaluate_saved, store

    keys = ("calibrated_accuracy", "ece", "calibrated_ece", "calibrated_nll")
    options = {"verbose": False, "alpha": alpha}
    for seed in seeds:
        for method in methods:
            with tempfile.TemporaryDirectory() as work:
                run = mixcal.fit(photos, f"{work}/run", method=method, seed=seed, **options)
                settings = EvaluationSettings([run.folder], data=new, group_by="none")
                evaluate_saved(settings, Path(work, "new"))
                test = store.evidence.read_metrics(Path(work, "new"))["test"]
                findings = [finding["kind"] for finding in run.metrics["verdict"]["findings"]]
            for rows, found in (("out of fold", run.metrics["test"]), ("new", test)):
                figures = {key: round(found[key], 4) for key in keys}
                print(method, seed, rows, json.dumps(figures), *findings, flush=True)


def unfreeze(photos, new, methods, seeds, blocks):
    """Each is trained once, on all the photos. Its temperature is cross-fitted on the new ones."""

    import keras_mixcal as mixcal
    from keras_mixcal.data.grouping import with_scenes
    from keras_mixcal.experiments import RunSettings, plan_run
    from keras_mixcal.experiments.fit import transfer
    from keras_mixcal.experiments.fit.heads.network import outputs_of

    test = mixcal.data.load_dataset(new, image_size=224, channels=3, cross_fitted=True).train

    def score(name, model, inputs):
        logits = outputs_of(model, inputs, np.arange(len(test)))
        found = mixcal.calibration.evaluate_predictions(test.labels, logits, from_logits=True)
        keys = ("accuracy", "nll", "ece", "calibrated_nll")
        figures = {key: round(found.metrics["test"][key], 4) for key in keys}
        print(name, json.dumps(figures), f"T {found.metrics['temperature']}", flush=True)

    for seed in seeds:
        for method in methods:
            plan = plan_run(RunSettings(photos, method, seed=seed, unfreeze=blocks))
            backbone = transfer.FrozenBackbone.of(plan)
            rows = with_scenes(plan.dataset, backbone.encoder.vectors).train
            heads = transfer.candidates_of_run(plan, backbone.encoder, backbone.features(rows))
            tried = heads.tried(rows.units())
            score(f"{method} {seed} frozen", heads.model_of(tried.chosen), backbone.features(test))
            trained = transfer.unfrozen_blocks(
                plan, backbone.transformer, heads, tried
            ).on_all_rows()
            score(f"{method} {seed} unfrozen", trained, backbone.transformer.below.outputs(test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["command", "memory", "frozen", "unfreeze", "script"])
    parser.add_argument("photos")
    parser.add_argument("new", nargs="?", help="the photos to compare the methods on")
    parser.add_argument("--methods", nargs="+", default=["erm", "mixup", "lambda", "mit-a"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--alpha", type=float, help="for `frozen`")
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--turns", type=int, default=3, help="for `command`")
    asked = parser.parse_args()
    if asked.job == "unfreeze":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        unfreeze(asked.photos, asked.new, asked.methods, asked.seeds, asked.blocks)
    elif asked.job == "frozen":
        frozen(asked.photos, asked.new, asked.methods, asked.seeds, asked.alpha)
    elif asked.job == "command":
        command(asked.photos, asked.turns)
    else:
        {"memory": memory, "script": script}[asked.job](asked.photos)
